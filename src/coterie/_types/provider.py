"""What a model is asked and what it answers, in no vendor's terms.

The store writes `ToolSchema`, `Request` and `Reply` as arrays, so the order of their fields is fixed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from coterie._foundation.jsonvalue import encode_json
from coterie._foundation.references import count_references
from coterie._types.messages import Message

DEFAULT_MAX_TOKENS = 4096
# To judge how long a conversation is, a picture or a page counts as this many bytes of text.
PICTURE_SIZE = 6000


@dataclass(frozen=True, slots=True)
class ToolSchema:
    """A tool as a model is told of it.

    Attributes:
        name: The name by which the model calls it.
        description: What it does.
        parameters: The JSON Schema of its arguments.
    """

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Request:
    """Everything that a model is asked in one call, in no provider's terms.

    Attributes:
        agent: The name of the agent that asks.
        system: The system prompt.
        messages: The conversation so far, oldest first.
        tools: The tools that the model is told of.
        tools_off: Whether the model must answer without calling one. The tools stay listed even so, since
            providers tie their caches and signed reasoning to the list.
        output: The JSON Schema that the answer must fit, or None for plain text.
        max_tokens: The most tokens that the reply may have, or None for the model's default.
        settings: Further fields for the provider's request, such as `temperature`.

    Example:
        ```python
        from coterie import Agent, run_sync
        from coterie.testing import Request, ScriptedModel


        def shout(request: Request) -> str:
            return request.messages[-1].text.upper()


        run = run_sync(Agent("echo", "Repeat the task."), "Hello.", model=ScriptedModel(shout))
        assert run.output == "HELLO."
        ```
    """

    agent: str
    system: str
    messages: Sequence[Message]
    tools: tuple[ToolSchema, ...] = ()
    tools_off: bool = False
    output: dict[str, Any] | None = None
    max_tokens: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)


def with_max_tokens(request: Request, max_tokens: int) -> Request:
    """Return a request with another cap on output. Every call needs this, and `replace` is slow."""
    return Request(
        request.agent,
        request.system,
        request.messages,
        request.tools,
        request.tools_off,
        request.output,
        max_tokens,
        request.settings,
    )


def request_size(request: Request) -> int:
    """Return the UTF-8 size of a request. Budgets use it as an upper bound on input tokens."""
    size = len(request.system.encode()) + messages_size(request.messages)
    for tool in request.tools:
        size += len(encode_json(tool))
    if request.output:
        size += len(encode_json(request.output))
    return size


def messages_size(messages: Sequence[Message]) -> int:
    """Return the UTF-8 size of messages. Each reference to an attachment counts as a picture."""
    size = 0
    for message in messages:
        size += _size_of(message.text)
        if message.opaque:
            _, opaque_json = message.opaque
            size += len(opaque_json.encode())
        for call in message.calls:
            size += len(f"{call.id}{call.name}{call.arguments}".encode())
        for result in message.results:
            size += _size_of(f"{result.id}{result.text}")
    return size


def _size_of(text: str) -> int:
    return len(text.encode()) + PICTURE_SIZE * count_references(text)


@dataclass(frozen=True, slots=True)
class Reply:
    """What a model answered.

    Attributes:
        message: The assistant's turn.
        cut: Whether the cap on tokens ended it early.
        paused: Whether the server stopped partway, and wants the reply sent back to go on with it.
    """

    message: Message
    cut: bool = False
    paused: bool = False


OnText = Callable[[str], None]
"""A function that a provider calls with each piece of a reply's text as it arrives."""
