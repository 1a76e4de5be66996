"""The SQL that finds old runs and deletes runs. Their blobs are left to `unused_blobs`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from coterie._foundation.errors import StoreError
from coterie._store.accounts import Accounts
from coterie._store.batch_notes import BatchNotes
from coterie._store.batches import Batches, parse_row_run_id
from coterie._store.database import Database, in_parts
from coterie._store.labels import delete_tags
from coterie._store.ledger import add_entries, entries_of_lost_calls
from coterie._store.runs import Runs
from coterie._store.search import RunSearch
from coterie._store.shared_steps import delete_claims_of_messages


class OldRun(NamedTuple):
    """A run that was last written to long ago. `status` is as a list shows it."""

    id: str
    status: str


class _RunRow(NamedTuple):
    number: int
    id: str
    status: str
    holder: str | None
    owner: str | None
    tags: str | None
    updated: float


class RunRemoval:
    """Deletes runs from a database. Use it on the store's thread."""

    def __init__(self, database: Database, runs: Runs) -> None:
        self._database = database
        self._runs = runs

    def older_than(self, moment: float) -> list[OldRun]:
        """Return the runs that were last written to before a moment, oldest first."""
        database = self._database
        if not database.is_set_up():
            return []
        is_alive = cache(database.is_alive)
        select = "SELECT id, status, holder FROM runs WHERE updated < ? ORDER BY number"
        old_runs = []
        with database.reading_past_damage():
            for id, status, holder in database.rows(select, moment):
                if self._runs.is_held(id, holder, is_alive):
                    old_runs.append(OldRun(id, "running"))
                else:
                    old_runs.append(OldRun(id, "crashed" if status == "running" else status))
        return old_runs

    def delete(self, ids: Sequence[str]) -> None:
        """Delete runs, all or none. Raise `StoreError` if one is being run."""
        with self._database.transaction():
            rows = self._lock(ids)
            for row in filter(self._is_held, rows):
                raise StoreError(f"Run {row.id} is being run right now. Cancel it first.", code="run_busy")
            self._delete(rows)

    def delete_if_older(self, ids: Sequence[str], moment: float) -> list[str]:
        """Delete those of these runs that have not been taken up since a moment, and return their ids."""
        with self._database.transaction():
            rows = [row for row in self._lock(ids) if row.updated < moment and not self._is_held(row)]
            self._delete(rows)
        return [row.id for row in rows]

    def _lock(self, ids: Sequence[str]) -> list[_RunRow]:
        database = self._database
        select = f"SELECT {', '.join(_RunRow._fields)} FROM runs WHERE id IN"
        rows = []
        with database.reading_past_damage():
            for marks, some_ids in in_parts(ids):
                rows += database.rows(f"{select} {marks} ORDER BY number {database.LOCKING}", *some_ids)
        return [_RunRow(*row) for row in rows]

    def _is_held(self, row: _RunRow) -> bool:
        return self._runs.is_held(row.id, row.holder, self._database.is_alive)

    def _delete(self, rows: Sequence[_RunRow]) -> None:
        database = self._database
        with_holds = {number for (number,) in database.rows("SELECT DISTINCT run FROM holds")}
        for row in rows:
            self._runs.forget_previous_holder(row.holder)
            Batches(database).note_removal(row.id, row.number, row.owner)
            # Removing a run must not make its lost calls free.
            if row.number in with_holds:
                Accounts(database).write_off(row.number)
            if row.status in ("running", "queued"):
                add_entries(database, entries_of_lost_calls(database, row.number))

        RunSearch(database).remove([row.number for row in rows])
        delete_tags(database, {row.number: row.tags for row in rows if row.tags})
        database.inbox.delete_all([row.id for row in rows])
        delete_claims_of_messages(database, [row.id for row in rows])
        for marks, numbers in in_parts(row.number for row in rows):
            database.rows(f"DELETE FROM events WHERE run IN {marks}", *numbers)
            database.rows(f"DELETE FROM runs WHERE number IN {marks}", *numbers)
        BatchNotes(database).forget_runs(list(filter(None, (parse_row_run_id(row.id) for row in rows))))
