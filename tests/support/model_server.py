"""A Chat Completions server on loopback that follows a script and keeps its own books."""

import asyncio
import inspect
import json
import threading
from dataclasses import dataclass, field

from aiohttp import web

from coterie import Model


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)  # of (name, arguments)
    finish: str | None = None
    usage: dict | bool = True
    ended: bool = True
    delay: float = 0
    # Only the mocks in tests.vendors send these.
    thinking: str = ""
    refusal: str = ""
    cached: int = 0  # how many of the input tokens came from the cache


@dataclass
class Raw:
    body: bytes | str | list  # a list is sent piece by piece
    status: int = 200
    headers: dict = field(default_factory=lambda: {"Content-Type": "text/event-stream"})
    drop: bool = False


def events(*chunks, done=True):
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + ("data: [DONE]\n\n" * done)


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def prompt(body):
    return body["messages"][-1]["content"]


class Server:
    api = "openai-chat"
    route = "/v1/chat/completions"
    name = "mock"

    def __init__(self):
        self.script = []  # text, Say, Raw, or functions from the body to those; a last function stays
        self.requests = []
        self.headers = []
        self.rejections = []
        self.hung_up = 0
        self.input_tokens = self.output_tokens = 0

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        self._on_its_loop(self._start())
        return self

    def __exit__(self, *error):
        self._on_its_loop(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def model(self, **fields):
        return Model(**{"api": self.api, "name": self.name, "base_url": self.url} | fields)

    def says(self, *script):
        self.script = list(script)
        return self

    def _on_its_loop(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_post(self.route, self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _handle(self, request):
        body = await request.json()
        self.requests.append(body)
        self.headers.append(dict(request.headers))
        if (rejection := self._reject(body, request.headers)) is not None:
            return rejection
        try:
            line = (
                self.script[0] if len(self.script) == 1 and callable(self.script[0]) else self.script.pop(0)
            )
            line = line(body) if callable(line) else line
            line = await line if inspect.isawaitable(line) else line
            line = Say(line) if isinstance(line, str) else line
            if isinstance(line, Say):
                raw = self._reply(line, body)
                await asyncio.sleep(line.delay)
                line = raw
            return await _send(request, line)
        except (asyncio.CancelledError, ConnectionError):
            self.hung_up += 1
            return web.Response()

    def _reject(self, body, headers):
        if problem := _illegal(body):
            self.rejections.append(problem)
            return web.json_response({"error": {"message": problem}}, status=400)
        return None

    def _reply(self, say, body):
        return Raw(self._stream(say, body))

    def _stream(self, say, body):
        """A word is a token. It is billed as the request arrives, as it is if the client hangs up."""
        words = say.text.split(" ") if say.text else []
        cap = body.get("max_tokens") or body.get("max_completion_tokens")
        finish = "length" if len(words) > cap else say.finish or ("tool_calls" if say.calls else "stop")
        chunks = [delta(content=" " * bool(index) + word) for index, word in enumerate(words[:cap])]
        for index, (name, arguments) in enumerate(say.calls):
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            id = f"call_{len(self.requests)}_{index}"
            chunks.append(delta(tool_calls=[{"index": index, "id": id, "function": {"name": name}}]))
            for piece in (text[:3], text[3:]):
                chunks.append(delta(tool_calls=[{"index": index, "function": {"arguments": piece}}]))
        read = sum(len((message["content"] or "").split()) + 1 for message in body["messages"])
        usage = {"prompt_tokens": read, "completion_tokens": len(words[:cap]) + len(say.calls)}
        usage |= say.usage if isinstance(say.usage, dict) else {}
        self.input_tokens += usage["prompt_tokens"]
        self.output_tokens += usage["completion_tokens"]
        if say.ended:
            chunks += [delta(finish), *[{"choices": [], "usage": usage}] * bool(say.usage)]
        return events(*chunks, done=say.ended)


async def _send(request, raw):
    response = web.StreamResponse(status=raw.status, headers=raw.headers)
    await response.prepare(request)
    for piece in raw.body if isinstance(raw.body, list) else [raw.body]:
        if callable(piece):
            await piece()
        else:
            await response.write(piece.encode() if isinstance(piece, str) else piece)
            await asyncio.sleep(0)
    if raw.drop:
        request.transport.abort()
    return response


def _illegal(body):
    """What a strict server would reject."""
    unanswered, previous = [], None
    for index, message in enumerate(body["messages"]):
        role = message["role"]
        if role == "system" and index:
            return "a system message must come first"
        if role == "tool":
            if message["tool_call_id"] not in unanswered:
                return "a tool result answers no call"
            unanswered.remove(message["tool_call_id"])
        elif unanswered:
            return "a tool call has no result"
        elif role == previous or (role == "assistant" and previous in (None, "system")):
            return "roles must alternate, from the user"
        elif not message["content"] and not message.get("tool_calls"):
            return "a message is empty"
        for call in message.get("tool_calls", ()):
            json.loads(call["function"]["arguments"])
            unanswered.append(call["id"])
        previous = role
    return "the last turn must be the user's" if previous == "assistant" else None
