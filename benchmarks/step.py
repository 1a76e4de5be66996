"""CPU for one durable step: Coterie, against bare aiohttp with one synced SQLite row.

Each side makes 200 streamed calls in a row, feeding each 1 KB reply into the next prompt. The figure is the
CPU time of all the process's threads, with opening and closing the store and the connection, and without
imports. The sides take turns, and the medians are compared.
"""

import asyncio
import json
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import aiohttp

from benchmarks.server import mock
from coterie import Agent, Context, Model, run

STEPS, TRIALS, LIMIT = 200, 15, 3.0
INSTRUCTIONS = "Continue the text."


async def floor(url, store):
    with closing(sqlite3.connect(store, isolation_level=None)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        db.execute("CREATE TABLE replies (text TEXT)")
        text = "Begin."
        async with aiohttp.ClientSession() as session:
            for _ in range(STEPS):
                body = {
                    "model": "mock",
                    "messages": [
                        {"role": "system", "content": INSTRUCTIONS},
                        {"role": "user", "content": text},
                    ],
                    "max_tokens": 4096,
                    "stream": True,
                    "stream_options": {"include_usage": True},
                }
                pieces = []
                async with session.post(f"{url}/chat/completions", json=body) as response:
                    async for line in response.content:
                        if line.startswith(b"data: {"):
                            for choice in json.loads(line[6:])["choices"]:
                                pieces.append(choice["delta"].get("content", ""))
                text = "".join(pieces)
                db.execute("INSERT INTO replies VALUES (?)", (text,))
    return text


async def coterie(url, store):
    agent = Agent("writer", INSTRUCTIONS, prompt="{input}")

    async def chain(ctx: Context, text: str) -> str:
        for _ in range(STEPS):
            text = await ctx.run(agent, text)
        return text

    done = await run(chain, "Begin.", model=Model(name="mock", base_url=url), store=store)
    assert done.usage.calls == STEPS
    return done.output


def milliseconds_a_step(side, url):
    # Not in the system's temporary folder, which may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir=Path(__file__).parent) as folder:
        began = time.process_time()
        text = asyncio.run(side(url, Path(folder) / "store.db"))
        spent = time.process_time() - began
    assert len(text) == 1024
    return spent / STEPS * 1000


def main():
    with mock() as url:
        trials = [[milliseconds_a_step(side, url) for side in (floor, coterie)] for _ in range(TRIALS + 1)]
    medians = []
    for name, figures in zip(("floor", "coterie"), zip(*trials[1:], strict=True), strict=True):
        medians.append(statistics.median(figures))
        print(f"{name:8} {medians[-1]:.3f} ms a step (from {min(figures):.3f} to {max(figures):.3f})")
    ratio = medians[1] / medians[0]
    print(f"ratio    {ratio:.2f} (limit {LIMIT})")
    return ratio <= LIMIT


if __name__ == "__main__":
    sys.exit(not main())
