"""Running a user's `Provider` or `Wrapper`: checking what it returns, pricing it, and naming its failures."""

from __future__ import annotations

import math
import weakref
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import partial
from typing import Any

from coterie._foundation.errors import ConfigError, CoterieError, ModelError
from coterie._foundation.jsonvalue import digest, fix_surrogates
from coterie._foundation.redaction import redact_error
from coterie._foundation.usage import Usage, with_cost
from coterie._providers.retry import default_retries
from coterie._types.bound_provider import NO_SETTINGS, BoundProvider, StreamClosed
from coterie._types.media import Media, media_of, read_inputs
from coterie._types.messages import Message, Part, ToolCall
from coterie._types.outage import Outage
from coterie._types.own_provider import Complete, Provider, Wrapper, own_name, passing_on
from coterie._types.price import cost_at, read_price
from coterie._types.provider import OnText, Reply, Request

# Nothing is known of the server, so this is the most that any vendor adds to a prompt to explain tools.
_TOOL_TOKENS = 550
_MAX_QUOTED_LENGTH = 300

# These are by the id of a user's provider, which may serve many runs, and need not be hashable.
_outages: dict[int, Outage] = {}


class OwnProvider(BoundProvider):
    """A user's provider, within a run.

    Raises:
        ConfigError: If one of its attributes is missing or wrong.
    """

    def __init__(self, provider: Provider, fallback: BoundProvider | None) -> None:
        self._provider = provider
        self._title = type(provider).__name__
        self.label = provider.name
        if not (isinstance(self.label, str) and self.label and self.label.isprintable()):
            raise ConfigError(f"{self._title} needs a `name`, such as 'acme:large', for traces to show.")
        try:
            self._price = read_price(provider.price)
        except ValueError as error:
            raise ConfigError(f"{self._title}: price: {error}") from None
        self.has_own_price = self._price is not None
        try:
            self._inputs = read_inputs(provider.inputs)
        except ValueError as error:
            raise ConfigError(f"{self._title}: inputs: {error}") from None
        self.fallback = fallback
        self.retries = default_retries(provider.retries, has_fallback=fallback is not None)
        self.is_real = not provider._is_scripted
        self.tool_tokens = _TOOL_TOKENS if self.is_real else 0

    @property
    def outage(self) -> Outage:
        if not self.is_real:
            return super().outage
        key = id(self._provider)
        if key not in _outages:
            weakref.finalize(self._provider, _outages.pop, key, None)
        return _outages.setdefault(key, Outage())

    def window(self) -> int | None:
        return self._provider.context_window

    @property
    def media(self) -> Media:
        # A name does not show whether the user's code passes pictures on.
        return media_of(self.label, self._inputs or ("text",), window=self.window())

    def server_name(self, settings: Mapping[str, Any]) -> str:
        return digest(f"{self._title} {self.label} {sorted(settings)}".encode()) if self.is_real else ""

    def cost(self, usage: Usage, settings: Mapping[str, Any] = NO_SETTINGS) -> float | None:
        return cost_at(self._price, usage) if self._price else None

    async def reply(self, request: Request, on_text: OnText) -> tuple[Reply, Usage | None]:
        has_streamed = False

        def stream(piece: str) -> None:
            nonlocal has_streamed
            has_streamed = True
            on_text(piece)

        try:
            returned = await self._provider.complete(request, stream)
        except ModelError as error:
            # A request that the server rejected has used nothing.
            if error.usage is None and error.status and 400 <= error.status < 500:
                error.usage = Usage(calls=1)
            error.usage = self._priced(error.usage, request)
            error.retry_after = _as_seconds(error.retry_after)
            raise
        except (CoterieError, StreamClosed):
            raise
        except Exception as error:
            if not self.is_real:
                raise
            cause = redact_error(str(error))[:_MAX_QUOTED_LENGTH].rstrip(".")
            raise ModelError(
                f"{self._title}.complete raised {type(error).__name__}: {cause}. For a failure that may "
                "pass, raise ModelError with retryable=True."
            ) from error

        reply, usage = self._read(returned)
        if not has_streamed and reply.message.text:
            on_text(reply.message.text)
        return reply, self._priced(usage, request)

    def _read(self, returned: Any) -> tuple[Reply, Usage | None]:
        match returned:
            case (Reply(Message("assistant", tuple() | list() as parts)) as reply, Usage() | None as usage):
                if all(map(_is_part, parts)) and _is_plausible(usage):
                    message = replace(reply.message, parts=tuple(map(_storable, parts)))
                    return replace(reply, message=message), usage
        raise ModelError(
            f'{self._title}.complete should return Reply(Message("assistant", (text, ...))) and a Usage, or '
            "None in place of that. The parts are texts, and ToolCalls whose arguments are JSON as text."
        )

    def _priced(self, usage: Usage | None, request: Request) -> Usage | None:
        if usage is None or not usage.tokens:
            return usage
        if not usage.calls:
            usage = replace(usage, calls=1)
        if usage.cost:
            self.reports_cost = True
            return usage
        return with_cost(usage, self.cost(usage, request.settings), 0.0)


