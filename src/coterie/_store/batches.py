"""The SQL for batches, whose rows are ordinary runs.

A row's runs are found by their ids, so the form of those is fixed:

    <batch>.[<arm>.]<hash of the task>.<occurrence>[.v<version>]

Only the runs of a comparison have an arm. The hash and the occurrence together are the row's key. The version
counts a row's runs, since a row is run afresh when its team changes. The first run has no suffix.

The tables hold what those ids cannot say.

- `batches` has the data and the team file that each batch was run with (`BatchRecord`).
- `batch_labels` has the owner, account and tags that each batch was begun with (`BatchLabels`).
- `batch_rows` has the key of each row that a batch was given, and a hash of the row's cells.
- `removed_rows` has the id of each removed run that had a side effect, and the name of the step that had it.

Any caller may choose such an id for a run, so a run is a batch's row only if it has the batch's owner.
"""

from __future__ import annotations

import json
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from coterie._foundation.errors import ConfigError, StoreError
from coterie._store.codec import Unpacker
from coterie._store.damage import DAMAGE_ERRORS
from coterie._store.database import Database, in_parts
from coterie._store.labels import read_tags
from coterie._store.step_rows import unpack_steps
from coterie._types.events import Event, StepEnded

_ROW_RUN_ID = re.compile(
    r"(?P<first_id>(?P<batch>[\w+-]+)\.(?:(?P<arm>[^.]+)\.)?(?P<key>[0-9a-f]{12}\.\d+))(?:\.v(?P<version>\d+))?"
)

_CREATE_TABLES = """
CREATE TABLE batches (
    id text NOT NULL, name text NOT NULL, data text NOT NULL, team text NOT NULL,
    store_folder text NOT NULL, working_folder text NOT NULL, created float8 NOT NULL, variable text NOT NULL,
    PRIMARY KEY (id, data, team)
) {keyed};
CREATE TABLE batch_labels (id text PRIMARY KEY, owner text, account text, tags text NOT NULL) {keyed};
CREATE TABLE batch_rows (
    row_key text NOT NULL, cells text NOT NULL, batch text NOT NULL, PRIMARY KEY (row_key, cells, batch)
) {keyed};
CREATE INDEX batch_rows_by_cells ON batch_rows (cells);
CREATE TABLE removed_rows (
    batch text NOT NULL, run text NOT NULL, step text NOT NULL, PRIMARY KEY (batch, run)
) {keyed}
"""
# This stands for the name of a side effect that a restored run may have had after its backup was taken.
STEP_SINCE_BACKUP = "a step since the backup"
_SELECT_IS_RESTORED = "SELECT 1 FROM runs WHERE number = ? AND is_restored = 1 AND status <> 'done'"
_SELECT_STEP_OUTCOMES = """
SELECT data FROM runs JOIN events ON run = number
WHERE id >= ? AND id < ? AND coalesce(owner, '') = ? AND type = 'step_ended'
"""


class RowRunId(NamedTuple):
    """The parts of the id of a row's run. `first_id` is the id of the same row's first run."""

    batch: str
    arm: str | None
    key: str
    first_id: str
    version: int


class BatchRecord(NamedTuple):
    """What a batch was run with. A batch that was given other files under its id has several records.

    Attributes:
        id: The batch's id.
        name: The id that was asked for. `id` adds a number to it if another batch had it first.
        data: The absolute path of the data file, or "" for a list of rows.
        team: The absolute path of the team's file, or "" if that is not known.
        store_folder: The folder that the store was in at the time, or "" if the store is not a file.
        working_folder: The current folder at the time.
        created: When the record was made, in seconds since the Unix epoch.
        variable: The team's name within a Python file, or "" if that is not known.
    """

    id: str
    name: str
    data: str
    team: str
    store_folder: str
    working_folder: str
    created: float
    variable: str


class BatchLabels(NamedTuple):
    """The owner, account and tags that a batch was begun with. They outlast its runs."""

    owner: str | None
    account: str | None
    tags: Mapping[str, str]


class KnownRow(NamedTuple):
    """A row that a batch was given: its key, a hash of its cells, and the batch's id."""

    key: str
    cells: str
    batch: str


def parse_row_run_id(id: str) -> RowRunId | None:
    """Return the parts of a run's id, or None if the run is not a row of a batch."""
    match = _ROW_RUN_ID.fullmatch(id)
    if match is None:
        return None
    version = int(match["version"] or 1)
    return RowRunId(match["batch"], match["arm"], match["key"], match["first_id"], version)


def lock_name(batch_id: str) -> str:
    """Return the name of the lock that a process holds while it runs a batch."""
    return f"Batch {batch_id}"


