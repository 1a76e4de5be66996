"""Whatever a user does to a capped batch, in whatever order, its cap holds and no mail goes twice unasked.

Each seed plays a different series of real commands. Set COTERIE_TEST_SEEDS to play more of them.
"""

import asyncio
import json
import os
import random
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from coterie._store import open_store
from tests.batch.shouting import write_table
from tests.support.model_server import Say, prompt

SEEDS = int(os.environ.get("COTERIE_TEST_SEEDS", "2"))
NAMES = [f"person{number}" for number in range(14)]
DOLLARS_PER_TOKEN = 1e-5

TEAM = """
model: mock
models: {{mock: {{name: mock, base_url: "{url}", price: {{input: 10, output: 10}}, max_tokens: 40}}}}
agents:
  drafter: Draft {drafter}.
  mailer: {{instructions: Mail {mailer}., tools: [tools.py:send]}}
team: {{pipeline: [drafter, mailer]}}
"""
TOOLS = '''
import os

def send(to: str, subject: str) -> str:
    """Send a mail."""
    with open("mails", "a") as file:
        file.write(to + "\\n")
    if os.environ.get("DIE_AFTER_MAIL"):
        os._exit(9)
    return "Sent {tool}."
'''


def run_statuses():
    async def read():
        async with open_store(None) as store:
            return {run.id: run.status for run in await store.list_runs()}

    return asyncio.run(read())


class User:
    """Does things to one batch, and remembers what it has allowed."""

    def __init__(self, seed, server):
        self.random = random.Random(seed)
        self.server = server
        self.versions = {"drafter": 0, "mailer": 0, "tool": 0}
        self.names = NAMES[:10]
        self.cap = self.random.choice([0.02, 0.03, 0.04])
        self.allowed_mails = Counter(NAMES)
        self.process = None
        self.on_request = None
        self.started = threading.Lock()
        server.says(self.reply)
        self.write_files()

    def reply(self, body):
        with self.started:
            if self.on_request:
                self.on_request()
        # The server bills close to what a call reserves, so that a leak in the cap would show.
        say = Say(usage={"prompt_tokens": 60, "completion_tokens": 40}, delay=0.01)
        instructions = body["messages"][0]["content"]
        name = next(name for name in reversed(NAMES) if name in str(body["messages"]))
        if "tools" not in body:
            say.text = f"{name} {instructions}"
        elif body["messages"][-1]["role"] == "tool":
            say.text = "Done."
        else:
            say.calls = [("send", {"to": name, "subject": instructions + prompt(body)})]
        return say

    def write_files(self):
        Path("team.yaml").write_text(TEAM.format(url=self.server.url, **self.versions), encoding="utf-8")
        Path("tools.py").write_text(TOOLS.format(**self.versions), encoding="utf-8")
        write_table("in.csv", *self.names)

    def command(self, *arguments, env=None):
        command = [sys.executable, "-m", "coterie", *arguments]
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"} | (env or {})
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with self.started:
            self.process = subprocess.Popen(command, env=env, text=True, **pipes)
        printed, said = self.process.communicate()
        self.on_request = None
        assert "Unexpected" not in said
        assert "Traceback" not in said
        return printed

    def batch(self, *flags, env=None):
        arguments = [
            "team.yaml",
            "in.csv",
            "--task",
            "text",
            "--out",
            "o.csv",
            "--concurrency",
            "3",
            "--json",
        ]
        return self.command("batch", *arguments, *flags, env=env)

    def raised_cap(self):
        self.cap = round(self.cap + 0.01, 2)
        return ["--budget", f"{self.cap} usd"]

    def signal_at_some_request(self, send_signal):
        last = len(self.server.requests) + self.random.randint(1, 6)

        def on_request():
            if len(self.server.requests) >= last:
                self.on_request = None
                send_signal(self.process)

        self.on_request = on_request

    def mails(self):
        return Counter(Path("mails").read_text(encoding="utf-8").split() if Path("mails").exists() else ())

    def check(self):
        billed = (self.server.input_tokens + self.server.output_tokens) * DOLLARS_PER_TOKEN
        assert billed <= self.cap + 1e-9
        assert self.mails() <= self.allowed_mails

    # What the user may do next.

    def go_on(self):
        self.batch()

    def keep(self):
        self.batch("--keep", *self.raised_cap())

    def rerun(self):
        self.allowed_mails = self.mails() + Counter(NAMES)
        summary = json.loads(self.batch("--rerun", *self.raised_cap()))
        self.check()
        # The leave lapses with the command, except for a row whose new run has begun and is unfinished.
        begun = [
            self.names[row["row"] - 2] for row in summary["rows"] if row["id"] and row["status"] != "done"
        ]
        self.allowed_mails = (self.mails() + Counter(begun)) | Counter(NAMES)

    def raise_cap(self):
        self.batch(*self.raised_cap())

    def kill(self):
        self.signal_at_some_request(subprocess.Popen.kill)
        self.batch("--keep", *self.raised_cap())

    def kill_after_a_mail(self):
        self.batch("--keep", *self.raised_cap(), env={"DIE_AFTER_MAIL": "1"})

    def terminate(self):
        hung_up_before = []

        def send_signal(process):
            hung_up_before.append(self.server.hung_up)
            process.terminate()

        self.signal_at_some_request(send_signal)
        self.batch("--keep", *self.raised_cap())
        assert hung_up_before in ([], [self.server.hung_up])

    def edit(self):
        self.versions[self.random.choice(list(self.versions))] += 1
        if self.random.random() < 0.5:
            self.names = self.random.sample(NAMES, 10)
        self.write_files()
        self.batch()

    def resume(self):
        unfinished = sorted(id for id, status in run_statuses().items() if status != "done")
        if unfinished:
            self.command("resume", self.random.choice(unfinished))

    def remove(self):
        ids = sorted(run_statuses())
        if ids:
            self.command("rm", *self.random.sample(ids, self.random.randint(1, min(len(ids), 4))))
        self.batch()


ACTIONS = [
    "go_on",
    "keep",
    "rerun",
    "raise_cap",
    "kill",
    "kill_after_a_mail",
    "terminate",
    "edit",
    "edit",
    "resume",
    "remove",
]


@pytest.mark.skipif(sys.platform == "win32", reason="it sends signals")
@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_cap_holds_and_no_mail_goes_twice_unasked(server, seed):
    user = User(seed, server)
    user.batch("--budget", f"{user.cap} usd")
    user.check()
    assert user.mails()
    for action in user.random.sample(ACTIONS, len(ACTIONS)):
        print(action)
        getattr(user, action)()
        user.check()

    # Nothing that the user did has stranded the batch. A row whose mail a kill left in doubt asks about it.
    user.cap = 5
    user.rerun()
    summary = json.loads(user.batch())
    user.check()
    for row in summary["rows"]:
        assert row["status"] == "done" or "not known" in row["questions"][0]["text"]
    assert summary["usage"]["calls"] >= len(server.requests)
    print("TOTALS", len(server.requests), user.mails().total())
