"""Deciding which batch a call continues, when the caller gives no id.

A file's batch is the one that was run with the same file and the same team file. A list's batch is the one
with which it has the most rows in common. Anything else begins a new batch.
"""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import NamedTuple

from coterie._batch.names import slug
from coterie._batch.options import RunOptions
from coterie._foundation.jsonvalue import encode_json
from coterie._store.batches import Batches, BatchRecord, KnownRow
from coterie._store.database import Database
from coterie._tables.table import Table

_CELLS_HASH_LENGTH = 16


class BatchSource(NamedTuple):
    """What a call runs, by which its batch is recognised.

    Attributes:
        kind: The function that was called: "batch", "compare", "evaluate" or "tune".
        name: The batch's id, unless the caller gives one or another batch has this one.
        table: The data.
        keys: The key of each row that is to be run, by its position in the table.
        team_file: The file that the team came from, or "" if that is not known.
        variable: The name of the team within that file, if it is a Python file.
    """

    kind: str
    name: str
    table: Table
    keys: Mapping[int, str]
    team_file: str = ""
    variable: str = ""


class Identity(NamedTuple):
    """The batch that a call belongs to.

    Attributes:
        id: The batch's id.
        former_keys: The keys that a row had under another task or other values, by its present key.
        notice: What to tell the user if this is a new batch, and another has the usual id.
        warning: What a program too should be told, if anything.
    """

    id: str
    former_keys: dict[str, list[str]]
    notice: str | None = None
    warning: str | None = None


def identify(database: Database, id: str | None, source: BatchSource, options: RunOptions) -> Identity:
    """Find or begin the batch of a source, and record the source. This runs on the store's thread.

    Raises:
        ConfigError: If the batch has another owner or account than `options` name. Nothing is then recorded.
    """
    cells_by_key = {key: _hash_cells(source.table.rows[position]) for position, key in source.keys.items()}
    path = source.table.path
    present = BatchRecord(
        id=id or source.name,
        name=id or source.name,
        # A pipe has another name each time, so its rows are taken as a list.
        data=_located(path) if path and (path.is_file() or path.is_dir()) else "",
        team=_located(source.team_file),
        store_folder=_located(database.folder),
        working_folder=_located(Path.cwd()),
        created=time.time(),
        variable=source.variable,
    )
    batches = Batches(database)
    notice = None
    warning = None
    with database.transaction():
        batches.lock()
        same_cells = list(batches.rows_with_cells(set(cells_by_key.values())))
        if id is None:
            id = _find_batch(batches, present, cells_by_key, same_cells)
        if id is None:
            id = _find_renamed(batches, present, options.id_suffix)
        if id is None:
            id = _unused_id(batches, source.name)
            if id != source.name:
                notice = _new_batch_notice(id, source.name, batches.named(source.name))
            elif options.owner is None:  # The warning could name another owner's batch.
                warning = _same_data_warning(batches, present)
        options.within_batch(id, batches.labels(id))
        had_runs = batches.exists(id)
        batches.add(present._replace(id=id))

        known_rows = {row for row in same_cells if row.batch == id}
        present_rows = {KnownRow(key, cells, id) for key, cells in cells_by_key.items()}
        batches.add_rows(sorted(present_rows - known_rows))
        former_keys = _former_keys(cells_by_key, known_rows)
        if not known_rows and had_runs:
            former_keys = _keys_before_new_column(batches, id, source)
    return Identity(id, former_keys, notice, warning)


def _find_batch(
    batches: Batches, present: BatchRecord, cells_by_key: Mapping[str, str], same_cells: list[KnownRow]
) -> str | None:
    """Return the id of the batch that a call continues, or None if it begins a new one."""
    records = [record for record in batches.named(present.name) if bool(record.data) == bool(present.data)]
    same_team = [record for record in records if _is_same_file(record.team, present.team, record, present)]
    # A team file that is no longer where it was is taken to have moved, unless another fits better.
    moved_team = [record for record in records if record not in same_team and not _exists(record.team)]

    for record in [*same_team, *moved_team]:
        if present.data and _is_same_file(record.data, present.data, record, present):
            # The files may have come here with their store, and may move on from here without it.
            batches.delete(record)
            team = present.team or record.team
            batches.add(present._replace(id=record.id, team=team, created=record.created))
            return record.id

    same_keys = list(batches.rows_with_keys(cells_by_key))
    rows_in_common = Counter(row.batch for row in {*same_cells, *same_keys})
    for record in sorted([*same_team, *moved_team], key=lambda record: -rows_in_common[record.id]):
        if rows_in_common[record.id] and (not present.data or _has_moved(record, present)):
            return record.id

    # A run that no recorded row accounts for was made by a store of format 1, where several files could
    # share a batch. Each of those files is taken into the batch when it is next run.
    recorded_keys = {row.key for row in same_keys if row.batch == present.name}
    unrecorded_keys = batches.keys_with_runs(present.name, owner=None) - recorded_keys
    if not unrecorded_keys.isdisjoint(cells_by_key):
        return present.name
    # The first file to come may be that batch's own with every row edited, which must keep its cap.
    if present.data and unrecorded_keys and not batches.named(present.name):
        return present.name
    return None


