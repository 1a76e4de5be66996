"""A store in PostgreSQL, in the schema `coterie`."""

from __future__ import annotations

import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import chain, islice
from typing import Any, TypeVar

from psycopg import errors

from coterie._foundation.errors import StoreError
from coterie._store import postgres_purge
from coterie._store.codec import JSON_MARK, TREE_MARK, references
from coterie._store.database import Database
from coterie._store.inbox import PostgresInbox
from coterie._store.migration import migrate
from coterie._store.postgres_connection import Connection
from coterie._store.postgres_grants import carrying_over_grants
from coterie._store.postgres_locks import NamedLocks, key_of_lock
from coterie._store.postgres_memories import PostgresMemories
from coterie._store.postgres_presence import is_alive, lock_keys, read_heartbeat
from coterie._store.records import FORMAT_VERSION

T = TypeVar("T")

_ROWS_PER_INSERT = 500

# These are the tables of format 1, which `migration` adds to. The module `database` says what each holds.
_CREATE_TABLES = """
CREATE TABLE coterie.format AS SELECT 1 AS version;
CREATE TABLE coterie.runs (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, id text COLLATE "C" NOT NULL UNIQUE,
    team text NOT NULL, task text NOT NULL, epoch bigint NOT NULL, holder text, ticket float8,
    status text NOT NULL, started float8 NOT NULL, updated float8,
    calls bigint, input_tokens bigint, output_tokens bigint, cost float8
);
CREATE INDEX ON coterie.runs (id) WHERE status <> 'done';
CREATE TABLE coterie.events (
    run bigint, position bigint, type text NOT NULL, data text NOT NULL, PRIMARY KEY (run, position)
);
CREATE TABLE coterie.blobs (hash text COLLATE "C" PRIMARY KEY, text text NOT NULL);
CREATE TABLE coterie.letters (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, run text NOT NULL, at float8 NOT NULL,
    question text, value text, UNIQUE (run, question)
);
CREATE TABLE coterie.purses (
    name text PRIMARY KEY, cap text, calls bigint NOT NULL, tokens bigint NOT NULL, dollars float8 NOT NULL
);
CREATE TABLE coterie.holds (
    id text PRIMARY KEY, purse text NOT NULL, run bigint NOT NULL, epoch bigint NOT NULL,
    at timestamptz NOT NULL DEFAULT now(), tokens bigint NOT NULL, dollars float8 NOT NULL
)
"""
# ON CONFLICT DO UPDATE would lock every known blob, and so make the runs that share a prompt take turns.
_INSERT_BLOB = """
WITH given (hash, text) AS (VALUES (?, ?)), mended AS (
    UPDATE blobs SET text = given.text FROM given WHERE blobs.hash = given.hash AND blobs.text <> given.text
)
INSERT INTO blobs SELECT * FROM given ON CONFLICT DO NOTHING
"""
_SELECT_COLUMNS = """
SELECT attname FROM pg_attribute WHERE attrelid = to_regclass(?) AND attnum > 0 AND NOT attisdropped
ORDER BY attnum
"""
_SELECT_OWNER = "SELECT tableowner FROM pg_tables WHERE schemaname = 'coterie' AND tablename = 'runs'"


