"""Making the tables of accounts, and giving each batch of format 1 an account."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from contextlib import suppress

from coterie._foundation.usage import Usage
from coterie._store.accounts import Accounts, batch_of
from coterie._store.codec import Unpacker
from coterie._store.damage import DAMAGE_ERRORS
from coterie._store.database import Database
from coterie._store.records import Lease
from coterie._types.events import Event, RunEnded, RunStarted

_CREATE_TABLES = """
CREATE TABLE accounts (name text PRIMARY KEY, caps text, per text) {keyed};
CREATE TABLE spending (
    account text NOT NULL, day bigint NOT NULL, calls bigint NOT NULL, input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL, cost float8 NOT NULL, unpriced bigint NOT NULL, estimated bigint NOT NULL,
    PRIMARY KEY (account, day)
) {keyed};
CREATE TABLE holds (
    account text NOT NULL, run bigint NOT NULL, path text NOT NULL, epoch bigint NOT NULL,
    is_sent integer NOT NULL, granted float8 NOT NULL, calls bigint NOT NULL, input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL, cost float8 {key_of_holds}
) {keyed};
CREATE TABLE servers (
    name text PRIMARY KEY, extra_input bigint NOT NULL, longest_output bigint NOT NULL,
    extra_cost float8 NOT NULL, learned float8 NOT NULL
) {keyed};
ALTER TABLE runs ADD COLUMN batch text;
ALTER TABLE runs ADD COLUMN account text
"""
# Each call writes its hold twice, so SQLite keeps the holds in one tree, without an index beside it. A path
# can be too long for a key of PostgreSQL's.
_KEY_OF_HOLDS = ", PRIMARY KEY (account, run, path, is_sent)"
_INDEX_HOLDS = "CREATE INDEX holds_by_run ON holds (account, run)"

# Format 1 kept a batch's caps only in PostgreSQL. Elsewhere, a run that one of them paused still names it.
_CAP_IN_A_PAUSE = re.compile(r" of the batch's (\S+(?: calls?| tokens?)?) used")

_SELECT_PURSES = """
SELECT name, cap, calls + count(id), purses.tokens + coalesce(sum(holds.tokens), 0)::bigint,
    purses.dollars + coalesce(sum(holds.dollars), 0)
FROM purses LEFT JOIN holds ON purse = name GROUP BY name
"""
# The id of a batch's run has a dot in it.
_SELECT_POSSIBLE_ROWS = """
SELECT id, number, epoch, status, updated, calls, input_tokens, output_tokens, cost FROM runs
WHERE id <> replace(id, '.', '') ORDER BY updated
"""


def migrate(database: Database) -> None:
    """Add what format 2 needs for accounts, and give each batch one with its caps and its spending."""
    purses = []
    if database.IS_SHARED:
        purses = database.rows(_SELECT_PURSES)
        database.rows("DROP TABLE purses, holds")
    key_of_holds = _KEY_OF_HOLDS if database.KEYED_TABLE else ""
    for statement in _CREATE_TABLES.format(keyed=database.KEYED_TABLE, key_of_holds=key_of_holds).split(";"):
        database.rows(statement)
    if not key_of_holds:
        database.rows(_INDEX_HOLDS)

    for id, number, epoch, status, updated, *amounts in database.rows(_SELECT_POSSIBLE_ROWS):
        # A damaged run must not keep the whole store from being written to.
        with suppress(*DAMAGE_ERRORS):
            _carry_over_run(database, Lease(id, number, epoch), status, updated, Usage(*amounts))
    for name, caps, calls, tokens, dollars in purses:
        _carry_over_purse(database, name, caps, Usage(calls, tokens, cost=dollars))


def _carry_over_run(database: Database, lease: Lease, status: str, updated: float, usage: Usage) -> None:
    [started] = _read_events(database, lease.number, "run_started")
    assert isinstance(started, RunStarted)
    name = batch_of(started)
    if not name:
        return
    accounts = Accounts(database)
    accounts.add(name)
    accounts.charge(name, usage, updated)
    database.rows("UPDATE runs SET batch = ? WHERE number = ?", name, lease.number)

    if status == "out_of_budget":
        *_, ended = _read_events(database, lease.number, "run_ended")
        assert isinstance(ended, RunEnded)
        named_cap = _CAP_IN_A_PAUSE.search(ended.needs or "")
        if named_cap:
            accounts.set_caps(name, named_cap[1])
    elif status in ("running", "queued"):
        unsettled = {}
        for event in _read_events(database, lease.number, "reserved", "reply", "abandoned"):
            if event.type == "reserved":
                unsettled[event.path] = event.usage
            elif event.type == "reply" or event.type == "abandoned":
                unsettled.pop(event.path, None)
        for path, worst_case in unsettled.items():
            accounts.put_hold(name, lease, path, worst_case, is_sent=True)


def _carry_over_purse(database: Database, name: str, caps: str | None, in_purse: Usage) -> None:
    """Keep a purse's caps, and whatever it had spent on runs that have since been removed."""
    accounts = Accounts(database)
    accounts.add(name)
    database.rows("UPDATE accounts SET caps = ? WHERE name = ?", caps, name)
    balance = accounts.lock_balance(name)
    in_runs = balance.spent + balance.held
    removed = Usage(
        calls=max(in_purse.calls - in_runs.calls, 0),
        input_tokens=max(in_purse.tokens - in_runs.tokens, 0),
        cost=max((in_purse.cost or 0.0) - (in_runs.cost or 0.0), 0.0),
    )
    accounts.charge(name, removed, time.time())


def _read_events(database: Database, run_number: int, *types: str) -> Iterator[Event]:
    marks = ", ".join("?" * len(types))
    select = f"SELECT type, data FROM events WHERE run = ? AND type IN ({marks}) ORDER BY position"
    unpacker = Unpacker(database.read_blob)
    for event_type, data in database.rows(select, run_number, *types):
        yield unpacker.unpack(event_type, data)
