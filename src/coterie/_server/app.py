"""`App`: the ASGI app, which routes requests to the protocols and keeps the service open."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from coterie._foundation.errors import ConfigError, StoreError, first_error
from coterie._foundation.extras import require_extra
from coterie._http.access import Access
from coterie._http.guard import NO_KEY_MESSAGE, Guard, HTTPError
from coterie._server import Authorize
from coterie._server.callers import admit
from coterie._server.chat_completions import ChatCompletionsAPI
from coterie._server.chats_api import ChatsAPI
from coterie._server.responses import RUN_ID_HEADER, error_body, json_response
from coterie._server.runs_api import RunsAPI
from coterie._server.service import Service

_MCP_PATH = "/mcp"
_AGUI_PATH = "/agui/"
_ROUTES = "/v1/models, /v1/chat/completions, /runs, /chats/NAME, /agui/TEAM, /a2a/TEAM and /mcp"
_JSON_RPC_INVALID_REQUEST = -32600

_log = logging.getLogger("coterie")


class App:
    """The ASGI app that `create_app` returns. Run it with an ASGI server, or mount it in another app."""

    def __init__(self, service: Service, access: Access, authorize: Authorize | None) -> None:
        self.service = service
        self._access = access
        self._authorize = authorize
        self._mcp = _OptionalMCPEndpoint(service)
        routes = [
            *ChatCompletionsAPI(service).routes,
            *RunsAPI(service).routes,
            *ChatsAPI(service).routes,
            Route(f"{_AGUI_PATH}{{team:path}}", self._run_agui_agent, methods=["POST"]),
            Route("/a2a/{path:path}", _OptionalA2AEndpoint(service, needs_key=bool(access.key or authorize))),
            Route(_MCP_PATH, self._mcp),
        ]
        handlers = dict.fromkeys((HTTPError, HTTPException, StoreError), self._error_response)
        self._router = Starlette(routes=routes, exception_handlers=handlers, lifespan=self.lifespan)
        self._guarded: ASGIApp = Guard(self._route, access, self._error_response, "Bearer")
        if access.origins:
            self._guarded = CORSMiddleware(
                self._guarded,
                allow_origins=access.origins,
                allow_methods=["GET", "POST", "DELETE"],
                allow_headers=["*"],
                allow_credentials=True,
                expose_headers=[RUN_ID_HEADER, "Retry-After", "X-Should-Retry"],
            )

        # The service is held open by a task of its own, because it may outlive the request that opens it.
        self._service_task: asyncio.Task[None] | None = None
        self._opened: asyncio.Future[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._guarded(scope, receive, send)

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            try:
                await admit(scope, self._authorize, self.service.default_caller)
            except HTTPError as error:
                await self._error_response(Request(scope), error)(scope, receive, send)
                return
            await self._ensure_open()  # A mounted app is not told when its server starts.
        await self._router(scope, receive, send)

    async def _run_agui_agent(self, request: Request) -> Response:
        try:
            require_extra("web", "Serving AG-UI", "ag_ui")
        except ConfigError as error:
            raise HTTPError(404, "not_installed", error.message) from None
        from coterie._server.agui.api import run_agent  # Its many models take a while to import.

        return await run_agent(self.service, request)

    def _error_response(self, request: Request, exception: Exception) -> Response:
        """Return an error in the form that the clients of the requested route expect."""
        if isinstance(exception, HTTPError):
            error = exception
        elif isinstance(exception, HTTPException):  # Starlette raises this for an unknown path or method.
            message = f"{exception.detail}. The routes are {_ROUTES}."
            error = HTTPError(exception.status_code, "unknown_route", message, exception.headers)
        else:
            error = self.service.disclosure.server_error(503, "store_error", str(exception))

        path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
        body = error_body(error)
        if path.startswith(_AGUI_PATH):
            body = {"type": "RUN_ERROR", "message": body["error"]["message"], "code": error.code}
        elif path == _MCP_PATH:
            details = {"code": _JSON_RPC_INVALID_REQUEST, "message": body["error"]["message"]}
            body = {"jsonrpc": "2.0", "id": None, "error": details}
        return json_response(body, error.status, error.headers)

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
        if self._access.admits_nobody:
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


class _OptionalA2AEndpoint:
    """Passes requests on to A2A, whose SDK is an extra and is loaded for the first of them."""

    def __init__(self, service: Service, *, needs_key: bool) -> None:
        self._service = service
        self._needs_key = needs_key
        self._handler: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._handler is None:
            try:
                require_extra("a2a", "Serving A2A", "a2a")
            except ConfigError as error:
                raise HTTPError(404, "not_installed", error.message) from None
            from coterie._server.a2a.routes import A2AEndpoint

            self._handler = A2AEndpoint(self._service, needs_key=self._needs_key)
        await self._handler(scope, receive, send)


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
