"""The viewer's routes. It reads the store and leaves answers there, and never loads a team's code.

The pages themselves are made in `coterie._trace`, which also writes them as files.
"""

from __future__ import annotations

import asyncio
import time
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple
from urllib.parse import parse_qs

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from coterie._foundation.errors import ConfigError, StoreError
from coterie._foundation.names import did_you_mean
from coterie._http.access import Access
from coterie._http.downloads import attachment_response
from coterie._http.guard import Guard, HTTPError, read_body
from coterie._runtime import Engine
from coterie._store import RunSummary, Store, open_store
from coterie._store.listing import STATUSES
from coterie._store.open import StoreName, summary_of
from coterie._store.warning_counts import WarningCounter
from coterie._trace.changes import workspace_cards
from coterie._trace.entries import ReplyEntry, list_entries
from coterie._trace.page import RunPage, entry_link
from coterie._trace.templates import link, read_asset, render_template
from coterie._types.answers import refuse_if_withdrawn
from coterie._types.events import Event
from coterie._types.record import RunRecord, start_of
from coterie._viewer.sign_in import SignIn

RUNS_PER_PAGE = 50
_MAX_CACHED_RUNS = 4
_MAX_SEARCH_LENGTH = 200
_MAX_NUMBER_DIGITS = 9
# The timeline of a run in progress grows with the clock alone, and is drawn again this often.
_REDRAW_SECONDS = 3
# The reason for refusing an answer quotes only its beginning. An answer that is longer than this is
# repeated in full, so that what was typed is not lost.
_MAX_QUOTED_ANSWER = 70

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; img-src data: 'self'; script-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def viewer_app(store: StoreName, access: Access) -> ASGIApp:
    """Return the ASGI app that shows the runs in a store."""
    viewer = _Viewer(store)
    app = Starlette(
        routes=[
            Route("/", viewer.list_runs),
            Route("/run", viewer.show_run),
            Route("/call", viewer.show_call),
            Route("/attachment", viewer.show_attachment),
            Route("/answer", viewer.answer_question, methods=["POST"]),
            Route("/viewer.js", _script),
        ],
        exception_handlers={HTTPError: _error_page, HTTPException: _error_page, StoreError: _error_page},
    )
    # The Basic scheme makes a browser ask for the key as a password.
    guarded_app = Guard(app, access, _error_page, "Basic")
    if access.key is None:
        return guarded_app
    return SignIn(guarded_app, access.key)


class _StoredRun(NamedTuple):
    summary: RunSummary
    events: list[Event]


class _RunReader:
    """Reads runs from a store, and keeps the events of the few that were read last.

    An open page asks for its run again and again. A journal only grows, so only its end needs to be read.
    """

    def __init__(self) -> None:
        # The time of its start tells a run from a deleted one that had the same id. The oldest key is first.
        self._events_by_id_and_start: dict[tuple[str, float], list[Event]] = {}

    async def read(self, store: Store, run_id: str) -> _StoredRun | None:
        """Return the run that has exactly this id, or None if there is none."""
        summary = await summary_of(store, run_id)
        if summary is None:
            return None

        cache = self._events_by_id_and_start
        key = (summary.id, summary.started)
        known_events = cache.pop(key, [])
        events = known_events + await store.read(run_id, len(known_events))
        cache[key] = events
        if len(cache) > _MAX_CACHED_RUNS:
            oldest_key = next(iter(cache))
            del cache[oldest_key]
        return _StoredRun(summary, events) if events else None


