"""A store in one SQLite file, or in memory."""

from __future__ import annotations

import logging
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from coterie._foundation.errors import StoreError
from coterie._foundation.private_files import make_private
from coterie._store.damage import StoreLost
from coterie._store.database import Database
from coterie._store.inbox import Inbox
from coterie._store.locks import WRITE_TIMEOUT, LockFiles, wal_is_safe
from coterie._store.migration import migrate
from coterie._store.sqlite_file import FileState, StoreFile
from coterie._store.sqlite_memories import SQLiteMemories

T = TypeVar("T")

# Every statement works on this version, which is the one in RHEL 9 and Debian 11.
OLDEST_VERSION = (3, 34, 0)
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
# Every writer waits while the file is rewritten, which takes about a second for this many bytes.
_MAX_BYTES_TO_SHRINK = 64 * 2**20
# The endings that SQLite adds to a database's name for its other files, which hold its newest pages.
_COMPANION_ENDINGS = ("-wal", "-shm", "-journal")
# A read-only store that another process keeps changing is read at most this many times for one job.
_MAX_READS = 5
# SQLite reports these kinds of damage without the code that it has for damage.
_SIGNS_OF_DAMAGE = re.compile("no such (column|table)|table .* has|unsupported file")
_DAMAGE = "it is damaged, or cut short. Restore it from a backup, or name another file."

_log = logging.getLogger("coterie")


