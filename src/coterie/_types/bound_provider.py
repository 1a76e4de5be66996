"""`BoundProvider`: a model as a run uses it. `ProviderRegistry` makes one from whatever a user gives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import Any

from coterie._foundation.usage import Usage
from coterie._types.media import TEXT_ONLY, Media
from coterie._types.outage import Outage
from coterie._types.provider import DEFAULT_MAX_TOKENS, OnText, Reply, Request

NO_SETTINGS: Mapping[str, Any] = MappingProxyType({})


class StreamClosed(Exception):
    """A server went on past the tokens that were reserved for its reply, so its stream was closed."""

    def __init__(self, output_tokens: int) -> None:
        super().__init__(output_tokens)
        self.output_tokens = output_tokens


class BoundProvider(ABC):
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
        reports_cost: Whether the cost of its last call was its service's own figure.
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
    reports_cost = False
    has_own_price = False  # Whether the user gave it, in place of the price list's.
    fallback: BoundProvider | None = None

    @abstractmethod
    async def reply(self, request: Request, on_text: OnText) -> tuple[Reply, Usage | None]:
        """Answer one request.

        Args:
            request: What the model is asked.
            on_text: A function to call with each piece of the reply's text as it arrives.

        Returns:
            The whole reply, and its usage with its cost, or None if the server reported none.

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

    @property
    def media(self) -> Media:
        """What the model takes beside text."""
        return TEXT_ONLY

    def warnings(self, request: Request) -> list[str]:
        """Return a sentence for each way in which this request may not do what its author expects."""
        return []

    @property
    def outage(self) -> Outage:
        """Whether the model has lately been down."""
        return self._own_outage

    @cached_property
    def _own_outage(self) -> Outage:
        return Outage()

    def cache_turn(self, request: Request) -> AbstractAsyncContextManager[None]:
        """Return a context manager that waits while a like request fills a cache. Hold it for the attempt."""
        return nullcontext()

    def request_slot(self) -> AbstractAsyncContextManager[None]:
        """Return a context manager that waits until a request may be sent. Hold it until the request ends."""
        return nullcontext()

    def check(self) -> None:  # noqa: B027
        """Raise `ConfigError` if no call could work, as when a key is missing. This is quick and offline."""

    async def ensure_ready(self) -> None:  # noqa: B027
        """Get ready for a call, as by loading the model. The time that this takes is not the call's."""

    def cost(self, usage: Usage, settings: Mapping[str, Any] = NO_SETTINGS) -> float | None:
        """Return the most that a usage can cost with a request's settings, or None if that is not known."""
        return None
