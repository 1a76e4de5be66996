"""Letting a browser into the viewer through a link that carries the key.

The link is answered with a cookie and a redirect, so the key is never the address of a page, and so never a
referrer. The cookie is derived from the key, and is of no use at the server, where money can be spent.

A browser sends a host's cookies to all its ports, on which other accounts may listen. So the cookie is bound
to a path that they cannot guess, and a browser that has followed the link sees the viewer under that path.
"""

from __future__ import annotations

import hmac
import html
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from coterie._foundation.private_files import PRIVATE_FILE

_COOKIE_NAME = "coterie"
_PATH_DIGITS = 16


class SignIn:
    """ASGI middleware that gives the guard behind it the key, on behalf of a browser that has the cookie."""

    def __init__(self, app: ASGIApp, key: str) -> None:
        self._app = app
        self._key = key
        self._cookie = _derive(key, "cookie")
        self._root = "/" + _derive(key, "path")[:_PATH_DIGITS]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            request = Request(scope)
            if _is_same(request.query_params.get("key", ""), self._key):
                await self._redirect_with_cookie(request)(scope, receive, send)
                return
            if scope["path"].startswith(f"{self._root}/"):
                scope = {**scope, "root_path": self._root}
                if _is_same(request.cookies.get(_COOKIE_NAME, ""), self._cookie):
                    authorization = (b"authorization", f"Bearer {self._key}".encode())
                    scope["headers"] = [authorization, *scope["headers"]]
        await self._app(scope, receive, send)

    def _redirect_with_cookie(self, request: Request) -> Response:
        address = self._root + quote(request.scope["path"].removeprefix(self._root))
        query = [(name, value) for name, value in request.query_params.multi_items() if name != "key"]
        if query:
            address += f"?{urlencode(query)}"
        response = RedirectResponse(address, 303, {"Cache-Control": "no-store"})
        response.set_cookie(_COOKIE_NAME, self._cookie, path=f"{self._root}/", httponly=True, samesite="lax")
        return response


def link_with_key(address: str, key: str) -> str:
    """Return the link that lets a browser into the viewer at an address."""
    return f"{address}/?{urlencode({'key': key})}"


@contextmanager
def page_that_opens(link: str, folder: Path) -> Iterator[Path]:
    """Yield a private HTML file that sends a browser to a link.

    A link that is clicked becomes an argument of the browser's process, which other accounts can read. With
    this file, they see only its name.
    """
    path = folder / f"viewer-{secrets.token_hex(4)}.html"
    path.touch(mode=PRIVATE_FILE, exist_ok=False)
    try:
        page = f'<!doctype html><meta http-equiv="refresh" content="0; url={html.escape(link)}">\n'
        path.write_text(page, encoding="utf-8")
        yield path
    finally:
        path.unlink(missing_ok=True)


def _derive(key: str, purpose: str) -> str:
    return hmac.new(key.encode(), purpose.encode(), "sha256").hexdigest()


def _is_same(offered: str, secret: str) -> bool:
    return hmac.compare_digest(offered.encode(errors="replace"), secret.encode())
