"""Send requests to a model's server, over the right connections, proxy and certificates.

aiohttp is slow to import, so it is imported only where a request is made.
"""

from __future__ import annotations

import errno
import os
import re
import ssl
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json, to_json

from coterie._foundation.environment import NETWORK_VARIABLES, dotenv_exported
from coterie._foundation.errors import ConfigError, ModelError
from coterie._foundation.imports import import_quickly
from coterie._foundation.textfile import MIB
from coterie._foundation.usage import Usage
from coterie._providers.address import Address
from coterie._providers.errors import MAX_ERROR_BYTES, error_from_response, quote_server
from coterie._providers.keys import RequestHeaders
from coterie._providers.retry import FEW_RETRIES
from coterie._providers.transport.proxy import describe_proxy, find_proxy
from coterie._providers.transport.stream import OnEvent, read_events

if TYPE_CHECKING:
    import aiohttp

_MAX_DOCUMENT_BYTES = 4 * MIB
# A response may take this many bytes for each token, which is several times what any server wraps one in.
_MAX_BYTES_PER_TOKEN = 2048
# It may also hold this many copies of the request, because some events repeat it.
_MAX_REQUEST_COPIES = 4

_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class ConnectionPool:
    """The HTTP connections that a team's runs share, which are opened when first needed."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None
        self._cleanup = ExitStack()

    @property
    def session(self) -> aiohttp.ClientSession:
        if self._session is None:
            import_quickly("aiohttp")  # It is a third of a cold start.
            import aiohttp

            # The rate limiter bounds the number of requests, so the connector does not.
            connector = aiohttp.TCPConnector(limit=0)
            self._session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        return self._session

    def keep_until_closed(self, context: AbstractContextManager[None]) -> None:
        """Enter a context, and leave it when the pool closes."""
        self._cleanup.enter_context(context)

    async def close(self) -> None:
        self._cleanup.close()
        if self._session:
            await self._session.close()


class HttpClient:
    """Makes requests to one server, and raises each failure as a `ModelError`.

    Args:
        pool: The connections to use.
        address: The server.
        connect_timeout: The seconds to wait for a connection.
        idle_timeout: The seconds to wait for the next piece of a reply.

    Raises:
        ConfigError: If the environment names a proxy or certificates that cannot be used.
    """

    def __init__(
        self, pool: ConnectionPool, address: Address, *, connect_timeout: float, idle_timeout: float
    ) -> None:
        self._pool = pool
        self._base_url = address.url
        self._connect_timeout = connect_timeout
        self._idle_timeout = idle_timeout
        with dotenv_exported(*NETWORK_VARIABLES):
            self._proxy = None if address.bypass_proxy else find_proxy(address.url)
            self._ssl_context = find_ssl_context(address.url)
        self._header_source = address.headers
        self._usual_headers = {"Content-Type": "application/json"}
        if address.quirks.drops_keepalives:
            self._usual_headers["Connection"] = "close"
        self._server_has_answered = False

    @cached_property
    def _request_options(self) -> dict[str, Any]:
        import aiohttp

        return {
            "proxy": self._proxy,
            "ssl": self._ssl_context or True,
            "timeout": aiohttp.ClientTimeout(
                sock_connect=self._connect_timeout, sock_read=self._idle_timeout
            ),
            "allow_redirects": False,  # The key would follow a redirect to another host.
        }

    async def post(
        self,
        path: str,
        body: dict[str, Any],
        *,
        max_tokens: int,
        on_event: OnEvent,
        should_stop: Callable[[], bool] | None = None,
        api_headers: Mapping[str, str] | None = None,
    ) -> bool:
        """Post a request, and pass each JSON event of the response to `on_event`.

        Args:
            path: What to add to the base URL.
            body: The request.
            max_tokens: The most tokens that the reply may have. A far larger response is cut off.
            on_event: Takes each event of a stream, or the whole response if it is not streamed.
            should_stop: Says whether to close a stream that has not ended.
            api_headers: The headers that the wire format needs, such as its version.

        Returns:
            Whether the server marked the end of the response.
        """
        data = to_json(body)
        max_bytes = MIB + _MAX_REQUEST_COPIES * len(data) + _MAX_BYTES_PER_TOKEN * max_tokens
        headers = await self._header_source.for_request()
        with headers.in_use():
            async with self._request("POST", self._base_url + path, data, headers, api_headers) as response:
                self._server_has_answered = True
                if response.status != 200:
                    raise self._refusal(response, await _read_body(response, MAX_ERROR_BYTES))
                headers.note_acceptance()
                return await read_events(
                    response.content,
                    on_event,
                    max_bytes=max_bytes,
                    idle_timeout=self._idle_timeout,
                    should_stop=should_stop,
                )

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        url: str,
        data: bytes | None,
        headers: RequestHeaders,
        api_headers: Mapping[str, str] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        session = self._pool.session
        import aiohttp

        sent = self._usual_headers | headers.over(api_headers or {})
        try:
            async with session.request(
                method, url, data=data, headers=sent, **self._request_options
            ) as response:
                yield response
        except (aiohttp.ClientError, OSError) as error:
            raise self._network_error(error) from None

    def _refusal(self, response: aiohttp.ClientResponse, body: bytes) -> ModelError:
        error = error_from_response(response.status, response.headers, body)
        # Without TLS, a proxy's own answer cannot be told from the server's.
        if self._proxy and self._base_url.startswith("http:"):
            error.message += (
                f" That may be the answer of the proxy at {describe_proxy(self._proxy)}. To go around "
                "it, add the server to NO_PROXY."
            )
        return error

    async def fetch_json(self, url: str) -> Any:
        """Return a small JSON document, whatever its status, or None if the server has none at that URL."""
        document, _ = await self.fetch(url)
        return document

    async def fetch(self, url: str, posted: dict[str, Any] | None = None) -> tuple[Any, ModelError | None]:
        """Return a small JSON document or None, and the error that its status stands for, if any."""
        method = "POST" if posted else "GET"
        data = to_json(posted) if posted else None
        headers = await self._header_source.for_request()
        try:
            async with self._request(method, url, data, headers) as response:
                body = await _read_body(response, _MAX_DOCUMENT_BYTES)
        except ModelError as error:
            raise ModelError(error.message, retryable=True, max_retries=FEW_RETRIES, usage=Usage()) from None
        if response.status == 503:
            raise ModelError(
                f"is not ready: {headers.hide(quote_server(body))}", retryable=True, usage=Usage()
            )
        failure = None
        if response.status != 200:
            failure = headers.explain(self._refusal(response, body))
        try:
            return from_json(body), failure
        except ValueError:
            return None, failure

    def _network_error(self, error: Exception) -> ModelError:
        """Return the `ModelError` for an exception from aiohttp or the operating system.

        A request that never reached the server has an empty usage. That of any other is unknown.
        """
        import aiohttp

        # These three are mistakes in the setup, which no retry can mend.
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            reason = getattr(error.certificate_error, "verify_message", "unknown issuer")
            problem = f"has a certificate that is not trusted: {reason}. Name yours in SSL_CERT_FILE."
            return ModelError(problem, usage=Usage())
        if isinstance(error, aiohttp.ClientSSLError):
            return ModelError("does not speak TLS. Should its address begin with http://?", usage=Usage())
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return ModelError(f"cannot be reached: the proxy answered {error.status}.", usage=Usage())

        unreachable = "cannot be reached"
        if self._proxy:
            unreachable += f" through the proxy at {describe_proxy(self._proxy)}"
        # A server that has never answered is more likely misnamed or down than having a bad moment.
        max_retries = None if self._server_has_answered else FEW_RETRIES
        if isinstance(error, aiohttp.ClientConnectorError):
            if error.errno == errno.EMFILE:
                max_retries = None  # This process is out of file descriptors until other requests end.
            reason = _connect_failure_reason(error)
            problem = f"{unreachable}: {reason}. Check the address, and that the server is up."
            return ModelError(problem, retryable=True, max_retries=max_retries, usage=Usage())
        if isinstance(error, aiohttp.ConnectionTimeoutError):
            problem = f"{unreachable} within {self._connect_timeout:g} s."
            return ModelError(problem, retryable=True, max_retries=max_retries, usage=Usage())

        if isinstance(error, TimeoutError):
            problem = f"sent nothing of a reply for {self._idle_timeout:g} s."
            return ModelError(problem, retryable=True, max_retries=FEW_RETRIES)
        return ModelError(f"broke off its reply ({type(error).__name__}).", retryable=True)


def _connect_failure_reason(error: OSError) -> str:
    """Return why a connection failed, with plain words in place of asyncio's for a refused one."""
    reason = re.sub(
        r"^(Connect call failed|Multiple exceptions).*", "connection refused", error.strerror or ""
    )
    return reason or "connection refused"