def first_side_effect(events: Iterable[Event]) -> str | None:
    """Return the name of the first step that a run began and that is not idempotent, if there is one."""
    for event in events:
        if event.type == "step_started" and not event.idempotent:
            return event.name
        if event.type == "step_ended" and event.acted:  # The step may have run in an earlier run.
            return event.acted
    return None


def id_range(stem: str) -> tuple[str, str]:
    """Return the bounds of the ids that begin with `stem` and a full stop, after which comes the slash."""
    return f"{stem}.", f"{stem}/"


def migrate(database: Database) -> None:
    """Add what format 2 needs for batches. A batch of format 1 gets its record when it is next run."""
    for statement in _CREATE_TABLES.format(keyed=database.KEYED_TABLE).split(";"):
        database.execute(statement)


class Batches:
    """The batches in a database. Use it on the store's thread, once a transaction has made the tables."""

    def __init__(self, database: Database) -> None:
        self._database = database

    # Which batch is which

    def lock(self) -> None:
        """Keep other processes from naming a batch until this transaction ends."""
        if self._database.IS_SHARED:  # SQLite has only one writer at a time anyway.
            self._database.allow_idling()
            self._database.execute("LOCK batches IN EXCLUSIVE MODE")

    def named(self, name: str) -> list[BatchRecord]:
        """Return the records of the batches that asked for this id, oldest first."""
        rows = self._database.rows("SELECT * FROM batches WHERE name = ? ORDER BY created, id", name)
        return [BatchRecord(*row) for row in rows]

    def on_data(self, path: str) -> list[BatchRecord]:
        """Return the records of the batches that were run on this file, oldest first."""
        rows = self._database.rows("SELECT * FROM batches WHERE data = ? ORDER BY created, id", path)
        return [BatchRecord(*row) for row in rows]

    def exists(self, id: str) -> bool:
        """Return whether a batch has this id, with a record or without."""
        if self._database.rows("SELECT 1 FROM batches WHERE id = ?", id):
            return True
        return bool(self.keys_with_runs(id, owner=None))

    def add(self, record: BatchRecord) -> None:
        """Add a record, unless its batch has one for the same files."""
        self._database.rows(
            "INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", *record
        )

    def delete(self, record: BatchRecord) -> None:
        delete = "DELETE FROM batches WHERE id = ? AND data = ? AND team = ?"
        self._database.rows(delete, record.id, record.data, record.team)

    def close(self, series: str, id: str) -> None:
        """Record that one of a series of evaluations is over. No batch can have a space in its id."""
        with self._database.transaction():
            self.add(BatchRecord(f"{id} closed", f"{series} closed", "", "", "", "", time.time(), ""))

    def count_closed(self, series: str) -> int:
        with self._database.transaction():
            return len(self.named(f"{series} closed"))

    # Whose they are

    def labels(self, id: str) -> BatchLabels | None:
        """Return a batch's labels, or None if it has never begun a run. One of format 1 has empty labels."""
        if self._database.stored_format() > 1:
            rows = self._database.rows("SELECT owner, account, tags FROM batch_labels WHERE id = ?", id)
            for owner, account, tags in rows:
                return BatchLabels(owner, account, read_tags(tags))
        if self.keys_with_runs(id, owner=None):
            return BatchLabels(None, None, {})
        return None

    def add_labels(self, id: str, labels: BatchLabels) -> None:
        """Give a batch its labels, unless it has them."""
        insert = "INSERT INTO batch_labels VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
        with self._database.transaction():
            self._database.rows(insert, id, labels.owner, labels.account, json.dumps(dict(labels.tags)))

    def _owner_of(self, id: str) -> str | None:
        rows = self._database.rows("SELECT owner FROM batch_labels WHERE id = ?", id)
        return rows[0][0] if rows else None

    def _owners_of_runs(self, stem: str) -> dict[str, str | None]:
        """Return the owner of each run whose id begins with `stem` and a full stop, by that id."""
        stored_format = self._database.stored_format()
        if not stored_format:
            return {}
        owner = "owner" if stored_format > 1 else "NULL"
        select = f"SELECT id, {owner} FROM runs WHERE id >= ? AND id < ?"
        return dict(self._database.rows(select, *id_range(stem)))

    def _run_ids(self, batch: str, stem: str, owner: str | None) -> list[str]:
        """Return the ids of an owner's runs that begin with `stem`, and of all the batch's removed runs."""
        ids = [id for id, its_owner in self._owners_of_runs(stem).items() if its_owner == owner]
        if self._database.stored_format() > 1:
            ids += self.removed_runs(batch)
        return ids

    # Their rows

    def add_rows(self, rows: Iterable[KnownRow]) -> None:
        self._database.execute_many("INSERT INTO batch_rows VALUES (?, ?, ?) ON CONFLICT DO NOTHING", rows)

    def rows_with_keys(self, keys: Collection[str]) -> Iterator[KnownRow]:
        """Yield the rows of any batch that have one of these keys."""
        return self._rows_where("row_key", keys)

    def rows_with_cells(self, hashes: Collection[str]) -> Iterator[KnownRow]:
        """Yield the rows of any batch whose cells have one of these hashes."""
        return self._rows_where("cells", hashes)

    def _rows_where(self, column: str, values: Collection[str]) -> Iterator[KnownRow]:
        for marks, chunk in in_parts(values):
            for row in self._database.rows(f"SELECT * FROM batch_rows WHERE {column} IN {marks}", *chunk):
                yield KnownRow(*row)

    def keys_with_runs(self, id: str, owner: str | None) -> set[str]:
        """Return the key of each row of a batch that has a run, or had one with a side effect."""
        run_ids = self._run_ids(id, id, owner)
        return {parts.key for parts in map(parse_row_run_id, run_ids) if parts}

    def refuse_if_replaced(self, run_id: str, owner: str | None) -> None:
        """Raise `ConfigError` if a run is that of a row which has had a newer one, since both might act."""
        parts = parse_row_run_id(run_id)
        newer = self.replacement_of(parts, owner) if parts else None
        if parts and newer:
            raise ConfigError(
                f"Run {run_id} has been replaced by {newer}, and going on with both could "
                f"repeat a side effect. Continue batch {parts.batch} instead."
            )

    def replacement_of(self, row: RowRunId, owner: str | None) -> str | None:
        """Return the id of a row's newest run, unless that is this one."""
        newest = self._newest_version(row, owner)
        return f"{row.first_id}.v{newest}" if newest > row.version else None

    def next_run_id(self, row: RowRunId, owner: str | None) -> str:
        """Return the id for a row's next run, passing over any that another owner's run has."""
        taken = self._owners_of_runs(row.first_id)
        version = self._newest_version(row, owner) + 1
        while f"{row.first_id}.v{version}" in taken:
            version += 1
        return f"{row.first_id}.v{version}"

    def _newest_version(self, row: RowRunId, owner: str | None) -> int:
        """Return the version of a row's newest run, which may have been removed."""
        ids = self._run_ids(row.batch, row.first_id, owner)
        others = [other for other in map(parse_row_run_id, ids) if other and other.first_id == row.first_id]
        return max((other.version for other in others), default=row.version)

    def step_outcomes(self, id: str, owner: str | None) -> list[StepEnded]:
        """Return the outcome of every step in a batch's runs, without its result, which may be large."""
        with self._database.reading():
            rows = self._database.rows(_SELECT_STEP_OUTCOMES, *id_range(id), owner or "")
            return unpack_steps(self._database, [data for (data,) in rows])

    # Removed runs

    def note_removal(self, run_id: str, run_number: int, owner: str | None) -> None:
        """If a run that is about to be removed is a row with a side effect, let its batch remember that.

        Raises:
            StoreError: If the batch is being run, since it would not notice.
        """
        parts = parse_row_run_id(run_id)
        if parts is None or owner != self._owner_of(parts.batch):
            return
        step = self._stored_side_effect(run_number)
        if step is None and self._database.rows(_SELECT_IS_RESTORED, run_number):
            step = STEP_SINCE_BACKUP
        if step is None:
            return
        try:
            with self._database.exclusive(lock_name(parts.batch)):
                insert = "INSERT INTO removed_rows VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
                self._database.rows(insert, parts.batch, run_id, step)
        except TimeoutError:
            raise StoreError(
                f"Run {run_id} is a row of batch {parts.batch}, which is being run right now. "
                "Wait for it to end."
            ) from None

    def removed_runs(self, id: str) -> dict[str, str]:
        """Return the name of a step with a side effect, by the id of each removed run that had one."""
        return dict(self._database.rows("SELECT run, step FROM removed_rows WHERE batch = ?", id))

    def _stored_side_effect(self, run_number: int) -> str | None:
        select = "SELECT type, data FROM events WHERE run = ? AND type IN (?, ?) ORDER BY position"
        unpacker = Unpacker(self._database.read_blob)
        try:
            rows = self._database.rows(select, run_number, "step_started", "step_ended")
            return first_side_effect(unpacker.unpack(*row) for row in rows)
        except DAMAGE_ERRORS:
            return "a step"  # A damaged run must still be removable.
