"""Connections, proxies and certificates."""

from __future__ import annotations

import os
import ssl
from contextlib import ExitStack
from functools import lru_cache
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from coterie._foundation.errors import ConfigError
from coterie._foundation.redaction import register_secret

if TYPE_CHECKING:
    import aiohttp

_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class Connections:
    """The connections of one run, opened when first needed."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None
        self.until_closed = ExitStack()

    @property
    def session(self) -> aiohttp.ClientSession:
        if self._session is None:
            import aiohttp

            connector = aiohttp.TCPConnector(limit=0)
            self._session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        return self._session

    async def close(self) -> None:
        self.until_closed.close()
        if self._session:
            await self._session.close()


def proxy_for(url: str) -> str | None:
    """Looked up once: aiohttp's own `trust_env` does so in a thread for every request, and reads .netrc."""
    from urllib.request import getproxies, proxy_bypass

    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    try:
        address = urlsplit(proxy)
        usable = address.scheme in ("http", "https") and address.hostname and address.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ConfigError(
            "HTTPS_PROXY, HTTP_PROXY or ALL_PROXY names a proxy that is not at an http:// address."
        )
    register_secret(address.password or "")
    return proxy


def trust_for(url: str) -> ssl.SSLContext | bool:
    """The system's certificates, and those that the usual variables name."""
    given = tuple((name, path) for name in _CERTIFICATES if (path := os.environ.get(name)))
    return _context(given) if given and url.startswith("https") else True


@lru_cache(maxsize=4)
def _context(given: tuple[tuple[str, str], ...]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    for path, name in {path: name for name, path in given}.items():
        try:
            folder = name.endswith("DIR") or os.path.isdir(path)  # noqa: PTH112
            context.load_verify_locations(*((None, path) if folder else (path,)))
        except OSError as error:
            raise ConfigError(
                f"{name} names {path}, which holds no certificates: {error.strerror}."
            ) from None
    return context