class OwnWrapper(OwnProvider):
    """A user's wrapper around one model. Each of that model's fallbacks has another of these."""

    def __init__(
        self,
        wrapper: Wrapper,
        inner: BoundProvider,
        own_fallback: BoundProvider | None,
        *,
        is_fallback: bool = False,
    ) -> None:
        fallback = own_fallback
        if inner.fallback:
            fallback = OwnWrapper(wrapper, inner.fallback, own_fallback, is_fallback=True)
        super().__init__(wrapper, fallback)
        if is_fallback:
            # A wrapper's price and inputs stand for those of the model that it names.
            self._price = None
            self._inputs = None
        self._wrapper = wrapper
        self._inner = inner
        self.label = own_name(wrapper) or inner.label
        if wrapper.retries is None:
            self.retries = (
                min(self.retries, inner.retries) if fallback is not inner.fallback else inner.retries
            )
        self.settings = inner.settings
        self.max_tokens = inner.max_tokens
        self.default_max_tokens = inner.default_max_tokens
        self.min_output_tokens = inner.min_output_tokens
        self.tool_tokens = inner.tool_tokens
        self.is_real = inner.is_real

    @property
    def outage(self) -> Outage:
        return self._inner.outage

    def window(self) -> int | None:
        return self._wrapper.context_window or self._inner.window()

    @property
    def media(self) -> Media:
        media = self._inner.media
        return media._replace(inputs=self._inputs) if self._inputs else media

    def server_name(self, settings: Mapping[str, Any]) -> str:
        # A wrapper may add to a prompt, so how it bills is learned apart from how its model does.
        name = self._inner.server_name(settings)
        return name and digest(f"{self._title} {name}".encode())

    def cost(self, usage: Usage, settings: Mapping[str, Any] = NO_SETTINGS) -> float | None:
        return cost_at(self._price, usage) if self._price else self._inner.cost(usage, settings)

    def warnings(self, request: Request) -> list[str]:
        return self._inner.warnings(request)

    def cache_turn(self, request: Request) -> AbstractAsyncContextManager[None]:
        return self._inner.cache_turn(request)

    def request_slot(self) -> AbstractAsyncContextManager[None]:
        return self._inner.request_slot()

    def check(self) -> None:
        self._inner.check()

    async def ensure_ready(self) -> None:
        await self._inner.ensure_ready()

    async def reply(self, request: Request, on_text: OnText) -> tuple[Reply, Usage | None]:
        return await self._reply_through(self._inner.reply, request, on_text)

    async def reply_within(
        self, request: Request, on_text: OnText, max_output: int
    ) -> tuple[Reply, Usage | None]:
        return await self._reply_through(
            partial(self._inner.reply_within, max_output=max_output), request, on_text
        )

    async def _reply_through(
        self, complete: Complete, request: Request, on_text: OnText
    ) -> tuple[Reply, Usage | None]:
        bills: list[Usage | None] = []

        async def pass_on(request: Request, on_text: OnText) -> tuple[Reply, Usage | None]:
            usage = None
            try:
                reply, usage = await complete(request, on_text)
                usage = self._at_own_price(usage)
                return reply, usage
            except ModelError as error:
                usage = error.usage = self._at_own_price(error.usage)
                raise
            finally:
                bills.append(usage)

        token = passing_on.set((self._wrapper, pass_on))
        try:
            reply, usage = await super().reply(request, on_text)
        except ModelError as error:
            error.usage = self._at_least(bills, error.usage, request)
            raise
        finally:
            passing_on.reset(token)
            self.reports_cost = self._inner.reports_cost
        return reply, self._at_least(bills, usage, request)

    def _at_own_price(self, usage: Usage | None) -> Usage | None:
        """Price one call of the wrapped model. A service's own figure comes before the wrapper's price."""
        if usage is None or not self._price or self._inner.reports_cost:
            return usage
        return with_cost(usage, cost_at(self._price, usage), 0.0)

    def _at_least(self, bills: list[Usage | None], claimed: Usage | None, request: Request) -> Usage | None:
        """Return the usage that the wrapper gave, unless the calls that it made used more."""
        known = [bill for bill in bills if bill]
        if not known or (claimed is None and len(bills) == 1):
            return claimed  # With none, the budget assumes the worst of one call.
        total = sum(known, Usage())
        if claimed is None and not total.tokens:
            return None
        # A call whose usage is not known counts as the longest prompt of the others, and a whole reply.
        longest = max(bill.input_tokens for bill in known)
        guess = Usage(1, longest, request.max_tokens or self.default_max_tokens, estimated=True)
        guess = with_cost(guess, self.cost(guess, request.settings), 0.0)
        total = sum([guess] * (len(bills) - len(known)), total)
        return claimed if claimed and claimed.tokens >= total.tokens else total


def _as_seconds(given: Any) -> float | None:
    """Return a wait that may have been copied from a header, or None if it is no number of seconds."""
    try:
        seconds = float(given)
    except (TypeError, ValueError):
        return None
    return seconds if seconds >= 0 else None


def _is_part(part: object) -> bool:
    if isinstance(part, ToolCall):
        return all(isinstance(text, str) for text in (part.id, part.name, part.arguments))
    return isinstance(part, str)


def _storable(part: Part) -> Part:
    if isinstance(part, ToolCall):
        return ToolCall(*map(fix_surrogates, (part.id, part.name, part.arguments)))
    return fix_surrogates(str(part))


def _is_plausible(usage: Usage | None) -> bool:
    if usage is None:
        return True
    counts = (
        usage.calls,
        usage.input_tokens,
        usage.output_tokens,
        usage.cached_tokens,
        usage.cache_write_tokens,
    )
    has_plausible_cost = usage.cost is None or (
        type(usage.cost) in (int, float) and 0 <= usage.cost < math.inf
    )
    return has_plausible_cost and all(type(count) is int and count >= 0 for count in counts)
