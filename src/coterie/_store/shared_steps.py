"""The tables of shared steps."""

from __future__ import annotations

from coterie._store.database import Database


def migrate(database: Database) -> None:
    """Add what format 2 needs for shared steps."""
