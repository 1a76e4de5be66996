"""The SQL for accounts. An account is a budget that many runs share: a batch's, or one that a user has named.

- `accounts` has each account's caps, and how often they start afresh.
- `spending` has what each account has spent on each UTC day. Nothing is ever taken off it.
- `holds` has the worst case of each call that has not ended. A hold is first granted, and is then sent.
- `runs.batch` and `runs.account` name the accounts that a run spends from.

These tables know an account by its key: a batch's id, or a user's name for it after "account:".

Only granting a hold takes a transaction of its own. The rest follows from a run's events, in the transaction
that commits them, so an account agrees with its journals wherever a process dies.

A call is charged to the day on which it ends, and until then its hold counts in whichever period is the
present one. So a call that spans two periods has had room in both. A call that a crash lost belongs to the
day on which it was sent.
"""

from __future__ import annotations

import json
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from coterie._foundation.usage import Usage
from coterie._store.database import MAX_INTEGER, Database
from coterie._store.records import Lease
from coterie._types.accounts import Per, Period, day_of
from coterie._types.events import RunStarted

# A hold of another process that is this many seconds old is no longer waited for, since that process may be
# frozen. It counts as spent until its call ends.
MAX_HOLD_AGE = 600.0

# A batch's id has no colon, so the two kinds of account cannot have the same key.
_NAMED_PREFIX = "account:"
_CALL_EVENTS = ("reserved", "reply", "abandoned", "embedded", "charged")

_SUM_SPENDING = """
SELECT sum(calls), sum(input_tokens), sum(output_tokens), sum(cost), sum(unpriced), sum(estimated)
FROM spending WHERE account = ? AND day >= ? AND day < ?
"""
_SUM_SPENDING_OF_ALL = """
SELECT name, caps, coalesce(sum(calls), 0), coalesce(sum(input_tokens + output_tokens), 0),
coalesce(sum(cost), 0) FROM accounts LEFT JOIN spending ON account = name AND day >= CASE per WHEN 'day' THEN
? WHEN 'month' THEN ? ELSE 0 END WHERE caps IS NOT NULL GROUP BY name, caps
"""
_CHARGE = """
INSERT INTO spending VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (account, day) DO UPDATE SET
    calls = spending.calls + excluded.calls, input_tokens = spending.input_tokens + excluded.input_tokens,
    output_tokens = spending.output_tokens + excluded.output_tokens, cost = spending.cost + excluded.cost,
    unpriced = spending.unpriced + excluded.unpriced, estimated = spending.estimated + excluded.estimated
"""
_SELECT_HOLDS = """
SELECT is_sent, holds.epoch = runs.epoch, holder, granted,
    holds.calls, holds.input_tokens, holds.output_tokens, holds.cost
FROM holds JOIN runs ON number = run WHERE holds.account = ?
"""
_INSERT_HOLD = "INSERT INTO holds VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
_IS_CALL = "account = ? AND run = ? AND path = ?"

# A packed event is its position in the journal, its type and its JSON.
Row = tuple[int, str, str]


class Balance(NamedTuple):
    """How an account stands.

    Attributes:
        caps: Its budget, written as in "$0.50, 40 calls", or None.
        period: The present period, or None if the caps are for all time.
        spent: What its runs have used in that period, with each call that a crash lost at its worst.
        held: The worst case of its calls that are under way.
        has_unpriced: Whether any of those calls has no price. The costs above leave such calls out.
    """

    caps: str | None
    period: Period | None
    spent: Usage
    held: Usage
    has_unpriced: bool

    @property
    def usage(self) -> Usage:
        """What has been spent, as users are told it: with no cost if some of it is not known."""
        if self.has_unpriced:
            return replace(self.spent, cost=None)
        return self.spent


_NO_BALANCE = Balance(None, None, Usage(), Usage(), has_unpriced=False)


@dataclass(slots=True)
class BalanceCheck:
    """A call's request for its account's balance, which is filled in as the call's reservation is committed.

    The balance has that reservation in it, and is read under the account's lock.
    """

    balance: Balance | None = None


