"""Who may ask, and how much. It stands before every route of the viewer and of the server."""

from __future__ import annotations

import hmac
import ipaddress
from base64 import b64decode
from collections.abc import Callable, Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from coterie._foundation.redaction import read_key

KEY = "COTERIE_API_KEY"
MAX_BODY = 4 * 2**20


class HTTPError(Exception):
    """Ends a request, in the error form of whichever API it was made to."""

    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.message, self.headers = status, code, message, dict(headers or {})


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


class Guard:
    """Host is checked against a name that is made to resolve to loopback, and Origin against other sites."""

    def __init__(self, app: ASGIApp, refuse: Callable[[Request, HTTPError], Response], scheme: str) -> None:
        self._app, self._refuse, self._scheme = app, refuse, scheme
        self._key = read_key(KEY)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        if scope["type"] == "http":
            try:
                self._check(Headers(scope=scope), (scope.get("client") or [""])[0])
            except HTTPError as refusal:
                return await self._refuse(Request(scope), refusal)(scope, receive, send)
        return await self._app(scope, receive, send)

    def _check(self, headers: Headers, client: str) -> None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        try:
            name, site = urlsplit(f"//{host}").hostname or "", urlsplit(origin or "").netloc.lower()
        except ValueError:
            raise HTTPError(400, "bad_host", "The Host or Origin header cannot be read.") from None
        if not self._key and ("@" in host or not is_loopback(name) or (client and not is_loopback(client))):
            raise HTTPError(403, "bad_host", f"Only localhost is served, unless {KEY} is set.")
        if origin is not None and site != host:
            raise HTTPError(403, "bad_origin", "A page from another site may not make requests here.")
        if self._key and not hmac.compare_digest(_offered(headers), self._key.encode()):
            challenge = {"WWW-Authenticate": f'{self._scheme} realm="Coterie"'}
            raise HTTPError(
                401, "invalid_api_key", f"Give the key in {KEY}, as a bearer token or a password.", challenge
            )
        length = headers.get("content-length", "")
        if length.isdecimal() and (len(length) > 12 or int(length) > MAX_BODY):
            raise _too_large()


def _offered(headers: Headers) -> bytes:
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return b64decode(secret).partition(b":")[2]
    return secret.strip().encode("latin-1") if scheme.lower() == "bearer" else b""


def _too_large() -> HTTPError:
    return HTTPError(413, "request_too_large", f"The request is over the limit of {MAX_BODY // 2**20} MiB.")


async def body_of(request: Request) -> bytes:
    body = bytearray()
    while (message := await request.receive())["type"] == "http.request":
        body += message.get("body", b"")
        if len(body) > MAX_BODY:
            raise _too_large()
        if not message.get("more_body"):
            return bytes(body)
    raise HTTPError(400, "invalid_request", "The request broke off.")