class _Viewer:
    """The handlers of the routes. Each request opens the store, which need not exist yet."""

    def __init__(self, store_name: StoreName) -> None:
        self._store_name = store_name
        self._reader = _RunReader()
        self._warning_counter = WarningCounter()

    async def list_runs(self, request: Request) -> Response:
        """Handle `GET /?q=WORDS&status=STATUS&page=N`."""
        search = request.query_params.get("q", "")[:_MAX_SEARCH_LENGTH]
        status = request.query_params.get("status", "")[:_MAX_SEARCH_LENGTH]
        if status and status not in STATUSES:
            raise HTTPError(400, "", f"There is no such status. {did_you_mean(status, STATUSES)}")
        page = _whole_number(request, "page") or 1
        async with self._open_store() as store:
            # One run more than a page holds shows whether there is another page.
            runs = await store.list_runs(
                limit=RUNS_PER_PAGE + 1, skip=(page - 1) * RUNS_PER_PAGE, words=search.split(), status=status
            )
            warning_counts = await self._warning_counter.count(store, runs)
        html = render_template(
            "runs.html",
            runs=runs[:RUNS_PER_PAGE],
            warning_counts=warning_counts,
            has_more=len(runs) > RUNS_PER_PAGE,
            status_tabs=("", *STATUSES),
            store_name=store.name,
            search=search,
            status=status,
            page=page,
        )
        return HTMLResponse(html, headers=_HEADERS)

    async def show_run(self, request: Request, alert: str | None = None) -> Response:
        """Handle `GET /run?id=ID&page=N`. With an `alert`, this is the response to a refused answer."""
        async with self._open_store() as store:
            run = await self._requested_run(store, request)
            answered = {message.question for message in await store.read_inbox(run.summary.id)}
            headers = _HEADERS | {"ETag": _etag(run, len(answered))}
            if not alert and request.headers.get("if-none-match") == headers["ETag"]:
                return Response(status_code=304, headers=headers)
            parent_events = await self._parent_events(store, run)
            workspaces = await workspace_cards(store, run.events)
        page = _whole_number(request, "page")

        def render() -> str:
            return RunPage(run.events, run.summary.status, parent_events, page, answered, workspaces).render(
                alert
            )

        # A long run takes a while to render, and must not hold up other requests.
        html = await asyncio.to_thread(render)
        return HTMLResponse(html, status_code=400 if alert else 200, headers=headers)

    async def show_call(self, request: Request) -> Response:
        """Handle `GET /call?id=ID&at=POSITION`, where the position is that of a reply among the events."""
        async with self._open_store() as store:
            run = await self._requested_run(store, request)
        position = _whole_number(request, "at")
        for index, entry in enumerate(list_entries(run.events[: position + 1])):
            if entry.position == position and isinstance(entry, ReplyEntry):
                back_link = entry_link(run.summary.id, entry, index)
                html = render_template("call.html", entry=entry, back_link=back_link)
                return HTMLResponse(html, headers=_HEADERS)
        raise HTTPError(404, "", "That run has no such call.")

    async def show_attachment(self, request: Request) -> Response:
        """Handle `GET /attachment?id=ID&file=HASH`."""
        async with self._open_store() as store:
            run = await self._requested_run(store, request)
        return attachment_response(RunRecord(run.events).attachments, request.query_params.get("file", ""))

    async def answer_question(self, request: Request) -> Response:
        """Handle `POST /answer?id=ID&question=QUESTION`, whose form has the answer as `value`."""
        answer = await _submitted_answer(request)
        question_id = request.query_params.get("question", "")
        async with self._open_store() as store:
            run = await self._requested_run(store, request)
            try:
                await self._leave_answer(run, question_id, answer)
            except ConfigError as error:
                alert = str(error)
                if len(answer) > _MAX_QUOTED_ANSWER:
                    alert += f" You wrote: {answer}"
                return await self.show_run(request, alert)
        return RedirectResponse(link("run", id=run.summary.id), status_code=303, headers=_HEADERS)

    async def _leave_answer(self, run: _StoredRun, question_id: str, answer: str) -> None:
        """Put an answer in a run's inbox. Raise `ConfigError` if it does not fit or is not wanted."""
        record = RunRecord(run.events)
        refuse_if_withdrawn(record, question_id)
        question = record.open_questions.get(question_id)
        if question is None:
            raise ConfigError("That question is no longer waiting.")
        async with Engine(self._store_name, create_store=False) as engine:
            await engine.answer(run.summary.id, question, answer)

    def _open_store(self) -> AbstractAsyncContextManager[Store]:
        return open_store(self._store_name, create=False)

    async def _requested_run(self, store: Store, request: Request) -> _StoredRun:
        run = await self._reader.read(store, request.query_params.get("id", ""))
        if run is None:
            raise HTTPError(404, "", "There is no such run.")
        return run

    async def _parent_events(self, store: Store, run: _StoredRun) -> list[Event]:
        """Return the events of the run that a rerun reuses, or none if there is no such run."""
        parent_id = start_of(run.events).reuse
        if not parent_id:
            return []
        parent = await self._reader.read(store, parent_id)
        return parent.events if parent else []


def _script(request: Request) -> Response:
    return Response(read_asset("viewer.js"), headers=_HEADERS, media_type="text/javascript")


def _error_page(request: Request, error: Exception) -> Response:
    """Return the page for a refused request, an unknown route or a store that cannot be read."""
    if isinstance(error, HTTPError):
        refusal = error
    elif isinstance(error, HTTPException):
        refusal = HTTPError(error.status_code, "", "There is no such page.", error.headers)
    else:
        refusal = HTTPError(503, "", str(error))
    # The page has no script or search box, since the client may not be allowed to use them.
    html = render_template("error.html", is_served=False, status_code=refusal.status, message=refusal.message)
    return HTMLResponse(html, status_code=refusal.status, headers=_HEADERS | refusal.headers)


def _etag(run: _StoredRun, answer_count: int) -> str:
    """Return a tag that changes whenever the run's page does."""
    status = run.summary.status
    tick = int(time.time() / _REDRAW_SECONDS) if status == "running" else 0
    return f'"{len(run.events)}-{status}-{answer_count}-{tick}"'


async def _submitted_answer(request: Request) -> str:
    body = await read_body(request)
    form = parse_qs(body.decode(errors="replace"), keep_blank_values=True)
    if "value" not in form:
        raise HTTPError(400, "", "The form has no answer in it.")
    # A browser sends each line break of a text box as CR LF.
    return form["value"][0].replace("\r\n", "\n")


def _whole_number(request: Request, name: str) -> int:
    """Return a query parameter as a number, or 0 if it is missing."""
    digits = request.query_params.get(name, "0")
    if not digits.isdecimal() or len(digits) > _MAX_NUMBER_DIGITS:
        raise HTTPError(400, "", f"{name} should be a whole number.")
    return int(digits)
