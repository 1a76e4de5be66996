"""A Chat Completions server on loopback that follows a script and counts what it serves."""

import asyncio
import inspect
import json
import threading
from dataclasses import dataclass, field

from aiohttp import web

from coterie import Model


@dataclass
class Say:
    """A reply in a script, which the server puts into the form of its API."""

    text: str = ""
    calls: list = field(default_factory=list)  # Each tool call is a pair of a name and its arguments.
    finish: str | None = None
    usage: dict | bool = True  # A dict replaces some of the counts, and False reports none.
    ended: bool = True  # With False, the stream breaks off before its end.
    delay: float = 0
    # Only the mocks in tests.support.vendors send these.
    thinking: str = ""
    refusal: str = ""
    cached: int = 0  # This many of the input tokens came from the cache.


@dataclass
class Raw:
    """A response in a script, which is sent exactly as it is."""

    body: bytes | str | list  # A list is sent piece by piece, and a function in it is awaited.
    status: int = 200
    headers: dict = field(default_factory=lambda: {"Content-Type": "text/event-stream"})
    drop: bool = False  # With True, the connection is cut after the body.


def events(*chunks, done=True):
    """Return chunks as the text of a stream of server-sent events."""
    stream = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    if done:
        stream += "data: [DONE]\n\n"
    return stream


def delta(finish=None, **fields):
    """Return one chunk of a streamed reply."""
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def text_in(message):
    content = message["content"] or ""
    return content if isinstance(content, str) else " ".join(part.get("text", "") for part in content)


def prompt(body):
    """Return the text of a request's last message."""
    return body["messages"][-1]["content"]


class Server:
    """Serves on a thread of its own while it is open. Use it in a `with` block."""

    api = "openai-chat"
    route = "/v1/chat/completions"
    name = "mock"

    def __init__(self):
        self.script = []
        self.other_routes = []  # These are served too, if they are added before it is opened.
        self.requests = []
        self.headers = []
        self.connections = []  # The transport that each request came on.
        self.rejections = []
        self.hung_up = 0
        self.input_tokens = 0
        self.output_tokens = 0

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
        """Return a `Model` that reaches this server."""
        defaults = {"api": self.api, "name": self.name, "base_url": self.url}
        return Model(**(defaults | fields))

    def says(self, *script):
        """Set the replies to the next requests, and return the server.

        Each is a text, a `Say`, a `Raw`, or a function from a request's body to one of those. A function at
        the end of the script answers every further request.
        """
        self.script = list(script)
        return self

    def _on_its_loop(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_post(self.route, self._handle)
        app.add_routes(self.other_routes)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _handle(self, request):
        body = await request.json()
        self.requests.append(body)
        self.headers.append(dict(request.headers))
        self.connections.append(request.transport)
        rejection = self._reject(body, request.headers)
        if rejection is not None:
            return rejection
        try:
            reply = await self._next_in_script(body)
            if isinstance(reply, Raw):
                return await _send(request, reply)
            raw = self._reply(reply, body)
            await asyncio.sleep(reply.delay)
            return await _send(request, raw)
        except (asyncio.CancelledError, ConnectionError):
            self.hung_up += 1
            return web.Response()

    async def _next_in_script(self, body):
        is_last_function = len(self.script) == 1 and callable(self.script[0])
        reply = self.script[0] if is_last_function else self.script.pop(0)
        if callable(reply):
            reply = reply(body)
        if inspect.isawaitable(reply):
            reply = await reply
        if isinstance(reply, str):
            return Say(reply)
        return reply

    def _reject(self, body, headers):
        problem = _find_problem(body)
        if problem:
            self.rejections.append(problem)
            return web.json_response({"error": {"message": problem}}, status=400)
        return None

    def _reply(self, say, body):
        return Raw(self._stream(say, body))

    def _stream(self, say, body):
        """Return a reply as a stream, with one token to a word. It is billed even if the client hangs up."""
        words = say.text.split(" ") if say.text else []
        max_tokens = body.get("max_tokens") or body.get("max_completion_tokens")
        finish = say.finish or ("tool_calls" if say.calls else "stop")
        if len(words) > max_tokens:
            words = words[:max_tokens]
            finish = "length"

        pieces = words[:1] + [f" {word}" for word in words[1:]]
        chunks = [delta(content=piece) for piece in pieces]
        chunks += self._tool_call_chunks(say.calls)
        usage = self._bill(say, body, output_tokens=len(words) + len(say.calls))
        if say.ended:
            chunks.append(delta(finish))
            if say.usage:
                chunks.append({"choices": [], "usage": usage})
        return events(*chunks, done=say.ended)

    def _tool_call_chunks(self, calls):
        chunks = []
        for index, (name, arguments) in enumerate(calls):
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            id = f"call_{len(self.requests)}_{index}"
            chunks.append(delta(tool_calls=[{"index": index, "id": id, "function": {"name": name}}]))
            for piece in (text[:3], text[3:]):
                chunks.append(delta(tool_calls=[{"index": index, "function": {"arguments": piece}}]))
        return chunks

    def _bill(self, say, body, output_tokens):
        """Add a call to the server's counts, and return its usage."""
        input_tokens = sum(len(text_in(message).split()) + 1 for message in body["messages"])
        usage = {"prompt_tokens": input_tokens, "completion_tokens": output_tokens}
        if isinstance(say.usage, dict):
            usage |= say.usage
        self.input_tokens += usage["prompt_tokens"]
        self.output_tokens += usage["completion_tokens"]
        return usage


async def _send(request, raw):
    response = web.StreamResponse(status=raw.status, headers=raw.headers)
    await response.prepare(request)
    pieces = raw.body if isinstance(raw.body, list) else [raw.body]
    for piece in pieces:
        if callable(piece):
            await piece()
        else:
            await response.write(piece.encode() if isinstance(piece, str) else piece)
            await asyncio.sleep(0)
    if raw.drop:
        request.transport.abort()
    return response


def _find_problem(body):
    """Return why a strict server would reject a request's messages, or None if it would not."""
    unanswered = []
    previous = None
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
    if previous == "assistant":
        return "the last turn must be the user's"
    return None
