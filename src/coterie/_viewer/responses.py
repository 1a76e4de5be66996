"""Reading a request's parameters, and answering it with a page."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response

from coterie._foundation.errors import ConfigError
from coterie._http.guard import HTTPError
from coterie._trace.templates import link, render_template

T = TypeVar("T")

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; img-src data: 'self'; script-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

_MAX_NUMBER_DIGITS = 9


class Paging(NamedTuple):
    """Which page of a list a request asks for. Pages count from 1."""

    request: Request
    size: int
    number: int

    @classmethod
    def of(cls, request: Request, size: int) -> Paging:
        return cls(request, size, whole_number(request, "page") or 1)

    @property
    def skip(self) -> int:
        return (self.number - 1) * self.size

    @property
    def limit(self) -> int:
        """One item more than a page holds shows whether there is another page."""
        return self.size + 1

    def window(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.skip : self.skip + self.limit]

    def links(self, fetched: Sequence[Any]) -> tuple[str, str]:
        """Return the addresses of the pages before and after this one, or "" where there is none."""
        before = changed_link(self.request, page=self.number - 1) if self.number > 1 else ""
        after = changed_link(self.request, page=self.number + 1) if len(fetched) > self.size else ""
        return before, after


def changed_link(request: Request, **changes: Any) -> str:
    """Return a request's own address with some parameters changed. It leads to the first page by default."""
    query: dict[str, Any] = {name: request.query_params.getlist(name) for name in request.query_params}
    kept = {name: list(filter(None, values)) for name, values in query.items() if name != "page"}
    return link(request.url.path.rpartition("/")[2] or "./", **(kept | changes))


def whole_number(request: Request, name: str) -> int:
    """Return a query parameter as a number, or 0 if it is missing."""
    digits = request.query_params.get(name, "0")
    if not digits.isdecimal() or len(digits) > _MAX_NUMBER_DIGITS:
        raise HTTPError(400, "", f"{name} should be a whole number.")
    return int(digits)


def choice(request: Request, name: str, choices: Sequence[str], default: str) -> str:
    """Return a query parameter that must be one of a few words."""
    given = request.query_params.get(name) or default
    if given != default and given not in choices:
        raise HTTPError(400, "", f"{name} should be one of {', '.join(filter(None, choices))}.")
    return given


async def page(request: Request, template: str, /, *, status_code: int = 200, **variables: Any) -> Response:
    """Render one of the viewer's own templates. That takes a while, and must not hold up other requests."""
    changed = partial(changed_link, request)
    html = await asyncio.to_thread(render_template, f"viewer/{template}", changed_link=changed, **variables)
    return HTMLResponse(html, status_code, HEADERS)


def is_from_script(request: Request) -> bool:
    """Return whether the page's script sent a form, and so wants a sentence in reply."""
    return request.headers.get("accept") == "text/plain"


def error_page(request: Request, error: Exception, typed: Mapping[str, str] | None = None) -> Response:
    """Return the page for a refused request, an unknown route or a store that cannot be read."""
    if isinstance(error, HTTPError):
        refusal = error
    elif isinstance(error, HTTPException):
        refusal = HTTPError(error.status_code, "", "There is no such page.", error.headers)
    else:
        refusal = HTTPError(400 if isinstance(error, ConfigError) else 503, "", str(error))
    headers = HEADERS | refusal.headers
    if is_from_script(request):
        return PlainTextResponse(refusal.message, refusal.status, headers)
    # The page has no script or search box, since the client may not be allowed to use them.
    html = render_template(
        "viewer/error.html", is_served=False, status_code=refusal.status, message=refusal.message, typed=typed
    )
    return HTMLResponse(html, refusal.status, headers)
