"""A store in one SQLite file, or in memory."""

from __future__ import annotations

import logging
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from coterie._foundation.errors import StoreError
from coterie._foundation.private_files import PRIVATE_FILE, make_private
from coterie._store.database import Database
from coterie._store.inbox import Inbox
from coterie._store.locks import WRITE_TIMEOUT, LockFiles, wal_is_safe
from coterie._store.migration import migrate
from coterie._store.sqlite_memories import SQLiteMemories

IN_MEMORY = ":memory:"
# SQLite keeps this number in a file's header, which tells our stores from other programs' databases.
APPLICATION_ID = int.from_bytes(b"Cote")

# These are the tables of format 1, which `migration` adds to. The module `database` says what each holds.
_CREATE_TABLES = """
CREATE TABLE runs (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, team TEXT NOT NULL, task TEXT NOT NULL,
    epoch INTEGER NOT NULL, holder TEXT, status TEXT NOT NULL, started REAL NOT NULL, updated REAL,
    calls INTEGER, input_tokens INTEGER, output_tokens INTEGER, cost REAL
);
CREATE INDEX unfinished ON runs (id) WHERE status <> 'done';
CREATE TABLE events (
    run INTEGER NOT NULL, position INTEGER NOT NULL, type TEXT NOT NULL, data TEXT NOT NULL,
    PRIMARY KEY (run, position)
) WITHOUT ROWID;
CREATE TABLE blobs (hash TEXT NOT NULL UNIQUE, text TEXT NOT NULL);
CREATE TABLE letters (
    number INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT NOT NULL, at REAL NOT NULL, question TEXT, value TEXT,
    UNIQUE (run, question)
)
"""
_SELECT_HEADER = """
SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
FROM pragma_application_id, pragma_user_version
"""
# The low byte of an extended result code is its primary code.
_PRIMARY_CODE_MASK = 0xFF
# Every writer waits while the log is emptied, so readers get only this long to finish.
_READER_TIMEOUT_MS = 1000
# The endings that SQLite adds to a database's name for its other files, which hold its newest pages.
_COMPANION_ENDINGS = ("-wal", "-shm", "-journal")

_log = logging.getLogger("coterie")


