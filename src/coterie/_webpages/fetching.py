"""Fetching one page, within limits, and never from a private address unless that is allowed."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import Sequence
from typing import Any, NamedTuple

import aiohttp
from protego import Protego
from yarl import URL

from coterie._foundation.textfile import MIB
from coterie._providers.transport.http import find_ssl_context
from coterie._webpages.addresses import is_on_hosts, is_private, parse_address

MAX_BYTES = 10 * MIB
MAX_SECONDS = 30.0
MAX_REDIRECTS = 10
USER_AGENT = "Coterie"

_HEADERS = {"User-Agent": USER_AGENT, "Accept": "text/html, text/*;q=0.9, application/pdf;q=0.8, */*;q=0.5"}
_REDIRECTS = (301, 302, 303, 307, 308)
_NEVER_TEXT = ("image/", "audio/", "video/", "font/")
_MAX_ROBOTS_BYTES = 500_000


class Response(NamedTuple):
    """A page as it came. `cut` says which limit it met, or is "" if it is whole."""

    url: URL
    media_type: str
    charset: str | None
    data: bytes
    cut: str


class Fetcher:
    """Fetches pages with no cookies, keys or proxy. A proxy would hide which address a name leads to.

    Args:
        allow: The hosts that the user trusts.
        private: Whether private addresses may be reached.
    """

    def __init__(self, allow: Sequence[str], *, private: bool) -> None:
        self._allow = allow
        self._private = private
        self._robots: dict[URL, Protego] = {}

    async def fetch(self, url: URL) -> Response:
        """Return the page that an address leads to, or raise ValueError with the reason why not."""
        connector = aiohttp.TCPConnector(socket_factory=self._make_socket)
        deadline = asyncio.get_running_loop().time() + MAX_SECONDS
        try:
            async with aiohttp.ClientSession(
                connector=connector, cookie_jar=aiohttp.DummyCookieJar(), headers=_HEADERS
            ) as session:
                async with asyncio.timeout_at(deadline):
                    response = await self._follow(session, url)
                return await _read(response, deadline)
        except TimeoutError:
            raise ValueError(f"{url.host} did not answer within {MAX_SECONDS:g} s.") from None
        except aiohttp.ClientError as error:
            if isinstance(error.__cause__, _PrivateAddress):
                raise ValueError(
                    "That leads to a private address, and only public pages are fetched."
                ) from None
            raise ValueError(f"{url} cannot be fetched: {error}") from None

    def _make_socket(self, address: tuple[Any, ...]) -> socket.socket:
        """The address is checked as it is connected to, so that no name can change its meaning in between."""
        family, kind, protocol, _, (host, *_) = address
        if not self._private and is_private(host):
            raise _PrivateAddress
        return socket.socket(family, kind, protocol)

    async def _follow(self, session: aiohttp.ClientSession, url: URL) -> aiohttp.ClientResponse:
        # A model may write any address on a trusted host, and that host's redirect could pass its data on.
        is_trusted = is_on_hosts(url, self._allow)
        for _ in range(MAX_REDIRECTS + 1):
            if not is_on_hosts(url, self._allow):
                await self._check_robots(session, url)
            response = await session.get(url, allow_redirects=False, ssl=find_ssl_context(str(url)) or True)
            if response.status not in _REDIRECTS or "Location" not in response.headers:
                return response
            response.close()
            url = parse_address(str(url.join(URL(response.headers["Location"]))))
            if is_trusted and not is_on_hosts(url, self._allow):
                raise ValueError(f"The page has moved to another site. Its address is now {url}")
        raise ValueError(f"The page redirects more than {MAX_REDIRECTS} times, as if in a circle.")

    async def _check_robots(self, session: aiohttp.ClientSession, url: URL) -> None:
        site = url.origin()
        if site not in self._robots:
            async with session.get(site / "robots.txt", ssl=find_ssl_context(str(url)) or True) as response:
                if response.status >= 500:
                    raise ValueError(
                        f"{site} is out of order: it answered {response.status} for its robots.txt."
                    )
                data = bytearray()
                if response.status == 200:
                    await _read_into(data, response, _MAX_ROBOTS_BYTES)
            self._robots[site] = Protego.parse(data.decode("utf-8-sig", "replace"))
        if not self._robots[site].can_fetch(str(url), USER_AGENT):
            raise ValueError(f"{site} asks programs not to fetch that page, in its robots.txt.")


class _PrivateAddress(OSError):
    pass


async def _read(response: aiohttp.ClientResponse, deadline: float) -> Response:
    async with response:
        if response.status >= 300:
            raise ValueError(
                f"{response.url} answered {response.status} {response.reason or '':.80}".strip() + "."
            )
        if response.content_type.startswith(_NEVER_TEXT):
            raise ValueError(f"{response.url} is not text, but {response.content_type:.80}.")
        data = bytearray()
        try:
            async with asyncio.timeout_at(deadline):
                await _read_into(data, response, MAX_BYTES)
            cut = f"it is longer than {MAX_BYTES // MIB} MiB" if len(data) > MAX_BYTES else ""
        except TimeoutError:
            if not data:
                raise
            cut = f"it had not ended after {MAX_SECONDS:g} s"
        return Response(response.url, response.content_type, response.charset, bytes(data[:MAX_BYTES]), cut)


async def _read_into(data: bytearray, response: aiohttp.ClientResponse, limit: int) -> None:
    """Read a body to its end, or to just past a limit."""
    async for chunk in response.content.iter_chunked(2**16):
        data += chunk
        if len(data) > limit:
            return
