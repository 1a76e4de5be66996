"""`App`: the ASGI app, which routes requests to the protocols and keeps the service open."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from coterie._foundation.errors import ConfigError, StoreError, first_error
from coterie._foundation.extras import require_extra
from coterie._http.access import Access
from coterie._http.guard import NO_KEY_MESSAGE, Guard, HTTPError
from coterie._server.chat_completions import ChatCompletionsAPI
from coterie._server.responses import error_body, json_response
from coterie._server.runs_api import RunsAPI
from coterie._server.service import Service

_MCP_PATH = "/mcp"
_JSON_RPC_INVALID_REQUEST = -32600

_log = logging.getLogger("coterie")


class App:
    """The ASGI app that `create_app` returns. Run it with an ASGI server, or mount it in another app."""

    def __init__(self, service: Service, access: Access) -> None:
        self.service = service
        self._access = access
        self._mcp = _OptionalMCPEndpoint(service)
        routes = [
            *ChatCompletionsAPI(service).routes,
            *RunsAPI(service).routes,
            Route(_MCP_PATH, self._mcp),
        ]
        handlers = dict.fromkeys((HTTPError, HTTPException, StoreError), _error_response)
        self._router = Starlette(routes=routes, exception_handlers=handlers, lifespan=self.lifespan)
        self._guard = Guard(self._route, access, _error_response, "Bearer")

        # The service is held open by a task of its own, because it may outlive the request that opens it.
        self._service_task: asyncio.Task[None] | None = None
        self._opened: asyncio.Future[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._guard(scope, receive, send)

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._ensure_open()  # A mounted app is not told when its server starts.
        await self._router(scope, receive, send)

    @asynccontextmanager
    async def lifespan(self, app: Any = None) -> AsyncIterator[None]:
        """Continue unfinished runs on entry, and pause the runs under way on exit.

        On exit, the calls and steps in flight have 25 seconds to end, so that none is bought again.

        Pass this method as the `lifespan` of the app that mounts this one, or enter it in your own.

        Args:
            app: The app that Starlette and FastAPI pass to a lifespan. It is not used.

        Raises:
            ConfigError: If a cluster cannot be reached, or has no worker for one of the teams.
            StoreError: If the store cannot be opened.

        Example:
            ```python
            from contextlib import asynccontextmanager

            from starlette.applications import Starlette
            from starlette.routing import Mount

            from coterie import Agent, create_app

            teams = create_app(Agent("guide", "Answer briefly."))


            @asynccontextmanager
            async def lifespan(app):
                async with teams.lifespan():
                    print("Ready.")
                    yield


            app = Starlette(routes=[Mount("/teams", teams)], lifespan=lifespan)
            ```
        """
        if not self._access.key and not self._access.is_keyless:
            _log.warning(NO_KEY_MESSAGE)
        await self._ensure_open()
        try:
            yield
        finally:
            await self._close()

    async def _close(self) -> None:
        try:
            await self.service.active_runs.suspend()
        finally:
            if self._service_task:
                self._service_task.cancel()
                await asyncio.wait([self._service_task])

    async def _ensure_open(self) -> None:
        """Wait until the service is open. If it is closed, or failed to open last time, open it."""
        if self._service_task is None or self._service_task.done():
            self._opened = asyncio.get_running_loop().create_future()
            self._service_task = asyncio.create_task(self._hold_open(self._opened))
        assert self._opened
        await asyncio.shield(self._opened)

    async def _hold_open(self, opened: asyncio.Future[None]) -> None:
        """Open the service, report the outcome through `opened`, and keep it open until cancelled."""
        try:
            async with self._mcp.opened(), self.service.opened():
                opened.set_result(None)
                await asyncio.Future()
        except Exception as error:
            if opened.done():
                raise
            opened.set_exception(first_error(error))


class _OptionalMCPEndpoint:
    """Passes requests on to MCP if its extra is installed, and otherwise says how to install it."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._handler: ASGIApp | None = None
        self._how_to_install = ""

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        try:
            require_extra("mcp", "Serving MCP", "mcp")
        except ConfigError as error:
            self._how_to_install = error.message
        if self._how_to_install:
            yield
            return

        from coterie._server.mcp import open_http_handler

        async with open_http_handler(self._service) as self._handler:
            yield

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._handler is None:
            raise HTTPError(404, "not_installed", self._how_to_install)
        await self._handler(scope, receive, send)


def _error_response(request: Request, exception: Exception) -> Response:
    """Return an error in the form that the clients of the requested route expect."""
    error = _as_http_error(exception)
    body: dict[str, Any]
    if request.scope["path"].endswith(_MCP_PATH):
        details = {"code": _JSON_RPC_INVALID_REQUEST, "message": error.message}
        body = {"jsonrpc": "2.0", "id": None, "error": details}
    else:
        body = error_body(error)
    return json_response(body, error.status, error.headers)


def _as_http_error(exception: Exception) -> HTTPError:
    if isinstance(exception, HTTPError):
        return exception
    if isinstance(exception, HTTPException):  # Starlette raises this for an unknown path or method.
        message = f"{exception.detail}. The routes are /v1/models, /v1/chat/completions, /runs and /mcp."
        return HTTPError(exception.status_code, "unknown_route", message, exception.headers)
    return HTTPError(503, "store_error", str(exception))
