"""The viewer on large runs in Chromium, and the server under 200 clients."""

import asyncio
import re
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir, closing, contextmanager
from pathlib import Path

import aiohttp
from playwright.sync_api import sync_playwright

from coterie import Agent, Context, run_sync
from coterie.testing import ScriptedModel
from tests.support.model_server import Say, Server, prompt
from tests.support.web import QUIET

CALLS = 10_000
RUNS = 100_000
CLIENTS = 200
SECONDS = 60


def announced_url(process):
    for line in process.stderr:
        found = re.search(r"http://[\d.:]+", line)
        if found:
            return found[0]
    raise RuntimeError("The command ended before it was listening.")


@contextmanager
def listening(*arguments):
    """Run a command that serves, and yield its process and its URL."""
    command = [sys.executable, "-m", "coterie", *arguments, "--port", "0", "--no-key"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, announced_url(process)
        finally:
            process.kill()


def fill():
    """Store one real run of many calls, and make the list of runs long by copying its row."""

    async def team(ctx: Context, task):
        for name in "abcde":
            await ctx.map(Agent(name), range(CALLS // 5), limit=8)

    model = ScriptedModel(
        lambda request: f"**{request.agent}** {request.messages[-1].text}" + " some words" * 90
    )
    run_sync(team, "A long run", id="long", model=model, budget=f"{CALLS} calls")
    copied = "team, epoch, holder, status, started, updated, calls, input_tokens, output_tokens, cost"
    with closing(sqlite3.connect(".coterie/runs.db")) as store, store:
        store.executemany(
            f"INSERT INTO runs (id, task, {copied}) SELECT ?, ?, {copied} FROM runs WHERE id = 'long'",
            ((f"run{number}", f"The task of run number {number}") for number in range(RUNS - 1)),
        )


def viewer():
    fill()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split())
        page = browser.new_page()
        for what, path in (
            (f"A run of {CALLS:,} calls", "run?id=long"),
            (f"A list of {RUNS:,} runs", ""),
            ("A search of it", "?q=long"),
        ):
            times = []
            for _ in range(3):
                with listening("ui") as (_, url):
                    began = time.perf_counter()
                    assert page.goto(f"{url}/{path}").ok
                    page.evaluate("new Promise(requestAnimationFrame)")
                    times.append(time.perf_counter() - began)
            print(f"{what} opens in {statistics.median(times):.2f} s")


async def crowd(url, pid):
    counts = Counter()
    sizes = []
    deadline = time.monotonic() + SECONDS

    async def client(session, number):
        while time.monotonic() < deadline:
            text = f"client{number}-{time.monotonic_ns()}"
            body = {
                "model": "team",
                "messages": [{"role": "user", "content": text}],
                "stream": number % 2 == 1,
            }
            async with session.post(f"{url}/v1/chat/completions", json=body) as reply:
                own = re.findall(r"client\d+-\d+", await reply.text()) == [text]
                counts[reply.status, "its own answer" if own else "WRONG"] += 1

    async def sample_memory():
        for _ in range(6):
            await asyncio.sleep(SECONDS / 6)
            status = Path(f"/proc/{pid}/status").read_text(encoding="utf-8")
            sizes.append(int(re.search(r"VmRSS:\s+(\d+)", status)[1]) // 1024)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(sample_memory(), *(client(session, number) for number in range(CLIENTS)))
    print(f"{CLIENTS} clients for {SECONDS} s: {dict(counts)}; MB every 10 s: {sizes}")


def server():
    with Server() as mock:
        mock.says(lambda body: Say(prompt(body), delay=0.1))
        Path("team.yaml").write_text(
            f"model: m\nmodels: {{m: {{name: m, base_url: '{mock.url}'}}}}\n"
            "agents: {a: First., b: {prompt: '{input}'}}\nteam: {pipeline: [a, b]}",
            encoding="utf-8",
        )
        with listening("serve", "team.yaml") as (process, url):
            asyncio.run(crowd(url, process.pid))


if __name__ == "__main__":
    for part in (viewer, server):
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            part()
