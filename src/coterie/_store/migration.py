"""Bringing a store from format 1 to format 2.

A store is migrated when it is first written to, so reading one changes nothing. A new store is made in format
1 and migrated at once, so there is one way to get each table.

The whole migration is one transaction, under a lock that keeps other processes from beginning it too. A kill
therefore leaves the store wholly in one format or the other. No event is rewritten: the fields that format 2
adds to events have defaults that describe a run of format 1. `defaults` says how such a run behaves.
"""

from __future__ import annotations

from coterie._store import account_tables, batch_notes, batches, chats, labels, ledger, search, shared_steps
from coterie._store.database import Database
from coterie._store.records import FORMAT_VERSION


def migrate(database: Database) -> None:
    """Bring a store up to date. The caller has begun a transaction, and keeps other migrations out."""
    if database.stored_format() == FORMAT_VERSION:
        return
    account_tables.migrate(database)
    labels.migrate(database)
    chats.migrate(database)
    batches.migrate(database)
    batch_notes.migrate(database)
    shared_steps.migrate(database)
    ledger.migrate(database)
    search.migrate(database)
    database.rows("ALTER TABLE runs ADD COLUMN is_restored integer")
    database.rows("ALTER TABLE events ADD COLUMN checksum integer")
    if database.IS_SHARED:
        database.rows("CREATE TABLE locks (name text PRIMARY KEY, holder text NOT NULL)")
        database.rows("CREATE TABLE heartbeats (holder text PRIMARY KEY, expires timestamptz NOT NULL)")
    database.memories.migrate()
    database.set_format(FORMAT_VERSION)
