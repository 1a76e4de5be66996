"""The routes under /a2a/TEAM: its card, JSON-RPC and REST. The official SDK reads and writes the requests."""

from __future__ import annotations

from importlib.metadata import version
from urllib.parse import quote

from a2a.server.context import ServerCallContext
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.server.routes.common import DefaultServerCallContextBuilder
from a2a.types import a2a_pb2 as a2a
from google.protobuf.json_format import MessageToDict
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from coterie._http.guard import read_body
from coterie._server.a2a.handler import Handler
from coterie._server.callers import caller_of
from coterie._server.responses import json_response
from coterie._server.service import Service

_AGENT_PATH = "/a2a/{team:path}"
_INPUT_MODES = ("text/plain", "application/json", "application/pdf", "image/png", "image/jpeg")


class A2AEndpoint:
    """The ASGI app for every path under /a2a/."""

    def __init__(self, service: Service, *, needs_key: bool) -> None:
        self._service = service
        self._needs_key = needs_key
        handler = Handler(service)
        contexts = _Contexts()
        rest_routes = create_rest_routes(handler, contexts, path_prefix=_AGENT_PATH)
        self._router = Router(
            [
                Route(f"{_AGENT_PATH}/.well-known/agent-card.json", self._card),
                *(route for route in rest_routes if isinstance(route, Route)),  # The others are for tenants.
                *create_jsonrpc_routes(handler, _AGENT_PATH, contexts),
            ]
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The body is read here, since the SDK puts no limit on its size.
        unread: list[Message] = [{"type": "http.request", "body": await read_body(Request(scope, receive))}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        await self._router(scope, receive_again, send)

    async def _card(self, request: Request) -> Response:
        name = request.path_params["team"]
        description = self._service.description_of(name)
        url = str(
            request.url.replace(path=quote(f"{request.scope.get('root_path', '')}/a2a/{name}"), query="")
        )
        card = a2a.AgentCard(
            name=name,
            description=description,
            version=version("coterie"),
            supported_interfaces=[
                a2a.AgentInterface(url=url, protocol_binding=binding, protocol_version="1.0")
                for binding in ("JSONRPC", "HTTP+JSON")
            ],
            capabilities=a2a.AgentCapabilities(streaming=True, push_notifications=False),
            default_input_modes=_INPUT_MODES,
            default_output_modes=["text/plain", "application/json"],
            skills=[a2a.AgentSkill(id=name, name=name, description=description, tags=["team"])],
        )
        if self._needs_key:
            card.security_schemes["bearer"].http_auth_security_scheme.scheme = "bearer"
            card.security_requirements.add().schemes["bearer"].SetInParent()
        return json_response(MessageToDict(card))


class _Contexts(DefaultServerCallContextBuilder):
    """Tells the handler which team a request is for, and who it is from."""

    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state["team"] = request.path_params["team"].removesuffix("/")
        context.state["caller"] = caller_of(request)
        return context
