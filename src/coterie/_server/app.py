"""The ASGI app that serves teams."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from coterie._foundation.errors import ConfigError, StoreError, first_error
from coterie._foundation.extras import require_extra
from coterie._http.guard import MAX_BODY, Guard, HTTPError
from coterie._server.completions import Completions
from coterie._server.replies import as_json, error_body
from coterie._server.runs import Runs
from coterie._server.service import Service


class App:
    def __init__(self, service: Service) -> None:
        self._service, self._mcp = service, _Mcp()
        self._ready: asyncio.Future[None] | None = None
        self._keeper: asyncio.Task[None] | None = None
        routes = [*Completions(service).routes, *Runs(service).routes, Route("/mcp", self._mcp)]
        handlers = dict.fromkeys((HTTPError, HTTPException, StoreError), _refuse)
        self._routes = Starlette(routes=routes, exception_handlers=handlers, lifespan=self.lifespan)
        self._guard = Guard(self._routes, _refuse, "Bearer")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._open()  # a mounted app is told of no start
        await self._guard(scope, receive, send)

    @asynccontextmanager
    async def lifespan(self, app: Any = None) -> AsyncIterator[None]:
        """For the app that mounts this one. Unfinished runs go on at its start, and pause at its end."""
        await self._open()
        try:
            yield
        finally:
            if keeper := self._keeper:
                keeper.cancel()
                await asyncio.wait([keeper])

    async def _open(self) -> None:
        if not self._keeper or self._keeper.done():
            self._ready = asyncio.get_running_loop().create_future()
            self._keeper = asyncio.create_task(self._keep(self._ready))
        assert self._ready
        await asyncio.shield(self._ready)

    async def _keep(self, ready: asyncio.Future[None]) -> None:
        try:
            async with AsyncExitStack() as stack:
                await self._mcp.open(self._service, stack)
                await stack.enter_async_context(self._service.opened())
                ready.set_result(None)
                await asyncio.Future()
        except Exception as error:
            if ready.done():
                raise
            ready.set_exception(first_error(error))


class _Mcp:
    """With no sessions, so that a restart loses none."""

    _handle: ASGIApp | None = None
    _lacking = ""

    async def open(self, service: Service, stack: AsyncExitStack) -> None:
        try:
            require_extra("mcp", "Serving MCP", "mcp")
        except ConfigError as error:
            self._lacking = error.message
            return
        from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

        from coterie._server.mcp import mcp_server

        sessions = StreamableHTTPSessionManager(
            mcp_server(service), stateless=True, max_request_body_size=MAX_BODY
        )
        await stack.enter_async_context(sessions.run())
        self._handle = sessions.handle_request

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._handle:
            raise HTTPError(404, "not_installed", self._lacking)
        await self._handle(scope, receive, send)


def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        routes = "The routes are /v1/models, /v1/chat/completions, /runs and /mcp."
        error = HTTPError(error.status_code, "unknown_route", f"{error.detail}. {routes}", error.headers)
    refusal = error if isinstance(error, HTTPError) else HTTPError(503, "store_error", str(error))
    if request.scope["path"].endswith("/mcp"):
        body = {"jsonrpc": "2.0", "id": None, "error": {"code": -32600, "message": refusal.message}}
        return as_json(body, refusal.status, refusal.headers)
    return as_json(error_body(refusal), refusal.status, refusal.headers)
