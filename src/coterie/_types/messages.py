"""The one message type that every model's wire format is made from."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_text, digest, encode_json


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # as the model wrote them, which need not be valid JSON


@dataclass(frozen=True, slots=True)
class ToolResult:
    id: str
    text: str
    error: bool = False


# A prompt keeps the pieces that it was filled from, so that the store holds each long text once.
Part = str | ToolCall | ToolResult


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a conversation. Tool calls are parts of an assistant's turn, and results of a user's."""

    role: Literal["user", "assistant"]
    parts: tuple[Part, ...]
    # A model's label, and JSON that only that model may be sent, such as signed reasoning.
    opaque: tuple[str, str] | None = field(default=None, repr=False)
    _digest: str = field(default="", init=False, repr=False, compare=False)
    # On each message of a run's history, so that a slice of it keeps the mark. The run's start stores it.
    _untrusted: str = field(default="", repr=False, compare=False)

    @property
    def text(self) -> str:
        return "".join([part for part in self.parts if isinstance(part, str)])

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def results(self) -> list[ToolResult]:
        return [part for part in self.parts if isinstance(part, ToolResult)]


def message_hash(message: Message) -> str:
    """A hash of what a message says. Call ids are left out, since providers draw them at random."""
    if not message._digest:
        calls = [(call.name, call.arguments) for call in message.calls]
        results = [(result.text, result.error) for result in message.results]
        object.__setattr__(
            message, "_digest", digest(encode_json((message.role, message.text, calls, results)))
        )
    return message._digest


def append_turn(conversation: list[Message], message: Message) -> None:
    """Add a turn, keeping the shape that every provider accepts: a user first, then roles in turn."""
    if not conversation and message.role == "assistant":
        conversation.append(Message("user", ("(The conversation begins.)",)))
    if conversation and conversation[-1].role == message.role:
        last = conversation.pop()
        gap = ("\n\n",) if last.text and message.text else ()
        mark = last._untrusted or message._untrusted
        message = Message(last.role, (*last.parts, *gap, *message.parts), _untrusted=mark)
    conversation.append(message)


class Transcript(tuple[Message, ...]):
    """A run's history, which links the next turn to that run."""

    after: str
    carried: dict[str, Any]
    untrusted: str


INTERRUPTED = "The call was interrupted, and its result is not known."

History = Iterable[Message | Mapping[str, Any]]


def to_messages(history: History, known: dict[tuple[str, str], Message] | None = None) -> tuple[Message, ...]:
    """Messages from a run's `history`, or from mappings such as `{"role": "user", "content": "Hi"}`.

    `known` keeps those that were made, so that a history which grows is not made and hashed again.
    """
    known = {} if known is None else known
    if isinstance(history, str | Mapping) or not isinstance(history, Iterable):
        raise ConfigError("history must be a list of messages, such as an earlier run's `history`.")
    turns: list[Message] = []
    for number, item in enumerate(history):
        if not isinstance(item, Message):
            role = item.get("role") if isinstance(item, Mapping) else None
            if role not in ("user", "assistant") or not isinstance(item.get("content"), str):
                raise ConfigError(
                    f"history[{number}] needs a 'role' of 'user' or 'assistant', and text as its 'content'. "
                    "A system message belongs in an agent's instructions."
                )
            key = role, item["content"]
            item = known.get(key) or known.setdefault(key, Message(role, (as_text(key[1]),)))
        _add_paired(turns, item)
    if turns and turns[-1].calls:
        _add_paired(turns, Message("user", ()))
    return tuple(turns)


def untrusted_source_in(messages: Iterable[Message]) -> str:
    return next((each._untrusted for each in messages if each._untrusted), "")


def _add_paired(turns: list[Message], message: Message) -> None:
    """A history may be cut within a tool exchange. Its open calls are closed, and stray results dropped."""
    calls = turns[-1].calls if turns else []
    if calls or message.results:
        given = {result.id: result for result in message.results}
        results = [given.get(call.id, ToolResult(call.id, INTERRUPTED, error=True)) for call in calls]
        rest = [part for part in message.parts if not isinstance(part, ToolResult)]
        if message.role == "user":
            message = Message("user", (*results, *rest), _untrusted=message._untrusted)
        else:
            append_turn(turns, Message("user", tuple(results)))
    if message.parts:
        append_turn(turns, message)