async def _read_body(response: aiohttp.ClientResponse, max_bytes: int) -> bytes:
    """Read a response until it ends, or until about `max_bytes` have come."""
    body = bytearray()
    while len(body) < max_bytes:
        chunk = await response.content.readany()
        if not chunk:
            break
        body += chunk
    return bytes(body)


def find_ssl_context(url: str) -> ssl.SSLContext | None:
    """Return a context that also trusts any certificates that the environment names, or else None."""
    sources = []
    for variable in _CERTIFICATE_VARIABLES:
        path = os.environ.get(variable)
        if path:
            sources.append((variable, path))
    # Python's own installer for macOS comes with no certificates.
    if not url.startswith("https") or not (sources or sys.platform == "darwin"):
        return None
    return _load_certificates(tuple(sources))


def _context_with_system_certificates() -> ssl.SSLContext:
    if sys.platform == "darwin":
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return ssl.create_default_context()


@lru_cache(maxsize=4)
def _load_certificates(sources: tuple[tuple[str, str], ...]) -> ssl.SSLContext:
    """Return a context with the system's certificates, and those in each pair of a variable and its path."""
    context = _context_with_system_certificates()
    # Several variables often name one file, which is loaded once.
    variables_by_path = {path: variable for variable, path in sources}
    for path, variable in variables_by_path.items():
        try:
            if variable.endswith("DIR") or Path(path).is_dir():
                context.load_verify_locations(capath=path)
            else:
                context.load_verify_locations(cafile=path)
        except OSError as error:
            raise ConfigError(
                f"{variable} names {path}, which holds no certificates: {error.strerror}."
            ) from None
    return context
