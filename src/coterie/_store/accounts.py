"""The SQL for accounts. An account is a budget that many runs share, such as a batch's.

- `accounts` has each account's caps and all that it has spent. Nothing is ever taken off its totals.
- `holds` has the worst case of each call that has not ended. A hold is first granted, and is then sent.
- `runs.account` names the account that a run spends from.

Only granting a hold takes a transaction of its own. The rest follows from a run's events, in the transaction
that commits them, so an account agrees with its journals wherever a process dies.
"""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from coterie._foundation.usage import Usage
from coterie._store.codec import Unpacker
from coterie._store.damage import DAMAGE_ERRORS
from coterie._store.database import Database
from coterie._store.records import Lease
from coterie._types.events import Event, RunEnded, RunStarted

# A hold of another process that is this many seconds old is no longer waited for, since that process may be
# frozen. It counts as spent until its call ends.
MAX_HOLD_AGE = 600.0

_CHARGED_EVENTS = ("reply", "abandoned", "embedded", "charged")

_CREATE_TABLES = """
CREATE TABLE accounts (
    name text PRIMARY KEY, caps text, calls bigint NOT NULL DEFAULT 0, input_tokens bigint NOT NULL DEFAULT 0,
    output_tokens bigint NOT NULL DEFAULT 0, cost float8 DEFAULT 0, estimated bigint NOT NULL DEFAULT 0
) {keyed};
CREATE TABLE holds (
    run bigint NOT NULL, path text NOT NULL, is_sent integer NOT NULL, account text NOT NULL,
    epoch bigint NOT NULL, granted float8 NOT NULL, input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL, cost float8
);
CREATE INDEX holds_by_run ON holds (run);
CREATE TABLE servers (
    name text PRIMARY KEY, extra_input bigint NOT NULL, longest_output bigint NOT NULL,
    learned float8 NOT NULL
) {keyed};
ALTER TABLE runs ADD COLUMN account text
"""
_SELECT_ACCOUNT = """
SELECT caps, calls, input_tokens, output_tokens, cost, estimated FROM accounts WHERE name = ?
"""
_CHARGE = """
UPDATE accounts SET calls = calls + ?, input_tokens = input_tokens + ?, output_tokens = output_tokens + ?,
    cost = cost + ?, estimated = estimated + ?
WHERE name = ?
"""
_SELECT_HOLDS = """
SELECT is_sent, holds.epoch = runs.epoch, holder, granted, holds.input_tokens, holds.output_tokens, holds.cost
FROM holds JOIN runs ON number = run WHERE holds.account = ?
"""
_INSERT_HOLD = """
INSERT INTO holds (account, run, epoch, path, is_sent, granted, input_tokens, output_tokens, cost)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
"""


class Balance(NamedTuple):
    """How an account stands.

    Attributes:
        caps: Its budget, written as in "$0.50, 40 calls", or None.
        spent: What its runs have used, with each call that a crash lost at its worst.
        held: The worst case of its calls that are under way.
    """

    caps: str | None
    spent: Usage
    held: Usage


