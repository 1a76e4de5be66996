"""One cap over many runs. A call reserves here after it has in its own run."""

from __future__ import annotations

import asyncio
import random
import secrets
from typing import TYPE_CHECKING

from coterie._foundation.errors import ConfigError, StoreError
from coterie._foundation.usage import Usage
from coterie._runtime.ledger import Hold, Ledger, Need, Shortfall, Tally
from coterie._runtime.needs import Lessons
from coterie._store import Lease, Store
from coterie._types.budget import Budget, Limit, require_budget

if TYPE_CHECKING:
    from coterie._store.postgres import Postgres

_jitter = random.Random()

# A hold is never dropped unsettled. One whose run has changed hands, or is old, counts as spent at its worst.
_HOLDS = """
SELECT coalesce(runs.epoch = holds.epoch AND holder IS NOT NULL AND at > now() - interval '60 s', false),
    count(*), sum(tokens)::bigint, sum(dollars)
FROM holds LEFT JOIN runs ON number = run WHERE purse = ? GROUP BY 1
"""


class Purse:
    """In this process's memory, which serves while only this process can run the batch."""

    def __init__(self, budget: Budget | None) -> None:
        self.budget = budget
        self.shortfall: Shortfall | None = None
        """The first, after which no further run should be begun."""
        self.lessons = Lessons()
        self._ledger = Ledger(counts_rejections=True)

    @property
    def limits(self) -> tuple[Limit, ...]:
        return (("", self.budget),) if self.budget else ()

    async def open(self, spent: Usage, in_flight: Usage, running: int | None) -> None:
        """With what its journals hold, and how many of its runs are under way: None if it has none."""
        self._ledger.charge("", spent + in_flight, False)

    async def reserve(self, own: Hold, need: Need, lease: Lease) -> Hold:
        try:
            hold = await self._reserve(need, lease)
        except Shortfall as shortfall:
            raise self._noted(shortfall) from None
        hold.within = own
        return hold

    async def _reserve(self, need: Need, lease: Lease) -> Hold:
        return await self._ledger.reserve(self.limits, need)

    def settle(self, hold: Hold, usage: Usage) -> None:
        self._ledger.settle(hold, usage)

    def cut_short(self, hold: Hold) -> Shortfall:
        assert hold.lowered_by
        return self._noted(self._ledger.shortfall(*hold.lowered_by, hold.need))

    def _noted(self, shortfall: Shortfall) -> Shortfall:
        shortfall.is_shared, self.shortfall = True, self.shortfall or shortfall
        return shortfall


class SharedPurse(Purse):
    """In PostgreSQL, where a reservation takes the lock of the purse's row."""

    def __init__(self, budget: Budget | None, store: Store, name: str) -> None:
        super().__init__(budget)
        self._store, self._name = store, name
        self._db: Postgres = store.database  # type: ignore[assignment]
        self._turn = asyncio.Lock()  # so that one call at a time waits, and the rest queue behind it

    async def open(self, spent: Usage, in_flight: Usage, running: int | None) -> None:
        """Calls that were made with no cap, and so with no holds, are counted from the journals."""

        def work() -> None:
            with self._db.transaction():
                self._db.rows(
                    "INSERT INTO purses VALUES (?, NULL, 0, 0, 0) ON CONFLICT DO NOTHING", self._name
                )
                if running is None:  # any that it had have been removed
                    self._db.rows(
                        "UPDATE purses SET calls = 0, tokens = 0, dollars = 0 WHERE name = ?", self._name
                    )
                    self._db.rows("DELETE FROM holds WHERE purse = ?", self._name)
                cap, settled, lapsed, live = self._read()
                if running and _units(self.budget) - _units(require_budget(cap) if cap else None):
                    raise ConfigError(
                        f"{running:,} runs of {self._name} began without such a cap, and cannot keep it. "
                        "Wait until they end, or cancel them. No others begin meanwhile."
                    )
                known = Tally()
                known.add(spent)
                totals = [
                    max(
                        getattr(settled, unit),
                        getattr(known, unit) - getattr(lapsed, unit) - getattr(live, unit),
                    )
                    for unit in ("calls", "tokens", "dollars")
                ]
                update = "UPDATE purses SET cap = ?, calls = ?, tokens = ?, dollars = ? WHERE name = ?"
                self._db.rows(update, self.budget and str(self.budget), *totals, self._name)

        await self._store.submit(work)

    async def refresh(self) -> None:
        """Learn the cap that the batch's submitter last set."""
        rows = await self._store.submit(self._db.rows, "SELECT cap FROM purses WHERE name = ?", self._name)
        self.budget = require_budget(rows[0][0]) if rows and rows[0][0] else None

    def _read(self) -> tuple[str | None, Tally, Tally, Tally]:
        select = "SELECT cap, calls, tokens, dollars FROM purses WHERE name = ? FOR UPDATE"
        ((cap, *spent),) = self._db.rows(select, self._name)
        holds = {is_live: Tally(*sums) for is_live, *sums in self._db.rows(_HOLDS, self._name)}
        return cap, Tally(*spent), holds.get(False, Tally()), holds.get(True, Tally())

    async def _reserve(self, need: Need, lease: Lease) -> Hold:
        hold = Hold(self.limits, need, key=secrets.token_hex(12))
        try:
            async with self._turn:
                while (found := await self._store.submit(self._try, hold, lease)) is False:
                    await asyncio.sleep(_jitter.uniform(0.02, 0.1))
        except asyncio.CancelledError:
            self.settle(hold, Usage())
            raise
        if isinstance(found, Shortfall):
            raise found
        return hold

    def _try(self, hold: Hold, lease: Lease) -> bool | Shortfall:
        db = self._db
        with db.transaction():
            if not db.rows("SELECT 1 FROM runs WHERE number = ? AND epoch = ?", lease.number, lease.epoch):
                raise StoreError(f"Run {lease.id} was taken over or removed by another process.")
            cap, spent, lapsed, live = self._read()
            hold.limits = (("", require_budget(cap)),) if cap else ()
            spent = Tally(
                spent.calls + lapsed.calls,
                spent.tokens + lapsed.tokens,
                spent.dollars + lapsed.dollars,
                lapsed.calls > 0,
            )
            self._ledger = Ledger.at(spent, live)
            try:
                if self._ledger.grant(hold) is not None:
                    return False
            except Shortfall as shortfall:
                return shortfall
            db.rows(
                "INSERT INTO holds (id, purse, run, epoch, tokens, dollars) VALUES (?, ?, ?, ?, ?, ?)"
                " ON CONFLICT DO NOTHING",
                *(hold.key, self._name, lease.number, lease.epoch),
                *(hold.usage.tokens, hold.usage.cost or 0.0),
            )
        return True

    def settle(self, hold: Hold, usage: Usage) -> None:
        """If this is lost or fenced out, the hold stands, and the call counts at its worst."""
        settle = """
            WITH gone AS (
                DELETE FROM holds USING runs WHERE holds.id = ? AND number = run AND runs.epoch = holds.epoch
                RETURNING purse
            )
            UPDATE purses SET calls = calls + ?, tokens = tokens + ?, dollars = dollars + ?
            FROM gone WHERE name = purse
        """
        used = usage.calls, usage.tokens, usage.cost or 0.0
        self._store.submit(self._db.rows, settle, hold.key, *used).cancel()


def _units(budget: Budget | None) -> set[str]:
    return {*budget.model_dump(exclude_none=True)} - {"seconds"} if budget else set()


def purse_in(store: Store, name: str, budget: Budget | None) -> Purse:
    return SharedPurse(budget, store, name) if store.database.LOCKING else Purse(budget)
