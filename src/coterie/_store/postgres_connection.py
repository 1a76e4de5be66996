"""The connection to a PostgreSQL store, which is made again if it is lost.

It may lead to a pooler such as PgBouncer, which lends a session of the server for one transaction and then
lends it to someone else. Through a pooler, nothing may therefore outlast a transaction: no setting, no lock
and no prepared statement. `postgres_presence` says how a process then shows that it is alive.
"""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from coterie._foundation.environment import dotenv_exported, read_setting
from coterie._foundation.errors import ConfigError
from coterie._foundation.redaction import register_secret
from coterie._store.postgres_presence import Heartbeat, lock_keys

T = TypeVar("T")

# A server is given this many seconds to wake, or to come back once it has answered.
RECONNECT_TIMEOUT = 30.0
# A host is first given only this many seconds, so that a URL's next host is soon tried.
FIRST_CONNECT_TIMEOUT = 4
_RETRY_INTERVAL = 0.2
_USES_BEFORE_PREPARING = 5

_DEFAULT_OPTIONS = {
    "keepalives_idle": 10,
    "tcp_user_timeout": 15_000,
}
# An error in connecting has no code. These come from a server that is starting, or from a proxy before it.
_SIGNS_OF_WAKING = re.compile(
    "the database system is|closed the connection unexpectedly|connection reset|SSL SYSCALL error"
    "|cannot connect to server|server login has been failing|connect to compute node",
    re.IGNORECASE,
)
# The scope is SESSION or LOCAL. The time-out is there so that a process which is frozen within a transaction
# cannot keep its locks from the process that takes over.
_SETTINGS = """
SET {scope} idle_in_transaction_session_timeout = '4s';
SET {scope} client_min_messages = error;
SELECT set_config('search_path', 'coterie, ' || current_setting('search_path'), '{scope}' = 'LOCAL')
"""
# With these keepalives, the server ends the session of a dead host within a minute, and so frees its runs.
# Our name is not given on connecting, since PgBouncer would pass it on to the clients that give none.
_DIRECT_SETTINGS = """
SET default_transaction_isolation = 'read committed';
SELECT set_config('application_name', 'coterie', false) WHERE current_setting('application_name') = '';
SET tcp_keepalives_idle = 20;
SET tcp_keepalives_interval = 10;
SET tcp_keepalives_count = 4;
SET tcp_user_timeout = 60000
"""

_log = logging.getLogger("coterie")


