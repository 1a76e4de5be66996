"""The embedded model: llama.cpp in a child process, reached like any other server."""

from __future__ import annotations

from functools import partial

from ..keys import hide
from ..model import OnText, Provider, Reply, Request
from ..usage import Usage
from . import chat, local
from .emulation import with_emulated_tools
from .http import Connections, Endpoint


class Embedded(Provider):
    # A small model that loops would take minutes to fill the usual cap on a laptop.
    default_max_tokens = 1024

    def __init__(self, name: str | None, connections: Connections) -> None:
        self._name = name or local.DEFAULT
        self._connections = connections
        self.label = f"local:{self._name}"

    def check(self) -> None:
        local.check(self._name)

    async def prepare(self) -> None:
        await local.start(self._name)

    def cost(self, usage: Usage) -> float:
        return 0.0

    async def reply(self, request: Request, on_text: OnText) -> tuple[Reply, Usage | None]:
        server = await local.start(self._name)
        hide(server.key)
        # llama.cpp drops some streams that follow each other on one connection.
        headers = {"Authorization": f"Bearer {server.key}", "Connection": "close"}
        endpoint = Endpoint(self._connections, self.label, f"{server.url}/chat/completions", headers)
        complete = partial(chat.complete, endpoint, "local")
        if request.tools and not server.supports_tools:
            return await with_emulated_tools(complete, request, on_text)
        return await complete(request, on_text)
