"""The checks that every request to the viewer or the server must pass: who sent it, and how large it is."""

from __future__ import annotations

import hmac
import ipaddress
from base64 import b64decode
from collections.abc import Callable, Mapping
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from coterie._foundation.textfile import MIB
from coterie._http.access import API_KEY_VARIABLE, Access

NO_KEY_MESSAGE = (
    f"This app has no key, so it answers no request. Set {API_KEY_VARIABLE}, or pass no_key=True to "
    "create_app to let in every account on its machine. To let in users of your own, pass authorize."
)
_HOW_TO_GIVE_THE_KEY = {
    "Basic": "Open the link that `coterie ui` printed, or give its key as the password.",
    "Bearer": (
        f"Give the server's key as a bearer token. It is {API_KEY_VARIABLE}, or else the one that "
        "`coterie serve` tells of when it starts."
    ),
}

MAX_BODY = 32 * MIB
# A Content-Length with more digits is refused unread, since `int` raises on a very long number.
_MAX_LENGTH_DIGITS = 12


class HTTPError(Exception):
    """An error that ends a request. Each app turns it into a response in the form that its clients expect."""

    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.headers = dict(headers or {})


class Guard:
    """ASGI middleware that lets a request reach `app` only if it passes every check.

    Args:
        app: The app to protect.
        access: What a client needs.
        refuse: Makes the response to a request that failed a check.
        scheme: How a 401 response tells the client to send the key: "Basic" or "Bearer". Both are accepted.
    """

    def __init__(
        self, app: ASGIApp, access: Access, refuse: Callable[[Request, HTTPError], Response], scheme: str
    ) -> None:
        self._app = app
        self._refuse = refuse
        self._scheme = scheme
        self._key = access.key
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
            return
        if scope["type"] == "http":
            try:
                self._check(scope)
            except HTTPError as error:
                response = self._refuse(Request(scope), error)
                await response(scope, receive, send)
                return
        await self._app(scope, receive, send)

    def _check(self, scope: Scope) -> None:
        """Raise `HTTPError` for the first check that a request fails."""
        if self._access.admits_nobody:
            raise HTTPError(403, "no_key", NO_KEY_MESSAGE)

        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        origin = headers.get("origin")
        try:
            host_name = urlsplit(f"//{host}").hostname or ""
            origin_host = urlsplit(origin or "").netloc.lower()
        except ValueError:
            raise HTTPError(400, "bad_host", "The Host or Origin header cannot be read.") from None

        if self._access.is_keyless:
            # The client's address is not enough: another site can make its own name resolve to loopback,
            # and then only the Host header shows that the browser is acting for that site.
            names_this_machine = "@" not in host and is_loopback(host_name)
            if not names_this_machine or _is_from_another_machine(scope):
                message = f"Only localhost is served, unless {API_KEY_VARIABLE} is set."
                raise HTTPError(403, "bad_host", message)

        if origin is not None and origin_host != host and origin not in self._access.origins:
            raise HTTPError(403, "bad_origin", "A page from another site may not make requests here.")

        if self._key and not hmac.compare_digest(_offered_key(headers), self._key.encode()):
            challenge = {"WWW-Authenticate": f'{self._scheme} realm="Coterie"'}
            raise HTTPError(401, "invalid_api_key", _HOW_TO_GIVE_THE_KEY[self._scheme], challenge)

        if _declares_too_large_a_body(headers):
            raise _too_large_error()


def is_loopback(host: str) -> bool:
    """Return whether a host name or an IP address can only mean this machine."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped.is_loopback
    return address.is_loopback


async def read_body(request: Request) -> bytes:
    """Read a request's body. The limit is checked here too, since a chunked body declares no length.

    Raises:
        HTTPError: If the body is larger than `MAX_BODY`, or the client disconnects before its end.
    """
    body = bytearray()
    while True:
        message = await request.receive()
        if message["type"] != "http.request":
            raise HTTPError(400, "invalid_request", "The request broke off.")
        body += message.get("body", b"")
        if len(body) > MAX_BODY:
            raise _too_large_error()
        if not message.get("more_body"):
            return bytes(body)


def _is_from_another_machine(scope: Scope) -> bool:
    client = scope.get("client")
    if not client:
        return False
    address = client[0]
    return bool(address) and not is_loopback(address)


def _offered_key(headers: Headers) -> bytes:
    """Return the bearer token or the password in the Authorization header, or nothing if it has neither."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip().encode("latin-1")
    if scheme.lower() == "basic":
        try:
            _user, _, password = b64decode(credentials).partition(b":")
        except ValueError:
            return b""
        return password
    return b""


def _declares_too_large_a_body(headers: Headers) -> bool:
    length = headers.get("content-length", "")
    if not length.isdecimal():
        return False
    return len(length) > _MAX_LENGTH_DIGITS or int(length) > MAX_BODY


def _too_large_error() -> HTTPError:
    return HTTPError(413, "request_too_large", f"The request is over the limit of {MAX_BODY // MIB} MiB.")
