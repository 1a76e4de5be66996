"""The list of runs, with its search and its filters."""

from __future__ import annotations

from datetime import date, datetime, time, timedelta
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from coterie._foundation.errors import ConfigError
from coterie._store.listing import STATUSES
from coterie._viewer.lines import read_lines
from coterie._viewer.reader import Reader
from coterie._viewer.responses import Paging, page

RUNS_PER_PAGE = 50
MAX_FILTER_LENGTH = 500
_TEXT_FILTERS = ("q", "status", "team", "owner", "account", "since", "until")


async def list_runs(reader: Reader, request: Request) -> Response:
    """Handle `GET /?q=WORDS&status=&team=&owner=&account=&tag=NAME=VALUE&since=DATE&until=DATE&page=N`."""
    given = {name: request.query_params.get(name, "").strip() for name in _TEXT_FILTERS}
    tags = [tag for tag in dict.fromkeys(request.query_params.getlist("tag")) if tag.strip()]
    paging = Paging.of(request, RUNS_PER_PAGE)
    runs = []
    problem = ""
    async with reader.open() as store:
        try:
            runs = await store.list_runs(limit=paging.limit, skip=paging.skip, **_read_filters(given, tags))
        except ConfigError as error:
            problem = str(error)  # The form is shown again, with what was typed.
        lines = await read_lines(reader, store, runs[: paging.size], given["q"])
    return await page(
        request,
        "runs.html",
        status_code=400 if problem else 200,
        lines=lines,
        given=given,
        tags=tags,
        problem=problem,
        statuses=STATUSES,
        store_name=store.name,
        page_links=paging.links(runs),
    )


def _read_filters(given: dict[str, str], tags: list[str]) -> dict[str, Any]:
    if any(len(text) > MAX_FILTER_LENGTH for text in [*given.values(), *tags]):
        raise ConfigError(f"A search or a filter has at most {MAX_FILTER_LENGTH} characters.")
    filters: dict[str, Any] = {name: given[name] or None for name in ("status", "team", "owner", "account")}
    filters["tags"] = {}
    for tag in tags:
        name, equals, value = tag.partition("=")
        if not equals:
            raise ConfigError(f"A tag is written as NAME=VALUE, such as plan=pro, and not {tag!r:.60}.")
        if filters["tags"].setdefault(name.strip(), value.strip()) != value.strip():
            raise ConfigError(
                f"A run has one value for the tag {name.strip()!r:.60}, so none has both of these."
            )
    since = _start_of_day(given["since"]) if given["since"] else None
    until = _start_of_day(given["until"], days_later=1) if given["until"] else None
    if since and until and until <= since:
        raise ConfigError(f"The first day, {given['since']}, is after the last, {given['until']}.")
    return filters | {"search": given["q"], "since": since, "until": until}


def _start_of_day(text: str, days_later: int = 0) -> float:
    """Days are the local ones, as are the times on the page."""
    try:
        return datetime.combine(date.fromisoformat(text) + timedelta(days=days_later), time()).timestamp()
    except (ValueError, OverflowError, OSError):
        raise ConfigError(f"A date is written as 2026-11-01, and not {text!r:.60}.") from None