class Accounts:
    """The accounts in a database. The caller has begun a transaction, unless a method says otherwise."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, name: str) -> None:
        """Make an account with no caps, unless it exists."""
        self._database.rows("INSERT INTO accounts (name) VALUES (?) ON CONFLICT DO NOTHING", name)

    def caps(self, name: str) -> str | None:
        """Return an account's caps. This needs no transaction."""
        rows = self._database.rows("SELECT caps FROM accounts WHERE name = ?", name)
        return rows[0][0] if rows else None

    def set_caps(self, name: str, caps: str) -> None:
        self._database.rows("UPDATE accounts SET caps = ? WHERE name = ?", caps, name)

    def lock_balance(self, name: str) -> Balance:
        """Return how an account stands, and keep others from changing that until the transaction ends."""
        database = self._database
        rows = database.rows(f"{_SELECT_ACCOUNT} {database.LOCKING}", name)
        if not rows:
            return Balance(None, Usage(), Usage())
        caps, calls, input_tokens, output_tokens, cost, estimated_calls = rows[0]
        spent = Usage(calls, input_tokens, output_tokens, cost, estimated=estimated_calls > 0)
        held = Usage()

        is_alive = cache(self._is_alive)
        oldest_awaited = time.time() - MAX_HOLD_AGE
        for is_sent, is_current, holder, granted, *amounts in database.rows(_SELECT_HOLDS, name):
            worst_case = _worst_case(*amounts)
            has_holder = is_current and holder is not None
            is_awaited = holder == database.holder_token or granted > oldest_awaited
            if has_holder and is_alive(holder):
                if is_awaited:
                    held += worst_case
                else:
                    spent += worst_case
            elif is_sent or (has_holder and database.IS_SHARED):
                # A holder that has lost its connection to a server may come back, and send its request.
                spent += worst_case
        return Balance(caps, spent, held)

    def is_current(self, lease: Lease) -> bool:
        """Return whether nobody has taken or removed a run since this lease on it was granted."""
        select = "SELECT 1 FROM runs WHERE number = ? AND epoch = ?"
        return bool(self._database.rows(select, lease.number, lease.epoch))

    def grant(self, name: str, lease: Lease, path: str, worst_case: Usage) -> None:
        """Hold room for the call that a run is about to make at `path`."""
        self._delete_hold(lease.number, path, is_sent=False)
        self.add_hold(name, lease, path, worst_case, is_sent=False)

    def give_back(self, lease: Lease, path: str) -> None:
        """Free the room of a call whose request was never sent."""
        delete = "DELETE FROM holds WHERE run = ? AND epoch = ? AND path = ? AND is_sent = 0"
        self._database.rows(delete, lease.number, lease.epoch, path)

    def add_hold(self, name: str, lease: Lease, path: str, usage: Usage, *, is_sent: bool) -> None:
        call = (name, lease.number, lease.epoch, path, int(is_sent), time.time())
        self._database.rows(_INSERT_HOLD, *call, usage.input_tokens, usage.output_tokens, usage.cost)

    def charge(self, name: str, usage: Usage) -> None:
        """Add to what an account has spent. One call with no price leaves its cost unknown for good."""
        amounts = (usage.calls, usage.input_tokens, usage.output_tokens, usage.cost, int(usage.estimated))
        self._database.rows(_CHARGE, *amounts, name)

    def follow_events(self, name: str, lease: Lease, rows: Iterable[tuple[int, str, str]]) -> None:
        """Bring an account up to date with the packed events that one of its runs is about to commit."""
        database = self._database
        calls = [row for row in rows if row[1] == "reserved" or row[1] in _CHARGED_EVENTS]
        if not calls:
            return
        # A commit that is in doubt is sent again, and must not be charged again.
        if database.rows("SELECT 1 FROM events WHERE run = ? AND position = ?", lease.number, calls[0][0]):
            return
        self._lock(name)
        for _, event_type, data in calls:
            event = json.loads(data)
            usage = Usage(**event["usage"])
            self._delete_hold(lease.number, event["path"], is_sent=True)
            if event_type == "reserved":
                self._delete_hold(lease.number, event["path"], is_sent=False)
                self.add_hold(name, lease, event["path"], usage, is_sent=True)
            elif not event.get("reused"):
                self.charge(name, usage)

    def drop_unsent_holds(self, run_number: int) -> None:
        """Forget the requests that a run's earlier holders never sent, and now never can."""
        self._database.rows("DELETE FROM holds WHERE run = ? AND is_sent = 0", run_number)

    def write_off(self, run_number: int) -> None:
        """Charge the lost calls of a run that is being removed, so that removing it gives nothing back."""
        select = "SELECT account, input_tokens, output_tokens, cost FROM holds WHERE run = ? AND is_sent = 1"
        for name, *amounts in self._database.rows(select, run_number):
            self.charge(name, _worst_case(*amounts))
        self._database.rows("DELETE FROM holds WHERE run = ?", run_number)

    def _lock(self, name: str) -> None:
        """Lock the account before its holds, as granting does, so that the two cannot deadlock."""
        if self._database.LOCKING:
            self._database.rows(f"SELECT 1 FROM accounts WHERE name = ? {self._database.LOCKING}", name)

    def _delete_hold(self, run_number: int, path: str, *, is_sent: bool) -> None:
        delete = "DELETE FROM holds WHERE run = ? AND path = ? AND is_sent = ?"
        self._database.rows(delete, run_number, path, int(is_sent))

    def _is_alive(self, holder: str) -> bool:
        return holder == self._database.holder_token or self._database.is_alive(holder)


def _worst_case(input_tokens: int, output_tokens: int, cost: float | None) -> Usage:
    return Usage(1, input_tokens, output_tokens, cost, estimated=True)


def account_of(started: RunStarted) -> str:
    """Return the name of the account that a run spends from, or "". In format 1, its batch stands for it."""
    return started.batch or str(started.origin.get("batch", ""))


# The migration from format 1.

# Format 1 kept a batch's caps only in PostgreSQL. Elsewhere, a run that one of them paused still names it.
_CAP_IN_A_PAUSE = re.compile(r" of the batch's (\S+(?: calls?| tokens?)?) used")

_SELECT_PURSES = """
SELECT name, cap, calls + count(id), purses.tokens + coalesce(sum(holds.tokens), 0)::bigint,
    purses.dollars + coalesce(sum(holds.dollars), 0)
FROM purses LEFT JOIN holds ON purse = name GROUP BY name
"""
# The id of a batch's run has a dot in it.
_SELECT_POSSIBLE_ROWS = """
SELECT id, number, epoch, status, calls, input_tokens, output_tokens, cost FROM runs
WHERE id <> replace(id, '.', '') ORDER BY updated
"""


def migrate(database: Database) -> None:
    """Add what format 2 needs for accounts, and give each batch one with its caps and its spending."""
    purses = []
    if database.IS_SHARED:
        purses = database.rows(_SELECT_PURSES)
        database.rows("DROP TABLE purses, holds")
    for statement in _CREATE_TABLES.format(keyed=database.KEYED_TABLE).split(";"):
        database.rows(statement)

    for id, number, epoch, status, *amounts in database.rows(_SELECT_POSSIBLE_ROWS):
        # A damaged run must not keep the whole store from being written to.
        with suppress(*DAMAGE_ERRORS):
            _carry_over_run(database, Lease(id, number, epoch), status, Usage(*amounts))
    for name, caps, calls, tokens, dollars in purses:
        _carry_over_purse(database, name, caps, Usage(calls, tokens, cost=dollars))


def _carry_over_run(database: Database, lease: Lease, status: str, usage: Usage) -> None:
    [started] = _read_events(database, lease.number, "run_started")
    assert isinstance(started, RunStarted)
    name = account_of(started)
    if not name:
        return
    accounts = Accounts(database)
    accounts.add(name)
    accounts.charge(name, usage)
    database.rows("UPDATE runs SET account = ? WHERE number = ?", name, lease.number)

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
            accounts.add_hold(name, lease, path, worst_case, is_sent=True)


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
    accounts.charge(name, removed)


def _read_events(database: Database, run_number: int, *types: str) -> Iterator[Event]:
    marks = ", ".join("?" * len(types))
    select = f"SELECT type, data FROM events WHERE run = ? AND type IN ({marks}) ORDER BY position"
    unpacker = Unpacker(database.read_blob)
    for event_type, data in database.rows(select, run_number, *types):
        yield unpacker.unpack(event_type, data)
