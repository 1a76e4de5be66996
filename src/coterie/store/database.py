"""A store's SQLite file and its SQL. All of this runs on the store's one thread."""

from __future__ import annotations

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import StoreError
from ..events import Event
from ..usage import Usage
from .codec import Unpacker, reachable
from .locks import PATIENCE, Locks, wal_is_safe
from .protocol import FORMAT_VERSION, Batch, Lease, Letter, Listing

APPLICATION_ID = int.from_bytes(b"Cote")

_TABLES = """
CREATE TABLE runs (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, team TEXT NOT NULL, task TEXT NOT NULL,
    epoch INTEGER NOT NULL, holder TEXT, status TEXT NOT NULL, started REAL NOT NULL, updated REAL,
    calls INTEGER, input_tokens INTEGER, output_tokens INTEGER, cost REAL
);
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


class Database:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._name = str(path or ":memory:")
        self._locks = Locks(path)
        self._held: set[str] = set()
        self._connection: sqlite3.Connection | None = None
        self._writable = False

    @property
    def db(self) -> sqlite3.Connection:
        if self._connection is None:
            if self._path:
                with suppress(FileExistsError):  # prompts and replies are private
                    os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
            self._connection = sqlite3.connect(self._name, timeout=PATIENCE, isolation_level=None)
        return self._connection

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
            raise StoreError(
                f"{self._name} is not a Coterie store, and was left as it is. Name another file."
            )
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{self._name} was written by a newer Coterie (format {version}; this one reads up to "
                f"{FORMAT_VERSION}), and was left as it is. Upgrade Coterie to open it."
            )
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

    def create(self, id: str, team: str, task: str, first: Batch) -> Lease | None:
        with self.transaction():
            self._locks.announce()
            added = self.db.execute(
                "INSERT OR IGNORE INTO runs (id, team, task, epoch, holder, status, started)"
                " VALUES (?, ?, ?, 1, ?, 'running', ?)",
                (id, team, task, self._locks.token, first.at),
            )
            if not added.rowcount:
                return None
            lease = Lease(id, added.lastrowid or 0, 1)
            self.append(lease, first)
        self._held.add(id)
        return lease

    def acquire(self, id: str) -> Lease:
        with self.transaction():
            self._locks.announce()
            row = self.db.execute("SELECT number, epoch, holder FROM runs WHERE id = ?", (id,)).fetchone()
            if row is None:
                raise StoreError(f"Run {id} is no longer in {self._name}.")
            number, epoch, holder = row
            if self._is_held(id, holder):
                raise StoreError(f"Run {id} is being run right now. Wait for it, or cancel it.")
            # A request to cancel was meant for the last holder.
            self.db.execute("DELETE FROM letters WHERE run = ? AND question IS NULL", (id,))
            if holder and holder != self._locks.token:
                self._locks.forget(holder)
            self.db.execute(
                "UPDATE runs SET epoch = ?, holder = ? WHERE number = ?",
                (epoch + 1, self._locks.token, number),
            )
        self._held.add(id)
        return Lease(id, number, epoch + 1)

    def _is_held(self, id: str, holder: str | None) -> bool:
        return (
            id in self._held if holder == self._locks.token else bool(holder and self._locks.is_alive(holder))
        )

    def append(self, lease: Lease, batch: Batch) -> StoreError | None:
        """Within a transaction. A fenced writer gets an error back, and the others in it are unharmed."""
        usage, token = batch.usage, self._locks.token
        mine = self.db.execute(
            "UPDATE runs SET holder = ?, status = ?, updated = ?, calls = ?, input_tokens = ?,"
            " output_tokens = ?, cost = ? WHERE number = ? AND epoch = ? AND holder = ?",
            (
                *(token if batch.status == "running" else None, batch.status, batch.at),
                *(usage.calls, usage.input_tokens, usage.output_tokens, usage.cost),
                *(lease.number, lease.epoch, token),
            ),
        )
        if not mine.rowcount:
            return StoreError(f"Run {lease.id} was taken over or removed by another process.")
        if batch.taken:
            self.db.executemany("DELETE FROM letters WHERE number = ?", [(each,) for each in batch.taken])
        self.db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", batch.blobs)
        self.db.executemany(
            "INSERT INTO events VALUES (?, ?, ?, ?)", [(lease.number, *row) for row in batch.rows]
        )
        return None

    def release(self, lease: Lease) -> None:
        self._held.discard(lease.id)
        mine = "number = ? AND epoch = ? AND holder = ?", (lease.number, lease.epoch, self._locks.token)
        if self.db.execute(f"SELECT 1 FROM runs WHERE {mine[0]}", mine[1]).fetchone():
            with self.transaction():
                self.db.execute(f"UPDATE runs SET holder = NULL WHERE {mine[0]}", mine[1])

    def post(self, id: str, letter: Letter) -> bool:
        with self.transaction():
            row = id, letter.at, letter.question, json.dumps(letter.value)
            insert = "INSERT OR IGNORE INTO letters (run, at, question, value) VALUES (?, ?, ?, ?)"
            return bool(self.db.execute(insert, row).rowcount)

    def letters(self, id: str | None, after: int = 0) -> list[tuple[str, Letter]]:
        """Those of one run, or of all."""
        if not self._writable and not self.is_set_up():
            return []
        rows = self.db.execute(
            f"SELECT run, at, question, value, number FROM letters WHERE {'run = ?' if id else 'number > ?'}"
            " ORDER BY number",
            (id or after,),
        )
        return [
            (run, Letter(at, question, json.loads(value), number))
            for run, at, question, value, number in rows
        ]

    def remove(self, ids: Sequence[str]) -> None:
        with self.transaction():
            for id in ids:
                for number, holder in self.db.execute(
                    "SELECT number, holder FROM runs WHERE id = ?", (id,)
                ).fetchall():
                    if self._is_held(id, holder):
                        raise StoreError(f"Run {id} is being run right now. Cancel it first.")
                    self._locks.forget(holder if holder and holder != self._locks.token else "")
                    self.db.execute("DELETE FROM events WHERE run = ?", (number,))
                    self.db.execute("DELETE FROM letters WHERE run = ?", (id,))
                    self.db.execute("DELETE FROM runs WHERE number = ?", (number,))
            used = reachable((data for (data,) in self.db.execute("SELECT data FROM events")), self._blob)
            unused = [row for row in self.db.execute("SELECT hash FROM blobs") if row[0] not in used]
            self.db.executemany("DELETE FROM blobs WHERE hash = ?", unused)
        # Compacting needs room for a copy. Without it, the freed pages are still there for new runs.
        with self._locks.writing(), suppress(sqlite3.OperationalError):
            self.db.execute("VACUUM")
            self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def read(self, id: str, start: int, stop: int | None) -> list[Event]:
        if not self.is_set_up():
            return []
        unpacker = Unpacker(self._blob)
        with self.reading():
            rows = self.db.execute(
                "SELECT type, data FROM events WHERE run = (SELECT number FROM runs WHERE id = ?)"
                " AND position >= ? AND position < ? ORDER BY position",
                (id, start, 2**62 if stop is None else stop),
            ).fetchall()
            try:
                return [unpacker.unpack(kind, data) for kind, data in rows]
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
                raise StoreError(f"Run {id} in {self._name} is damaged: {error!r}.") from None

    def _blob(self, key: str) -> str:
        row = self.db.execute("SELECT text FROM blobs WHERE hash = ?", (key,)).fetchone()
        if row is None:
            raise LookupError(f"no blob {key}")
        return str(row[0])

    def runs(self, prefix: str, limit: int, skip: int, words: Sequence[str], status: str) -> list[Listing]:
        if not self.is_set_up():
            return []
        tests = [("id >= ?", prefix), ("id < ?", prefix + "\U0010ffff")] if prefix else []
        tests += [("status = ?", status)] if status else []
        if words:  # SQLite's own folding knows only ASCII
            self.db.create_function("folded", 1, str.casefold, deterministic=True)
            tests += [
                ("instr(folded(id || ' ' || team || ' ' || task), ?)", each.casefold()) for each in words
            ]
        where = " AND ".join([test for test, _ in tests]) or "1"
        rows = self.db.execute(
            "SELECT id, team, task, status, holder, started, updated,"
            f" calls, input_tokens, output_tokens, cost FROM runs WHERE {where}"
            f" ORDER BY {'id' if prefix else 'number DESC'} LIMIT ? OFFSET ?",
            (*(value for _, value in tests), limit, skip),
        ).fetchall()
        listings = []
        for id, team, task, status, holder, started, updated, *usage in rows:
            if status == "running" and not self._is_held(id, holder):
                status = "crashed"
            listings.append(Listing(id, team, task, status, started, updated, Usage(*usage)))
        return listings

    def close(self) -> None:
        try:
            if self._connection and self._writable:
                with self._locks.writing():  # closing may checkpoint
                    self._connection.close()
        finally:
            if self._connection:
                self._connection.close()
            self._locks.close()