class Postgres(Database):
    """A connection to the PostgreSQL database at `url`. Messages call it `name`, which has no password."""

    IS_SHARED = True
    LOCKING = "FOR UPDATE"
    OWN_NUMBERS = "OVERRIDING SYSTEM VALUE"
    INSERT_BLOB = _INSERT_BLOB

    def __init__(self, url: str, name: str) -> None:
        super().__init__(name, secrets.token_hex(8), PostgresInbox(self), PostgresMemories(self))
        self._url = url
        self._connection = Connection(url, name, self.holder_token)
        self._locks = NamedLocks(self)
        self._is_up_to_date = False

    # The connection

    def attempt(self, work: Callable[[], T]) -> T:
        try:
            result = self._connection.attempt(work)
            self._locks.delete_released()
            return result
        finally:
            if not self.held_epochs and not self._locks.held:
                self._connection.heartbeat.is_needed = False

    @property
    def is_trying_again(self) -> bool:
        return self._connection.is_trying_again

    def connect_again(self) -> Postgres:
        return Postgres(self._url, self.name)

    def explain(self, error: Exception) -> str:
        first_line = str(error).strip().partition("\n")[0].rstrip(".")
        cause = re.sub(r"^connection .*failed: (FATAL: +)?", "", first_line) or type(error).__name__
        if isinstance(error, errors.ReadOnlySqlTransaction):
            return "it is read-only, as a replica is. Name the primary database, and a role that may write."
        if isinstance(error, errors.InsufficientPrivilege):
            return f"{cause}. Name a role that has this right in the schema coterie, or grant it."
        if isinstance(error, errors.UndefinedTable | errors.InvalidSchemaName):
            return f"its tables have been deleted or replaced, or this role may not see them ({cause})."
        if isinstance(error, errors.DataCorrupted | errors.IndexCorrupted):
            return f"it is damaged ({cause}). Restore it from a backup."
        if isinstance(error, errors.ConnectionTimeout):
            return f"{cause}. Check its address, or set PGCONNECT_TIMEOUT to the seconds that it needs."
        if "statement pooling" in cause:
            return (
                "its pooler is in statement mode, which allows no transactions. Use a pool in transaction or "
                "session mode, or the database's direct address."
            )
        if "query_wait_timeout" in cause:
            return "its pooler had no connection to spare. Make the pool larger, or run fewer processes."
        return f"{cause}."

    def close(self) -> None:
        self._locks.abandon()
        self._connection.close()

    # Statements

    def execute(self, statement: str, *values: Any) -> list[Any]:
        parameters = [_escape_nul(value) for value in values]
        rows = self._connection.execute(statement.replace("?", "%s"), parameters)
        return [tuple(map(_unescape_nul, row)) for row in rows]

    def update(self, statement: str, *values: Any) -> int:
        return len(self.execute(f"{statement} RETURNING 1", *values))

    def insert(self, statement: str, *values: Any, key: str) -> int | None:
        rows = self.execute(f"{statement} RETURNING {key}", *values)
        return int(rows[0][0]) if rows else None

    def execute_many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        """Run a statement for each row of values. An INSERT is widened to take many rows at a time.

        psycopg's `executemany` uses a pipeline, in which a frozen process never counts as idle, and so keeps
        its locks.
        """
        match = re.search(r"(?<=VALUES )\([^()]*\)", statement)
        if match is None:
            for row in rows:
                self.execute(statement, *row)
            return
        placeholders = match[0]
        remaining = iter(rows)
        while chunk := list(islice(remaining, _ROWS_PER_INSERT)):
            widened = statement.replace(placeholders, ", ".join([placeholders] * len(chunk)))
            self.execute(widened, *chain.from_iterable(chunk))

    # Transactions

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._bring_up_to_date()
        with self.reading():
            yield

    def reading(self) -> AbstractContextManager[None]:
        return self._connection.transaction()

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        with self._connection.repeatable_reads(), self.reading():
            self.allow_idling()
            yield

    def stream(self, select: str, rows_per_fetch: int) -> Iterator[Any]:
        self.execute(f"DECLARE streamed NO SCROLL CURSOR FOR {select}")
        while rows := self.execute(f"FETCH {rows_per_fetch} FROM streamed"):
            yield from rows
        self.execute("CLOSE streamed")

    def allow_idling(self) -> None:
        # The server's keepalives reach only a pooler, so there a time-out must still end a dead host's locks.
        timeout = "10min" if self._connection.is_pooled else "0"
        self.execute(f"SET LOCAL idle_in_transaction_session_timeout = '{timeout}'")

    def exclusive(self, name: str) -> AbstractContextManager[None]:
        # Nobody sees the row of a lock that begins and ends within a transaction. They wait for its end.
        if not self._connection.in_transaction:
            self.announce_holder()
        return self._locks.exclusive(name)

    def has_lost(self, name: str) -> bool:
        return self._locks.has_lost(name)

    # The schema

    def stored_format(self) -> int:
        if self._is_up_to_date:
            return FORMAT_VERSION
        if not self.has_table("format"):
            return 0
        version: int = self.scalar("SELECT version FROM coterie.format")
        self._check_version(version)
        self._is_up_to_date = version == FORMAT_VERSION
        return version

    def set_format(self, version: int) -> None:
        self.execute("UPDATE coterie.format SET version = ?", version)

    def has_table(self, name: str) -> bool:
        """Return whether our schema has a table of this name."""
        return bool(self.rows("SELECT 1 FROM pg_tables WHERE schemaname = 'coterie' AND tablename = ?", name))

    def columns(self, table: str) -> list[str]:
        return [name for (name,) in self.rows(_SELECT_COLUMNS, f"coterie.{table}")]

    def last_number(self, table: str, column: str) -> int:
        sequence = self.scalar("SELECT pg_get_serial_sequence(?, ?)", f"coterie.{table}", column)
        # This is NULL for a role that may not read the sequence.
        select = "SELECT last_value FROM pg_sequences WHERE schemaname || '.' || sequencename = ?"
        return int(self.scalar(select, sequence) or 0)

    def set_last_number(self, table: str, column: str, number: int) -> None:
        self.execute("SELECT setval(pg_get_serial_sequence(?, ?), ?)", f"coterie.{table}", column, number)

    def may_purge(self) -> bool:
        return postgres_purge.may_purge(self)

    def purge(self, tables: Sequence[str]) -> bool:
        return postgres_purge.purge(self, filter(self.has_table, tables))

    def lock_schema(self) -> None:
        """Keep other processes from creating tables until this transaction ends."""
        self.execute("SELECT pg_advisory_xact_lock(?::int, ?::int)", *lock_keys("schema"))

    def _bring_up_to_date(self) -> None:
        version = self.stored_format()
        if version == FORMAT_VERSION:
            return
        try:
            self._create_or_migrate()
        except errors.InsufficientPrivilege:
            if version == 0:
                raise
            raise StoreError(
                f"The store {self.name} was written by an earlier Coterie, and this role may not migrate it. "
                f"The owner of its tables, {self.scalar(_SELECT_OWNER)}, must first run `coterie migrate "
                "--store URL` under that role, which needs CREATE on the schema. Others keep their rights."
            ) from None

    def _create_or_migrate(self) -> None:
        with self.reading():
            self.allow_idling()
            self.lock_schema()
            # Another process may have done either part while we waited for the lock.
            if self.has_table("format"):
                with carrying_over_grants(self):
                    migrate(self)
            else:
                self._create_tables()
                migrate(self)

    def _create_tables(self) -> None:
        # "IF NOT EXISTS" would need the right to create a schema even when there is one.
        if not self.rows("SELECT 1 FROM pg_namespace WHERE nspname = 'coterie'"):
            self.execute("CREATE SCHEMA coterie")
        if self.rows("SELECT 1 FROM pg_tables WHERE schemaname = 'coterie'"):
            raise StoreError(f"The schema coterie in {self.name} is not ours, and was left as it is.")
        self.execute(_CREATE_TABLES)

    # Runs and their blobs

    def is_alive(self, holder: str) -> bool:
        return is_alive(self, holder)

    def announce_holder(self) -> None:
        # The transaction that takes a run or a lock will also write our heartbeat, which needs its table.
        self._bring_up_to_date()
        self._connection.heartbeat.is_needed = True

    def keep_alive(self) -> None:
        self._connection.keep_alive()

    def heartbeat_of_run(self, id: str) -> float | None:
        return self._heartbeat_of_other("SELECT holder FROM runs WHERE id = ?", id)

    def heartbeat_of_lock(self, name: str) -> float | None:
        return self._heartbeat_of_other("SELECT holder FROM locks WHERE name = ?", key_of_lock(name))

    def _heartbeat_of_other(self, select_holder: str, key: str) -> float | None:
        if self.stored_format() < FORMAT_VERSION:
            return None
        for (holder,) in self.rows(select_holder, key):
            if holder and holder != self.holder_token:
                return read_heartbeat(self, holder)
        return None

    def record_ticket(self, run_number: int, ticket: float) -> bool:
        update = "UPDATE runs SET ticket = ? WHERE number = ? AND coalesce(ticket, 0) <= ?"
        return self.update(update, ticket, run_number, ticket) > 0

    def lengths(self, ids: Sequence[str]) -> dict[str, int]:
        """Return how many events each of these runs has, by its id."""
        length = "SELECT max(position) + 1 FROM events WHERE run = number"
        return dict(self.rows(f"SELECT id, ({length}) FROM runs WHERE id = ANY(?)", list(ids)))

    def keep_writers_out(self) -> None:
        self.allow_idling()
        self.execute("LOCK runs, blobs IN EXCLUSIVE MODE")

    def blob_reader(self, packed_events: list[str]) -> Callable[[str], str]:
        """Fetch the events' blobs ahead, with one round trip for each level of references, not each blob."""
        self.allow_idling()
        fetched: dict[str, str] = {}
        unscanned = packed_events
        while marks := _missing_blobs(unscanned, fetched):
            level = dict(self.rows("SELECT hash, text FROM blobs WHERE hash = ANY(?)", list(marks)))
            fetched.update(level)
            unscanned = [text for blob_hash, text in level.items() if marks[blob_hash] == JSON_MARK]

        def read_blob(blob_hash: str) -> str:
            if blob_hash in fetched:
                return fetched[blob_hash]
            return self.read_blob(blob_hash)

        return read_blob


def _missing_blobs(texts: list[str], fetched: dict[str, str]) -> dict[str, str]:
    """Return the mark of each reference in these texts, by its hash, unless its blob has been fetched."""
    marks = {}
    for text in texts:
        for mark, blob_hash in references(text):
            if blob_hash not in fetched and mark != TREE_MARK:
                marks[blob_hash] = mark
    return marks


# PostgreSQL's text cannot hold NUL. We store it as this code point, which Unicode leaves unused, and a "0".
# The code point itself is stored with a "1" after it.
_ESCAPE = "\ufdd0"
_ESCAPED_NUL = _ESCAPE + "0"
_ESCAPED_ESCAPE = _ESCAPE + "1"


def _escape_nul(value: Any) -> Any:
    if type(value) is not str:
        return value
    return value.replace(_ESCAPE, _ESCAPED_ESCAPE).replace("\0", _ESCAPED_NUL)


def _unescape_nul(value: Any) -> Any:
    if type(value) is not str or _ESCAPE not in value:
        return value
    return value.replace(_ESCAPED_NUL, "\0").replace(_ESCAPED_ESCAPE, _ESCAPE)
