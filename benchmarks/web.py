"""The viewer on large runs in Chromium, and the server under 200 clients.

The arguments `sqlite`, `postgres` and `server` choose among its parts.
"""

import asyncio
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir, contextmanager
from pathlib import Path

import aiohttp
from playwright.sync_api import sync_playwright

from benchmarks import operations
from coterie import Agent, Context, Runner, run_sync
from coterie._store import open_store
from coterie._store.search import RunSearch
from coterie.testing import ScriptedModel
from tests.cluster.servers import Postgres
from tests.support.model_server import Say, Server, prompt
from tests.support.web import QUIET

CALLS = 10_000
ACCOUNTS = 500
CLIENTS = 200
SECONDS = 60
PAGES = {
    f"A run of {CALLS:,} calls": "run?id=long",
    "The list": "",
    "A search for three words that few runs share": "?q=word1234+word1999+word1500",
    "A search for a word that every run has": "?q=desk",
    "A common beginning, with filters": "?q=word1&owner=big&tag=region%3Deu&status=done",
    "Spend by model": "spend",
    "Spend by owner": "spend?by=owner",
    "The inbox": "inbox",
}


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


def fill(store):
    """Store many runs of two calls, and one of many calls."""

    async def team(ctx: Context, task):
        for name in "abcde":
            await ctx.map(Agent(name), range(CALLS // 5), limit=8)

    async def fill_and_index():
        await operations.fill(store)
        async with Runner(store=store) as runner, open_store(store) as opened:
            for number in range(ACCOUNTS):
                await runner.set_budget(f"account{number}", "$20", per="month")
            await opened.submit(index, opened.database)

    asyncio.run(fill_and_index())
    model = ScriptedModel(
        lambda request: f"**{request.agent}** {request.messages[-1].text}" + " some words" * 90
    )
    run_sync(team, "A long run", id="long", model=model, budget=f"{CALLS} calls", store=store)


def index(database):
    """The runs are copied in behind the store's back, so it has not indexed them as they came."""
    began = time.process_time()
    with database.transaction():
        RunSearch(database).catch_up()
    print(f"Indexing takes {(time.process_time() - began) / operations.RUNS * 1e6:.0f} us of CPU a run")
    if database.IS_SHARED:
        database.rows("VACUUM ANALYZE")


def viewer(store):
    fill(store)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split())
        page = browser.new_page()
        for what, path in PAGES.items():
            times = []
            for _ in range(3):
                with listening("ui", "--store", store) as (_, url):
                    began = time.perf_counter()
                    assert page.goto(f"{url}/{path}").ok
                    page.evaluate("new Promise(requestAnimationFrame)")
                    times.append(time.perf_counter() - began)
            print(f"{what} opens in {statistics.median(times):.2f} s", flush=True)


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
    parts = sys.argv[1:] or ["sqlite", "postgres", "server"]
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        if "sqlite" in parts:
            viewer("many.db")
        if "postgres" in parts:
            with Postgres() as postgres:
                viewer(postgres.url)
        if "server" in parts:
            server()
