"""Writing a store to one file, as it was at one moment, while its runs go on."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from coterie._foundation.errors import ConfigError, CoterieError, StoreError
from coterie._foundation.private_files import PRIVATE_FILE
from coterie._operations.backup_file import BackupWriter, Header, Table, is_backup
from coterie._operations.progress import OnProgress, ignore_progress, stoppable
from coterie._store import Store, contents
from coterie._store.database import Database
from coterie._store.records import FORMAT_VERSION
from coterie._store.sqlite import SQLite

# Rows are handled in groups of at most this many rows, or about this many characters.
_ROWS_PER_GROUP = 2000
_CHARACTERS_PER_GROUP = 2**21


async def back_up(store: Store, path: Path, on_progress: OnProgress = ignore_progress) -> Header:
    """Write a backup, and return what it holds. Any earlier one at `path` stays until this one is whole.

    Raises:
        ConfigError: If the store is empty, or another kind of file is at `path`.
        StoreError: If the store cannot be read, or the file cannot be written.
    """
    _check_destination(path)
    # The backup of a store that was named wrongly must not take the place of a good one.
    if await store.submit(contents.is_empty, store.database):
        raise ConfigError(f"The store {store.name} is empty or does not exist, so no backup was written.")
    own_connection = store.database.connect_again()
    if own_connection is None:
        return await stoppable(partial(store.submit, _write, store.database, path), on_progress)

    def write_on_this_thread(report: OnProgress) -> Header:
        with closing(own_connection):
            try:
                return own_connection.attempt(partial(_write, own_connection, path, report))
            except CoterieError:
                raise
            except Exception as error:
                raise store.as_store_error(error) from None

    return await stoppable(lambda report: asyncio.to_thread(write_on_this_thread, report), on_progress)


def backup_path(file: str | os.PathLike[str]) -> Path:
    """Return the path that a user has given, or raise `ConfigError`."""
    if not isinstance(file, str | os.PathLike) or not os.fspath(file) or "\0" in os.fspath(file):
        raise ConfigError(f"A backup is named by the path of a file, and not by {file!r:.60}.")
    return Path(file).expanduser()


def _check_destination(path: Path) -> None:
    if os.path.isdir(path):  # noqa: PTH112  (A Path raises an error for a folder that may not be read.)
        raise ConfigError(f"{path} is a folder. Name a file, such as {path / 'coterie.backup'}.")
    if os.path.exists(path):  # noqa: PTH110
        is_replaceable = path.is_file() and (path.stat().st_size == 0 or is_backup(path))
        if not is_replaceable:
            raise ConfigError(f"{path} exists, and is not a backup. It was left as it is. Name another file.")


def _write(database: Database, path: Path, report: OnProgress) -> Header:
    try:
        with _replacing(path) as file, _up_to_date(database, path.parent) as source:
            with source.snapshot(), source.reading_past_damage():
                header = Header(format=FORMAT_VERSION, taken=time.time(), tables=list(_describe(source)))
                with closing(BackupWriter(file, header)) as writer:
                    done = 0
                    for table in header.tables:
                        for rows in in_groups(contents.read_rows(source, table.name, table.columns)):
                            writer.write_rows(table, rows)
                            done += len(rows)
                            report("Writing the backup", done, header.rows)
            if done != header.rows:
                raise StoreError(f"The store {database.name} is damaged: its rows and its indexes disagree.")
    except OSError as error:
        raise StoreError(f"Cannot write the backup {path}: {error.strerror}.") from None
    return header


def _describe(database: Database) -> Iterator[Table]:
    for name in contents.TABLES:
        columns = contents.saved_columns(database, name)
        if columns:
            table = Table(name=name, columns=columns, rows=contents.count_rows(database, name))
            if name in contents.NUMBERED_COLUMNS:
                table.last_number = database.last_number(name, contents.NUMBERED_COLUMNS[name])
            yield table


def in_groups(rows: Iterable[Sequence[Any]]) -> Iterator[list[Sequence[Any]]]:
    """Yield rows in lists that are long enough to be handled quickly, and small enough to keep in memory."""
    group = []
    characters = 0
    for row in rows:
        group.append(row)
        characters += sum([len(value) for value in row if isinstance(value, str | bytes)])
        if len(group) == _ROWS_PER_GROUP or characters >= _CHARACTERS_PER_GROUP:
            yield group
            group = []
            characters = 0
    if group:
        yield group


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yield a private file, which takes the place of `path` once it is whole and on the disk.

    Its name is always the same, so the next backup clears away one that a kill has left.
    """
    from filelock import FileLock  # It is slow to import.

    path = path.resolve()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.partial")
    with ExitStack() as cleanup:
        try:
            cleanup.enter_context(
                FileLock(path.with_name(f".{path.name}.lock"), timeout=0, mode=PRIVATE_FILE)
            )
        except TimeoutError:
            raise StoreError(f"Another backup is being written to {path}. Wait for it to end.") from None
        cleanup.callback(unfinished.unlink, missing_ok=True)
        unfinished.unlink(missing_ok=True)
        with open(unfinished, "xb", opener=partial(os.open, mode=PRIVATE_FILE)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
        _sync_folder(path.parent)


def _sync_folder(folder: Path) -> None:
    # Windows cannot open a folder, and some file systems cannot sync one.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _up_to_date(database: Database, folder: Path) -> Iterator[Database]:
    """Yield a database in this release's format. An older one is copied, since a backup changes nothing."""
    if database.stored_format() == FORMAT_VERSION:
        yield database
        return
    if not isinstance(database, SQLite):
        raise StoreError(
            f"The store {database.name} was written by an earlier Coterie. Back it up with pg_dump, or run "
            "`coterie migrate` first."
        )
    with (
        TemporaryDirectory(prefix=".coterie-", dir=folder) as scratch,
        closing(database.copy_to(Path(scratch).resolve() / "copy.db")) as copy,
    ):
        with copy.transaction():
            pass  # The first transaction migrates it.
        yield copy
