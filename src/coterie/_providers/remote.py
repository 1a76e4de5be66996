"""The provider for a model on a server, whichever wire format the server speaks."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from functools import cached_property, partial
from typing import Any
from urllib.parse import urlsplit

from coterie._foundation.errors import ModelError
from coterie._foundation.jsonvalue import digest
from coterie._foundation.usage import Usage
from coterie._providers import prices
from coterie._providers.address import Address, prefix_of, resolve_address
from coterie._providers.formats import FORMATS
from coterie._providers.formats.dialects import FittedRequest, dialect_of
from coterie._providers.formats.emulation import reply_with_emulated_tools
from coterie._providers.formats.wire_format import TargetModel
from coterie._providers.ollama import OllamaContext, is_ollama_cloud
from coterie._providers.output_count import OutputCount
from coterie._providers.retry import DEFAULT_RETRIES, FEW_RETRIES, MAX_RETRY_AFTER
from coterie._providers.transport.http import ConnectionPool, HttpClient
from coterie._providers.transport.limiter import RateLimiter, limiter_for
from coterie._types.model import Model, Price
from coterie._types.provider import OnText, Provider, Reply, Request, StreamClosed
from coterie._types.vendors import VENDORS

# A stream may pass its reservation by this many tokens, in case its server counts a little differently.
_SPARE_TOKENS = 4

# How servers word their refusal to enforce an output schema.
_SCHEMA_REJECTED = re.compile(
    r"response_format|json_schema|output_config\.format|text\.format|output format|grammar|"
    r"response_schema|[Ss]chema is too complex"
)


class RemoteProvider(Provider):
    """Answers each request with one HTTP call to a model's server.

    Making one needs no key and no network. The address and the key are looked up when first used.

    Args:
        model: The model, and the user's options for it.
        pool: The connections of the run.
        fallback: The provider to use when this one fails.
        fallback_depth: How many providers come before this one in a chain of fallbacks.
        label: What to call the model, in place of its prefix and name.
        address: Where the server is, if the caller has started it and so knows.
        supports_tools: Whether the model's chat template has tools, if the caller knows.
    """

    is_real = True

    def __init__(
        self,
        model: Model,
        pool: ConnectionPool,
        *,
        fallback: Provider | None = None,
        fallback_depth: int = 0,
        label: str | None = None,
        address: Address | None = None,
        supports_tools: bool | None = None,
    ) -> None:
        prefix = prefix_of(model)
        full_name = f"{prefix}:{model.name}"
        self._model = model
        self._pool = pool
        self._known_address = address
        self._format = FORMATS[model.api or VENDORS[prefix].api]
        self._may_be_listed = prices.may_be_listed(model)
        # A fallback may be the same model with another account, which cannot read the first one's reasoning.
        self._author = f"{full_name} {fallback_depth}" if fallback_depth else full_name

        # These two are learned from the server.
        self._supports_tools = supports_tools
        self._supports_schemas = True

        self.label = label or full_name
        self.settings = model.settings
        self.max_tokens = model.max_tokens
        self.min_output_tokens = self._format.min_output_tokens
        self.tool_tokens = self._format.tool_overhead_tokens
        self.fallback = fallback
        if model.retries is not None:
            self.retries = model.retries
        elif fallback:
            self.retries = FEW_RETRIES
        else:
            self.retries = DEFAULT_RETRIES

    @cached_property
    def _address(self) -> Address:
        return self._known_address or resolve_address(self._model, self.label)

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
    def _context_window(self) -> int | None:
        if self._model.context_window:
            return self._model.context_window
        return prices.listed_context_window(self._model) if self._may_be_listed else None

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

    def cost(self, usage: Usage) -> float | None:
        if isinstance(self._model.price, Price):
            return prices.cost_at(self._model.price, usage)
        return prices.listed_cost(self._model, usage) if self._may_be_listed else None

    def warnings(self, request: Request) -> list[str]:
        unsupported = request.settings and self._format.unsupported_settings(
            self._model.name, request.settings
        )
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
        send = partial(self._send, max_output=max_output)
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
            raise self._handle_failure(error, has_schema=bool(request.output)) from None
        self._limiter.record_success(self._model.name)
        return fitted.restore(reply), usage

    async def _send(
        self, request: Request, on_text: OnText, max_output: int | None
    ) -> tuple[Reply, Usage | None]:
        """Write the request in the server's format, post it, and build the reply from the response."""
        target = TargetModel(
            name=self._model.name,
            author=self._author,
            quirks=self._address.quirks,
            supports_schemas=self._supports_schemas,
            cache_prompts=self._model.cache,
        )
        wire = self._format(target, request, on_text)
        count = OutputCount()

        def is_past_reservation() -> bool:
            return max_output is not None and count.tokens > max_output + _SPARE_TOKENS

        if max_output is not None:
            wire.output_count = count
        end_was_marked = await self._client.post(
            wire.path,
            wire.request_body(),
            max_tokens=request.max_tokens or 0,
            on_event=wire.read_event,
            should_stop=is_past_reservation,
        )
        try:
            reply = wire.finish(end_was_marked)
        except ModelError as error:
            if error.usage is None and is_past_reservation():
                raise StreamClosed(count.tokens) from None
            raise
        if wire.usage is None and is_past_reservation():
            raise StreamClosed(count.tokens)
        return reply, wire.usage

    async def _has_native_tools(self) -> bool:
        """Return whether tools can be sent as tools. A server that might drop them is asked, once."""
        if self._supports_tools is None and self._address.quirks.may_drop_tools:
            server_root = self._address.url.removesuffix("/v1")
            properties = await self._client.fetch_json(f"{server_root}/props")
            self._supports_tools = not _template_lacks_tools(properties)
        return self._supports_tools is not False

    def _handle_failure(self, error: ModelError, *, has_schema: bool) -> ModelError:
        """Adapt to a failed attempt. Return its error again, saying who failed and what to check."""
        problem = self._address.hide_key(error.message)
        advice = self._advice(error.status, problem)
        retryable = error.retryable
        max_retries = error.max_retries
        retry_after = error.retry_after
        queued = False

        if error.status == 429:
            self._slow_down(retry_after)
            queued = not self.fallback and self._limiter.is_serving(self._model.name)
        elif not advice and has_schema and _is_about_the_schema(error.status, problem):
            self._supports_schemas = False
            advice = "The schema is now given in the prompt alone."
            retryable = True
            max_retries = FEW_RETRIES
            retry_after = 0

        message = f"{self.label} at {urlsplit(self._address.url).netloc} {problem}"
        if advice:
            message += f" {advice}"
        return type(error)(
            message,
            retryable=retryable,
            max_retries=max_retries,
            retry_after=retry_after,
            queued=queued,
            status=error.status,
            usage=error.usage,
        )

    def _slow_down(self, retry_after: float | None) -> None:
        """Tell the limiter of a 429. A wait that is too long to retry after holds up no other request."""
        if retry_after is not None and retry_after > MAX_RETRY_AFTER:
            retry_after = None
        self._limiter.record_throttling(retry_after, self._model.name)

    def _advice(self, status: int | None, problem: str) -> str | None:
        """Return what the user should check, if the failure suggests a mistake in the model's setup."""
        address = self._address
        if status in (401, 403):
            if address.key:
                return f"Check the key in {address.key_variable}."
            return f"No key was sent; set {address.key_variable or 'api_key_env'}."
        if status in (200, 404, 405) and not re.search(r"/v\d", address.url):
            return "The base URL may lack /v1 at its end."
        if status == 404:
            return "Check the model's name and the base URL."
        if status == 400 and "/v1/responses" in problem:
            if self.label.startswith("openai-chat:") and not self._model.base_url:
                return f"Name the model as openai:{self._model.name}."
            return "Set its api to openai-responses."
        return None


def _is_about_the_schema(status: int | None, problem: str) -> bool:
    """Return whether a server rejected a request because it cannot enforce the output schema."""
    return status in (400, 422) and bool(_SCHEMA_REJECTED.search(problem))


def _template_lacks_tools(properties: object) -> bool:
    """Return whether llama.cpp's `/props` says outright that the chat template has no tools."""
    match properties:
        case {"chat_template_caps": {"supports_tools": False}}:
            return True
    return False
