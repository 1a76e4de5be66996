"""The provider for `local:` models. It starts llama.cpp, and then talks to it like any other server."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from typing import Any

from coterie._foundation.usage import Usage
from coterie._providers import local
from coterie._providers.local.settings import PARALLEL_REQUESTS, LocalSettings
from coterie._providers.remote import RemoteProvider
from coterie._providers.retry import FEW_RETRIES
from coterie._providers.transport.http import ConnectionPool
from coterie._providers.transport.limiter import RateLimiter, limiter_for
from coterie._types.bound_provider import NO_SETTINGS, BoundProvider
from coterie._types.model import Model
from coterie._types.provider import OnText, Reply, Request

# On a slow CPU, reading a long prompt takes many minutes, during which the server sends nothing.
_IDLE_TIMEOUT = 3600


class EmbeddedProvider(BoundProvider):
    """Answers with a model that runs on this machine.

    Args:
        name: What follows "local:". If it is empty, the default model is used.
        pool: The connections of the run.
    """

    # A small model that loops would take minutes to fill the usual cap on a laptop.
    default_max_tokens = 1024
    retries = FEW_RETRIES
    tool_tokens = 200
    is_real = True

    def __init__(self, name: str, pool: ConnectionPool) -> None:
        self._name = name or local.DEFAULT_MODEL
        self._pool = pool
        # A child that is started again has a new address and key, and so needs a new client.
        self._clients: dict[local.LocalServer, RemoteProvider] = {}
        self.label = f"local:{self._name}"

    @cached_property
    def _limiter(self) -> RateLimiter:
        limiter = limiter_for(self.label)
        self._pool.keep_until_closed(limiter.capped(PARALLEL_REQUESTS, requests_per_minute=None))
        return limiter

    def check(self) -> None:
        local.check(self._name)

    async def ensure_ready(self) -> None:
        await local.start(self._name)

    def request_slot(self) -> AbstractAsyncContextManager[None]:
        """Make calls wait here. In the server's own queue, they would look as if it had gone silent."""
        return self._limiter.slot()

    def window(self) -> int:
        return LocalSettings.read().context

    def cost(self, usage: Usage, settings: Mapping[str, Any] = NO_SETTINGS) -> float:
        return 0.0

    async def reply(self, request: Request, on_text: OnText) -> tuple[Reply, Usage | None]:
        server = await local.start(self._name)
        if server not in self._clients:
            self._clients[server] = self._client_for(server)
        return await self._clients[server].reply(request, on_text)

    def _client_for(self, server: local.LocalServer) -> RemoteProvider:
        model = Model(
            provider="llamacpp",
            name="local",
            base_url=server.url,
            api_key=server.key,
            price={"input": 0, "output": 0},
            idle_timeout=_IDLE_TIMEOUT,
        )
        return RemoteProvider(model, self._pool, label=self.label, supports_tools=server.supports_tools)
