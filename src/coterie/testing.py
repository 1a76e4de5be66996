"""For testing teams: a model that follows a script, and a switch that forbids real ones."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import encode_json, to_jsonable
from coterie._foundation.usage import Usage
from coterie._providers import ProviderRegistry
from coterie._types.messages import Message, ToolCall
from coterie._types.provider import OnText, Provider, Reply, Request

__all__ = ["Request", "ScriptedModel", "call", "cut", "forbid_real_calls"]

# A reply may be anything. Naming this beside `object` tells a type checker what a lambda gets.
_Function: TypeAlias = Callable[[Request], object]


class ScriptedModel(Provider):
    """A model that gives the replies that you wrote. Pass it wherever a model is asked for.

    Replies by position serve any agent, in order. `writer=[...]` gives one agent a script of its own. A reply
    is text, any other value (sent as JSON), a `call`, a list of calls, a `cut`, or a `ModelError` to raise.
    It may also be a function, sync or async, from the `Request` to one of those; a function that comes last
    in its script answers every later request too. A request past the end of its script raises `ConfigError`.

    `requests` holds what was asked, each with its `agent`, `system`, `messages` and `tools`. A call counts
    one token a word, and is free.
    """

    label = "scripted"

    def __init__(
        self, /, *replies: _Function | object, **by_agent: _Function | list[_Function | object] | object
    ) -> None:
        self.requests: list[Request] = []
        self._shared: deque[Any] = deque(replies)
        self._own: dict[str, deque[Any]] = {
            agent: deque(script if isinstance(script, list) else [script])
            for agent, script in by_agent.items()
        }

    def cost(self, usage: Usage) -> float:
        return 0.0

    async def reply(self, request: Request, on_text: OnText) -> tuple[Reply, Usage]:
        self.requests.append(request)
        script = self._own.get(request.agent, self._shared)
        if not script:
            raise ConfigError(
                f"The script has no reply left for {request.agent} (request {len(self.requests)})."
            )
        line = script[0] if len(script) == 1 and callable(script[0]) else script.popleft()
        line = line(request) if callable(line) else line
        line = await line if inspect.isawaitable(line) else line
        if isinstance(line, BaseException):
            raise line
        reply = _as_reply(line, len(request.messages))
        if request.max_tokens and len(words := reply.message.text.split()) > request.max_tokens:
            reply = cut(" ".join(words[: request.max_tokens]))
        if text := reply.message.text:
            on_text(text)
        read = len(request.system.split()) + sum(len(message.text.split()) for message in request.messages)
        return reply, Usage(1, read, len(text.split()) + len(reply.message.calls))


def _as_reply(line: Any, turn: int) -> Reply:
    if isinstance(line, Reply):
        return line
    parts: Sequence[Any] = line if isinstance(line, list) else [line]
    if not any(isinstance(part, ToolCall) for part in parts):
        parts = [to_jsonable(line) if isinstance(line, str) else encode_json(line).decode()]
    numbered = (
        replace(part, id=f"call_{turn}_{index}") if isinstance(part, ToolCall) else part
        for index, part in enumerate(parts)
    )
    return Reply(Message("assistant", tuple(numbered)))


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """A scripted reply that calls a tool."""
    return ToolCall("", tool, encode_json(arguments).decode())


def cut(text: str) -> Reply:
    """A scripted reply that its token cap cut short."""
    return Reply(Message("assistant", (text,)), cut=True)


@contextmanager
def forbid_real_calls() -> Iterator[None]:
    """Within this block, in every thread, a run that would call a real model raises `ConfigError`."""
    ProviderRegistry.real_calls_forbidden += 1
    try:
        yield
    finally:
        ProviderRegistry.real_calls_forbidden -= 1
