"""The provider for a model on a server, whichever wire format the server speaks."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import cached_property, partial
from typing import Any
from urllib.parse import urlsplit

from coterie._foundation.errors import ModelError
from coterie._foundation.jsonvalue import digest, encode_json
from coterie._foundation.usage import Usage, with_cost
from coterie._providers.address import Address, api_of, is_hosted, prefix_of, resolve_address
from coterie._providers.billing import Billing
from coterie._providers.clouds import name_on_cloud
from coterie._providers.formats import FORMATS
from coterie._providers.formats.dialects import FittedRequest, dialect_of
from coterie._providers.formats.emulation import reply_with_emulated_tools
from coterie._providers.formats.wire_format import TargetModel, WireFormat
from coterie._providers.lessons import Lessons
from coterie._providers.ollama import OllamaContext, is_ollama_cloud
from coterie._providers.output_count import OutputCount
from coterie._providers.retry import MAX_RETRY_AFTER, RequestMended, default_retries
from coterie._providers.transport.http import ConnectionPool, HttpClient
from coterie._providers.transport.limiter import RateLimiter, limiter_for
from coterie._providers.warm_up import MIN_CACHED_LENGTH, WarmUp, warm_up_for
from coterie._types.bound_provider import NO_SETTINGS, BoundProvider, StreamClosed
from coterie._types.media import Media, media_of
from coterie._types.model import Model
from coterie._types.outage import Outage
from coterie._types.provider import OnText, Reply, Request
from coterie._types.vendors import VENDORS

# A stream may pass its reservation by this many tokens, in case its server counts a little differently.
_SPARE_TOKENS = 4


class RemoteProvider(BoundProvider):
    """Answers each request with one HTTP call to a model's server.

    Making one needs no key and no network. The address and the key are looked up when first used.

    Args:
        model: The model, and the user's options for it.
        pool: The connections of the run.
        fallback: The provider to use when this one fails.
        fallback_depth: How many providers come before this one in a chain of fallbacks.
        label: What to call the model, in place of its prefix and name.
        supports_tools: Whether the model's chat template has tools, if the caller knows.
    """

    is_real = True

    def __init__(
        self,
        model: Model,
        pool: ConnectionPool,
        *,
        fallback: BoundProvider | None = None,
        fallback_depth: int = 0,
        label: str | None = None,
        supports_tools: bool | None = None,
    ) -> None:
        prefix = prefix_of(model)
        full_name = f"{prefix}:{model.name}"
        self._model = model
        self._pool = pool
        api = api_of(model)
        self._format = FORMATS[api]
        self._name_on_server = name_on_cloud(prefix, api, model.name)
        self._billing = Billing(model)
        self.has_own_price = model.price is not None
        # A fallback may be the same model with another account, which cannot read the first one's reasoning.
        self._author = f"{full_name} {fallback_depth}" if fallback_depth else full_name

        # These two are learned from the server.
        self._supports_tools = supports_tools
        self._lessons = Lessons(model.name)

        self.label = label or full_name
        self.settings = model.settings
        self.max_tokens = model.max_tokens
        self.min_output_tokens = self._format.min_output_tokens
        self.tool_tokens = self._format.tool_overhead_tokens
        self.fallback = fallback
        self.retries = default_retries(model.retries, has_fallback=fallback is not None)

    @cached_property
    def _address(self) -> Address:
        return resolve_address(self._model, self.label)

    @cached_property
    def _client(self) -> HttpClient:
        return HttpClient(
            self._pool,
            self._address,
            connect_timeout=self._model.connect_timeout,
            idle_timeout=self._model.idle_timeout,
        )

    @cached_property
    def _limiter(self) -> RateLimiter:
        limiter = limiter_for(self._address.url)
        self._pool.keep_until_closed(limiter.capped(self._model.concurrency, self._model.requests_per_minute))
        return limiter

    @cached_property
    def _warm_up(self) -> WarmUp:
        return warm_up_for(self._address.url, self._author)

    @cached_property
    def _context_window(self) -> int | None:
        return self._model.context_window or self._billing.list_price.context_window

    @cached_property
    def _ollama_context(self) -> OllamaContext | None:
        address = self._address
        if not address.quirks.cuts_prompts or is_ollama_cloud(address.url, self._model.name):
            return None
        return OllamaContext(self._client, address.url, self._model)

    def check(self) -> None:
        # Making the client reads the key, the address, the proxy and the certificates.
        _ = self._client

    def request_slot(self) -> AbstractAsyncContextManager[None]:
        return self._limiter.slot(self._model.name)

    def window(self) -> int | None:
        reported = self._ollama_context and self._ollama_context.reported
        if reported:
            return min(reported, self._context_window or reported)
        return self._context_window

    @cached_property
    def media(self) -> Media:
        model = self._model
        return media_of(
            model.name, model.inputs, prefix=prefix_of(model), api=api_of(model), window=self._context_window
        )

    @property
    def outage(self) -> Outage:
        return self._limiter.outages.setdefault(self._author, Outage())

    def cache_turn(self, request: Request) -> AbstractAsyncContextManager[None]:
        beginning = self._cached_beginning(request)
        return self._warm_up.turn(beginning) if beginning else nullcontext()

    def _cached_beginning(self, request: Request) -> int | None:
        """Return what stands for the beginning of a request, if a paid service would cache it."""
        if len(request.system) < MIN_CACHED_LENGTH and not request.tools:
            return None
        if not (self._model.cache and is_hosted(self._address.quirks)):
            return None
        tools = encode_json(request.tools)
        return (
            hash((request.system, tools)) if len(request.system) + len(tools) >= MIN_CACHED_LENGTH else None
        )

    def cost(self, usage: Usage, settings: Mapping[str, Any] = NO_SETTINGS) -> float | None:
        return self._billing.at_most(usage, settings)

    def warnings(self, request: Request) -> list[str]:
        if not request.settings:
            return []
        unsupported = self._format.unsupported_settings(self._model.name, request.settings)
        unsupported += sorted(self._lessons.rejected_settings & request.settings.keys() - {*unsupported})
        if not unsupported:
            return []
        return [f"{self.label} does not take {' or '.join(unsupported)}, so that is left out."]

    def server_name(self, settings: Mapping[str, Any]) -> str:
        # A setting such as web search changes how a model bills, so each set of them is learned apart.
        return digest(f"{self._address.url} {self._model.name} {sorted(settings)}".encode())

    async def reply(self, request: Request, on_text: OnText) -> tuple[Reply, Usage | None]:
        return await self.reply_within(request, on_text, None)

    async def reply_within(
        self, request: Request, on_text: OnText, max_output: int | None
    ) -> tuple[Reply, Usage | None]:
        beginning = self._cached_beginning(request)
        on_first_output = partial(self._warm_up.note_reply, beginning) if beginning else None
        send = partial(self._send, max_output=max_output, on_first_output=on_first_output)
        dialect = dialect_of(self._address.api, self._address.quirks, self._model.name)
        fitted = FittedRequest(request, dialect)
        try:
            if self._ollama_context:
                await self._ollama_context.require_room(fitted.request)
            if request.tools and not await self._has_native_tools():
                reply, usage = await reply_with_emulated_tools(send, fitted.request, on_text)
            else:
                reply, usage = await send(fitted.request, on_text)
        except ModelError as error:
            raise self._handle_failure(error, request) from None
        self._limiter.record_success(self._model.name)
        return fitted.restore(reply), usage

    async def _send(
        self,
        request: Request,
        on_text: OnText,
        max_output: int | None,
        on_first_output: Callable[[], None] | None,
    ) -> tuple[Reply, Usage | None]:
        """Write the request in the server's format, post it, and build the reply from the response."""
        wire = self._format(self._target(), request, on_text)
        count = OutputCount()

        def is_past_reservation() -> bool:
            return max_output is not None and count.is_more_than(max_output + _SPARE_TOKENS)

        if max_output is not None:
            wire.output_count = count
        wire.on_first_output = on_first_output
        try:
            end_was_marked = await self._client.post(
                wire.request_path(),
                wire.request_body(),
                max_tokens=request.max_tokens or 0,
                on_event=wire.read_event,
                should_stop=is_past_reservation,
                api_headers=wire.request_headers(),
            )
            reply = wire.finish(end_was_marked)
        except ModelError as error:
            if error.usage is None and is_past_reservation():
                raise StreamClosed(count.tokens) from None
            error.usage = self._priced(error.usage, wire)
            raise
        if wire.usage is None and is_past_reservation():
            raise StreamClosed(count.tokens)
        if wire.on_first_output:  # The reply came whole.
            wire.on_first_output()
        if wire.usage and self._address.quirks is VENDORS["azure"]:
            self._lessons.learn_from_bill(wire.usage)
        return reply, self._priced(wire.usage, wire)

    def _target(self) -> TargetModel:
        lessons = self._lessons
        return TargetModel(
            name=self._name_on_server,
            author=self._author,
            quirks=self._address.quirks,
            supports_schemas=lessons.supports_schemas,
            cache_prompts=self._model.cache,
            takes_breakpoints=lessons.takes_breakpoints,
            rejected_settings=lessons.rejected_settings,
        )

    def _priced(self, usage: Usage | None, wire: WireFormat) -> Usage | None:
        if usage is None or not usage.tokens:
            return usage
        cost = wire.reported_cost
        self.reports_cost = cost is not None
        if cost is None:
            cost = self._billing.settle(usage, wire.request.settings, wire.terms)
        return with_cost(usage, cost, 0.0)

    async def _has_native_tools(self) -> bool:
        """Return whether tools can be sent as tools. A server that might drop them is asked, once."""
        if self._supports_tools is None and self._address.quirks.may_drop_tools:
            server_root = self._address.url.removesuffix("/v1")
            properties = await self._client.fetch_json(f"{server_root}/props")
            self._supports_tools = not _template_lacks_tools(properties)
        return self._supports_tools is not False

    def _handle_failure(self, error: ModelError, request: Request | None = None) -> ModelError:
        """Adapt to a failed attempt. Return its error, which now says who failed and what to check."""
        advice = self._advice(error.status, error.message)
        if error.status == 429:
            self._slow_down(error.retry_after)
            error.queued = not self.fallback and self._limiter.is_serving(self._model.name)
        elif request and not advice:
            advice = self._lessons.learn_from_error(request, error.status, error.message)
            if advice:
                error = RequestMended(error.message, retryable=True, status=error.status, usage=error.usage)

        error.message = f"{self.label} at {urlsplit(self._address.url).netloc} {error.message}"
        if advice:
            error.message += f" {advice}"
        return error

    def _slow_down(self, retry_after: float | None) -> None:
        """Tell the limiter of a 429. A wait that is too long to retry after holds up no other request."""
        if retry_after is not None and retry_after > MAX_RETRY_AFTER:
            retry_after = None
        self._limiter.record_throttling(retry_after, self._model.name)

    def _advice(self, status: int | None, problem: str) -> str | None:
        """Return what the user should check, if the failure suggests a mistake in the model's setup."""
        address = self._address
        if status in (401, 403):
            if address.key.source:
                preposition = "in" if isinstance(address.key.source, str) else "from its"
                return f"Check the key {preposition} {address.key.place}."
            if self._model.headers:
                return "Check its headers."
            return f"No key was sent; set {address.key.place or 'api_key_env'}."
        if status in (200, 404, 405) and not re.search(r"/v\d", address.url):
            return "The base URL may lack /v1 at its end."
        if status == 404:
            return "Check the model's name and the base URL."
        if status == 400 and "/v1/responses" in problem:
            if self.label.startswith("openai-chat:") and not self._model.base_url:
                return f"Name the model as openai:{self._model.name}."
            return "Set its api to openai-responses."
        return None


def _template_lacks_tools(properties: object) -> bool:
    """Return whether llama.cpp's `/props` says outright that the chat template has no tools."""
    match properties:
        case {"chat_template_caps": {"supports_tools": False}}:
            return True
    return False