class SQLite(Database):
    """A connection to the SQLite file at `path`, or with None to a database in memory."""

    KEYED_TABLE = "WITHOUT ROWID"
    INSERT_BLOB = (
        "INSERT INTO blobs VALUES (?, ?) "
        "ON CONFLICT (hash) DO UPDATE SET text = excluded.text WHERE text IS NOT excluded.text"
    )

    def __init__(self, path: Path | None) -> None:
        _check_library_version()
        self._path = path
        self._file = StoreFile(path) if path else None
        # The file's state after our last write, and why we may write no more, if it has been taken from us.
        self._last_state: FileState | None = None
        self._loss: str | None = None
        self._locks = LockFiles(path)
        self._connection: sqlite3.Connection | None = None
        self._is_ready_to_write = False
        super().__init__(str(path or IN_MEMORY), self._locks.holder_token, Inbox(self), SQLiteMemories(self))

    def _connect(self) -> sqlite3.Connection:
        """Return the connection. It is opened on first use, so that it belongs to the store's thread."""
        if self._connection is None:
            if self._file is None:
                self._connection = sqlite3.connect(IN_MEMORY, isolation_level=None)
            else:
                self._connection = self._file.connect()
            # A damaged text then raises `UnicodeDecodeError`, unlike damage to the file as a whole.
            self._connection.text_factory = bytes.decode
        return self._connection

    def attempt(self, work: Callable[[], T]) -> T:
        """Call `work`, and call it again if a read-only store was changed meanwhile.

        A reader of such a store may have no locks, while another account writes to it.
        """
        file = self._file
        if file is None or (self._connection is not None and not file.is_read_only):
            return work()
        for _ in range(_MAX_READS - 1):
            before = file.state()
            try:
                result = self._work_on_fresh_pages(file, work)
            except Exception:
                if not file.is_read_only or file.state() == before:
                    raise
            else:
                if not file.is_read_only or file.state() == before:
                    return result
        return self._work_on_fresh_pages(file, work)

    def _work_on_fresh_pages(self, file: StoreFile, work: Callable[[], T]) -> T:
        try:
            return work()
        finally:
            # A connection without locks would never see a later write.
            if file.is_read_only and self._connection is not None:
                self._connection.close()
                self._connection = None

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

    @contextmanager
    def reading_past_damage(self) -> Iterator[None]:
        connection = self._connect()
        connection.text_factory = partial(bytes.decode, errors="replace")
        try:
            yield
        finally:
            connection.text_factory = bytes.decode

    # Transactions

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._prepare_to_write()
        with self._writing(), self._connect() as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._connect() as connection:
            connection.execute("BEGIN")
            yield

    def exclusive(self, name: str) -> AbstractContextManager[object]:
        self._refuse_if_read_only()
        return self._locks.exclusive(name)

    # Guarding the file

    def _is_read_only(self) -> bool:
        self._connect()
        return self._file is not None and self._file.is_read_only

    def _refuse_if_read_only(self) -> None:
        if self._is_read_only():
            raise StoreError(
                f"The store {self.name} is read-only, so its runs can only be listed, shown and replayed. "
                "Make the file and its folder writable, or use a copy that is."
            )

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Be the only writer, of a file that is still the store."""
        with self._locks.writing():
            self._refuse_if_lost()
            try:
                yield
            finally:
                state = self._file.state() if self._file else None
                if state != self._last_state:
                    self._last_state = state
                    self._locks.write_stamp(repr(state))

    def _refuse_if_lost(self) -> None:
        if self._file is not None and self._loss is None:
            self._loss = self._find_loss(self._file)
        if self._loss is not None:
            raise StoreLost(
                f"The store {self.name} {self._loss} while it was in use, so nothing more can be recorded. "
                "Stop every program that uses it, and then start again."
            )

    def _find_loss(self, file: StoreFile) -> str | None:
        """Return what has become of the file, if what we write would not be found in it."""
        state = file.state()
        if not file.is_ours(state):
            self._empty_orphaned_log(file)
            return "was deleted or moved" if state is None else "was replaced"
        if not file.has_our_log():
            return "lost its file of recent writes (-wal)"
        # Coterie's writers stamp each state that they leave, so any other is the work of another program.
        is_known = self._last_state in (None, state) or self._locks.has_stamp(repr(state))
        if not is_known and not self._is_intact(file):
            return "was overwritten or damaged"
        return None

    def _empty_orphaned_log(self, file: StoreFile) -> None:
        """Move our log's pages to the file that we opened, or SQLite would apply them to its successor."""
        if self._is_ready_to_write and file.has_our_log():
            with suppress(sqlite3.Error):
                self.rows("PRAGMA wal_checkpoint(TRUNCATE)")

    def _is_intact(self, file: StoreFile) -> bool:
        """Return whether the file's pages fit together, and belong with our log. This reads them all."""
        try:
            # Without this, the pages in the cache would be checked, and not those in the file.
            self.rows("PRAGMA shrink_memory")
            for number, id in file.newest_run_without_log():
                if not self.rows("SELECT 1 FROM runs WHERE number = ? AND id = ?", number, id):
                    return False
            return bool(self.scalar("PRAGMA integrity_check(1)") == "ok")
        except sqlite3.DatabaseError as error:
            if _is_damage(error):
                return False
            raise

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
        if version < 1 or self._ends_within_a_page():
            raise StoreError(f"Cannot use the store {self.name}: {_DAMAGE}")
        return int(version)

    def set_format(self, version: int) -> None:
        self.execute(f"PRAGMA user_version = {version}")

    def columns(self, table: str) -> list[str]:
        return [name for (name,) in self.rows("SELECT name FROM pragma_table_info(?)", table)]

    def last_number(self, table: str, column: str) -> int:
        return int(self.scalar("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = ?", table))

    def set_last_number(self, table: str, column: str, number: int) -> None:
        self.execute("DELETE FROM sqlite_sequence WHERE name = ?", table)
        self.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", table, number)

    def connect_again(self) -> SQLite | None:
        return SQLite(self._path) if self._path else None

    def copy_to(self, path: Path) -> SQLite:
        """Copy the database as it is at one time to a new file, and return a connection to that."""
        copy = SQLite(path)
        self._connect().backup(copy._connect())
        return copy

    def _is_one_byte_long(self) -> bool:
        """Return whether the file has just one byte, which SQLite mistakes for an empty database."""
        return self._path is not None and self._path.stat().st_size == 1

    def _ends_within_a_page(self) -> bool:
        """Return whether the file was cut within its last page, which SQLite would fill with zeros."""
        return not self._is_ready_to_write and self._file is not None and self._file.is_cut()

    def _not_a_store(self) -> StoreError:
        return StoreError(
            f"{self.name} is not a Coterie store, or its beginning is damaged. It was left as it is. "
            "Name another file."
        )

    def _prepare_to_write(self) -> None:
        """Make this connection's commits durable, and create or migrate the tables, unless that is done."""
        if self._is_ready_to_write:
            return
        self._refuse_if_read_only()
        self._refuse_if_lost()
        # This refuses a file that is not ours, before a lock file or a pragma can leave a mark.
        self.is_set_up()
        self._keep_others_out()
        self._locks.announce_writer()
        connection = self._connect()
        journal_mode = "WAL" if wal_is_safe() else "TRUNCATE"
        with self._writing():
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
            if self._file is not None:
                self._file.remember_log()
        self._is_ready_to_write = True
        self.memories.finish_migration()

    def empty_log(self) -> bool:
        """Empty the write-ahead log, which has old forms of pages. Return False if a reader prevents that."""
        self._refuse_if_read_only()
        with self._writing():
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

    def shrink(self) -> None:
        pages_in_use = self.scalar("PRAGMA page_count") - self.scalar("PRAGMA freelist_count")
        # Otherwise, as when the disk has no room for a copy, new runs use the freed pages.
        if pages_in_use * self.scalar("PRAGMA page_size") <= _MAX_BYTES_TO_SHRINK:
            self._rewrite()
        self.empty_log()

    def purge(self, tables: Sequence[str]) -> bool:
        return self._rewrite() and self.empty_log()

    def _rewrite(self) -> bool:
        """Write the whole file afresh. Return False if that fails, as for lack of room."""
        self._refuse_if_read_only()
        with self._writing():
            self._locks.ask_for_patience()
            self._last_state = None  # The request is withdrawn by the next stamp.
            try:
                self.execute("VACUUM")
            except sqlite3.OperationalError:
                return False
        return True

    def explain(self, error: Exception) -> str:
        cause = getattr(error, "strerror", None) or error
        code = _primary_code(error)
        if _is_damage(error):
            # The driver's message is dropped, since it may quote what is stored.
            return _DAMAGE
        if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            return f"{cause}. Check your rights to it, to its folder and to the files named after it."
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return f"{cause}. Check that the disk has room."
        return f"{cause}."

    def close(self) -> None:
        try:
            if self._connection is not None and self._is_ready_to_write:
                # Closing may checkpoint the write-ahead log, which counts as writing.
                with self._locks.writing():
                    if self._file is not None and not self._file.is_ours(self._file.state()):
                        self._empty_orphaned_log(self._file)
                    self._disconnect()
        finally:
            self._disconnect()
            self._locks.close()

    def _disconnect(self) -> None:
        """Close the connection, and leave the log alone if another process writes to it.

        SQLite deletes the log if it finds no other connection's lock. But a process loses those locks when it
        closes any descriptor of the file, as a step does that copies or archives the working folder.
        """
        connection = self._connection
        if connection is None:
            return
        self._connection = None
        self._locks.withdraw_writer()
        if self._file is not None and not self._file.is_read_only and self._locks.has_writer():
            self._file.close_and_keep_log(connection)
        else:
            connection.close()

    # The holders of runs

    def is_alive(self, holder: str) -> bool:
        return self._locks.is_alive(holder)

    def announce_holder(self) -> None:
        self._prepare_to_write()
        self._locks.announce_holder()

    def forget_holder(self, holder: str) -> None:
        self._locks.forget_holder(holder)


def _check_library_version() -> None:
    if sqlite3.sqlite_version_info < OLDEST_VERSION:
        oldest = ".".join(map(str, OLDEST_VERSION))
        raise StoreError(
            f"Coterie needs SQLite {oldest} or newer, and this Python has {sqlite3.sqlite_version}. Use a "
            "Python that brings its own, as those of uv and conda do, or a PostgreSQL store."
        )


def _primary_code(error: Exception) -> int:
    return (getattr(error, "sqlite_errorcode", None) or 0) & _PRIMARY_CODE_MASK


def _is_damage(error: Exception) -> bool:
    if _primary_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return True
    # This is from a damaged text, or from a message of SQLite's that quotes a damaged name.
    if isinstance(error, UnicodeDecodeError):
        return True
    return isinstance(error, sqlite3.Error) and bool(_SIGNS_OF_DAMAGE.match(str(error)))