class Connection:
    """A connection to the database at `url`, made on first use. Messages call the database `name`.

    Attributes:
        in_transaction: Whether a transaction is under way.
        is_trying_again: Whether the work under way has been begun before, and may have been committed.
        is_pooled: Whether the last connection that was made leads to a pooler.
        heartbeat: What shows through a pooler that we are alive.
    """

    def __init__(self, url: str, name: str, holder_token: str) -> None:
        self.in_transaction = False
        self.is_trying_again = False
        self.is_pooled = False
        self.heartbeat = Heartbeat(holder_token)
        self._name = name
        self._holder_token = holder_token
        self._options = _read_options(url)
        register_secret(str(self._options.get("password", "")))
        self._current: psycopg.Connection[Any] | None = None
        self._may_be_asleep = True
        self._server_has_answered = False

    # Connecting

    def _connect(self) -> psycopg.Connection[Any]:
        """Return the connection, making a new one if there is none or it was lost."""
        # Within a transaction, a lost connection must fail the transaction, and is not replaced.
        if self._current is not None and (self.in_transaction or not self._current.closed):
            return self._current
        if self._may_be_asleep:
            # Only the first job waits for that, or each one would wait as long for a server that is down.
            self._may_be_asleep = False
            connection = self._open_once_awake()
        else:
            connection = self._open()
        self._server_has_answered = True
        return connection

    def _open(self, timeout: int = FIRST_CONNECT_TIMEOUT) -> psycopg.Connection[Any]:
        """Open a connection and set it up. A user's own time-out outranks `timeout`."""
        options: dict[str, Any] = {"connect_timeout": timeout} | self._options
        # The driver reads its own variables, such as PGPASSWORD, only from the environment.
        with dotenv_exported("PG"):
            connection = psycopg.connect(autocommit=True, prepare_threshold=None, **options)
        self._current = connection
        try:
            # A pooler may greet us by itself, and find only at the first statement that its server is away.
            self._set_up(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _open_once_awake(self) -> psycopg.Connection[Any]:
        """Open a connection, and wait for a server that is starting, as a hosted one does after a pause."""
        patience = float(self._options.get("connect_timeout", RECONNECT_TIMEOUT))
        deadline = time.monotonic() + (patience if patience > 0 else RECONNECT_TIMEOUT)
        try:
            return self._open()
        except psycopg.OperationalError as error:
            if not _is_waking(error) or time.monotonic() > deadline:
                raise
        _log.warning("Waiting for the store %s to answer.", self._name)
        while True:
            time.sleep(_RETRY_INTERVAL)
            try:
                # A time-out of 0 would mean none.
                return self._open(max(round(deadline - time.monotonic()), 1))
            except psycopg.OperationalError as error:
                if not _is_waking(error) or time.monotonic() > deadline:
                    raise

    def _set_up(self, connection: psycopg.Connection[Any]) -> None:
        connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        # A pooler that lends a session for only one statement refuses this transaction.
        with connection.transaction():
            [(process_id,)] = connection.execute("SELECT pg_backend_pid()").fetchall()
        # A pooler greets its client with a made-up process id, since no one process will serve it.
        self.is_pooled = process_id != connection.info.backend_pid
        if self.is_pooled:
            return
        connection.prepare_threshold = _USES_BEFORE_PREPARING
        connection.execute(f"{_SETTINGS.format(scope='SESSION')}; {_DIRECT_SETTINGS}")
        # The server releases this lock when the connection ends, which shows others that we are gone.
        connection.execute("SELECT pg_advisory_lock_shared(%s::int, %s::int)", lock_keys(self._holder_token))

    def attempt(self, work: Callable[[], T]) -> T:
        """Call `work`, and call it again after a deadlock or a lost connection.

        A restart of the server is waited out, so that replies which have been paid for are not lost.
        """
        deadline = None
        while True:
            self.is_trying_again = deadline is not None
            try:
                return work()
            except psycopg.Error as error:
                if deadline is None:
                    deadline = time.monotonic() + RECONNECT_TIMEOUT
                is_lost = self._current is not None and self._current.closed
                is_transient = is_lost or isinstance(error, psycopg.errors.DeadlockDetected)
                will_retry = is_transient and self._server_has_answered and time.monotonic() < deadline
                if not will_retry:
                    if is_lost:
                        # Until the server is back, later jobs fail at once instead of each waiting as long.
                        self._server_has_answered = False
                    raise
            time.sleep(_RETRY_INTERVAL)

    def close(self) -> None:
        if self._current is None:
            return
        self.heartbeat.is_needed = False
        if self.heartbeat.has_row and not self._current.closed:
            # If this fails, the heartbeat expires by itself.
            with suppress(psycopg.Error):
                self.execute("DELETE FROM heartbeats WHERE holder = %s", [self._holder_token])
        self._current.close()

    # Statements

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Run a statement under our settings, and return its rows."""
        connection = self._connect()
        if self.is_pooled and not self.in_transaction:
            with self.transaction():
                return self.execute(statement, parameters)
        # psycopg accepts several statements in one text only if the parameters are None.
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else []

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Begin a transaction under our settings, or within one a savepoint."""
        connection = self._connect()
        is_nested = self.in_transaction
        transaction: AbstractContextManager[object]
        if self.is_pooled and not is_nested:
            transaction = self.heartbeat.transaction(connection, _SETTINGS.format(scope="LOCAL"))
        else:
            transaction = connection.transaction()
        with transaction:
            self.in_transaction = True
            try:
                yield
            finally:
                self.in_transaction = is_nested

    @contextmanager
    def repeatable_reads(self) -> Iterator[None]:
        """Have each transaction that begins within this block see the database as it was at its start."""
        connection = self._connect()
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        try:
            yield
        finally:
            if not connection.closed:
                connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED

    def keep_alive(self) -> None:
        """Renew our heartbeat, if that is due and no other transaction has done so."""
        if self.is_pooled and self.heartbeat.is_due:
            with self.transaction():
                pass


def _is_waking(error: psycopg.OperationalError) -> bool:
    return isinstance(error, psycopg.errors.ConnectionTimeout) or bool(_SIGNS_OF_WAKING.search(str(error)))


def _read_options(url: str) -> dict[str, Any]:
    """Return the keywords for `psycopg.connect`, or raise `ConfigError`."""
    options: dict[str, Any] = _DEFAULT_OPTIONS | _parse_url(url) | {"client_encoding": "utf8"}
    timeout = options.pop("connect_timeout", None) or read_setting("PGCONNECT_TIMEOUT")
    if timeout:
        try:
            options["connect_timeout"] = int(float(timeout))
        except (ValueError, OverflowError):
            raise ConfigError(
                "PGCONNECT_TIMEOUT, or the connect_timeout in the store's URL, should be a number of seconds."
            ) from None
    return options


def _parse_url(url: str) -> dict[str, Any]:
    before_query = url.partition("://")[2].partition("?")[0]
    credentials = before_query.rpartition("@")[0]
    # With one of these characters unescaped, part of a password would be taken for the host or the database.
    if "@" not in credentials and "/" not in credentials:
        # The driver's error is dropped, since its message may quote the password.
        with suppress(psycopg.Error, ValueError):
            return conninfo_to_dict(url)
    raise ConfigError("The store's URL cannot be read. In a password, write @ as %40, / as %2F and % as %25.")
