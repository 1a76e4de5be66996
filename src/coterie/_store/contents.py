"""The SQL that reads all of a store for a backup, and fills an empty store from one."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from coterie._store import memories
from coterie._store.damage import DAMAGE_ERRORS
from coterie._store.database import Database
from coterie._store.records import UNFINISHED_STATUSES
from coterie._store.search import RunSearch

# A backup has these tables. The others are made from them, or say only which processes are alive.
TABLES = (
    "runs",
    "tags",
    "events",
    "blobs",
    "letters",
    "accounts",
    "spending",
    "holds",
    "ledger",
    "servers",
    "batches",
    "batch_labels",
    "batch_rows",
    "removed_rows",
    "batch_calls",
    "row_notes",
    "claims",
    "scopes",
    "memories",
    "pending_vectors",
)
# The database numbers the rows of these tables, in these columns.
NUMBERED_COLUMNS = {"runs": "number", "letters": "number", "scopes": "number", "memories": "id"}
# These columns say which process has a run and what the search index has of it, and mean nothing in a copy.
_UNSAVED_COLUMNS = ("holder", "ticket", "indexed")

_ROWS_PER_FETCH = 1000
_LONG_ROWS_PER_FETCH = 50
_TABLES_WITH_LONG_ROWS = ("blobs", "memories", "pending_vectors")

_SELECT_QUESTIONS_WITH_ANSWERS = """
SELECT id, data FROM runs JOIN events ON run = number
WHERE type = 'question' AND id IN (SELECT run FROM letters)
"""


def saved_columns(database: Database, table: str) -> list[str]:
    """Return the columns that a backup has of a table. There are none if the store lacks that table."""
    return [column for column in database.columns(table) if column not in _UNSAVED_COLUMNS]


def count_rows(database: Database, table: str) -> int:
    return int(database.scalar(f"SELECT count(*) FROM {table}"))


def read_rows(database: Database, table: str, columns: Sequence[str]) -> Iterable[Sequence[Any]]:
    rows_per_fetch = _LONG_ROWS_PER_FETCH if table in _TABLES_WITH_LONG_ROWS else _ROWS_PER_FETCH
    return database.stream(f"SELECT {', '.join(columns)} FROM {table}", rows_per_fetch)


def is_empty(database: Database) -> bool:
    """Return whether a store holds nothing, in whichever format it is."""
    if not database.is_set_up():
        return True
    tables = filter(database.columns, TABLES)
    return not any(database.rows(f"SELECT 1 FROM {table} LIMIT 1") for table in tables)


# Restoring. The caller has begun a transaction.


def prepare_table(database: Database, table: str) -> list[str]:
    """Make a table that is only made when it is needed, and return the columns that may be restored."""
    if table in memories.TABLES:
        database.memories.ensure_tables()
    return saved_columns(database, table)


def add_rows(database: Database, table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    marks = ", ".join("?" * len(columns))
    insert = f"INSERT INTO {table} ({', '.join(columns)}) {database.OWN_NUMBERS} VALUES ({marks})"
    database.execute_many(insert, rows)


def continue_numbers(database: Database, table: str, last_number: int) -> None:
    """See that no new row gets the number of an earlier one, which a journal may still name."""
    column = NUMBERED_COLUMNS[table]
    last_number = max(last_number, database.scalar(f"SELECT coalesce(max({column}), 0) FROM {table}"))
    if last_number:
        database.set_last_number(table, column, last_number)


def finish_restoring(database: Database) -> int:
    """Make what a backup leaves out, and mark the unfinished runs. Return how many of those there are."""
    if database.columns("memories"):
        database.memories.index_all_words()
    # No worker knows of a queued run any more, so it is listed as crashed, and can be resumed.
    database.rows("UPDATE runs SET status = 'running' WHERE status = 'queued'")
    _drop_leave_to_repeat(database)
    RunSearch(database).catch_up()
    return database.update(f"UPDATE runs SET is_restored = 1 WHERE status IN {UNFINISHED_STATUSES}")


def _drop_leave_to_repeat(database: Database) -> None:
    """Drop the waiting answers that let a step run again, since each may have been acted on since."""
    for run_id, data in database.rows(_SELECT_QUESTIONS_WITH_ANSWERS):
        with suppress(*DAMAGE_ERRORS):
            question = json.loads(data)
            if question.get("kind") == "repeat":
                database.rows("DELETE FROM letters WHERE run = ? AND question = ?", run_id, question["id"])
