"""What a turn costs as a chat grows, and how long a served token takes to reach its client."""

import argparse
import asyncio
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import aiohttp
from aiohttp import web

from benchmarks.server import delta, event, mock, usage
from coterie import Agent, Model, Runner

WINDOW = 4000
# A message and its answer have 200 characters each, so a turn is about 100 tokens.
TURN_PLAN = {"chunks": 4, "chunk_size": 50}
SAMPLE = 100
TEAM = "model: openai-chat:mock\nagents: {a: Answer.}\n"
# The mock waits this many seconds before its first token, as a model does, and again before its last.
THINKING_TIME = 0.05


async def long_chat(url, store, turns):
    async with aiohttp.ClientSession() as http:
        await http.put(f"{url}/plan", json=TURN_PLAN)
    agent = Agent("assistant", "Help the user.")
    model = Model(name="mock", base_url=url, context_window=WINDOW)
    seconds = []
    calls = 0
    async with Runner(store=store, model=model) as runner:
        for _ in range(3):  # This warms up, so that imports do not count as the cost of early turns.
            await runner.run(agent, "Hello.", chat="warm-up")
        for _ in range(turns):
            start = time.process_time()
            run = await runner.run(agent, os.urandom(100).hex(), chat="long")
            seconds.append(time.process_time() - start)
            assert (run.status, run.warnings) == ("done", [])
            calls += run.usage.calls
    first, last = (1000 * sum(part) / SAMPLE for part in (seconds[:SAMPLE], seconds[-SAMPLE:]))
    print(f"{turns:,} turns: {calls / turns:.3f} calls a turn")
    print(f"CPU of a turn: {first:.1f} ms at first, {last:.1f} ms at last, {last / first:.2f} times")


async def timed_reply(request):
    """Stream a reply whose first token is the time at which it was sent."""
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await asyncio.sleep(THINKING_TIME)
    await response.write(delta(role="assistant", content=f"sent{time.perf_counter_ns()}"))
    await asyncio.sleep(THINKING_TIME)
    await response.write(delta("stop") + event(choices=[], usage=usage()) + b"data: [DONE]\n\n")
    return response


async def open_stream(http, route, number):
    message = {"id": str(number), "role": "user", "content": "Hello."}
    if route == "completions":
        return await http.post(
            "/v1/chat/completions", json={"model": "t", "messages": [message], "stream": True}
        )
    if route == "AG-UI":
        return await http.post("/agui/t", json={"threadId": "t", "runId": "r", "messages": [message]})
    started = await (await http.post("/runs", json={"team": "t", "task": "Hello."})).json()
    return await http.get(f"/runs/{started['id']}/events")


async def delay_of_first_token(http, route, number):
    delays = []
    async for line in (await open_stream(http, route, number)).content:
        if sent := re.search(rb"sent(\d+)", line):
            delays.append((time.perf_counter_ns() - int(sent[1])) / 1e6)
    return delays[0]


async def first_tokens(folder, store, requests):
    app = web.Application()
    app.router.add_post("/v1/chat/completions", timed_reply)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    (folder / "t.yaml").write_text(TEAM, encoding="utf-8")
    command = [
        sys.executable,
        "-m",
        "coterie",
        "serve",
        "t.yaml",
        "--no-key",
        "--port",
        "0",
        "--store",
        store,
    ]
    settings = os.environ | {"OPENAI_BASE_URL": f"http://127.0.0.1:{runner.addresses[0][1]}/v1"}
    with subprocess.Popen(command, cwd=folder, env=settings, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(
                found[0] for line in server.stderr if (found := re.search(r"http://[\d.:]+", line))
            )
            async with aiohttp.ClientSession(address) as http:
                for route in ("completions", "events", "AG-UI"):
                    delays = [await delay_of_first_token(http, route, number) for number in range(requests)]
                    print(
                        f"First token on {route}: median {median(delays):.1f} ms, most {max(delays):.1f} ms"
                    )
        finally:
            server.terminate()
    await runner.cleanup()


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.chat", description=__doc__)
    parser.add_argument("--turns", type=int, default=2000)
    parser.add_argument("--requests", type=int, default=100, help="for each route")
    parser.add_argument("--store", help="the URL of an empty PostgreSQL database; by default a SQLite file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        store = options.store or str(folder / "runs.db")
        with mock() as url:
            asyncio.run(long_chat(url, store, options.turns))
        asyncio.run(first_tokens(folder, store, options.requests))


if __name__ == "__main__":
    main()
