"""Counting the warnings of the runs in a list, without reading the journals of those that have none."""

from __future__ import annotations

from collections.abc import Iterable

from coterie._foundation.errors import StoreError
from coterie._store.records import RunSummary
from coterie._store.store import Store
from coterie._types.record import RunRecord

# A warning comes from a note that has a kind, or from an estimated usage. `codec` writes neither field
# if it is at its default.
_SELECT_SIGN_OF_WARNING = """
SELECT 1 FROM events WHERE run = (SELECT number FROM runs WHERE id = ?)
AND (data LIKE ? OR (type = 'note' AND data LIKE ?)) LIMIT 1
"""
_PATTERNS = ('%"estimated":true%', '%"kind":%')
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
    if not await store.submit(store.database.rows, _SELECT_SIGN_OF_WARNING, id, *_PATTERNS):
        return 0
    try:
        events = await store.read(id)
    except StoreError:
        return 0  # One damaged run must not keep the others from being listed.
    return len(RunRecord(events).warnings) if events else 0
