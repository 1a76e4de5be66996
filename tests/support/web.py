import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from tests.support.journals import until

QUIET = (
    "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
)


class Listening:
    """`coterie ui` or `coterie serve` in a process of its own, on a free port.

    `http` is a client that has the key, `stranger` is one that has none, and `link` lets a browser in.
    """

    def __init__(self, arguments, env):
        self._log = Path(f"listening-{id(self)}.log")
        with self._log.open("w", encoding="utf-8") as log:
            command = [sys.executable, "-m", "coterie", *arguments, "--port", "0"]
            self.process = subprocess.Popen(command, stderr=log, env=os.environ | (env or {}))
        until(lambda: re.search("Key: |password|no key", self.log) or self.process.poll() is not None)
        self.url = "http://127.0.0.1:" + re.search(r"http://[\d.]+:(\d+)", self.log)[1]
        key_file = re.search(r"(?:kept|the key) in (.*key)", self.log)
        self.key = Path(key_file[1]).read_text(encoding="utf-8").strip() if key_file else None
        self.headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        self.link = f"{self.url}/?key={self.key}"
        self.http = httpx2.Client(base_url=self.url, trust_env=False, timeout=60, headers=self.headers)
        self.stranger = httpx2.Client(base_url=self.url, trust_env=False, timeout=60)

    @property
    def log(self):
        return self._log.read_text(encoding="utf-8")


@pytest.fixture
def listening():
    started = []

    def start(*arguments, env=None):
        started.append(Listening(arguments, env))
        return started[-1]

    yield start
    for each in started:
        each.http.close()
        each.stranger.close()
        each.process.kill()
        each.process.wait()
    assert not any(each.key and each.key in each.log for each in started)
    assert not any("Traceback" in each.log for each in started), [each.log for each in started]


@pytest.fixture
def page():
    """A page in real Chromium, which must have logged no error and asked for nothing from elsewhere."""
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET.split())
        opened, faults = browser.new_page(), []
        opened.on("pageerror", faults.append)
        opened.on("dialog", faults.append)
        opened.on(
            "request",
            lambda asked: re.match(r"http://127\.0\.0\.1:|data:|file:", asked.url) or faults.append(asked),
        )
        yield opened
        browser.close()
    assert faults == []
