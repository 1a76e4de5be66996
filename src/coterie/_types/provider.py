"""`Provider`, the interface that every kind of model implements, with its requests and replies."""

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
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Request:
    """Everything that a model is asked, in no provider's terms."""

    agent: str
    system: str
    messages: Sequence[Message]
    tools: tuple[ToolSchema, ...] = ()
    # Tools stay listed when their use is off: providers tie caches and signed reasoning to the list.
    tools_off: bool = False
    output: dict[str, Any] | None = None
    max_tokens: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)


def request_size(request: Request) -> int:
    """In bytes."""
    texts = [request.system]
    for message in request.messages:
        texts += message.text, *(message.opaque or ())[1:]
        texts += (f"{each.id}{each.name}{each.arguments}" for each in message.calls)
        texts += (f"{each.id}{each.text}" for each in message.results)
    schemas = [each for each in (*request.tools, request.output) if each]
    return sum(len(text.encode()) for text in texts) + sum(len(encode_json(each)) for each in schemas)


@dataclass(frozen=True, slots=True)
class Reply:
    message: Message
    cut: bool = False  # ended by the token cap
    paused: bool = False  # the server wants it sent back, to go on with it


OnText = Callable[[str], None]


class Provider(ABC):
    """Something that answers requests."""

    label: str  # identifies the model in request hashes and traces, so it holds no key or address
    settings: Mapping[str, Any] = {}
    max_tokens: int | None = None  # the user's cap for this model
    default_max_tokens: int = DEFAULT_MAX_TOKENS
    least_output = 1  # the lowest cap that it takes
    tool_tokens = 0  # the most that its server adds to a prompt to explain tools
    retries = 0
    is_real = False  # so `forbid_real_calls` stops it
    fallback: Provider | None = None

    def adapt(self, request: Request) -> Request:
        """An agent's request, with this model's own settings where the agent has none."""
        if not (self.settings or self.max_tokens):
            return request
        settings = {**self.settings, **request.settings}
        return replace(request, settings=settings, max_tokens=request.max_tokens or self.max_tokens)

    def window(self) -> int | None:
        """How many tokens of prompt and reply it holds, if that is known."""
        return None

    def warnings(self, request: Request) -> list[str]:
        """How this request may not do what its author expects."""
        return []

    def turn(self) -> AbstractAsyncContextManager[None]:
        """Waits until a request may be sent, and is held until it is over."""
        return nullcontext()

    def check(self) -> None:  # noqa: B027
        """Raise `ConfigError` if no call could work, as when a key is missing. Quick and offline."""

    async def prepare(self) -> None:  # noqa: B027
        """Get ready for a call. The time that this takes is not the call's."""

    def cost(self, usage: Usage) -> float | None:
        """Dollars for one call, or None if the price is unknown."""
        return None

    @abstractmethod
    async def reply(self, request: Request, on_text: OnText) -> tuple[Reply, Usage | None]:
        """One whole reply and its usage, if reported, passing text on as it comes. Raises `ModelError`."""