class Accounts:
    """The accounts in a database. The caller has begun a transaction, unless a method says otherwise."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, key: str) -> None:
        """Make an account with no caps, unless it exists."""
        self._database.rows("INSERT INTO accounts (name) VALUES (?) ON CONFLICT DO NOTHING", key)

    def caps(self, key: str) -> str | None:
        """Return an account's caps. This needs no transaction."""
        rows = self._database.rows("SELECT caps FROM accounts WHERE name = ?", key)
        return rows[0][0] if rows else None

    def set_caps(self, key: str, caps: str) -> None:
        self._database.rows("UPDATE accounts SET caps = ? WHERE name = ?", caps, key)

    def set_per(self, key: str, per: Per) -> None:
        self._database.rows("UPDATE accounts SET per = ? WHERE name = ?", per, key)

    def lock_balance(self, key: str) -> Balance:
        """Return how an account stands, and keep others from changing that until the transaction ends."""
        return self._balance(key, self._database.LOCKING)

    def balance(self, key: str) -> Balance:
        """Return how an account stands, for a reader that may have no right to write."""
        if self._database.stored_format() < 2:
            return _NO_BALANCE
        return self._balance(key, locking="")

    def spending_of_named(self) -> list[tuple[str, str, Usage]]:
        """Return each named account's name and caps, and what it has been charged in its present period."""
        if self._database.stored_format() < 2:
            return []
        now = time.time()
        first_days = (day_of(now), Period.around(now, "month").first_day)
        rows = self._database.rows(_SUM_SPENDING_OF_ALL, *first_days)
        return [
            (key.removeprefix(_NAMED_PREFIX), caps, Usage(int(calls), int(tokens), cost=cost))
            for key, caps, calls, tokens, cost in rows
            if key.startswith(_NAMED_PREFIX)
        ]

    def _balance(self, key: str, locking: str) -> Balance:
        database = self._database
        rows = database.rows(f"SELECT caps, per FROM accounts WHERE name = ? {locking}", key)
        if not rows:
            return _NO_BALANCE
        caps, per = rows[0]
        now = time.time()
        period = Period.around(now, per) if per else None
        spent, has_unpriced = self._sum_spending(key, period)
        held = Usage()

        is_alive = {database.holder_token: True}  # Many holds may have one holder, which is probed only once.
        for is_sent, is_current, holder, granted, *amounts in database.rows(_SELECT_HOLDS, key):
            has_holder = is_current and holder is not None
            if has_holder and holder not in is_alive:
                is_alive[holder] = database.is_alive(holder)
            is_under_way = has_holder and is_alive[holder]
            # A holder that has lost its connection to a server may come back, and send its request.
            may_be_billed = is_sent or (has_holder and database.IS_SHARED)
            is_in_period = period is None or period.has(granted)
            if not (is_under_way or (may_be_billed and is_in_period)):
                continue

            worst_case = _worst_case(*amounts)
            if worst_case.cost is None:
                has_unpriced = True
                worst_case = replace(worst_case, cost=0.0)
            is_awaited = holder == database.holder_token or granted > now - MAX_HOLD_AGE
            # A tool that has begun will cost exactly its price, so waiting for it would free nothing.
            is_certain = is_sent and not worst_case.calls
            if is_under_way and is_awaited and not is_certain:
                held += worst_case
            else:
                spent += worst_case
        return Balance(caps, period, spent, held, has_unpriced)

    def is_current(self, lease: Lease) -> bool:
        """Return whether nobody has taken or removed a run since this lease on it was granted."""
        select = "SELECT 1 FROM runs WHERE number = ? AND epoch = ?"
        return bool(self._database.rows(select, lease.number, lease.epoch))

    def put_hold(self, key: str, lease: Lease, path: str, usage: Usage, *, is_sent: bool) -> None:
        """Hold room for a run's call at `path`, in place of any that was granted to it and not yet sent."""
        delete = f"DELETE FROM holds WHERE {_IS_CALL} AND is_sent <= ?"
        self._database.rows(delete, key, lease.number, path, int(is_sent))
        call = (key, lease.number, path, lease.epoch, int(is_sent), time.time())
        amounts = (usage.calls, usage.input_tokens, usage.output_tokens, usage.cost)
        self._database.rows(_INSERT_HOLD, *call, *amounts)

    def give_back(self, key: str, lease: Lease, path: str) -> None:
        """Free the room of a call whose request was never sent."""
        delete = f"DELETE FROM holds WHERE {_IS_CALL} AND epoch = ? AND is_sent = 0"
        self._database.rows(delete, key, lease.number, path, lease.epoch)

    def charge(self, key: str, usage: Usage, moment: float) -> None:
        """Add to what an account has spent on the day of `moment`."""
        amounts = (usage.calls, usage.input_tokens, usage.output_tokens, usage.cost or 0.0)
        doubts = (int(usage.cost is None), int(usage.estimated))
        self._database.rows(_CHARGE, key, day_of(moment), *amounts, *doubts)

    def follow_commits(self, commits: Iterable[tuple[Sequence[str], Lease, Sequence[Row]]]) -> None:
        """Bring accounts up to date with the events that their runs are about to commit.

        Each commit comes with the keys of the accounts that its run spends from.
        """
        work = []
        for keys, lease, rows in commits:
            calls = [row for row in rows if row[1] in _CALL_EVENTS]
            # A commit that is in doubt is sent again, and must not be charged again.
            if calls and not self._is_committed(lease, calls[0]):
                work += [(key, lease, calls) for key in keys]
        # Every process locks accounts in the same order, so that no two can each wait for the other.
        for key in sorted({key for key, _, _ in work}):
            self._lock(key)
        checks: defaultdict[str, list[BalanceCheck]] = defaultdict(list)
        for key, lease, calls in work:
            for _, event_type, data in calls:
                check = self._follow_event(key, lease, event_type, data)
                if check:
                    checks[key].append(check)
        for key, checks_of_account in checks.items():
            balance = self.lock_balance(key)
            for check in checks_of_account:
                check.balance = balance

    def drop_unsent_holds(self, keys: Sequence[str], run_number: int) -> None:
        """Forget the requests that a run's earlier holders never sent, and now never can."""
        for key in keys:
            delete = "DELETE FROM holds WHERE account = ? AND run = ? AND is_sent = 0"
            self._database.rows(delete, key, run_number)

    def write_off(self, run_number: int) -> None:
        """Charge the lost calls of a run that is being removed, so that removing it gives nothing back."""
        select = """
        SELECT account, granted, calls, input_tokens, output_tokens, cost FROM holds
        WHERE run = ? AND is_sent = 1 ORDER BY account
        """
        for key, sent_at, *amounts in self._database.rows(select, run_number):
            self._lock(key)
            self.charge(key, _worst_case(*amounts), sent_at)
        self._database.rows("DELETE FROM holds WHERE run = ?", run_number)

    def _follow_event(self, key: str, lease: Lease, event_type: str, data: str) -> BalanceCheck | None:
        """Apply one event to an account. For a reservation, return any check that waits for it."""
        event = json.loads(data)
        usage = Usage(**event["usage"])
        if event_type == "reserved":
            self.put_hold(key, lease, event["path"], usage, is_sent=True)
            return self._database.balance_checks.get((key, lease.number, event["path"]))
        moment = self._end_hold(key, lease, event["path"])
        if not event.get("reused"):
            self.charge(key, usage, moment)
        return None

    def _end_hold(self, key: str, lease: Lease, path: str) -> float:
        """Remove the hold of a call that has ended, and return the moment to which the call is charged."""
        database = self._database
        is_sent = f"{_IS_CALL} AND is_sent = 1"
        call = (key, lease.number, path)
        if not database.update(f"DELETE FROM holds WHERE {is_sent} AND epoch = ?", *call, lease.epoch):
            # An earlier holder of the run may have sent the call, and then lost it in a crash.
            for (sent_at,) in database.rows(f"SELECT granted FROM holds WHERE {is_sent}", *call):
                database.rows(f"DELETE FROM holds WHERE {is_sent}", *call)
                return float(sent_at)
        return time.time()

    def _sum_spending(self, key: str, period: Period | None) -> tuple[Usage, bool]:
        """Return what an account has been charged in a period, and whether any of it had no price."""
        days = (period.first_day, period.end_day) if period else (0, MAX_INTEGER)
        [sums] = self._database.rows(_SUM_SPENDING, key, *days)
        calls, input_tokens, output_tokens, cost, unpriced, estimated = sums
        if calls is None:
            return Usage(), False
        counts = (int(calls), int(input_tokens), int(output_tokens))
        return Usage(*counts, round(cost, 12), estimated=estimated > 0), unpriced > 0

    def _is_committed(self, lease: Lease, row: Row) -> bool:
        if not self._database.IS_SHARED:
            return False  # Only a connection to a server can be lost in the middle of a commit.
        select = "SELECT 1 FROM events WHERE run = ? AND position = ?"
        return bool(self._database.rows(select, lease.number, row[0]))

    def _lock(self, key: str) -> None:
        """Lock the account before its holds, as granting does, so that the two cannot deadlock."""
        if self._database.LOCKING:
            self._database.rows(f"SELECT 1 FROM accounts WHERE name = ? {self._database.LOCKING}", key)


def _worst_case(calls: int, input_tokens: int, output_tokens: int, cost: float | None) -> Usage:
    """A hold with no call is a tool's price, which is exact."""
    return Usage(calls, input_tokens, output_tokens, cost, estimated=calls > 0)


def named_key(name: str) -> str:
    """Return the key of an account that a user has named."""
    return _NAMED_PREFIX + name


def account_keys(batch: str | None, account: str | None) -> list[str]:
    """Return the keys of the accounts of a run that has this batch and this account."""
    keys = []
    if batch:
        keys.append(batch)
    if account:
        keys.append(named_key(account))
    return keys


def batch_of(started: RunStarted) -> str:
    """Return the id of the batch whose cap a run is under, or "". In format 1, its origin names it."""
    return started.batch or str(started.origin.get("batch", ""))
