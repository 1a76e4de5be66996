"""Showing that a process which holds runs is alive.

A holder is alive while it has the advisory lock of its token, or a heartbeat that has not expired.

On a direct connection it has the lock for its whole session. A pooler lends a session for one transaction,
and a transaction that was kept open would starve the pool. So there a holder has the lock only within each of
its transactions, however long, and its row in `heartbeats` covers the time between them. Only the server's
clock is compared with that row.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import Any

import psycopg

from coterie._store.database import Database

# A holder renews its heartbeat this often, and counts as dead once it has been silent this long, in seconds.
HEARTBEAT_INTERVAL = 2.0
HEARTBEAT_LIFETIME = 30.0

_RENEW = """
WITH swept AS (
    DELETE FROM heartbeats WHERE holder IN (
        SELECT holder FROM heartbeats WHERE expires < now() AND holder <> %(holder)s FOR UPDATE SKIP LOCKED
    )
)
INSERT INTO heartbeats VALUES (%(holder)s, clock_timestamp() + make_interval(secs => %(lifetime)s))
ON CONFLICT (holder) DO UPDATE SET expires = excluded.expires
"""
# A replica does not see the primary's locks, and so must not call any run crashed.
_SELECT_HAS_LOCK = """
SELECT pg_is_in_recovery() OR EXISTS (
    SELECT FROM pg_locks
    WHERE locktype = 'advisory' AND classid::int8 = ? AND objid::int8 = ? AND objsubid = 2
)
"""
_SELECT_HEARTBEAT = """
SELECT extract(epoch FROM expires)::float8 FROM heartbeats WHERE holder = ? AND expires > clock_timestamp()
"""


def lock_keys(name: str) -> tuple[int, int]:
    """Return the two non-negative 32-bit numbers that identify the advisory lock of this name."""
    digest = sha256(name.encode()).digest()
    return int.from_bytes(digest[:4]) >> 1, int.from_bytes(digest[4:8]) >> 1


def is_alive(database: Database, holder: str) -> bool:
    """Return whether a holder has its lock or a heartbeat."""
    # The lock is looked at first, since a long transaction renews the heartbeat before it lets go of that.
    if database.scalar(_SELECT_HAS_LOCK, *lock_keys(holder)):
        return True
    return read_heartbeat(database, holder) is not None


def read_heartbeat(database: Database, holder: str) -> float | None:
    """Return when a holder's heartbeat will expire, or None if it has none or that has passed."""
    if database.stored_format() < 2:
        return None
    rows = database.rows(_SELECT_HEARTBEAT, holder)
    return rows[0][0] if rows else None


class Heartbeat:
    """Our own heartbeat, which the transactions that go through a pooler renew.

    Attributes:
        is_needed: Whether we hold anything, or are about to.
        has_row: Whether it has ever been written.
    """

    def __init__(self, holder_token: str) -> None:
        self.is_needed = False
        self.has_row = False
        self._holder_token = holder_token
        self._next_renewal = 0.0

    @property
    def is_due(self) -> bool:
        return self.is_needed and time.monotonic() >= self._next_renewal

    @contextmanager
    def transaction(self, connection: psycopg.Connection[Any], settings: str) -> Iterator[None]:
        """Begin a transaction with `settings`, which keeps us alive however long it takes."""
        if self.is_needed:
            settings += "; SELECT pg_advisory_xact_lock_shared({}, {})".format(*lock_keys(self._holder_token))
        with connection.transaction():
            connection.execute(settings)
            yield
            if not self.is_due:
                return
            renewed_at = time.monotonic()
            connection.execute(_RENEW, {"holder": self._holder_token, "lifetime": HEARTBEAT_LIFETIME})
        self.has_row = True
        self._next_renewal = renewed_at + HEARTBEAT_INTERVAL