class SQLite(Database):
    """A connection to the SQLite file at `path`, or with None to a database in memory."""

    KEYED_TABLE = "WITHOUT ROWID"
    # `folded` is our own function, since SQLite's `lower` knows only ASCII.
    HAS_WORD = "instr(folded(id || ' ' || team || ' ' || task), folded(?))"

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._locks = LockFiles(path)
        self._connection: sqlite3.Connection | None = None
        self._is_ready_to_write = False
        super().__init__(str(path or IN_MEMORY), self._locks.holder_token, Inbox(self), SQLiteMemories(self))

    def _connect(self) -> sqlite3.Connection:
        """Return the connection. It is opened on first use, so that it belongs to the store's thread."""
        if self._connection is None:
            if self._path is not None:
                # We create the file ourselves, for its owner alone, since prompts and replies are private.
                with suppress(FileExistsError):
                    os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, PRIVATE_FILE))
            self._connection = sqlite3.connect(self.name, timeout=WRITE_TIMEOUT, isolation_level=None)
            self._connection.create_function("folded", 1, str.casefold, deterministic=True)
        return self._connection

    # Statements

    def execute(self, statement: str, *values: Any) -> Iterable[Any]:
        return self._connect().execute(statement, values)

    def update(self, statement: str, *values: Any) -> int:
        return self._connect().execute(statement, values).rowcount

    def insert(self, statement: str, *values: Any, key: str) -> int | None:
        cursor = self._connect().execute(statement, values)
        return cursor.lastrowid if cursor.rowcount else None

    def execute_many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        self._connect().executemany(statement, rows)

    # Transactions

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if not self._is_ready_to_write:
            self._prepare_to_write()
        with self._locks.writing(), self._connect() as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._connect() as connection:
            connection.execute("BEGIN")
            yield

    def exclusive(self, name: str) -> AbstractContextManager[object]:
        return self._locks.exclusive(name)

    # The database as a whole

    def stored_format(self) -> int:
        try:
            application_id, version, schema_size = self._connect().execute(_SELECT_HEADER).fetchone()
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_NOTADB:
                raise
            raise self._not_a_store() from None
        looks_empty = not (application_id or version or schema_size)
        if looks_empty and not self._is_one_byte_long():
            return 0
        if application_id != APPLICATION_ID:
            raise self._not_a_store()
        self._check_version(version)
        return int(version)

    def set_format(self, version: int) -> None:
        self.execute(f"PRAGMA user_version = {version}")

    def _is_one_byte_long(self) -> bool:
        """Return whether the file has just one byte, which SQLite mistakes for an empty database."""
        return self._path is not None and self._path.stat().st_size == 1

    def _not_a_store(self) -> StoreError:
        return StoreError(f"{self.name} is not a Coterie store, and was left as it is. Name another file.")

    def _prepare_to_write(self) -> None:
        """Make this connection's commits durable, and create or migrate the tables."""
        # This refuses a file that is not ours, before a lock file or a pragma can leave a mark.
        self.is_set_up()
        self._keep_others_out()
        connection = self._connect()
        journal_mode = "WAL" if wal_is_safe() else "TRUNCATE"
        with self._locks.writing():
            connection.execute(f"PRAGMA journal_mode = {journal_mode}")
            connection.execute("PRAGMA synchronous = FULL")
            # On macOS, a plain fsync stops at the drive's cache.
            connection.execute("PRAGMA fullfsync = ON")
            # What is deleted is overwritten with zeros, which not every build of SQLite does by default.
            connection.execute("PRAGMA secure_delete = ON")
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                if not self.is_set_up():
                    for statement in _CREATE_TABLES.split(";"):
                        connection.execute(statement)
                    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                    self.set_format(1)
                migrate(self)
        self._is_ready_to_write = True
        self.memories.finish_migration()

    def empty_log(self) -> bool:
        """Empty the write-ahead log, which has old forms of pages. Return False if a reader prevents that."""
        with self._locks.writing():
            self.execute(f"PRAGMA busy_timeout = {_READER_TIMEOUT_MS}")
            try:
                return not self.scalar("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                self.execute(f"PRAGMA busy_timeout = {WRITE_TIMEOUT * 1000:.0f}")

    def _keep_others_out(self) -> None:
        """Make the store private, in case someone else made the file, as `touch` or a copy does."""
        if self._path is None:
            return
        # The database comes first, since SQLite gives its mode to each companion that it makes.
        for ending in ("", *_COMPANION_ENDINGS):
            path = Path(f"{self._path}{ending}")
            try:
                make_private(path)
            except FileNotFoundError:
                continue
            except OSError as error:
                _log.warning(
                    "Other accounts may read %s, whose mode cannot be set: %s.", path, error.strerror
                )
                return

    def compact(self) -> None:
        # Compacting needs room for a copy. If there is none, new runs can still use the freed pages.
        with self._locks.writing(), suppress(sqlite3.OperationalError):
            self.execute("VACUUM")
            self.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def explain(self, error: Exception) -> str:
        cause = getattr(error, "strerror", None) or error
        code = getattr(error, "sqlite_errorcode", 0) & _PRIMARY_CODE_MASK
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return f"{cause}. Check that the disk has room."
        return f"{cause}."

    def close(self) -> None:
        try:
            if self._connection is not None and self._is_ready_to_write:
                # Closing may checkpoint the write-ahead log, which counts as writing.
                with self._locks.writing():
                    self._connection.close()
        finally:
            if self._connection is not None:
                self._connection.close()
            self._locks.close()

    # The holders of runs

    def is_alive(self, holder: str) -> bool:
        return self._locks.is_alive(holder)

    def announce_holder(self) -> None:
        self._locks.announce_holder()

    def forget_holder(self, holder: str) -> None:
        self._locks.forget_holder(holder)
