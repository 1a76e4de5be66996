"""The embedded model: llama.cpp in a child process, reached like any other server."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager
from functools import cached_property

from coterie._foundation.redaction import register_secret
from coterie._foundation.usage import Usage
from coterie._providers import local
from coterie._providers.address import Address
from coterie._providers.errors import A_FEW_TIMES
from coterie._providers.local.settings import Settings
from coterie._providers.remote import RemoteProvider
from coterie._providers.transport.limiter import Limiter, limiter_for
from coterie._providers.transport.network import Connections
from coterie._types.model import Model
from coterie._types.provider import OnText, Provider, Reply, Request
from coterie._types.vendors import VENDORS

_SLOTS = 4


class EmbeddedProvider(Provider):
    # A small model that loops would take minutes to fill the usual cap on a laptop.
    default_max_tokens = 1024
    retries = A_FEW_TIMES
    tool_tokens = 200
    is_real = True

    def __init__(self, name: str | None, connections: Connections) -> None:
        self._name = name or local.DEFAULT
        self._connections = connections
        self._remotes: dict[
            local.Endpoint, RemoteProvider
        ] = {}  # a child that is started again has a new address
        self.label = f"local:{self._name}"

    def check(self) -> None:
        local.check(self._name)

    async def prepare(self) -> None:
        await local.start(self._name)

    def turn(self) -> AbstractAsyncContextManager[None]:
        """Calls wait here and not in the server's queue, where they would look like a silent server."""
        return self._limiter.turn()

    @cached_property
    def _limiter(self) -> Limiter:
        limiter = limiter_for(self.label)
        self._connections.until_closed.enter_context(limiter.capped(_SLOTS, None))
        return limiter

    def window(self) -> int:
        return Settings.read().context

    def cost(self, usage: Usage) -> float:
        return 0.0

    async def reply(self, request: Request, on_text: OnText) -> tuple[Reply, Usage | None]:
        server = await local.start(self._name)
        if server not in self._remotes:
            register_secret(server.key)
            remote = self._remotes[server] = RemoteProvider(
                Model(name="local", idle_timeout=3600), self._connections
            )
            headers = {"Authorization": f"Bearer {server.key}"}
            remote._address = Address(
                server.url, "openai-chat", VENDORS["llamacpp"], headers=headers, direct=True
            )
            remote.label, remote._has_tools = self.label, server.supports_tools
        return await self._remotes[server].reply(request, on_text)
