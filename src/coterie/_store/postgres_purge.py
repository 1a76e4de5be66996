"""Leaving no deleted bytes in PostgreSQL's tables, where they stay until their space is used again."""

from __future__ import annotations

import time
from collections.abc import Iterable

from psycopg import errors

from coterie._store.database import Database

# Older transactions, and any that has a table locked, are given this many seconds to end.
MAX_WAIT = 5.0
_POLL_INTERVAL = 0.05

_SELECT_IS_OWNER = """
SELECT pg_has_role(tableowner, 'USAGE') FROM pg_tables WHERE schemaname = 'coterie' AND tablename = 'runs'
"""
_SELECT_OLDER_TRANSACTIONS = """
SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
AND coalesce(backend_type, '') <> 'autovacuum worker'
AND greatest(age(backend_xmin), age(backend_xid)) > age(?::text::xid)
"""
_SELECT_TEXT_COLUMNS = """
SELECT attname, attcollation::regcollation::text FROM pg_attribute
WHERE attrelid = to_regclass(?) AND atttypid = 'text'::regtype
"""


def may_purge(database: Database) -> bool:
    return bool(database.scalar(_SELECT_IS_OWNER))


def purge(database: Database, tables: Iterable[str]) -> bool:
    """Rewrite these tables. Return False if another transaction, or a lack of rights, prevents that."""
    if not _wait_for_older_transactions(database):
        return False
    try:
        for table in tables:
            with database.transaction():
                # While we wait for a table, everyone else waits behind us.
                database.execute(f"SET LOCAL lock_timeout = '{MAX_WAIT * 1000:.0f}ms'")
                _rewrite(database, table)
    except (errors.LockNotAvailable, errors.InsufficientPrivilege):
        return False
    return True


def _wait_for_older_transactions(database: Database) -> bool:
    """A rewritten table would keep each deleted row that one of those could still see."""
    now = database.scalar("SELECT pg_current_xact_id()::xid::text")
    deadline = time.monotonic() + MAX_WAIT
    while database.rows(_SELECT_OLDER_TRANSACTIONS, now):
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_INTERVAL)
    return True


def _rewrite(database: Database, table: str) -> None:
    index = f"{table}_by_run" if table in ("holds", "run_words") else f"{table}_pkey"
    # This rewrites the table as VACUUM FULL does, which cannot run within a transaction.
    database.execute(f"CLUSTER coterie.{table} USING {index}")
    # The planner's statistics hold sample values. Those of an empty table go only with its columns' types.
    database.execute(f"ANALYZE coterie.{table}")
    if not database.rows(f"SELECT 1 FROM coterie.{table} LIMIT 1"):
        for column, collation in database.rows(_SELECT_TEXT_COLUMNS, f"coterie.{table}"):
            database.execute(f'ALTER TABLE coterie.{table} ALTER "{column}" TYPE text COLLATE {collation}')
