"""The SQL for what a batch's runs cannot say of it, which the viewer shows.

- `batch_calls` has the latest command of each batch, and how that ended.
- `row_notes` has each row's number and score, and why it stopped if it has no run that says so.

Both describe a batch's latest call, and go when the last of its runs is removed.
"""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from typing import NamedTuple

from coterie._store.batches import RowRunId, id_range
from coterie._store.database import Database

_CREATE_TABLES = """
CREATE TABLE batch_calls (
    batch text PRIMARY KEY, kind text NOT NULL, owner text, command text NOT NULL, folder text NOT NULL,
    verdict text NOT NULL, at float8 NOT NULL
) {keyed};
CREATE TABLE row_notes (
    batch text NOT NULL, row_key text NOT NULL, arm text NOT NULL, number bigint NOT NULL,
    status text NOT NULL, reason text NOT NULL, score float8, at float8 NOT NULL,
    PRIMARY KEY (batch, row_key, arm)
) {keyed}
"""
_PUT_NOTE = """
INSERT INTO row_notes VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (batch, row_key, arm) DO UPDATE SET
    number = excluded.number, status = excluded.status, reason = excluded.reason, score = excluded.score,
    at = excluded.at
"""
_NOTE_COLUMNS = "row_key, arm, number, status, reason, score, at"
# A batch whose every row failed before it began has only its call.
_SELECT_BATCHES = """
SELECT batch, max(at), sum(runs) FROM (
    SELECT batch, max(updated) AS at, count(*) AS runs FROM runs WHERE batch IS NOT NULL GROUP BY batch
    UNION ALL SELECT batch, at, 0 FROM batch_calls
) AS known GROUP BY batch ORDER BY 2 DESC, batch LIMIT ? OFFSET ?
"""


class BatchCall(NamedTuple):
    """How a batch was last called.

    Attributes:
        kind: The function that was called: "batch", "compare", "evaluate" or "tune".
        command: The words after `coterie`, without the store, the id and the caps. There are none if they
            could not repeat the call.
        folder: The folder in which the command was given, or "" for a call from Python.
        verdict: How the call ended, in words, or "" if it has not.
    """

    kind: str
    owner: str | None = None
    command: Sequence[str] = ()
    folder: str = ""
    verdict: str = ""


class RowNote(NamedTuple):
    """What is known of a row.

    Attributes:
        arm: In a comparison, the id of the arm that the note is about, or "" if it is about the whole row.
        status: The row's status, if it failed or has no run.
        at: When that status was noted.
    """

    key: str
    arm: str
    number: int
    status: str = ""
    reason: str = ""
    score: float | None = None
    at: float = 0.0


class BatchListing(NamedTuple):
    """A batch in a list."""

    id: str
    updated: float
    runs: int
    call: BatchCall | None


def migrate(database: Database) -> None:
    for statement in _CREATE_TABLES.format(keyed=database.KEYED_TABLE).split(";"):
        database.rows(statement)


class BatchNotes:
    """The notes on a database's batches. Use it on the store's thread."""

    def __init__(self, database: Database) -> None:
        self._database = database

    # Writing

    def begin_call(self, batch: str, call: BatchCall, rows: Sequence[RowNote]) -> None:
        """Replace all that is known of a batch."""
        database = self._database
        with database.transaction():
            self.delete(batch)
            row = (batch, call.kind, call.owner, json.dumps(list(call.command)), call.folder, "", time.time())
            database.rows("INSERT INTO batch_calls VALUES (?, ?, ?, ?, ?, ?, ?)", *row)
            database.execute_many(_PUT_NOTE, [(batch, *note) for note in rows])

    def add(self, batch: str, notes: Sequence[RowNote]) -> None:
        with self._database.transaction():
            self._database.execute_many(_PUT_NOTE, [(batch, *note) for note in notes])

    def set_verdict(self, batch: str, verdict: str) -> None:
        with self._database.transaction():
            self._database.rows("UPDATE batch_calls SET verdict = ? WHERE batch = ?", verdict, batch)

    def delete(self, batch: str) -> None:
        """Delete all that is known of a batch, within the caller's transaction."""
        for table in ("batch_calls", "row_notes"):
            self._database.rows(f"DELETE FROM {table} WHERE batch = ?", batch)

    def forget_runs(self, rows: Sequence[RowRunId]) -> None:
        """Delete what may quote runs that have just been removed, within the caller's transaction."""
        database = self._database
        clear = "UPDATE row_notes SET status = '', reason = '' WHERE batch = ? AND row_key = ?"
        database.execute_many(clear, [(row.batch, row.key) for row in rows])
        for batch in {row.batch for row in rows}:
            if not database.rows("SELECT 1 FROM runs WHERE id >= ? AND id < ? LIMIT 1", *id_range(batch)):
                self.delete(batch)

    # Reading. A store of format 1 has no notes.

    def call(self, batch: str) -> BatchCall | None:
        if self._database.stored_format() < 2:
            return None
        select = "SELECT kind, owner, command, folder, verdict FROM batch_calls WHERE batch = ?"
        for kind, owner, command, folder, verdict in self._database.rows(select, batch):
            return BatchCall(kind, owner, json.loads(command), folder, verdict)
        return None

    def rows(self, batch: str) -> list[RowNote]:
        if self._database.stored_format() < 2:
            return []
        rows = self._database.rows(f"SELECT {_NOTE_COLUMNS} FROM row_notes WHERE batch = ?", batch)
        return [RowNote(*row) for row in rows]

    def number_of(self, row: RowRunId) -> int | None:
        """Return the number of the row that a run is for, if the batch's latest call had that row."""
        if self._database.stored_format() < 2:
            return None
        select = "SELECT number FROM row_notes WHERE batch = ? AND row_key = ? LIMIT 1"
        return next((number for (number,) in self._database.rows(select, row.batch, row.key)), None)

    def list_batches(self, limit: int, skip: int) -> list[BatchListing]:
        """Return the batches that were last written to, the newest first."""
        rows = self._database.rows(_SELECT_BATCHES, limit, skip)
        return [BatchListing(batch, updated, int(runs), self.call(batch)) for batch, updated, runs in rows]
