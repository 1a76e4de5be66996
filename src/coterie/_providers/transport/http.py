"""One streamed POST to a model's server."""

from __future__ import annotations

import errno
import json
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json, to_json

from coterie._foundation.errors import ModelError
from coterie._foundation.usage import Usage
from coterie._providers.address import Address
from coterie._providers.errors import A_FEW_TIMES, MALFORMED, OFTEN, cause, fault, rejection, reported
from coterie._providers.transport.network import Connections, proxy_for, trust_for
from coterie._providers.transport.sse import EventStream

if TYPE_CHECKING:
    import aiohttp

_BLANK = b" \r\n\t\xef\xbb\xbf"  # with a byte order mark
_FIELDS = b"data:", b"event:", b"id:", b"retry:", b"error:", b":"
_MAX_ERROR = 2**16
_BYTES_A_TOKEN = 2048  # several times what any server wraps around one


class Endpoint:
    """Raises `ConfigError` for a proxy or certificates that cannot be used."""

    def __init__(self, connections: Connections, address: Address, connect: float, idle: float) -> None:
        self._connections = connections
        self._url, self._connect, self._idle = address.url, connect, idle
        self._proxy = None if address.direct else proxy_for(address.url)
        self._trust = trust_for(address.url)
        self._headers = {"Content-Type": "application/json", **address.headers}
        if address.quirks.drops_keepalives:
            self._headers["Connection"] = "close"
        self._has_answered = False

    @cached_property
    def _options(self) -> dict[str, Any]:
        import aiohttp

        timeout = aiohttp.ClientTimeout(sock_connect=self._connect, sock_read=self._idle)
        return {
            "headers": self._headers,
            "proxy": self._proxy,
            "ssl": self._trust,
            "timeout": timeout,
            "allow_redirects": False,  # or the key could follow one
        }

    async def get(self, url: str) -> Any:
        """A small JSON document, or None if the server has none. Raises `ModelError` if it is not there."""
        import aiohttp

        try:
            async with self._connections.session.get(url, **self._options) as response:
                body = await _read(response, 2**22)
        except (aiohttp.ClientError, OSError) as error:
            raise fault(self._explain(error).message, retries=A_FEW_TIMES, usage=Usage()) from None
        if response.status == 503:
            raise fault(f"is not ready: {cause(body)}", retries=OFTEN, usage=Usage())
        with suppress(ValueError):
            return from_json(body)
        return None

    async def post(
        self, path: str, body: dict[str, Any], tokens: int, on_event: Callable[[Any], None]
    ) -> bool:
        """Hand each JSON event of a reply of up to `tokens` to `on_event`, and say if its end was marked."""
        import aiohttp

        data = to_json(body)
        try:
            async with self._connections.session.post(
                self._url + path, data=data, **self._options
            ) as response:
                self._has_answered = True
                if response.status != 200:
                    raise rejection(response.status, response.headers, await _read(response, _MAX_ERROR))
                # Some events repeat the request.
                return await self._receive(
                    response, 2**20 + 4 * len(data) + _BYTES_A_TOKEN * tokens, on_event
                )
        except (aiohttp.ClientError, OSError) as error:
            raise self._explain(error) from None

    async def _receive(
        self, response: aiohttp.ClientResponse, limit: int, on_event: Callable[[Any], None]
    ) -> bool:
        """Servers mislabel their bodies, and some ignore the wish for a stream, so the first bytes decide."""
        content, events, whole = response.content, EventStream(), bytearray()
        is_stream: bool | None = None
        marked, progress = False, time.monotonic()
        while True:
            chunk = await content.readany()
            now, ended = time.monotonic(), not chunk
            if is_stream is None:
                chunk, whole = (bytes(whole) + chunk).lstrip(_BLANK), bytearray()
                if chunk and not any(field.startswith(chunk) for field in _FIELDS):
                    is_stream = chunk.startswith(_FIELDS)
            if is_stream:
                for data in events.feed(chunk + b"\n\n" if ended else chunk):
                    if data == b"[DONE]":
                        marked = True
                    elif _handle(data, on_event, streamed=True):
                        progress = now
            else:
                whole += chunk
            if ended:
                break
            if content.total_bytes > limit:
                raise fault(f"sent over {limit // 2**20} MiB without ending its reply.")
            if now - progress > self._idle:
                raise TimeoutError
        if is_stream is False:
            _handle(bytes(whole), on_event, streamed=False)
        return marked or is_stream is False

    def _explain(self, error: Exception) -> ModelError:
        import aiohttp

        through = " through the proxy" if self._proxy else ""
        # A server that has never answered is more likely misnamed or down than having a bad moment.
        retries = OFTEN if self._has_answered else A_FEW_TIMES
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            why = getattr(error.certificate_error, "verify_message", "unknown issuer")
            return fault(
                f"has a certificate that is not trusted: {why}. Name yours in SSL_CERT_FILE.", usage=Usage()
            )
        if isinstance(error, aiohttp.ClientSSLError):
            return fault("does not speak TLS. Should its address begin with http://?", usage=Usage())
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return fault(f"cannot be reached: the proxy answered {error.status}.", usage=Usage())
        if isinstance(error, aiohttp.ClientConnectorError):
            why = re.sub(
                r"^(Connect call failed|Multiple exceptions).*", "connection refused", error.strerror or ""
            )
            problem = f"cannot be reached{through}: {why or 'connection refused'}."
            retries = OFTEN if error.errno == errno.EMFILE else retries
            return fault(
                f"{problem} Check the address, and that the server is up.", retries=retries, usage=Usage()
            )
        if isinstance(error, aiohttp.ConnectionTimeoutError):
            return fault(
                f"cannot be reached{through} within {self._connect:g} s.", retries=retries, usage=Usage()
            )
        if isinstance(error, TimeoutError):
            return fault(f"sent nothing of a reply for {self._idle:g} s.", retries=A_FEW_TIMES)
        return fault(f"broke off its reply ({type(error).__name__}).", retries=OFTEN)


def _handle(data: bytes, on_event: Callable[[Any], None], *, streamed: bool) -> bool:
    """False for an event that only keeps the connection alive."""
    try:
        try:
            event = from_json(data)
        except ValueError:  # such as half of a surrogate pair, whose other half is in the next chunk
            event = json.loads(data.decode(errors="replace"))
        event = event[0] if type(event) is list else event
        kind = event.get("type")
        if "error" in (kind, event.get("object")) or (
            event.get("error") and event.get("object") != "response"
        ):
            raise reported(event)
        on_event(event)
    except MALFORMED as problem:
        broken_off = streamed or (data.startswith(b"{") and isinstance(problem, json.JSONDecodeError))
        error = fault(
            f"sent something that is not a model's reply: {cause(data)}", retries=OFTEN * broken_off
        )
        error.status = 200
        raise error from None
    return kind not in ("ping", "keepalive")


async def _read(response: aiohttp.ClientResponse, limit: int) -> bytes:
    body = bytearray()
    while len(body) < limit and (chunk := await response.content.readany()):
        body += chunk
    return bytes(body)
