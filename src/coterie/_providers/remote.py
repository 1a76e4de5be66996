"""A model on a server, whichever of the three formats it speaks."""

from __future__ import annotations

import re
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from urllib.parse import urlsplit

from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ModelError
from coterie._foundation.usage import Usage, estimate_tokens
from coterie._providers.address import Address, locate, prefix_of
from coterie._providers.errors import A_FEW_TIMES
from coterie._providers.formats.anthropic import Messages
from coterie._providers.formats.chat import Chat
from coterie._providers.formats.emulation import with_emulated_tools
from coterie._providers.formats.responses import Responses
from coterie._providers.formats.wire_format import Target, WireFormat
from coterie._providers.prices import list_price, listed_window, may_be_listed
from coterie._providers.retry import MAX_RETRY_AFTER
from coterie._providers.transport.http import Endpoint
from coterie._providers.transport.limiter import Limiter, limiter_for
from coterie._providers.transport.network import Connections
from coterie._types.model import Model, Price
from coterie._types.provider import OnText, Provider, Reply, Request, request_size
from coterie._types.vendors import VENDORS

FORMATS: dict[str, type[WireFormat]] = {
    "openai-chat": Chat,
    "openai-responses": Responses,
    "anthropic": Messages,
}
RETRIES = 7
_ABOUT_SCHEMAS = re.compile(
    r"response_format|json_schema|output_config\.format|text\.format|output format|grammar|"
    r"response_schema|[Ss]chema is too complex"
)


class RemoteProvider(Provider):
    is_real = True

    def __init__(
        self, model: Model, connections: Connections, fallback: Provider | None = None, depth: int = 0
    ) -> None:
        prefix = prefix_of(model)
        self._model, self._connections = model, connections
        self._format = FORMATS[model.api or VENDORS[prefix].api]
        self._takes_schemas, self._is_listed = True, may_be_listed(model)
        self._has_tools: bool | None = None
        self.label = f"{prefix}:{model.name}"
        # A fallback may be the same model with another account, which cannot read the first one's reasoning.
        self._tag = f"{self.label} {depth}" if depth else self.label
        self.settings, self.max_tokens, self.fallback = model.settings, model.max_tokens, fallback
        self.least_output, self.tool_tokens = self._format.least_output, self._format.tool_tokens
        self.retries = (A_FEW_TIMES if fallback else RETRIES) if model.retries is None else model.retries

    @cached_property
    def _address(self) -> Address:
        return locate(self._model, self.label)

    @cached_property
    def _endpoint(self) -> Endpoint:
        return Endpoint(
            self._connections, self._address, self._model.connect_timeout, self._model.idle_timeout
        )

    @cached_property
    def _limiter(self) -> Limiter:
        limiter = limiter_for(self._address.url)
        caps = limiter.capped(self._model.concurrency, self._model.requests_per_minute)
        self._connections.until_closed.enter_context(caps)
        return limiter

    def check(self) -> None:
        _ = self._endpoint

    def turn(self) -> AbstractAsyncContextManager[None]:
        return self._limiter.turn(self._model.name)

    def cost(self, usage: Usage) -> float | None:
        price = self._model.price
        if not isinstance(price, Price):
            return list_price(self._model, usage) if self._is_listed else None
        fresh = max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
        return (
            fresh * price.input
            + usage.cached_tokens * (price.input if price.cached is None else price.cached)
            + usage.cache_write_tokens * (price.input if price.cache_write is None else price.cache_write)
            + usage.output_tokens * price.output
        ) / 1e6

    def window(self) -> int | None:
        return self._window

    @cached_property
    def _window(self) -> int | None:
        return self._model.context_window or (listed_window(self._model) if self._is_listed else None)

    def warnings(self, request: Request) -> list[str]:
        found = []
        if request.settings and (rejected := self._format.rejected(self._model.name, request.settings)):
            found.append(f"{self.label} does not take {' or '.join(rejected)}, so that is left out.")
        if default := self._address.quirks.silent_context:
            given = read_setting("OLLAMA_CONTEXT_LENGTH")
            context = int(given) if given.isdecimal() else default
            if estimate_tokens(request_size(request), bytes_per_token=3) > context:
                found.append(
                    f"A prompt for {self.label} may be over Ollama's context of {context:,} tokens, past "
                    "which it drops the oldest messages without saying so. Raise OLLAMA_CONTEXT_LENGTH, both "
                    "for Ollama and here."
                )
        return found

    async def reply(self, request: Request, on_text: OnText) -> tuple[Reply, Usage | None]:
        try:
            if request.tools and not await self._supports_tools():
                answer = await with_emulated_tools(self._exchange, request, on_text)
            else:
                answer = await self._exchange(request, on_text)
        except ModelError as error:
            raise self._explain(error, request) from None
        self._limiter.succeeded(self._model.name)
        return answer

    async def _supports_tools(self) -> bool:
        if self._has_tools is None and self._address.quirks.may_drop_tools:
            properties = await self._endpoint.get(f"{self._address.url.removesuffix('/v1')}/props")
            abilities = properties.get("chat_template_caps") if isinstance(properties, dict) else None
            self._has_tools = not isinstance(abilities, dict) or abilities.get("supports_tools") is not False
        return self._has_tools is not False

    async def _exchange(self, request: Request, on_text: OnText) -> tuple[Reply, Usage | None]:
        target = Target(
            self._model.name, self._tag, self._address.quirks, self._takes_schemas, self._model.cache
        )
        exchange = self._format(target, request, on_text)
        marked = await self._endpoint.post(
            exchange.path, exchange.body(), request.max_tokens or 0, exchange.take
        )
        return exchange.finish(marked), exchange.usage

    def _explain(self, error: ModelError, request: Request) -> ModelError:
        """Say who failed and what to check, and learn from it."""
        address, status, said = self._address, error.status, error.message
        if address.key:  # even one too plain to be blanked everywhere
            said = re.sub(rf"(?<!\w){re.escape(address.key)}(?!\w)", "[key]", said)
        if status == 429:
            self._limiter.throttled(
                error.retry_after if (error.retry_after or 0) <= MAX_RETRY_AFTER else None, self._model.name
            )
            error.queued = not self.fallback and self._limiter.is_serving(self._model.name)
        elif status in (401, 403):
            variable = address.key_variable
            said += (
                f" Check the key in {variable}."
                if address.key
                else f" No key was sent; set {variable or 'api_key_env'}."
            )
        elif status in (200, 404, 405) and not re.search(r"/v\d", address.url):
            said += " The base URL may lack /v1 at its end."
        elif status == 404:
            said += " Check the model's name and the base URL."
        elif status == 400 and "/v1/responses" in said:
            plain_openai = self.label.startswith("openai-chat:") and not self._model.base_url
            said += (
                f" Name the model as openai:{self._model.name}."
                if plain_openai
                else " Set its api to openai-responses."
            )
        elif status in (400, 422) and request.output and _ABOUT_SCHEMAS.search(said):
            error.retryable, error.max_retries, error.retry_after = True, A_FEW_TIMES, 0
            self._takes_schemas = False
            said += " The schema is now given in the prompt alone."
        named = type(error)(f"{self.label} at {urlsplit(address.url).netloc} {said}")
        vars(named).update({name: value for name, value in vars(error).items() if name != "message"})
        return named
