"""`Provider`, the interface that every kind of model implements, with its requests and replies.

The store writes `ToolSchema`, `Request` and `Reply` as arrays, so the order of their fields is fixed.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from coterie._foundation.jsonvalue import encode_json
from coterie._foundation.usage import Usage
from coterie._types.messages import Message

DEFAULT_MAX_TOKENS = 4096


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
    """Return the UTF-8 size of messages."""
    size = 0
    for message in messages:
        size += len(message.text.encode())
        if message.opaque:
            _, opaque_json = message.opaque
            size += len(opaque_json.encode())
        for call in message.calls:
            size += len(f"{call.id}{call.name}{call.arguments}".encode())
        for result in message.results:
            size += len(f"{result.id}{result.text}".encode())
    return size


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


# A provider calls this with each piece of a reply's text as it arrives.
OnText = Callable[[str], None]


class StreamClosed(Exception):
    """A server went on past the tokens that were reserved for its reply, so its stream was closed."""

    def __init__(self, output_tokens: int) -> None:
        super().__init__(output_tokens)
        self.output_tokens = output_tokens


class Provider(ABC):
    """Something that answers requests. A subclass sets `label` and implements `reply`.

    Attributes:
        label: The model's name in request hashes and traces. It must hold no key or address.
        settings: Request fields for every call. An agent's own settings win over them.
        max_tokens: The user's cap on this model's replies, for agents that set none.
        default_max_tokens: The cap where the user has set none at all.
        min_output_tokens: The lowest cap that the model accepts.
        tool_tokens: The most tokens that its server adds to a prompt to explain tools.
        retries: How often a failed request is sent again.
        is_real: Whether `forbid_real_calls` stops it.
        fallback: The provider to use when this one fails.
    """

    label: str
    settings: Mapping[str, Any] = {}
    max_tokens: int | None = None
    default_max_tokens: int = DEFAULT_MAX_TOKENS
    min_output_tokens = 1
    tool_tokens = 0
    retries = 0
    is_real = False
    fallback: Provider | None = None

    @abstractmethod
    async def reply(self, request: Request, on_text: OnText) -> tuple[Reply, Usage | None]:
        """Answer one request.

        Args:
            request: What the model is asked.
            on_text: A function to call with each piece of the reply's text as it arrives.

        Returns:
            The whole reply, and its usage or None if the server reported none.

        Raises:
            ModelError: If there is no whole reply.
        """

    async def reply_within(
        self, request: Request, on_text: OnText, max_output: int
    ) -> tuple[Reply, Usage | None]:
        """Do as `reply` does, but raise `StreamClosed` if the server goes on past `max_output` tokens."""
        return await self.reply(request, on_text)

    def server_name(self, settings: Mapping[str, Any]) -> str:
        """Return the name under which a store keeps how this model bills, or "" if it bills exactly."""
        return ""

    def adapt(self, request: Request) -> Request:
        """Return an agent's request with this model's settings and cap wherever the agent has none."""
        if not self.settings and not self.max_tokens:
            return request
        settings = {**self.settings, **request.settings}
        return replace(request, settings=settings, max_tokens=request.max_tokens or self.max_tokens)

    def window(self) -> int | None:
        """Return how many tokens of prompt and reply the model can hold, or None if that is not known."""
        return None

    def warnings(self, request: Request) -> list[str]:
        """Return a sentence for each way in which this request may not do what its author expects."""
        return []

    def request_slot(self) -> AbstractAsyncContextManager[None]:
        """Return a context manager that waits until a request may be sent. Hold it until the request ends."""
        return nullcontext()

    def check(self) -> None:  # noqa: B027
        """Raise `ConfigError` if no call could work, as when a key is missing. This is quick and offline."""

    async def ensure_ready(self) -> None:  # noqa: B027
        """Get ready for a call, as by loading the model. The time that this takes is not the call's."""

    def cost(self, usage: Usage) -> float | None:
        """Return the price of one call in dollars, or None if it is not known."""
        return None
