"""The SQL that keeps a run's labels, which are its owner, its account and its tags.

They are copied from a run's first event, and never change. The run's row has all three, with the tags as
JSON, so that a list needs no other table. The table `tags` has a row for each tag, by which runs are found.
The row also names the run that it is a rerun of, by which a run's reruns are found.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from coterie._store.codec import Unpacker
from coterie._store.damage import DAMAGE_ERRORS
from coterie._store.database import Database, in_parts
from coterie._store.records import Commit

# Each index ends with the run's number, so that it gives its runs newest first with no sorting. A run that
# has no owner or no account has no entry in that index.
_CREATE_TABLES = """
ALTER TABLE runs ADD COLUMN owner text;
ALTER TABLE runs ADD COLUMN tags text;
ALTER TABLE runs ADD COLUMN reuse text;
CREATE TABLE tags (name text, value text, run bigint, PRIMARY KEY (name, value, run)) {keyed};
CREATE INDEX runs_by_owner ON runs (owner, number) WHERE owner IS NOT NULL;
CREATE INDEX runs_by_account ON runs (account, number) WHERE account IS NOT NULL;
CREATE INDEX runs_by_reuse ON runs (reuse, number) WHERE reuse IS NOT NULL;
CREATE INDEX runs_by_status ON runs (status, number)
"""
_SELECT_RERUNS = "SELECT run, data FROM events WHERE position = 0 AND data LIKE ?"


class LabelColumns(NamedTuple):
    """The values of these columns of `runs`. `tags` is JSON."""

    batch: str | None = None
    account: str | None = None
    owner: str | None = None
    tags: str | None = None
    message_id: str | None = None
    reuse: str | None = None


def migrate(database: Database) -> None:
    """Add what format 2 needs to list runs by their labels and their status."""
    for statement in _CREATE_TABLES.format(keyed=database.KEYED_TABLE).split(";"):
        database.rows(statement)
    # The index by status takes the place of format 1's index of unfinished runs.
    if database.IS_SHARED:
        database.rows("DROP INDEX IF EXISTS coterie.runs_id_idx")
        # This finds the few runs that workers have taken, among any number that are queued.
        database.rows("CREATE INDEX runs_with_holders ON runs (number) WHERE holder IS NOT NULL")
    else:
        database.rows("DROP INDEX IF EXISTS unfinished")

    with database.reading_past_damage():
        reruns = database.rows(_SELECT_RERUNS, '%"reuse":%')
    for number, data in reruns:
        with suppress(*DAMAGE_ERRORS):  # A damaged run must not keep the store from being written to.
            reuse = Unpacker(database.read_blob).unpack_value(json.loads(data).get("reuse"))
            database.rows("UPDATE runs SET reuse = ? WHERE number = ?", reuse, number)


def labels_in(first: Commit) -> LabelColumns:
    """Return what a new run's first event says of it. Most runs have no label, and are not unpacked."""
    for _, event_type, data in first.rows[:1]:
        row = json.loads(data)
        if row.keys() & LabelColumns._fields:
            data = json.dumps(row | {"attachments": [], "history": None})
            started = Unpacker(dict(first.blobs).__getitem__).unpack(event_type, data)
            if started.type == "run_started":
                tags = json.dumps(started.tags) if started.tags else None
                names = (started.batch or None, started.account or None, started.owner or None)
                return LabelColumns(*names, tags, started.message_id or None, started.reuse)
    return LabelColumns()


def read_tags(column: str | None) -> dict[str, str]:
    """Return the tags in a run's column `tags`."""
    if column is None:
        return {}
    try:
        return dict(json.loads(column))
    except (ValueError, TypeError):
        return {}  # One damaged row must not keep the others from being listed.


def add_tags(database: Database, run_number: int, column: str) -> None:
    """Let a new run be found by the tags in its column `tags`."""
    rows = [(name, value, run_number) for name, value in read_tags(column).items()]
    database.execute_many("INSERT INTO tags VALUES (?, ?, ?)", rows)


def delete_tags(database: Database, columns: Mapping[int, str]) -> None:
    """Undo `add_tags` for the runs that are being removed, whose columns are given by their numbers."""
    numbers_by_tag = defaultdict(list)
    for number, column in columns.items():
        tags = read_tags(column)
        for tag in tags.items():
            numbers_by_tag[tag].append(number)
        if not tags:  # The column is damaged.
            database.rows("DELETE FROM tags WHERE run = ?", number)
    for tag, numbers in numbers_by_tag.items():
        for marks, some in in_parts(numbers):
            database.rows(f"DELETE FROM tags WHERE name = ? AND value = ? AND run IN {marks}", *tag, *some)
