"""Bare aiohttp and json, with one synced SQLite row a reply where the workload is durable.

The variant "reserving" adds to a step only what Coterie's promises need: a second synced row before the
request, by which a cap counts a call that a crash has lost, and a thread, so that no sync blocks the loop.
"""

import asyncio
import json
import os
from contextlib import closing, contextmanager

import aiohttp

from . import BEGIN, GO_ON, INSTRUCTIONS, URL


def connect():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


async def pieces(session, messages):
    body = {
        "model": "mock",
        "messages": [{"role": "system", "content": INSTRUCTIONS}, *messages],
        "max_tokens": 4096,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    found = []
    async with session.post(f"{URL}/chat/completions", json=body) as response:
        async for line in response.content:
            if line.startswith(b"data: {"):
                for choice in json.loads(line[6:])["choices"]:
                    text = choice["delta"].get("content")
                    if text:
                        found.append(text)
    return found


async def ask(session, text, history=()):
    return "".join(await pieces(session, [*history, {"role": "user", "content": text}]))


@contextmanager
def journal(folder):
    import sqlite3

    with closing(sqlite3.connect(folder / "store.db", isolation_level=None, check_same_thread=False)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        db.execute("CREATE TABLE replies (text TEXT)")
        yield lambda text: db.execute("INSERT INTO replies VALUES (?)", (text,))


async def cold(folder):
    async with connect() as session:
        return await ask(session, BEGIN)


async def reserving_step(folder, count):
    text = BEGIN
    loop = asyncio.get_running_loop()
    with journal(folder) as record:
        async with connect() as session:
            for _ in range(count):
                await loop.run_in_executor(None, record, "reserved")
                text = await ask(session, text)
                await loop.run_in_executor(None, record, text)
    return text


async def step(folder, count, stream):
    if os.environ["VARIANT"] == "reserving":
        return await reserving_step(folder, count)
    text = BEGIN
    with journal(folder) as record:
        async with connect() as session:
            for _ in range(count):
                text = await ask(session, text)
                record(text)
    return text


async def fan(folder, count, stream):
    async with connect() as session:
        return await asyncio.gather(*(ask(session, f"Topic {n}.") for n in range(count)))


async def chunk(folder):
    async with connect() as session:
        return await pieces(session, [{"role": "user", "content": BEGIN}])


async def disk(folder, count):
    history = []
    with journal(folder) as record:
        async with connect() as session:
            for _ in range(count):
                text = await ask(session, GO_ON, history)
                record(text)
                history += {"role": "user", "content": GO_ON}, {"role": "assistant", "content": text}
    return text


async def result(folder, value):
    """This is the one JSON round trip by which a large result is measured."""
    return ["Done." if json.loads(json.dumps(value)) else ""]
