"""Counting the warnings of the runs in a list, without reading their whole journals."""

from __future__ import annotations

from collections.abc import Iterable

from coterie._foundation.errors import StoreError
from coterie._store.codec import Unpacker
from coterie._store.damage import DAMAGE_ERRORS
from coterie._store.database import Database
from coterie._store.records import RunSummary
from coterie._store.store import Store
from coterie._types.events import Event
from coterie._types.record import RunRecord

# A warning comes from a note that has a kind, or from estimated usages, which make one warning between them.
# `codec` writes neither field if it is at its default. A resume may void a warning.
_SELECT_TELLING_EVENTS = """
SELECT type, data FROM events WHERE run = (SELECT number FROM runs WHERE id = ?) AND (
    position = 0 OR type = 'run_resumed' OR (type = 'note' AND data LIKE ?) OR position = (
        SELECT min(position) FROM events WHERE run = (SELECT number FROM runs WHERE id = ?)
        AND type IN ('reply', 'abandoned', 'embedded', 'charged') AND data LIKE ? AND data NOT LIKE ?
    )
) ORDER BY position
"""
_MAX_REMEMBERED_RUNS = 10_000


class WarningCounter:
    """Counts the warnings of runs that are done, which never change. Any other run's status says enough."""

    def __init__(self) -> None:
        # The time of its start tells a run from a deleted one that had the same id.
        self._counts_by_id_and_start: dict[tuple[str, float], int] = {}

    async def count(self, store: Store, runs: Iterable[RunSummary]) -> dict[str, int]:
        """Return the number of warnings of each run, by its id. It is 0 for a run that is not done."""
        return {run.id: await self._count_one(store, run) for run in runs}

    async def _count_one(self, store: Store, run: RunSummary) -> int:
        if run.status != "done":
            return 0
        key = (run.id, run.started)
        count = self._counts_by_id_and_start.get(key)
        if count is None:
            count = await _read_count(store, run.id)
            if len(self._counts_by_id_and_start) >= _MAX_REMEMBERED_RUNS:
                self._counts_by_id_and_start.clear()
            self._counts_by_id_and_start[key] = count
        return count


async def _read_count(store: Store, id: str) -> int:
    try:
        events = await store.submit(_read_telling_events, store.database, id)
        if not events or not RunRecord(events).warnings:
            return 0
        if any(event.type == "run_resumed" and event.retry for event in events):
            events = await store.read(id)  # Which warnings are void depends on the outcomes too.
    except (StoreError, *DAMAGE_ERRORS):
        return 0  # One damaged run must not keep the others from being listed.
    return len(RunRecord(events).warnings) if events else 0


def _read_telling_events(database: Database, id: str) -> list[Event]:
    with database.reading():
        patterns = ('%"estimated":true%', '%"reused":%')
        rows = database.rows(_SELECT_TELLING_EVENTS, id, '%"kind":%', id, *patterns)
        if len(rows) < 2:
            return []
        unpacker = Unpacker(database.blob_reader([data for _, data in rows]))
        return [unpacker.unpack(kind, data) for kind, data in rows]
