"""A store in one SQLite file."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from coterie._foundation.errors import StoreError
from coterie._store.database import Database
from coterie._store.locks import PATIENCE, Locks, wal_is_safe
from coterie._store.records import FORMAT_VERSION
from coterie._store.sqlite_memories import SQLiteMemories

APPLICATION_ID = int.from_bytes(b"Cote")

_TABLES = """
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


class SQLite(Database):
    _HAS_WORD = "instr(folded(id || ' ' || team || ' ' || task), folded(?))"  # SQLite's own folds only ASCII

    def __init__(self, path: Path | None) -> None:
        self._path, self._locks = path, Locks(path)
        super().__init__(str(path or ":memory:"), self._locks.token, SQLiteMemories(self))
        self._connection: sqlite3.Connection | None = None
        self._writable = False

    @property
    def db(self) -> sqlite3.Connection:
        if self._connection is None:
            if self._path:
                with suppress(FileExistsError):  # prompts and replies are private
                    os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
            self._connection = sqlite3.connect(self.name, timeout=PATIENCE, isolation_level=None)
            self._connection.create_function("folded", 1, str.casefold, deterministic=True)
        return self._connection

    def execute(self, statement: str, *values: Any) -> Iterable[Any]:
        return self.db.execute(statement, values)

    def changed(self, statement: str, *values: Any) -> int:
        return self.db.execute(statement, values).rowcount

    def many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        self.db.executemany(statement, rows)

    def is_set_up(self) -> bool:
        """False for an empty file. Raises for one that is not ours, before anything is written to it."""
        try:
            owner, version, tables = self.db.execute(
                "SELECT *, (SELECT count(*) FROM sqlite_master)"
                " FROM pragma_application_id, pragma_user_version"
            ).fetchone()
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_NOTADB:
                raise
            owner, version, tables = -1, 0, 0
        # SQLite takes a file of one byte for an empty database.
        if not (owner or version or tables or (self._path and self._path.stat().st_size == 1)):
            return False
        if owner != APPLICATION_ID:
            raise StoreError(f"{self.name} is not a Coterie store, and was left as it is. Name another file.")
        self._check_version(version)
        return True

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if not self._writable:
            self._set_up()
        with self._locks.writing(), self.db:
            self.db.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self.db:
            self.db.execute("BEGIN")
            yield

    def _set_up(self) -> None:
        self.is_set_up()
        with self._locks.writing():
            self.db.execute(f"PRAGMA journal_mode = {'WAL' if wal_is_safe() else 'TRUNCATE'}")
            self.db.execute("PRAGMA synchronous = FULL")
            self.db.execute("PRAGMA fullfsync = ON")  # on macOS, a plain fsync stops at the drive's cache
            with self.db:
                self.db.execute("BEGIN IMMEDIATE")
                if not self.is_set_up():
                    for statement in _TABLES.split(";"):
                        self.db.execute(statement)
                    self.db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                    self.db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        self._writable = True

    def _announce(self) -> None:
        self._locks.announce()

    def _is_alive(self, holder: str) -> bool:
        return self._locks.is_alive(holder)

    def _forget(self, holder: str) -> None:
        self._locks.forget(holder)

    def exclusive(self, what: str) -> AbstractContextManager[object]:
        return self._locks.exclusive(what)

    def remove(self, ids: Sequence[str]) -> None:
        super().remove(ids)
        # Compacting needs room for a copy. Without it, the freed pages are still there for new runs.
        with self._locks.writing(), suppress(sqlite3.OperationalError):
            self.db.execute("VACUUM")
            self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def explain(self, error: Exception) -> str:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        hint = " Check that the disk has room." if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR) else ""
        return f"{getattr(error, 'strerror', None) or error}.{hint}"

    def close(self) -> None:
        try:
            if self._connection and self._writable:
                with self._locks.writing():  # closing may checkpoint
                    self._connection.close()
        finally:
            if self._connection:
                self._connection.close()
            self._locks.close()
