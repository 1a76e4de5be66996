"""A shared account that is kept in PostgreSQL, so that workers on many hosts can reserve in it.

The table `purses` has each account's cap and settled spending, and `holds` has the unsettled reservations.
"""

from __future__ import annotations

import asyncio
import random
import secrets
from typing import NamedTuple

from coterie._budget.accounts import SharedAccount, limits_of
from coterie._budget.ledger import Hold, Ledger, Shortfall, Totals, WorstCase
from coterie._foundation.errors import ConfigError, StoreError
from coterie._foundation.usage import Usage
from coterie._store import Lease, Store
from coterie._types.budget import Budget, require_budget

_UNITS = ("calls", "tokens", "dollars")
_jitter = random.Random()

# A hold is never dropped unsettled. One that is old, or whose run has changed hands, has lapsed, and counts
# as spent at its worst case.
_SUM_HOLDS = """
SELECT coalesce(runs.epoch = holds.epoch AND holder IS NOT NULL AND at > now() - interval '60 s', false),
    count(*), sum(tokens)::bigint, sum(dollars)
FROM holds LEFT JOIN runs ON number = run WHERE purse = ? GROUP BY 1
"""
_ADD_HOLD = """
INSERT INTO holds (id, purse, run, epoch, tokens, dollars) VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING
"""
_SETTLE_HOLD = """
WITH gone AS (
    DELETE FROM holds USING runs WHERE holds.id = ? AND number = run AND runs.epoch = holds.epoch
    RETURNING purse
)
UPDATE purses SET calls = calls + ?, tokens = tokens + ?, dollars = dollars + ? FROM gone WHERE name = purse
"""


class _Balance(NamedTuple):
    budget: Budget | None
    settled: Totals
    lapsed: Totals
    held: Totals


class PostgresAccount(SharedAccount):
    """Each reservation takes the lock on the account's row, and does its sums in a fresh `Ledger`."""

    def __init__(self, name: str, budget: Budget | None, store: Store) -> None:
        super().__init__(budget)
        self._name = name
        self._store = store
        self._database = store.database
        # One call at a time polls for room, and the rest queue behind it.
        self._polling = asyncio.Lock()

    async def open(self, spent: Usage, in_flight: Usage, *, runs: int, running: int) -> None:
        await self._store.submit(self._store_budget, spent, runs, running)

    async def load_budget(self) -> None:
        """Read the budget that the account was last opened with, perhaps on another host."""
        rows = await self._store.submit(
            self._database.rows, "SELECT cap FROM purses WHERE name = ?", self._name
        )
        self.budget = _parse(rows[0][0]) if rows else None

    def settle(self, hold: Hold, used: Usage) -> None:
        # Nothing waits for this write. If it is lost, the hold stands, and the call counts at its worst.
        amounts = (used.calls, used.tokens, used.cost or 0.0)
        self._store.submit(self._database.rows, _SETTLE_HOLD, hold.key, *amounts).cancel()

    async def _hold(self, worst_case: WorstCase, lease: Lease) -> Hold:
        hold = Hold(limits_of(self.budget), worst_case, key=secrets.token_hex(12))
        try:
            async with self._polling:
                while True:
                    outcome = await self._store.submit(self._try_to_hold, hold, lease)
                    if isinstance(outcome, Shortfall):
                        raise outcome
                    if outcome:
                        return hold
                    await asyncio.sleep(_jitter.uniform(0.02, 0.1))
        except asyncio.CancelledError:
            self.settle(hold, Usage())
            raise

    # The methods below run on the store's thread.

    def _try_to_hold(self, hold: Hold, lease: Lease) -> bool | Shortfall:
        """Return whether the hold was granted. A shortfall is returned, since the store would wrap it."""
        database = self._database
        with database.transaction():
            if not database.rows(
                "SELECT 1 FROM runs WHERE number = ? AND epoch = ?", lease.number, lease.epoch
            ):
                raise StoreError(f"Run {lease.id} was taken over or removed by another process.")
            budget, settled, lapsed, held = self._lock_balance()
            spent = Totals(
                calls=settled.calls + lapsed.calls,
                tokens=settled.tokens + lapsed.tokens,
                dollars=settled.dollars + lapsed.dollars,
                estimated=lapsed.calls > 0,
            )
            self._ledger = Ledger.from_totals(spent, held)
            hold.limits = limits_of(budget)
            try:
                if self._ledger.try_to_grant(hold) is not None:
                    return False
            except Shortfall as shortfall:
                return shortfall
            amounts = (hold.usage.tokens, hold.usage.cost or 0.0)
            database.rows(_ADD_HOLD, hold.key, self._name, lease.number, lease.epoch, *amounts)
        return True

    def _store_budget(self, spent: Usage, runs: int, running: int) -> None:
        database = self._database
        with database.transaction():
            database.rows("INSERT INTO purses VALUES (?, NULL, 0, 0, 0) ON CONFLICT DO NOTHING", self._name)
            if not runs:  # Any runs that the account had have been removed.
                database.rows(
                    "UPDATE purses SET calls = 0, tokens = 0, dollars = 0 WHERE name = ?", self._name
                )
                database.rows("DELETE FROM holds WHERE purse = ?", self._name)
            balance = self._lock_balance()
            if running and _capped_units(self.budget) - _capped_units(balance.budget):
                raise ConfigError(
                    f"{running:,} runs of {self._name} began without such a cap, and cannot keep it. "
                    "Wait until they end, or cancel them. No others begin meanwhile."
                )
            # Calls that were made under no cap left no holds, so only the journals know of them.
            in_journals = Totals()
            in_journals.add(spent)
            totals = []
            for unit in _UNITS:
                in_holds = getattr(balance.lapsed, unit) + getattr(balance.held, unit)
                totals.append(max(getattr(balance.settled, unit), getattr(in_journals, unit) - in_holds))
            cap = str(self.budget) if self.budget else None
            update = "UPDATE purses SET cap = ?, calls = ?, tokens = ?, dollars = ? WHERE name = ?"
            database.rows(update, cap, *totals, self._name)

    def _lock_balance(self) -> _Balance:
        select = "SELECT cap, calls, tokens, dollars FROM purses WHERE name = ? FOR UPDATE"
        [(cap, *settled)] = self._database.rows(select, self._name)
        holds = {is_live: Totals(*sums) for is_live, *sums in self._database.rows(_SUM_HOLDS, self._name)}
        return _Balance(
            budget=_parse(cap),
            settled=Totals(*settled),
            lapsed=holds.get(False, Totals()),
            held=holds.get(True, Totals()),
        )


def _parse(cap: str | None) -> Budget | None:
    return require_budget(cap) if cap else None


def _capped_units(budget: Budget | None) -> set[str]:
    return {unit for unit in _UNITS if getattr(budget, unit, None) is not None}
