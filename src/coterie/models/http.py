"""One streamed POST to a model's server, and what to say when it goes wrong."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic_core import from_json, to_json

from ..errors import ModelError
from ..keys import redact
from ..usage import Usage
from .sse import EventStream

if TYPE_CHECKING:
    import aiohttp

CONNECT_TIMEOUT = 10.0
IDLE_TIMEOUT = 600.0  # a reasoning model can be silent for minutes
MAX_RESPONSE = 128 * 2**20
_MAX_ERROR = 2**16


class Connections:
    """The connections of one run, opened when first needed."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    @property
    def session(self) -> aiohttp.ClientSession:
        if self._session is None:
            import aiohttp

            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT, sock_read=IDLE_TIMEOUT),
            )
        return self._session

    async def close(self) -> None:
        if self._session:
            await self._session.close()


class Endpoint:
    def __init__(self, connections: Connections, label: str, url: str, headers: dict[str, str]) -> None:
        self._connections = connections
        self._url = url
        self._headers = {"Content-Type": "application/json", **headers}
        self._who = f"{label} at {urlsplit(url).netloc}"

    @cached_property
    def _proxy(self) -> str | None:
        # Looked up once: aiohttp's own `trust_env` does so in a thread for every request, and reads .netrc.
        from urllib.request import getproxies, proxy_bypass

        parts = urlsplit(self._url)
        if parts.hostname in ("localhost", "127.0.0.1", "::1") or proxy_bypass(parts.netloc):
            return None
        return getproxies().get(parts.scheme)

    def error(self, problem: str, usage: Usage | None = None) -> ModelError:
        """`usage` is what the attempt is known to have used. Without it, the worst is assumed."""
        error = ModelError(f"{self._who} {problem}")
        error._usage = usage
        return error

    async def post(self, body: dict[str, Any], on_event: Callable[[Any], None]) -> bool:
        """Hand each JSON event of the response to `on_event`, and say whether its end was marked."""
        import aiohttp

        try:
            async with self._connections.session.post(
                self._url, data=to_json(body), headers=self._headers, proxy=self._proxy, allow_redirects=False
            ) as response:
                if response.status != 200:
                    raise self._rejection(response.status, await _read(response, _MAX_ERROR))
                if "event-stream" in response.content_type:
                    return await self._stream(response, on_event)
                self._handle(await _read(response, MAX_RESPONSE), on_event)
                return True
        except aiohttp.ClientConnectorError as error:
            cause = re.sub(r"^Connect call failed.*", "connection refused", error.strerror or str(error))
            raise self.error(
                f"cannot be reached: {cause}. Check the address, and that the server is up.", Usage()
            ) from None
        except aiohttp.ConnectionTimeoutError:
            raise self.error(f"cannot be reached within {CONNECT_TIMEOUT:g} s.", Usage()) from None
        except TimeoutError:
            raise self.error("timed out.") from None
        except (aiohttp.ClientError, OSError) as error:
            raise self.error(f"broke off its reply ({type(error).__name__}).") from None

    async def _stream(self, response: aiohttp.ClientResponse, on_event: Callable[[Any], None]) -> bool:
        events, marked, content = EventStream(), False, response.content
        while True:
            chunk = await content.readany()
            for data in events.feed(chunk or b"\n\n"):
                if data == b"[DONE]":
                    marked = True
                else:
                    self._handle(data, on_event)
            if not chunk:
                return marked
            if content.total_bytes > MAX_RESPONSE:
                raise self.error(f"sent over {MAX_RESPONSE // 2**20} MiB without ending its reply.")

    def _handle(self, data: bytes, on_event: Callable[[Any], None]) -> None:
        try:
            try:
                event = from_json(data)
            except ValueError:  # such as half of a surrogate pair, whose other half is in the next chunk
                event = json.loads(data.decode(errors="replace"))
            if event.get("error"):
                raise self.error(f"reported an error: {_cause(data)}")
            on_event(event)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise self.error(f"sent something that is not a model's reply: {_cause(data)}") from None

    def _rejection(self, status: int, body: bytes) -> ModelError:
        # A gateway that gave up waiting says nothing about what the model behind it went on to do.
        usage = None if status in (408, 504, 524) else Usage(calls=1)
        hints = {401: " Check the key.", 404: " Check the model's name and the base URL."}
        return self.error(f"answered {status}: {_cause(body)}{hints.get(status, '')}", usage)


async def _read(response: aiohttp.ClientResponse, limit: int) -> bytes:
    body = bytearray()
    while len(body) < limit and (chunk := await response.content.readany()):
        body += chunk
    return bytes(body)


def _cause(body: bytes) -> str:
    """The server's own words, on one short line."""
    said: Any = body.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        said = json.loads(said)
    said = said[0] if isinstance(said, list) and said else said
    for field in ("error", "detail", "message"):
        if isinstance(said, dict) and said.get(field):
            said = said[field]
    text = " ".join(redact(str(said)).split())  # before cutting it, which could leave half a key
    if text.startswith("<"):
        title = re.search(r"<title>(.{1,100}?)</title>", text, re.IGNORECASE)
        return f"an HTML page ({title[1]})." if title else "an HTML page."
    return f"{text[:400].rstrip('.') or 'nothing'}."
