"""`Reader`: how the viewer's routes get at the store and its runs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, suppress
from typing import NamedTuple

from starlette.requests import Request

from coterie._http.guard import HTTPError
from coterie._store import RunSummary, Store, open_store
from coterie._store.damage import RunDamaged
from coterie._store.open import StoreName, summary_of
from coterie._store.warning_counts import WarningCounter
from coterie._trace.page import RunPage
from coterie._trace.surroundings import read_surroundings
from coterie._types.events import Event
from coterie._types.record import start_of

_MAX_CACHED_RUNS = 4


class StoredRun(NamedTuple):
    summary: RunSummary
    events: list[Event]


class Reader:
    """Reads runs from a store, and keeps the events of the few that were read last.

    An open page asks for its run again and again. A journal only grows, so only its end needs to be read.
    """

    def __init__(self, store_name: StoreName) -> None:
        self.store_name = store_name
        self.warnings = WarningCounter()
        # The time of its start tells a run from a deleted one that had the same id. The oldest key is first.
        self._events_by_id_and_start: dict[tuple[str, float], list[Event]] = {}

    def open(self) -> AbstractAsyncContextManager[Store]:
        """Open the store for one request. It need not exist yet."""
        return open_store(self.store_name, create=False)

    async def run(self, store: Store, id: str) -> StoredRun | None:
        """Return the run that has exactly this id, or None if there is none."""
        summary = await summary_of(store, id)
        cache = self._events_by_id_and_start
        if summary is None:
            for key in [key for key in cache if key[0] == id]:
                del cache[key]
            return None

        key = (summary.id, summary.started)
        known_events = cache.pop(key, [])
        events = known_events + await store.read(id, len(known_events))
        cache[key] = events
        if len(cache) > _MAX_CACHED_RUNS:
            del cache[next(iter(cache))]
        return StoredRun(summary, events) if events else None

    async def requested_run(self, store: Store, request: Request) -> StoredRun:
        run = await self.run(store, request.query_params.get("id", ""))
        if run is None:
            raise HTTPError(404, "", "There is no such run. It may have been deleted or erased.")
        return run

    async def view(self, store: Store, run: StoredRun, page: int) -> RunPage:
        """Return what a run's own page shows."""
        parent_id = start_of(run.events).reuse
        parent = None
        with suppress(RunDamaged):
            parent = await self.run(store, parent_id) if parent_id else None
        around = await read_surroundings(
            store, run.events, run.summary.status, parent.events if parent else ()
        )
        return RunPage(run.events, around, page)


async def views_of(store: Store, runs: Sequence[RunSummary]) -> list[RunPage | RunSummary]:
    """Return several runs for a page that shows a part of each. A damaged one has only its summary."""
    views: list[RunPage | RunSummary] = []
    for run in runs:
        try:
            events = await store.read(run.id)
        except RunDamaged:
            views.append(run)
            continue
        if events:  # Otherwise it has just been removed.
            views.append(RunPage(events, await read_surroundings(store, events, run.status), page=0))
    return views


def require_present_format(stored_format: int, what: str) -> None:
    if stored_format == 1:
        raise HTTPError(
            409, "", f"This store is from an earlier Coterie. To list its {what}, run `coterie migrate`."
        )