def _find_renamed(batches: Batches, present: BatchRecord, owner_suffix: str) -> str | None:
    """Return the id of the batch that ran this file while its team had another name.

    A team in Python is named after its outermost member, which an edit may change.
    """
    if not present.data or not present.team:
        return None
    for record in reversed(batches.on_data(present.data)):
        was_file_renamed = bool(record.team) and not _exists(record.team)
        is_same_file = record.team == present.team or was_file_renamed
        if (
            is_same_file
            and record.variable == present.variable
            and _has_made_id(record, present, owner_suffix)
        ):
            return record.id
    return None


def _same_data_warning(batches: Batches, present: BatchRecord) -> str | None:
    """Where no file names the team, an edited team cannot be told from another, so the user is told."""
    if not present.data or present.team or _is_comparison(present):
        return None
    for record in reversed(batches.on_data(present.data)):
        if not _is_comparison(record):
            return (
                f"This is a new batch, {present.id}, since its team has another name than that of "
                f"{record.id}, which ran the same file. To continue that one, pass id={record.id!r}."
            )
    return None


def _has_made_id(record: BatchRecord, present: BatchRecord, owner_suffix: str) -> bool:
    """An id that Coterie made ends with the name of the data. One that the user chose is only found by it."""
    return record.name.endswith(f"-{slug(Path(present.data).stem)}{owner_suffix}")


def _is_comparison(record: BatchRecord) -> bool:
    return record.name.startswith(("compare-", "eval-", "tune-"))


def _is_same_file(then: str, now: str, record: BatchRecord, present: BatchRecord) -> bool:
    """Return whether two paths name one file, which may have moved or been copied along with its store.

    A path that is not known matches any other.
    """
    if not then or not now or then == now:
        return True
    with suppress(OSError):
        if Path(then).samefile(now):
            return True
    if not record.store_folder or not present.store_folder:
        return False
    return _is_same_place(then, record.store_folder, now, present.store_folder)


def _has_moved(record: BatchRecord, present: BatchRecord) -> bool:
    """Return whether a project has moved without its store: its files are gone, and lie here as they did."""
    if _exists(record.data) or _exists(record.team):
        return False
    if record.team and present.team:
        old_folder = str(Path(record.team).parent)
        new_folder = str(Path(present.team).parent)
        return _is_same_place(record.data, old_folder, present.data, new_folder)
    return _is_same_place(record.data, record.working_folder, present.data, present.working_folder)


def _exists(path: str) -> bool:
    return bool(path) and os.access(path, os.F_OK)


def _is_same_place(old_path: str, old_folder: str, new_path: str, new_folder: str) -> bool:
    """Return whether the way from each folder to its path is the same."""
    try:
        return os.path.relpath(old_path, old_folder) == os.path.relpath(new_path, new_folder)
    except ValueError:  # On Windows, there is no way from one drive to another.
        return False


def _unused_id(batches: Batches, name: str) -> str:
    if not batches.exists(name):
        return name
    # A hyphen would give the ids that users choose for themselves, and those of files such as orders-2.csv.
    taken = {record.id for record in batches.named(name)}
    numbered = (f"{name}+{number}" for number in count(2))
    return next(id for id in numbered if id not in taken and not batches.exists(id))


def _new_batch_notice(id: str, name: str, records: list[BatchRecord]) -> str:
    other = "other rows"
    for record in records:
        if record.id == name and record.data:
            other = f"{record.team} on {record.data}" if record.team else record.data
    return f"This is a new batch, {id}, since {name} ran {other}. To continue that one, pass --id {name}."


def _former_keys(cells_by_key: Mapping[str, str], known_rows: set[KnownRow]) -> dict[str, list[str]]:
    unused_keys_by_cells: dict[str, list[str]] = {}
    for row in sorted(known_rows):
        if row.key not in cells_by_key:
            unused_keys_by_cells.setdefault(row.cells, []).append(row.key)
    return {
        key: unused_keys_by_cells[cells]
        for key, cells in cells_by_key.items()
        if cells in unused_keys_by_cells
    }


def _keys_before_new_column(batches: Batches, id: str, source: BatchSource) -> dict[str, list[str]]:
    """Return the rows' former keys, if the file is an earlier one of the batch with one column added."""
    for column in source.table.columns:
        cells_by_key = {}
        for position, key in source.keys.items():
            others = {name: cell for name, cell in source.table.rows[position].items() if name != column}
            cells_by_key[key] = _hash_cells(others)
        known_rows = {row for row in batches.rows_with_cells(set(cells_by_key.values())) if row.batch == id}
        if known_rows:
            return _former_keys(cells_by_key, known_rows)
    return {}


def _hash_cells(cells: Mapping[str, object]) -> str:
    try:
        content = encode_json(cells)
    except ValueError:  # A column that the task does not read may hold any object.
        content = repr(cells).encode(errors="replace")
    return sha256(content).hexdigest()[:_CELLS_HASH_LENGTH]


def _located(path: str | Path | None) -> str:
    """Return an absolute path, or "" for none. A file that is a link keeps its name when it is repointed."""
    if not path:
        return ""
    folder, name = os.path.split(Path(path).absolute())
    located = str(Path(os.path.realpath(folder), name))
    # A name that is not valid Unicode could not be stored.
    return located.encode(errors="backslashreplace").decode()
