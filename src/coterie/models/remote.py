"""A model on somebody's server."""

from __future__ import annotations

import os
from functools import cached_property

from ..errors import ConfigError
from ..keys import read_key
from ..model import Model, OnText, Price, Provider, Reply, Request, server_address
from ..usage import Usage
from . import chat
from .http import Connections, Endpoint
from .prices import list_price

_OPENAI = "https://api.openai.com/v1"


class Remote(Provider):
    def __init__(self, model: Model, connections: Connections) -> None:
        self._model = model
        self._connections = connections
        self.label = f"{model.api}:{model.name}"
        self.settings = model.settings
        self.max_tokens = model.max_tokens

    def check(self) -> None:
        self._endpoint  # noqa: B018

    def cost(self, usage: Usage) -> float | None:
        price = self._model.price
        if not isinstance(price, Price):
            return list_price(self._model, usage)
        fresh = max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
        return (
            fresh * price.input
            + usage.cached_tokens * (price.input if price.cached is None else price.cached)
            + usage.cache_write_tokens * (price.input if price.cache_write is None else price.cache_write)
            + usage.output_tokens * price.output
        ) / 1e6

    async def reply(self, request: Request, on_text: OnText) -> tuple[Reply, Usage | None]:
        # OpenAI's reasoning models reject the old field, and several other servers ignore the new one.
        cap_field = "max_completion_tokens" if self._base_url == _OPENAI else "max_tokens"
        return await chat.complete(self._endpoint, self._model.name, request, on_text, cap_field=cap_field)

    @cached_property
    def _base_url(self) -> str:
        try:
            return self._model.base_url or server_address(os.environ.get("OPENAI_BASE_URL") or _OPENAI)
        except ValueError as error:
            raise ConfigError(f"OPENAI_BASE_URL {error}") from None

    @cached_property
    def _endpoint(self) -> Endpoint:
        # The vendor's key goes only where the environment points: a team file's address must ask for it.
        variable = self._model.api_key_env or (None if self._model.base_url else "OPENAI_API_KEY")
        key = read_key(variable) if variable else None
        if variable and not key and (self._model.api_key_env or self._base_url == _OPENAI):
            raise ConfigError(
                f"{self.label} needs a key, and the environment variable {variable} is not set."
            )
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return Endpoint(self._connections, self.label, f"{self._base_url}/chat/completions", headers)
