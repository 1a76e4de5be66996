"""A store in PostgreSQL, in the schema `coterie`, on one connection that is made again if it is lost."""

from __future__ import annotations

import re
import secrets
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from itertools import islice
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from coterie._foundation.errors import ConfigError, StoreError
from coterie._foundation.redaction import register_secret
from coterie._store.codec import references
from coterie._store.database import Database
from coterie._store.postgres_memories import PostgresMemories
from coterie._store.records import FORMAT_VERSION, InboxMessage

T = TypeVar("T")

PATIENCE = 30.0  # seconds for a server that has answered before to come back
_DEFAULTS = {
    "connect_timeout": 4,
    "keepalives_idle": 10,
    "tcp_user_timeout": 15_000,
    "application_name": "coterie",
}
# A process that is frozen within a transaction must not keep its locks from the one that takes over.
_SESSION = """
SET idle_in_transaction_session_timeout = '4s';
SET default_transaction_isolation = 'read committed';
SET client_min_messages = error;
SELECT set_config('search_path', 'coterie, ' || current_setting('search_path'), false)
"""
_TABLES = f"""
CREATE TABLE coterie.format AS SELECT {FORMAT_VERSION} AS version;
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
_ESCAPED = re.compile("\ufdd0([01])")


class Postgres(Database):
    LOCKING = "FOR UPDATE"
    _HAS_WORD = "strpos(lower(id COLLATE \"default\" || ' ' || team || ' ' || task), lower(?)) > 0"

    def __init__(self, url: str, name: str) -> None:
        super().__init__(name, secrets.token_hex(8), PostgresMemories(self))
        try:
            self._options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "utf8"}
        except (psycopg.Error, ValueError):  # whose message may quote the password
            self._options = {}
        if not self._options or re.search(
            "[@/]", url.partition("://")[2].partition("?")[0].rpartition("@")[0]
        ):
            raise ConfigError(
                "The store's URL cannot be read. In a password, write @ as %40, / as %2F and % as %25."
            )
        register_secret(str(self._options.get("password", "")))
        self._connection: psycopg.Connection[Any] | None = None
        self._exclusive: set[str] = set()
        self._is_there = self._is_within = self._has_answered = False

    @property
    def db(self) -> psycopg.Connection[Any]:
        # Within a transaction, a lost connection must fail it and not be replaced.
        if self._connection is None or (self._connection.closed and not self._is_within):
            made = self._connection = psycopg.connect(autocommit=True, **self._options)
            made.execute(_SESSION)
            # The server lets go of this when the connection ends, which shows others that we are gone.
            made.execute("SELECT pg_advisory_lock_shared(%s::int, %s::int)", _keys(self._token))
            for what in self._exclusive:
                made.execute("SELECT pg_try_advisory_lock(%s::int, %s::int)", _keys(what))
            self._has_answered = True
        return self._connection

    def attempt(self, work: Callable[[], T]) -> T:
        """A restart of the server is waited out, so that replies which are paid for are not lost."""
        deadline = 0.0
        while True:
            try:
                return work()
            except psycopg.Error as error:
                is_lost = self._connection is not None and self._connection.closed
                deadline = deadline or time.monotonic() + PATIENCE
                passing = is_lost or isinstance(error, psycopg.errors.DeadlockDetected)
                if not (self._has_answered and passing and time.monotonic() < deadline):
                    self._has_answered = self._has_answered and not is_lost  # or each job would wait as long
                    raise
            time.sleep(0.2)

    def execute(self, statement: str, *values: Any) -> list[Any]:
        cursor = self.db.execute(statement.replace("?", "%s"), [*map(_escaped, values)] or None)
        return [tuple(map(_unescaped, row)) for row in cursor.fetchall()] if cursor.description else []

    def changed(self, statement: str, *values: Any) -> int:
        return len(self.execute(f"{statement} RETURNING 1", *values))

    def many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        """Not in psycopg's pipeline, where a frozen process is never idle, and keeps its locks."""
        one, rest = re.search(r"(?<=VALUES )\([^()]*\)", statement), iter(rows)
        while some := [*islice(rest, 500 if one else 1)]:
            whole = statement.replace(one[0], ", ".join([one[0]] * len(some))) if one else statement
            self.execute(whole, *(value for row in some for value in row))

    def has_table(self, name: str) -> bool:
        return bool(self.rows("SELECT 1 FROM pg_tables WHERE schemaname = 'coterie' AND tablename = ?", name))

    def is_set_up(self) -> bool:
        if not self._is_there and self.has_table("format"):
            self._check_version(self.rows("SELECT version FROM coterie.format")[0][0])
            self._is_there = True
        return self._is_there

    def lock_schema(self) -> None:
        self.rows("SELECT pg_advisory_xact_lock(?::int, ?::int)", *_keys("schema"))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if not self.is_set_up():
            with self.reading():
                self.lock_schema()
                if not self.has_table("format"):
                    # Even "if not exists" needs the right to make one.
                    if not self.rows("SELECT 1 FROM pg_namespace WHERE nspname = 'coterie'"):
                        self.rows("CREATE SCHEMA coterie")
                    if self.rows("SELECT 1 FROM pg_tables WHERE schemaname = 'coterie'"):
                        raise StoreError(
                            f"The schema coterie in {self.name} is not ours, and was left as it is."
                        )
                    self.rows(_TABLES)
        with self.reading():
            yield

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self.db.transaction():
            self._is_within = True
            try:
                yield
            finally:
                self._is_within = False

    @contextmanager
    def exclusive(self, what: str) -> Iterator[None]:
        if (
            what in self._exclusive
            or not self.rows("SELECT pg_try_advisory_lock(?::int, ?::int)", *_keys(what))[0][0]
        ):
            raise TimeoutError
        self._exclusive.add(what)
        try:
            yield
        finally:
            self._exclusive.discard(what)
            with suppress(psycopg.Error):
                self.rows("SELECT pg_advisory_unlock(?::int, ?::int)", *_keys(what))

    def _is_alive(self, holder: str) -> bool:
        held = "locktype = 'advisory' AND classid::int8 = ? AND objid::int8 = ? AND objsubid = 2"
        return bool(self.rows(f"SELECT 1 FROM pg_locks WHERE {held}", *_keys(holder)))

    def _outranks(self, number: int, ticket: float) -> bool:
        update = "UPDATE runs SET ticket = ? WHERE number = ? AND coalesce(ticket, 0) <= ? RETURNING 1"
        return bool(self.rows(update, ticket, number, ticket))

    def fresh_letters(self, ids: Collection[str], seen: set[int]) -> list[tuple[str, InboxMessage]]:
        """Numbers are not committed in order here, so all that wait are looked at."""
        found, before = self.letters("run = ANY(?)", [*ids]), {*seen}
        seen.clear()
        seen.update(letter.number for _, letter in found)
        return [each for each in found if each[1].number not in before]

    def lengths(self, ids: Sequence[str]) -> dict[str, int]:
        """How many events each run has."""
        last = "SELECT max(position) + 1 FROM events WHERE run = number"
        return dict(self.rows(f"SELECT id, ({last}) FROM runs WHERE id = ANY(?)", [*ids]))

    def _before_removing(self) -> None:
        self.rows("SET LOCAL idle_in_transaction_session_timeout = 0; LOCK runs, blobs IN EXCLUSIVE MODE")

    def _blobs_of(self, rows: list[str]) -> Callable[[str], str]:
        """Fetched a level at a time, and not in a round trip each."""
        self.rows("SET LOCAL idle_in_transaction_session_timeout = 0")
        texts: dict[str, str] = {}
        while wanted := {key: mark for row in rows for mark, key in references(row) if key not in texts}:
            found = dict(self.rows("SELECT hash, text FROM blobs WHERE hash = ANY(?)", [*wanted]))
            texts |= found
            rows = [text for key, text in found.items() if wanted[key] == "&"]
        return lambda key: texts[key] if key in texts else self._blob(key)

    def explain(self, error: Exception) -> str:
        first = str(error).strip().partition("\n")[0].rstrip(".")
        return f"{re.sub(r'^connection .*failed: (FATAL: +)?', '', first) or type(error).__name__}."

    def close(self) -> None:
        if self._connection:
            self._connection.close()


def _keys(name: str) -> tuple[int, int]:
    digest = sha256(name.encode()).digest()
    return int.from_bytes(digest[:4]) >> 1, int.from_bytes(digest[4:8]) >> 1


def _escaped(value: Any) -> Any:
    """PostgreSQL's text cannot hold NUL, so that is written with a code point which Unicode leaves unused."""
    return value.replace("\ufdd0", "\ufdd01").replace("\0", "\ufdd00") if type(value) is str else value


def _unescaped(value: Any) -> Any:
    if type(value) is str and "\ufdd0" in value:
        return _ESCAPED.sub(lambda found: "\0\ufdd0"[int(found[1])], value)
    return value
