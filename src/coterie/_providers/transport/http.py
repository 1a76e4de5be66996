"""Send requests to a model's server, over the right connections, proxy and certificates.

aiohttp is slow to import, so it is imported only where a request is made.
"""

from __future__ import annotations

import errno
import os
import re
import ssl
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic_core import from_json, to_json

from coterie._foundation.environment import NETWORK_VARIABLES, dotenv_exported
from coterie._foundation.errors import ConfigError, ModelError
from coterie._foundation.imports import import_quickly
from coterie._foundation.redaction import register_secret
from coterie._foundation.textfile import MIB
from coterie._foundation.usage import Usage
from coterie._providers.address import Address
from coterie._providers.errors import MAX_ERROR_BYTES, error_from_response, quote_server
from coterie._providers.retry import FEW_RETRIES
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
            self._proxy = None if address.bypass_proxy else _find_proxy(address.url)
            self._ssl_context = _find_ssl_context(address.url)
        self._headers = {"Content-Type": "application/json", **address.headers}
        if address.quirks.drops_keepalives:
            self._headers["Connection"] = "close"
        self._server_has_answered = False

    @cached_property
    def _request_options(self) -> dict[str, Any]:
        import aiohttp

        return {
            "headers": self._headers,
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
    ) -> bool:
        """Post a request, and pass each JSON event of the response to `on_event`.

        Args:
            path: What to add to the base URL.
            body: The request.
            max_tokens: The most tokens that the reply may have. A far larger response is cut off.
            on_event: Takes each event of a stream, or the whole response if it is not streamed.
            should_stop: Says whether to close a stream that has not ended.

        Returns:
            Whether the server marked the end of the response.
        """
        session = self._pool.session
        import aiohttp

        url = self._base_url + path
        data = to_json(body)
        max_bytes = MIB + _MAX_REQUEST_COPIES * len(data) + _MAX_BYTES_PER_TOKEN * max_tokens
        try:
            async with session.post(url, data=data, **self._request_options) as response:
                self._server_has_answered = True
                if response.status != 200:
                    error_body = await _read_body(response, MAX_ERROR_BYTES)
                    raise error_from_response(response.status, response.headers, error_body)
                return await read_events(
                    response.content,
                    on_event,
                    max_bytes=max_bytes,
                    idle_timeout=self._idle_timeout,
                    should_stop=should_stop,
                )
        except (aiohttp.ClientError, OSError) as error:
            raise self._network_error(error) from None

    async def fetch_json(self, url: str) -> Any:
        """Return a small JSON document, whatever its status, or None if the server has none at that URL."""
        document, _ = await self.fetch(url)
        return document

    async def fetch(self, url: str, posted: dict[str, Any] | None = None) -> tuple[Any, ModelError | None]:
        """Return a small JSON document or None, and the error that its status stands for, if any."""
        session = self._pool.session
        import aiohttp

        method = "POST" if posted else "GET"
        data = to_json(posted) if posted else None
        try:
            async with session.request(method, url, data=data, **self._request_options) as response:
                body = await _read_body(response, _MAX_DOCUMENT_BYTES)
        except (aiohttp.ClientError, OSError) as error:
            problem = self._network_error(error).message
            raise ModelError(problem, retryable=True, max_retries=FEW_RETRIES, usage=Usage()) from None
        if response.status == 503:
            raise ModelError(f"is not ready: {quote_server(body)}", retryable=True, usage=Usage())
        failure = None
        if response.status != 200:
            failure = error_from_response(response.status, response.headers, body)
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

        unreachable = "cannot be reached through the proxy" if self._proxy else "cannot be reached"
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


def _find_proxy(url: str) -> str | None:
    """Return the proxy that the environment names for a URL.

    aiohttp's own `trust_env` is not used. It looks the proxy up in a thread for every request, and it
    reads .netrc.
    """
    from urllib.request import getproxies, proxy_bypass

    destination = urlsplit(url)
    proxies = getproxies()
    proxy = proxies.get(destination.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(destination.netloc):
        return None
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    if not _is_http_url(proxy):
        raise ConfigError(
            "HTTPS_PROXY, HTTP_PROXY or ALL_PROXY names a proxy that is not at an http:// address."
        )
    register_secret(urlsplit(proxy).password or "")
    return proxy


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _find_ssl_context(url: str) -> ssl.SSLContext | None:
    """Return a context that also trusts the certificates that the environment names, if it names any."""
    sources = []
    for variable in _CERTIFICATE_VARIABLES:
        path = os.environ.get(variable)
        if path:
            sources.append((variable, path))
    if not sources or not url.startswith("https"):
        return None
    return _load_certificates(tuple(sources))


@lru_cache(maxsize=4)
def _load_certificates(sources: tuple[tuple[str, str], ...]) -> ssl.SSLContext:
    """Return a context with the system's certificates, and those in each pair of a variable and its path."""
    context = ssl.create_default_context()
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
