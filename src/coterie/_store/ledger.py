"""The SQL for the ledger of spend, from which `usage` reports.

The table `ledger` has a row for each day, agent, model and set of labels. The transaction that commits a
call's outcome also adds to its row, so the ledger agrees with the journals wherever a process dies. Nothing
is ever taken off it.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from coterie._foundation.errors import StoreError
from coterie._foundation.jsonvalue import digest
from coterie._store.codec import Unpacker
from coterie._store.damage import DAMAGE_ERRORS
from coterie._store.database import Database
from coterie._store.ledger_entries import Amounts, Entry, Spender, entry_for
from coterie._types.events import Billed, Reserved

if TYPE_CHECKING:
    from coterie._store.store import Store

# The columns by which rows can be grouped.
NAME_COLUMNS = ("day", "agent", "model", *Spender._fields)

_CREATE_TABLE = """
CREATE TABLE ledger (
    day bigint NOT NULL, key text NOT NULL, agent text NOT NULL, model text NOT NULL, team text NOT NULL,
    owner text NOT NULL, account text NOT NULL, tags text NOT NULL,
    calls bigint NOT NULL, input_tokens bigint NOT NULL, output_tokens bigint NOT NULL, cost float8 NOT NULL,
    unpriced_calls bigint NOT NULL, estimated_calls bigint NOT NULL, estimated_tokens bigint NOT NULL,
    estimated_cost float8 NOT NULL, cached_tokens bigint NOT NULL, saved_by_cache float8 NOT NULL,
    reused_calls bigint NOT NULL, saved_by_reuse float8 NOT NULL, PRIMARY KEY (day, key)
) {keyed}
"""
_ADD = "INSERT INTO ledger VALUES ({marks}) ON CONFLICT (day, key) DO UPDATE SET {sums}".format(
    marks=", ".join("?" * (1 + len(NAME_COLUMNS) + len(Amounts._fields))),
    sums=", ".join(f"{name} = ledger.{name} + excluded.{name}" for name in Amounts._fields),
)
# PostgreSQL's sum of whole numbers would otherwise be a decimal.
_SUMS = ", ".join(
    f"CAST(sum({name}) AS {'float8' if isinstance(zero, float) else 'bigint'})"
    for name, zero in Amounts._field_defaults.items()
)
_SELECT_CALL_EVENTS = """
SELECT type, data FROM events
WHERE run = ? AND type IN ('reserved', 'reply', 'abandoned', 'embedded', 'charged') ORDER BY position
"""
_RUNS_PER_FETCH = 1000


def migrate(database: Database) -> None:
    """Make the ledger, and fill it from the runs of format 1."""
    database.rows(_CREATE_TABLE.format(keyed=database.KEYED_TABLE))
    add_entries(database, entries_of_format_1(database))


def add_entries(database: Database, entries: Iterable[Entry]) -> None:
    """Add to the ledger, within the caller's transaction."""
    sums: dict[tuple[Any, ...], Amounts] = {}
    for day, agent, model, spender, amounts in entries:
        names = (day, agent, model, *spender)
        sums[names] = sums[names].plus(amounts) if names in sums else amounts
    # On a server each process has rows of its own, so that no commit waits for another's.
    writer = database.holder_token if database.IS_SHARED else ""
    rows = []
    for (day, *labels), amounts in sums.items():
        key = digest(json.dumps([writer, *labels]).encode())
        rows.append((day, key, *labels, *amounts))
    database.execute_many(_ADD, rows)


async def add_outside_a_run(store: Store, entries: Sequence[Entry]) -> None:
    """Record calls that no run has made. A read-only store gets a warning, since the calls have been made."""

    def add() -> None:
        with store.database.transaction():
            add_entries(store.database, entries)

    try:
        await store.submit(add)
    except StoreError as error:
        logging.getLogger("coterie").warning("What a call cost was not recorded. %s", error.message)


def read_sums(
    database: Database, columns: Sequence[str], first_day: int, end_day: int, labels: dict[str, str]
) -> Iterable[Sequence[Any]]:
    """Return a row for each combination of values in these columns: those values, and then its `Amounts`.

    Only the days from `first_day` and before `end_day` count, and the rows whose columns have `labels`.
    """
    grouped = ", ".join(columns)
    conditions = "".join(f" AND {column} = ?" for column in labels)
    select = f"SELECT {grouped}, {_SUMS} FROM ledger WHERE day >= ? AND day < ?{conditions}"
    return database.execute(f"{select} GROUP BY {grouped}", first_day, end_day, *labels.values())


# Entries that are worked out from journals


def entries_of_format_1(database: Database) -> Iterator[Entry]:
    """Yield the entries of every call that has ended, in a store whose runs have no labels."""
    select = "SELECT number, team FROM runs WHERE number > ? ORDER BY number LIMIT ?"
    last_number = 0
    while runs := database.rows(select, last_number, _RUNS_PER_FETCH):
        for number, team in runs:
            ended = [event for event in _call_events(database, number) if event.type != "reserved"]
            yield from _entries(ended, Spender(team))
        last_number = runs[-1][0]


def entries_of_lost_calls(database: Database, run_number: int) -> list[Entry]:
    """Return the worst case of each call that was in flight when a run's process died.

    The ledger gets these only once the run is resumed, cancelled or removed.
    """
    unsettled = {}
    for event in _call_events(database, run_number):
        if event.type == "reserved":
            unsettled[event.path] = event
        else:
            unsettled.pop(event.path, None)
    if not unsettled:
        return []
    columns = "team, owner, account, tags" if database.stored_format() > 1 else "team"
    rows = database.rows(f"SELECT {columns} FROM runs WHERE number = ?", run_number)
    spender = Spender(*(label or "" for row in rows for label in row))
    return list(_entries(unsettled.values(), spender))


def _entries(events: Iterable[Billed | Reserved], spender: Spender) -> Iterator[Entry]:
    return filter(None, (entry_for(event, spender) for event in events))


def _call_events(database: Database, run_number: int) -> Iterator[Billed | Reserved]:
    """Yield a run's events about calls, without their messages. Any that is damaged is passed over."""
    unpacker = Unpacker(database.read_blob)
    with database.reading_past_damage():
        rows = database.rows(_SELECT_CALL_EVENTS, run_number)
    for event_type, data in rows:
        with suppress(*DAMAGE_ERRORS):
            fields = json.loads(data)
            if event_type == "reply":
                fields.pop("reply", None)
                fields["request"][1] = None  # This is the conversation.
            event = unpacker.unpack(event_type, json.dumps(fields))
            assert isinstance(event, Billed | Reserved)
            yield event
