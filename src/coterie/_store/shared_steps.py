"""The table by which the runs of a comparison share a row's tool calls.

A run claims a call before it makes it. The table says only where the call is: its result is in that run's
journal. A client's message claims the question that it answers in the same way, so that its retry answers no
other.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from coterie._foundation.jsonvalue import digest
from coterie._store.database import Database, in_parts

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


def question_of_message(database: Database, run_id: str, message_id: str, waiting: str | None) -> str | None:
    """Return the question that a message answers. One that is new claims `waiting`, if there is one."""
    key = (_messages_to(run_id), digest(message_id.encode()))
    if waiting:
        add_claim(database, *key, 0, Claim(run_id, waiting))
    return next((claim.path for claim in read_claims(database, *key)), None)


def delete_claims_of_messages(database: Database, run_ids: Iterable[str]) -> None:
    for marks, trials in in_parts(map(_messages_to, run_ids)):
        database.rows(f"DELETE FROM claims WHERE trial IN {marks}", *trials)


def _messages_to(run_id: str) -> str:
    """No comparison's trial has this name, since an id has no space."""
    return f"{run_id} messages"
