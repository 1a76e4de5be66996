"""Filling an empty store from a backup, in one transaction."""

from __future__ import annotations

import asyncio
from functools import partial
from pathlib import Path
from typing import NamedTuple

from coterie._foundation.errors import ConfigError
from coterie._operations.backup import in_groups
from coterie._operations.backup_file import Header, read_backup
from coterie._operations.progress import OnProgress, ignore_progress, stoppable
from coterie._store import Store, contents
from coterie._store.database import Database


class Restored(NamedTuple):
    """What a backup held, and how many of its runs are unfinished."""

    header: Header
    unfinished: int


async def check_backup(path: Path, on_progress: OnProgress = ignore_progress) -> Header:
    """Read all of a backup, and raise `ConfigError` unless it is whole and this release can restore it."""

    def read_all(report: OnProgress) -> Header:
        with read_backup(path) as backup:
            done = 0
            for table in backup.header.tables:
                for rows in in_groups(backup.rows(table)):
                    done += len(rows)
                    report("Checking the backup", done, backup.header.rows)
            backup.check_end()
            return backup.header

    return await stoppable(lambda report: asyncio.to_thread(read_all, report), on_progress)


async def restore(store: Store, path: Path, on_progress: OnProgress = ignore_progress) -> Restored:
    """Fill a store from a backup that `check_backup` has passed. Raise `ConfigError` unless it is empty."""
    return await stoppable(partial(store.submit, _load, store.database, path), on_progress)


def _load(database: Database, path: Path, report: OnProgress) -> Restored:
    # The first look is outside a transaction, which would migrate a store of an earlier release.
    _refuse_unless_empty(database)
    with database.transaction():
        database.keep_writers_out()
        _refuse_unless_empty(database)
        with read_backup(path) as backup:
            done = 0
            for table in backup.header.tables:
                # The columns' names go into SQL.
                if sorted(table.columns) != sorted(contents.prepare_table(database, table.name)):
                    raise ValueError("The table has other columns.")
                for rows in in_groups(backup.rows(table)):
                    contents.add_rows(database, table.name, table.columns, rows)
                    done += len(rows)
                    report("Restoring", done, backup.header.rows)
                if table.name in contents.NUMBERED_COLUMNS:
                    contents.continue_numbers(database, table.name, table.last_number)
            backup.check_end()
        return Restored(backup.header, contents.finish_restoring(database))


def _refuse_unless_empty(database: Database) -> None:
    if not contents.is_empty(database):
        raise ConfigError(
            f"The store {database.name} is not empty, and was left as it is. Restore into a new file or an "
            "empty database."
        )
