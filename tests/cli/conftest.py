import os
import pty
import re
import select
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def team(server):
    Path("team.yaml").write_text(
        "model: lab\nmodels:\n"
        f"  lab: {{name: mock, base_url: '{server.url}', price: {{input: 100, output: 400}}}}\n"
        "agents: {first: Think., second: Write.}\nteam: {pipeline: [first, second]}\n",
        encoding="utf-8",
    )
    return "team.yaml"


class Terminal:
    """The command on a pseudo-terminal."""

    def __init__(self, arguments, env):
        self.fd, child_end = pty.openpty()
        self.process = subprocess.Popen(
            [sys.executable, "-m", "coterie", *arguments],
            **dict.fromkeys(["stdin", "stdout", "stderr"], child_end),
            env=os.environ | {"TERM": "xterm", "COLUMNS": "80"} | env,
        )
        os.close(child_end)
        self.raw = b""

    @property
    def screen(self):
        return re.sub(r"\x1b\[[0-9;]*m|\r", "", self.raw.decode(errors="replace"))

    def read(self, until=None):
        while not (until and until in self.screen):
            assert select.select([self.fd], [], [], 60)[0], self.screen
            try:
                chunk = os.read(self.fd, 4096)
            except OSError:
                chunk = b""
            if not chunk:
                assert not until, self.screen
                self.process.wait()
                break
            self.raw += chunk
        return self.screen

    def type(self, text):
        os.write(self.fd, text.encode())


@pytest.fixture
def terminal():
    opened = []

    def start(*arguments, env=None):
        opened.append(Terminal(arguments, env or {}))
        return opened[-1]

    yield start
    for session in opened:
        session.process.kill()
        session.process.wait()
        os.close(session.fd)
