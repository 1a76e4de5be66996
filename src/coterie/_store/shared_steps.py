"""The table by which the runs of a comparison share a row's tool calls.

A run claims a call before it makes it. The table says only where the call is: its result is in that run's
journal.
"""

from __future__ import annotations

from typing import NamedTuple

from coterie._store.database import Database

_CREATE_TABLE = """
CREATE TABLE claims (
    trial text NOT NULL, call text NOT NULL, number bigint NOT NULL, run text NOT NULL, path text NOT NULL,
    PRIMARY KEY (trial, call, number)
) {keyed}
"""


class Claim(NamedTuple):
    """The run and the path at which a call was made, or is about to be."""

    run: str
    path: str


def migrate(database: Database) -> None:
    database.rows(_CREATE_TABLE.format(keyed=database.KEYED_TABLE))


def read_claims(database: Database, trial: str, call: str) -> list[Claim]:
    """Return the claims on one call in one trial, oldest first."""
    select = "SELECT run, path FROM claims WHERE trial = ? AND call = ? ORDER BY number"
    return [Claim(*row) for row in database.rows(select, trial, call)]


def add_claim(database: Database, trial: str, call: str, number: int, claim: Claim) -> bool:
    """Add the claim that has this many before it. Return False if another run has just done so."""
    insert = "INSERT INTO claims VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
    with database.transaction():
        return database.update(insert, trial, call, number, *claim) > 0
