"""What the three wire formats have in common."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from coterie._foundation.errors import ModelError
from coterie._foundation.jsonvalue import to_jsonable
from coterie._foundation.usage import Usage
from coterie._providers.errors import A_FEW_TIMES, MALFORMED, fault
from coterie._types.messages import Message, ToolCall
from coterie._types.provider import OnText, Reply, Request
from coterie._types.vendors import Vendor

SAMPLING = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")
_REASONS_BY_DEFAULT = re.compile(
    r"(o\d|gpt-5($|-)|gpt-5\.([5-9]|\d\d)|gpt-[6-9]|gpt-.*-(pro|codex))(?!.*chat)"
)


class Target(NamedTuple):
    """The model that a request is written for."""

    name: str
    tag: str  # marks the turns that it made
    quirks: Vendor
    takes_schemas: bool = True
    cache: bool = True


class WireFormat(ABC):
    """One request in a wire format, and the reply as it is gathered from a stream or one whole response."""

    path: str
    least_output = 1
    tool_tokens = 200

    def __init__(self, target: Target, request: Request, on_text: OnText) -> None:
        self.target, self.request, self.on_text = target, request, on_text
        self.usage: Usage | None = None

    @staticmethod
    def rejected(name: str, settings: dict[str, Any]) -> list[str]:
        """The settings that this model would answer with an error."""
        reasoning = settings.get("reasoning")
        effort = settings.get("reasoning_effort") or (isinstance(reasoning, dict) and reasoning.get("effort"))
        if effort != "none" and (_REASONS_BY_DEFAULT.match(name) or (effort and name.startswith("gpt-5"))):
            return [each for each in SAMPLING if each in settings]
        return []

    @abstractmethod
    def body(self) -> dict[str, Any]: ...

    @abstractmethod
    def take(self, event: dict[str, Any]) -> None:
        """Raises ValueError, TypeError or the like for what is no event of this format."""

    @abstractmethod
    def reply(self, marked: bool) -> Reply:
        """`marked` says that the response had a proper end. Raises `ModelError` unless it is whole."""

    def finish(self, marked: bool) -> Reply:
        try:
            return self.reply(marked)
        except MALFORMED as error:
            raise fault(f"sent a reply that cannot be read ({error!r:.80}).", retries=A_FEW_TIMES) from None

    def settings(self) -> dict[str, Any]:
        settings = self.request.settings
        rejected = self.rejected(self.target.name, settings) if settings else ()
        return {name: value for name, value in settings.items() if name not in rejected}

    def turns(self) -> Iterator[tuple[Message, Any]]:
        """Each turn, with its private data if this model made it.

        Another model's calls get ids that every server takes, and that no other turn has.
        """
        renamed: dict[str, str] = {}
        for number, message in enumerate(self.request.messages):
            own = message.opaque if message.opaque and message.opaque[0] == self.target.tag else None
            if message.role == "assistant":
                calls = () if own else message.calls
                renamed = {call.id: f"c{number:05}{index:03}" for index, call in enumerate(calls)}
            if renamed:
                parts = (
                    p if isinstance(p, str) else replace(p, id=renamed.get(p.id, p.id)) for p in message.parts
                )
                message = Message(message.role, tuple(parts))
            yield message, json.loads(own[1]) if own and own[1] else None

    def message(self, text: str, calls: list[tuple[Any, Any, Any]], private: Any = None) -> Message:
        """The reply, from its text and each call's id, name and arguments. Ids may be missing or doubled."""
        made: dict[str, ToolCall] = {}
        for index, (given, name, arguments) in enumerate(calls):
            id = (
                to_jsonable(str(given))
                if given and given not in made
                else f"call_{len(self.request.messages)}_{index}"
            )
            written = arguments if arguments and isinstance(arguments, str) else json.dumps(arguments or {})
            made[id] = ToolCall(id, to_jsonable(str(name or "")), to_jsonable(written))
        parts = (to_jsonable(text), *made.values()) if text else tuple(made.values())
        opaque = (self.target.tag, json.dumps(private) if private else "") if private or made else None
        return Message("assistant", parts, opaque)

    def stopped(self, kind: type[ModelError], problem: str, retries: int = 0) -> ModelError:
        return fault(problem, kind, retries=retries, usage=self.usage)


def as_object(arguments: str) -> dict[str, Any] | None:
    """None for broken arguments, which go back as `{}`: a server would reject the whole request for them."""
    try:
        parsed = json.loads(arguments)
        return to_jsonable(parsed) if isinstance(parsed, dict) else None
    except (ValueError, RecursionError):
        return None


def echo(call: ToolCall) -> str:
    return "{}" if as_object(call.arguments) is None else call.arguments


def believable(usage: Usage) -> Usage | None:
    """Counts that cannot be right are as good as none. Every request has some input."""
    parts = usage.output_tokens, usage.cached_tokens, usage.cache_write_tokens, usage.reasoning_tokens
    return usage if 0 < usage.input_tokens < 10**9 and all(0 <= each < 10**9 for each in parts) else None


def openai_usage(usage: dict[str, Any], read_field: str, written_field: str) -> Usage | None:
    read, written = int(usage.get(read_field) or 0), int(usage.get(written_field) or 0)
    # Gemini counts its thinking only in the total.
    hidden = max(int(usage.get("total_tokens") or 0) - read - written, 0)
    inputs, outputs = usage.get(f"{read_field}_details") or {}, usage.get(f"{written_field}_details") or {}
    return believable(
        Usage(
            calls=1,
            input_tokens=read,
            output_tokens=written + hidden,
            cached_tokens=int(inputs.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0),
            cache_write_tokens=int(inputs.get("cache_write_tokens") or 0),
            reasoning_tokens=int(outputs.get("reasoning_tokens") or hidden),
        )
    )
