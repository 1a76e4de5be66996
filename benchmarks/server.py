"""A loopback Chat Completions server that streams 1 KB replies, in a process of its own."""

import asyncio
import json
import logging
import random
import subprocess
import sys
from contextlib import contextmanager

from aiohttp import web

CHUNKS = 16
QUIET = logging.Logger("mock", logging.CRITICAL)  # about clients that were killed
served = []


def event(**fields):
    return f"data: {json.dumps(fields)}\n\n".encode()


async def complete(request):
    await request.read()
    served.append(None)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for _ in range(CHUNKS):
        text = random.randbytes(512 // CHUNKS).hex()
        await response.write(event(choices=[{"index": 0, "delta": {"content": text}, "finish_reason": None}]))
    await response.write(
        event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])
        + event(choices=[], usage={"prompt_tokens": 260, "completion_tokens": 256})
        + b"data: [DONE]\n\n"
    )
    return response


async def count(request):
    return web.Response(text=str(len(served)))


async def serve():
    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/chat/completions", complete)
    app.router.add_get("/v1/served", count)
    runner = web.AppRunner(app, logger=QUIET)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}/v1", flush=True)
    await asyncio.to_thread(sys.stdin.read)


@contextmanager
def mock():
    """Yields the server's base URL."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, __file__], text=True, **pipes) as process:
        yield process.stdout.readline().strip()


if __name__ == "__main__":
    asyncio.run(serve())
