"""A store in PostgreSQL, in the schema `coterie`, on one connection that is made again if it is lost."""

from __future__ import annotations

import re
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from itertools import chain, islice
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from coterie._foundation.errors import ConfigError, StoreError
from coterie._foundation.redaction import register_secret
from coterie._store.codec import references
from coterie._store.database import Database
from coterie._store.inbox import PostgresInbox
from coterie._store.migration import migrate
from coterie._store.postgres_memories import PostgresMemories
from coterie._store.records import FORMAT_VERSION

T = TypeVar("T")

# A server that has answered before is given this many seconds to come back.
RECONNECT_TIMEOUT = 30.0
_RETRY_INTERVAL = 0.2
_ROWS_PER_INSERT = 500
# The mark of a reference to a blob of JSON, which may refer to further blobs. See `codec`.
_JSON_BLOB_MARK = "&"

_DEFAULT_OPTIONS = {
    "connect_timeout": 4,
    "keepalives_idle": 10,
    "tcp_user_timeout": 15_000,
    "application_name": "coterie",
}
# The time-out is there so that a process which is frozen within a transaction cannot keep its locks from the
# process that takes over.
_SET_UP_SESSION = """
SET idle_in_transaction_session_timeout = '4s';
SET default_transaction_isolation = 'read committed';
SET client_min_messages = error;
SELECT set_config('search_path', 'coterie, ' || current_setting('search_path'), false)
"""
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
_SELECT_ADVISORY_LOCK = """
SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND classid::int8 = ? AND objid::int8 = ? AND objsubid = 2
"""
# This finds a session of ours, known by its holder's lock, that has a second lock too.
_SELECT_SESSION_WITH_BOTH_LOCKS = """
SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 2 AND granted
AND (classid::int8, objid::int8) IN ((?, ?), (?, ?)) GROUP BY pid HAVING count(*) = 2
"""


