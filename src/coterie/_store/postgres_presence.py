"""Showing, through a pooler, that a process which holds runs is alive.

A holder is alive for as long as it has the advisory lock of its token. A pooler keeps a session for its
client only while a transaction is open, so the lock is taken in a transaction that stays open, on a second
connection. That transaction touches no table and keeps no snapshot, so it does not hold back vacuuming. If
the process dies, the pooler ends the transaction, and the lock goes with it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from typing import Any

import psycopg

from coterie._foundation.errors import StoreError

# The transaction is used this often, in seconds, so that neither the pooler nor the server finds it idle.
RENEWAL_INTERVAL = 1.0
# A pool is taken to be full if it lends us no further session within this many seconds.
FULL_POOL_TIMEOUT = 5.0

# The server's keepalives reach only the pooler, so it is the time-out that frees the runs of a dead host.
# Only PostgreSQL 17 and later limit the length of a transaction.
_TAKE_LOCK = """
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL idle_in_transaction_session_timeout = '60s';
SELECT set_config(name, '0', true) FROM pg_settings WHERE name = 'transaction_timeout';
SELECT pg_advisory_xact_lock_shared({}, {})
"""


def lock_keys(name: str) -> tuple[int, int]:
    """Return the two non-negative 32-bit numbers that identify the advisory lock of this name."""
    digest = sha256(name.encode()).digest()
    return int.from_bytes(digest[:4]) >> 1, int.from_bytes(digest[4:8]) >> 1


class PooledPresence:
    """Keeps a holder's lock from `start` to `stop`, and takes it again if its connection is lost."""

    def __init__(self, connect: Callable[[], psycopg.Connection[Any]], holder_token: str) -> None:
        self._connect = connect
        self._take_lock = _TAKE_LOCK.format(*lock_keys(holder_token))
        self._connection: psycopg.Connection[Any] | None = None
        self._turn = threading.Lock()
        self._stopped = threading.Event()

    def start(self, use_pool: Callable[[], object]) -> None:
        """Take the lock, and call `use_pool` to see that the pool has a session left for the store's work.

        Raises:
            StoreError: It has none. If we kept ours, every client of the pool would wait for ever.
        """
        # The store's thread may be busy for minutes, so the lock has a thread of its own.
        threading.Thread(target=self._keep_renewing, name="coterie-presence", daemon=True).start()
        self.renew()
        give_up = threading.Timer(FULL_POOL_TIMEOUT, self.stop)
        give_up.start()
        try:
            use_pool()
        finally:
            give_up.cancel()
            give_up.join()
        if self._stopped.is_set():
            raise StoreError(
                "The store's connection pool is full. Each process that holds runs keeps one of its "
                "connections, and one more must be free. Make the pool larger, run fewer processes, or use "
                "the database's direct address."
            )

    def renew(self) -> None:
        """Use the transaction, or begin another if it has ended."""
        with self._turn:
            if self._stopped.is_set():
                return
            if self._connection is not None:
                with suppress(psycopg.Error):
                    self._connection.execute("SELECT 1")
                    return
                self._disconnect()
            self._connection = self._connect()
            try:
                self._connection.execute(self._take_lock)
            except BaseException:
                self._disconnect()
                raise

    def stop(self) -> None:
        """Release the lock, and give the session back to the pool."""
        self._stopped.set()
        with self._turn:
            self._disconnect()

    def _keep_renewing(self) -> None:
        while not self._stopped.wait(RENEWAL_INTERVAL):
            # If the server stays away, the store's own work will report it.
            with suppress(psycopg.Error):
                self.renew()

    def _disconnect(self) -> None:
        if self._connection is None:
            return
        # A pooler throws away a session that is left within a transaction.
        with suppress(psycopg.Error):
            self._connection.rollback()
        self._connection.close()
        self._connection = None
