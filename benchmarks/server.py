"""A loopback Chat Completions server, in a process of its own.

Each reply is 1 KB of random text, in 16 chunks if it is streamed. `PUT /v1/plan` changes that and starts a
new tally, which `GET /v1/tally` returns.
"""

import asyncio
import json
import logging
import random
import re
import subprocess
import sys
from contextlib import contextmanager

from aiohttp import web

PLAN = {"chunks": 16, "chunk_size": 64, "delay": 0, "prompt_tokens": 260}
TALLY = {"served": 0, "streamed": 0, "chained": 0, "active": 0, "most_active": 0, "longest": 0, "last": ""}
HEADER = {"id": "chatcmpl-mock", "created": 1_700_000_000, "model": "mock"}
QUIET = logging.Logger("mock", logging.CRITICAL)  # It drops the errors about clients that were killed.
plan = dict(PLAN)
tally = dict(TALLY)


def event(**fields):
    return f"data: {json.dumps({**HEADER, 'object': 'chat.completion.chunk', **fields})}\n\n".encode()


def delta(finish_reason=None, **fields):
    return event(choices=[{"index": 0, "delta": fields, "finish_reason": finish_reason}])


FIRST_CHUNK = delta(role="assistant", content="%s")
LATER_CHUNK = delta(content="%s")


def usage():
    prompt = plan["prompt_tokens"]
    return {"prompt_tokens": prompt, "completion_tokens": 256, "total_tokens": prompt + 256}


async def in_chunks(request, text):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    size = plan["chunk_size"]
    for start in range(0, len(text), size):
        template = LATER_CHUNK if start else FIRST_CHUNK
        await response.write(template % text[start : start + size].encode())
    await response.write(delta("stop") + event(choices=[], usage=usage()) + b"data: [DONE]\n\n")
    return response


def whole(text):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    return web.json_response({**HEADER, "object": "chat.completion", "choices": [choice], "usage": usage()})


async def complete(request):
    body = await request.read()
    # Only the edges are read, since parsing a long conversation would make the mock the slow side.
    edges = body[:4096] + body[-4096:]
    streamed = bool(re.search(rb'"stream": ?true', edges))
    text = random.randbytes(plan["chunks"] * plan["chunk_size"] // 2).hex()
    tally["served"] += 1
    tally["streamed"] += streamed
    tally["chained"] += bool(tally["last"]) and tally["last"].encode() in edges
    tally["active"] += 1
    tally["most_active"] = max(tally["most_active"], tally["active"])
    tally["longest"] = max(tally["longest"], len(body))
    tally["last"] = text
    try:
        await asyncio.sleep(plan["delay"])
        if streamed:
            return await in_chunks(request, text)
        return whole(text)
    finally:
        tally["active"] -= 1


async def replan(request):
    plan.update(PLAN | await request.json())
    tally.update(TALLY)
    return web.json_response(plan)


async def report(request):
    return web.json_response(tally)


async def count(request):
    return web.json_response(tally["served"])


async def serve():
    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/chat/completions", complete)
    app.router.add_put("/v1/plan", replan)
    app.router.add_get("/v1/tally", report)
    app.router.add_get("/v1/served", count)
    runner = web.AppRunner(app, logger=QUIET)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=16384).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}/v1", flush=True)
    await asyncio.to_thread(sys.stdin.read)


@contextmanager
def mock():
    """Start the server, and yield its base URL. It ends when its standard input is closed."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, __file__], text=True, **pipes) as process:
        yield process.stdout.readline().strip()


if __name__ == "__main__":
    asyncio.run(serve())