class Postgres(Database):
    """A connection to the PostgreSQL database at `url`. Messages call it `name`, which has no password."""

    IS_SHARED = True
    LOCKING = "FOR UPDATE"
    HAS_WORD = "strpos(lower(id COLLATE \"default\" || ' ' || team || ' ' || task), lower(?)) > 0"

    def __init__(self, url: str, name: str) -> None:
        super().__init__(name, secrets.token_hex(8), PostgresInbox(self), PostgresMemories(self))
        self._options = _connection_options(url)
        register_secret(str(self._options.get("password", "")))
        self._connection: psycopg.Connection[Any] | None = None
        self._exclusive_locks: set[str] = set()
        # Those of our exclusive locks that the present connection has not been able to take again.
        self._missing_locks: set[str] = set()
        self._is_up_to_date = False
        self._in_transaction = False
        self._server_has_answered = False

    # The connection

    def _connect(self) -> psycopg.Connection[Any]:
        """Return the connection, making a new one if there is none or it was lost."""
        # Within a transaction, a lost connection must fail the transaction, and is not replaced.
        if self._connection is not None and (self._in_transaction or not self._connection.closed):
            return self._connection
        connection = psycopg.connect(autocommit=True, **self._options)
        self._connection = connection
        connection.execute(_SET_UP_SESSION)
        # The server releases this lock when the connection ends, which shows others that we are gone.
        connection.execute("SELECT pg_advisory_lock_shared(%s::int, %s::int)", _lock_keys(self.holder_token))
        self._missing_locks = {name for name in self._exclusive_locks if not self._try_lock(name)}
        self._server_has_answered = True
        return connection

    def attempt(self, work: Callable[[], T]) -> T:
        """Call `work`, and call it again after a deadlock or a lost connection.

        A restart of the server is waited out, so that replies which have been paid for are not lost.
        """
        deadline = None
        while True:
            try:
                return work()
            except psycopg.Error as error:
                if deadline is None:
                    deadline = time.monotonic() + RECONNECT_TIMEOUT
                is_lost = self._connection is not None and self._connection.closed
                is_transient = is_lost or isinstance(error, psycopg.errors.DeadlockDetected)
                will_retry = is_transient and self._server_has_answered and time.monotonic() < deadline
                if not will_retry:
                    if is_lost:
                        # Until the server is back, later jobs fail at once instead of each waiting as long.
                        self._server_has_answered = False
                    raise
            time.sleep(_RETRY_INTERVAL)

    def explain(self, error: Exception) -> str:
        first_line = str(error).strip().partition("\n")[0].rstrip(".")
        cause = re.sub(r"^connection .*failed: (FATAL: +)?", "", first_line)
        return f"{cause or type(error).__name__}."

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    # Statements

    def execute(self, statement: str, *values: Any) -> list[Any]:
        parameters = [_escape_nul(value) for value in values]
        # psycopg accepts several statements in one text only if the parameters are None.
        cursor = self._connect().execute(statement.replace("?", "%s"), parameters or None)
        if not cursor.description:
            return []
        return [tuple(map(_unescape_nul, row)) for row in cursor.fetchall()]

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
        if self.stored_format() < FORMAT_VERSION:
            self._bring_up_to_date()
        with self.reading():
            yield

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._connect().transaction():
            self._in_transaction = True
            try:
                yield
            finally:
                self._in_transaction = False

    def allow_idling(self) -> None:
        self.execute("SET LOCAL idle_in_transaction_session_timeout = 0")

    @contextmanager
    def exclusive(self, name: str) -> Iterator[None]:
        # The server grants a connection the same lock twice, so we must remember which ones we have.
        if name in self._exclusive_locks:
            raise TimeoutError
        if not self._try_lock(name):
            raise TimeoutError
        self._exclusive_locks.add(name)
        try:
            yield
        finally:
            self._exclusive_locks.discard(name)
            self._missing_locks.discard(name)
            with suppress(psycopg.Error):
                self.execute("SELECT pg_advisory_unlock(?::int, ?::int)", *_lock_keys(name))

    def has_lost(self, name: str) -> bool:
        # Only a statement shows that the connection is lost, and has it made again.
        self.execute("SELECT 1")
        if name not in self._missing_locks:
            return False
        # The server may not have noticed yet that our earlier session is gone, and then that has the lock.
        if self.rows(_SELECT_SESSION_WITH_BOTH_LOCKS, *_lock_keys(name), *_lock_keys(self.holder_token)):
            return False
        if not self._try_lock(name):
            return True
        self._missing_locks.discard(name)
        return False

    def _try_lock(self, name: str) -> bool:
        return bool(self.scalar("SELECT pg_try_advisory_lock(?::int, ?::int)", *_lock_keys(name)))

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

    def lock_schema(self) -> None:
        """Keep other processes from creating tables until this transaction ends."""
        self.execute("SELECT pg_advisory_xact_lock(?::int, ?::int)", *_lock_keys("schema"))

    def _bring_up_to_date(self) -> None:
        with self.reading():
            self.allow_idling()
            self.lock_schema()
            # Another process may have done either part while we waited for the lock.
            if not self.has_table("format"):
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
        return bool(self.rows(_SELECT_ADVISORY_LOCK, *_lock_keys(holder)))

    def record_ticket(self, run_number: int, ticket: float) -> bool:
        update = "UPDATE runs SET ticket = ? WHERE number = ? AND coalesce(ticket, 0) <= ?"
        return self.update(update, ticket, run_number, ticket) > 0

    def lengths(self, ids: Sequence[str]) -> dict[str, int]:
        """Return how many events each of these runs has, by its id."""
        length = "SELECT max(position) + 1 FROM events WHERE run = number"
        return dict(self.rows(f"SELECT id, ({length}) FROM runs WHERE id = ANY(?)", list(ids)))

    def lock_for_removal(self) -> None:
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
            unscanned = [text for blob_hash, text in level.items() if marks[blob_hash] == _JSON_BLOB_MARK]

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
            if blob_hash not in fetched:
                marks[blob_hash] = mark
    return marks


def _connection_options(url: str) -> dict[str, Any]:
    """Return the keywords for `psycopg.connect`, or raise `ConfigError`."""
    before_query = url.partition("://")[2].partition("?")[0]
    credentials = before_query.rpartition("@")[0]
    # With one of these characters unescaped, part of a password would be taken for the host or the database.
    if "@" not in credentials and "/" not in credentials:
        # The driver's error is dropped, since its message may quote the password.
        with suppress(psycopg.Error, ValueError):
            return _DEFAULT_OPTIONS | conninfo_to_dict(url) | {"client_encoding": "utf8"}
    raise ConfigError("The store's URL cannot be read. In a password, write @ as %40, / as %2F and % as %25.")


def _lock_keys(name: str) -> tuple[int, int]:
    """Return the two non-negative 32-bit numbers that identify the advisory lock of this name."""
    digest = sha256(name.encode()).digest()
    return int.from_bytes(digest[:4]) >> 1, int.from_bytes(digest[4:8]) >> 1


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
