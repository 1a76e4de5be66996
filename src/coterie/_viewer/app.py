"""The viewer's routes. It reads the store and leaves answers there, and never loads a team's code."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import get_args
from urllib.parse import parse_qs

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from coterie._foundation.errors import ConfigError, StoreError
from coterie._http.guard import Guard, HTTPError, body_of
from coterie._runtime import Runner
from coterie._store import RunSummary, Store, open_store
from coterie._store.open import StoreName
from coterie._trace.page import PAGE, POLICY, RunPage, asset, link, render
from coterie._trace.story import moments_of
from coterie._types.events import Event, Status
from coterie._types.record import RunRecord, start_of
from coterie._types.run import Run

LISTED = 50
_CACHED_RUNS = 4
_HEADERS = {
    "Content-Security-Policy": f"{POLICY}; script-src 'self'; connect-src 'self'; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def viewer_app(store: StoreName) -> ASGIApp:
    pages = Pages(store)
    routes = [
        Route("/", pages.runs),
        Route("/run", pages.run),
        Route("/call", pages.call),
        Route("/answer", pages.answer, methods=["POST"]),
        Route("/viewer.js", lambda _: Response(asset("viewer.js"), 200, _HEADERS, "text/javascript")),
    ]
    handlers = dict.fromkeys((HTTPError, HTTPException, StoreError), _refuse)
    return Guard(Starlette(routes=routes, exception_handlers=handlers), _refuse, "Basic")


def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = HTTPError(error.status_code, "", "There is no such page.", error.headers)
    refusal = error if isinstance(error, HTTPError) else HTTPError(503, "", str(error))
    page = render("problem.html", code=refusal.status, message=refusal.message, is_live=False)
    return HTMLResponse(page, refusal.status, _HEADERS | refusal.headers)


class Pages:
    def __init__(self, store: StoreName) -> None:
        self._name = store
        self._events: dict[
            tuple[str, float], list[Event]
        ] = {}  # a journal only grows, so only its end is read

    async def runs(self, request: Request) -> Response:
        words, status = (request.query_params.get(name, "")[:200] for name in ("q", "status"))
        page = _number(request, "page") or 1
        async with open_store(self._name, create=False) as store:
            found = await store.list_runs(
                limit=LISTED + 1, skip=(page - 1) * LISTED, words=words.split(), status=status
            )
        shown = render(
            "runs.html",
            found=found[:LISTED],
            has_more=len(found) > LISTED,
            statuses=("", *get_args(Status)),
            store=store.name,
            q=words,
            status=status,
            page=page,
        )
        return HTMLResponse(shown, headers=_HEADERS)

    async def run(self, request: Request, problem: str | None = None) -> Response:
        async with self._opened(request) as (store, listing, events):
            answered = {letter.question for letter in await store.read_inbox(listing.id)}
            # A running timeline grows with the clock alone, but is not worth drawing at every look.
            tick = int(time.time() / 3) if listing.status == "running" else 0
            headers = _HEADERS | {"ETag": f'"{len(events)}-{listing.status}-{len(answered)}-{tick}"'}
            if not problem and request.headers.get("if-none-match") == headers["ETag"]:
                return Response(status_code=304, headers=headers)
            reused = start_of(events).reuse
            parent = await self._find(store, reused) if reused else None
            earlier = await self._read(store, parent) if parent else []
        page = _number(request, "page")
        shown = await asyncio.to_thread(
            lambda: RunPage(events, listing.status, earlier, page, answered).render(problem=problem)
        )
        return HTMLResponse(shown, 400 if problem else 200, headers)

    async def call(self, request: Request) -> Response:
        async with self._opened(request) as (_, listing, events):
            position = _number(request, "at")
        for index, moment in enumerate(moments_of(events[: position + 1])):
            if moment.position == position and moment.kind == "reply":
                back = f"{link('run', id=listing.id, page=index // PAGE + 1)}#m{position}"
                return HTMLResponse(render("call.html", moment=moment, back=back), headers=_HEADERS)
        raise HTTPError(404, "", "That run has no such call.")

    async def answer(self, request: Request) -> Response:
        form = parse_qs((await body_of(request)).decode(errors="replace"), keep_blank_values=True)
        if "value" not in form:
            raise HTTPError(400, "", "The form has no answer in it.")
        value = form["value"][0].replace("\r\n", "\n")
        async with self._opened(request) as (_, listing, events):
            waiting = {each.id: each for each in Run(RunRecord(events)).questions}
            try:
                if not (question := waiting.get(request.query_params.get("question", ""))):
                    raise ConfigError("That question is no longer waiting.")
                async with Runner(self._name, create_store=False) as runner:
                    await runner.answer(listing.id, question, value)
            except ConfigError as error:
                return await self.run(
                    request, f"{error} You wrote: {value}" if len(value) > 70 else str(error)
                )
        return RedirectResponse(link("run", id=listing.id), 303, _HEADERS)

    @asynccontextmanager
    async def _opened(self, request: Request) -> AsyncIterator[tuple[Store, RunSummary, list[Event]]]:
        async with open_store(self._name, create=False) as store:
            listing = await self._find(store, request.query_params.get("id", ""))
            if not listing or not (events := await self._read(store, listing)):
                raise HTTPError(404, "", "There is no such run.")
            yield store, listing, events

    async def _find(self, store: Store, id: str) -> RunSummary | None:
        return next((each for each in await store.list_runs(prefix=id, limit=1) if each.id == id), None)

    async def _read(self, store: Store, listing: RunSummary) -> list[Event]:
        known = self._events.pop(key := (listing.id, listing.started), [])
        events = self._events[key] = known + await store.read(listing.id, len(known))
        if len(self._events) > _CACHED_RUNS:
            del self._events[next(iter(self._events))]
        return events


def _number(request: Request, name: str) -> int:
    given = request.query_params.get(name, "0")
    if not (given.isdecimal() and len(given) < 10):
        raise HTTPError(400, "", f"{name} should be a whole number.")
    return int(given)
