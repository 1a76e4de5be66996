"""The accounts in which a model call reserves.

A run has an account of its own, in memory, which also holds its members' caps. It may also spend from
shared accounts: its batch's, and a named one. Those are kept in the store, so that they bind every process.
"""

from __future__ import annotations

import asyncio
import random
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from coterie._budget.estimate import CallEstimate, Estimate, OverrunTracker
from coterie._budget.ledger import ROOT_PATH, Cap, Hold, Ledger, Shortfall, WorstCase
from coterie._foundation.errors import ConfigError, StoreError
from coterie._foundation.usage import Usage
from coterie._store import Lease, Store
from coterie._store.accounts import Accounts, Balance
from coterie._store.records import FORMAT_VERSION
from coterie._store.servers import read_excess
from coterie._types.budget import Budget, Limit, overlay_budget, require_budget

# A run with no budget pauses at this one, so that a loop cannot spend without end.
DEFAULT_BUDGET = Budget.model_construct(calls=500)

# A call that waits for the holds of other processes looks again after about this many seconds.
_POLL_INTERVAL = 0.06
_jitter = random.Random()


class Settlement(NamedTuple):
    """How a call that held room has ended. The fields are as in `Reservation`."""

    lease: Lease
    path: str
    used: Usage
    is_recorded: bool
    is_lost: bool = False


class Account(ABC):
    """Something with a budget, in which a model call must reserve before it is made."""

    def __init__(self, budget: Budget | None, ledger: Ledger) -> None:
        self.budget = budget
        self._ledger = ledger

    @abstractmethod
    async def hold(self, worst_case: WorstCase, estimate: Estimate, lease: Lease) -> Hold:
        """Set room aside for a call of the run that `lease` holds. Raises `Shortfall` if there is none."""

    def hold_on_trust(self, worst_case: WorstCase, estimate: CallEstimate, lease: Lease) -> Hold | None:
        """Return a hold that is good only once `confirm` says so, or None if the call must use `hold`."""
        return None

    def confirm(self, hold: Hold) -> bool:
        """Return whether a call may be sent, now that its reservation is committed."""
        return True

    @abstractmethod
    def settle(self, hold: Hold, settlement: Settlement) -> None:
        """Replace a hold with what its call used."""

    def shortfall(self, cap: Cap, worst_case: WorstCase) -> Shortfall:
        """Describe how one of this account's caps fell short of what a call needed."""
        return self._ledger.shortfall(cap, worst_case)


class RunAccount(Account):
    """The budget of one run, and those of the members within it."""

    def __init__(self, budget: Budget | None, overruns: OverrunTracker) -> None:
        # The default budget is only a brake on loops, so an outage's rejected requests do not use it up.
        super().__init__(budget, Ledger(counts_rejections=budget is not None))
        self.overruns = overruns
        self._limits: tuple[Limit, ...] = ((ROOT_PATH, budget or DEFAULT_BUDGET),)

    def charge(self, path: str, usage: Usage, *, reused: bool = False) -> None:
        """Count a call that this process did not make: a recorded one, or a reused one."""
        self._ledger.charge(path, usage, reused=reused)

    async def hold(self, worst_case: WorstCase, estimate: Estimate, lease: Lease) -> Hold:
        return await self._ledger.hold(self._limits + estimate.member_limits, worst_case)

    def settle(self, hold: Hold, settlement: Settlement) -> None:
        self._ledger.settle(hold, settlement.used, is_lost=settlement.is_lost)


@dataclass(slots=True, eq=False)
class _Claim:
    """A call that asks for room, and the answer once it has one."""

    hold: Hold
    estimate: Estimate
    lease: Lease
    is_granted: bool = False
    refusal: Shortfall | ConfigError | StoreError | None = None

    @property
    def is_answered(self) -> bool:
        return self.is_granted or self.refusal is not None


class SharedAccount(Account):
    """An account in a store. Get a batch's from `open`. `NamedAccount` is the kind that users name.

    Attributes:
        name: Its name, which its runs record as `RunStarted.batch`.
        budget: Its caps. They are read again for each call, since another process may change them.
        spent: All that it had spent when it was opened, on removed runs too. A lost call counts at its worst.
        first_shortfall: Once this is set, no further run should be started on the account.
    """

    def __init__(self, store: Store, name: str, new_caps: Budget | None) -> None:
        super().__init__(None, Ledger())
        self.name = name
        self.spent = Usage()
        self.first_shortfall: Shortfall | None = None
        self._key = name
        self._title = f"Batch {name}"
        self._store = store
        self._tables = Accounts(store.database)
        self._unsaved_caps = new_caps
        self._is_in_doubt = False
        self._claims: list[_Claim] = []
        # One call at a time asks the store, on behalf of all that wait.
        self._asking = asyncio.Lock()
        self._call_ended = asyncio.Event()

    @classmethod
    async def open(cls, store: Store, name: str, new_caps: Budget | None = None) -> Self:
        """Return an account, with `new_caps` in place of its stored caps of the same kinds until `save_caps`.

        Raises:
            ConfigError: If it is to be capped in dollars, and what it has cost is not known.
        """
        account = cls(store, name, new_caps)
        await account.read_spent()
        if new_caps and new_caps.dollars and account.spent.cost is None:
            raise ConfigError(
                f"What batch {name} has cost so far is not known, so it cannot be capped in dollars. "
                "Cap its tokens or calls instead."
            )
        return account

    async def read_spent(self) -> Usage:
        """Bring `budget` and `spent` up to date with the store, and return `spent`."""
        balance = await self._store.submit(self._read_balance)
        self._use_caps(balance.caps)
        self.spent = balance.usage
        return self.spent

    async def save_caps(self) -> None:
        """Store the caps that the account was opened with, after which they bind every process."""
        if self._unsaved_caps:
            await self._store.submit(self._write_caps)

    async def hold(self, worst_case: WorstCase, estimate: Estimate, lease: Lease) -> Hold:
        claim = _Claim(Hold((), worst_case), estimate, lease)
        self._claims.append(claim)
        try:
            await self._wait_for_answer(claim)
        except asyncio.CancelledError:
            self._give_back(lease, estimate.path)
            raise
        finally:
            self._claims.remove(claim)
        if isinstance(claim.refusal, Shortfall):
            raise self._remember(claim.refusal)
        if claim.refusal:
            raise claim.refusal
        return claim.hold

    def settle(self, hold: Hold, settlement: Settlement) -> None:
        # The store settles a recorded call when the run commits how it ended.
        if hold.limits and not settlement.is_recorded:
            self._give_back(settlement.lease, settlement.path)
        self._ledger.charge(ROOT_PATH, settlement.used)
        self._call_ended.set()

    def shortfall(self, cap: Cap, worst_case: WorstCase) -> Shortfall:
        return self._remember(super().shortfall(cap, worst_case))

    async def _wait_for_answer(self, claim: _Claim) -> None:
        while not claim.is_answered:
            async with self._asking:
                if claim.is_answered:
                    return
                self._call_ended.clear()
                unanswered = [waiting for waiting in self._claims if not waiting.is_answered]
                await self._store.submit(self._answer, unanswered)
                # Those that were answered are queued for the lock, and must not wait while this one sleeps.
                if not any(waiting.is_answered for waiting in self._claims):
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_POLL_INTERVAL * _jitter.uniform(0.5, 1.5)):
                            await self._call_ended.wait()

    def _give_back(self, lease: Lease, path: str) -> None:
        # Nothing waits for this write. If it fails, the hold lapses when the run stops.
        self._store.submit(self._delete_hold, lease, path).cancel()

    def _remember(self, shortfall: Shortfall) -> Shortfall:
        shortfall.is_shared = True
        if self.first_shortfall is None:
            self.first_shortfall = shortfall
        return shortfall

    def _note_balance(self, balance: Balance) -> None:
        """Take note of a balance that a call has just been judged by. A batch has no use for it."""

    def _use_caps(self, stored: str | None) -> None:
        self.budget = overlay_budget(require_budget(stored) if stored else None, self._unsaved_caps)

    # The methods below run on the store's thread.

    def _read_balance(self) -> Balance:
        database = self._store.database
        # A transaction for writing first migrates a store that has no accounts yet.
        is_migrated = database.stored_format() == FORMAT_VERSION
        with database.reading() if is_migrated else database.transaction():
            return self._tables.lock_balance(self._key)

    def _write_caps(self) -> None:
        if self._unsaved_caps is None:
            return
        with self._store.database.transaction():
            self._tables.add(self._key)
            self._use_caps(self._tables.lock_balance(self._key).caps)
            self._tables.set_caps(self._key, str(self.budget))
        self._unsaved_caps = None

    def _delete_hold(self, lease: Lease, path: str) -> None:
        with self._store.database.transaction():
            self._tables.give_back(self._key, lease, path)

    def _answer(self, claims: list[_Claim]) -> None:
        """Grant or refuse these claims in order, up to the first that has to wait."""
        claims = [claim for claim in claims if not claim.is_answered]
        if self._tables.caps(self._key) is None:  # With no caps, there is nothing to lock or write.
            for claim in claims:
                claim.hold.max_output = claim.hold.worst_case.max_output
                claim.hold.usage = claim.hold.worst_case.usage(claim.hold.max_output)
                claim.is_granted = True
            return

        # The answers are given only once they are committed, since the transaction may be tried again.
        drafts = [replace(claim) for claim in claims]
        # A try whose connection was lost may have committed all the same.
        is_second_try = self._is_in_doubt
        self._is_in_doubt = True
        with self._store.database.transaction():
            if is_second_try:
                for draft in drafts:
                    self._tables.give_back(self._key, draft.lease, draft.estimate.path)
            balance = self._tables.lock_balance(self._key)
            self._use_caps(balance.caps)
            self._note_balance(balance)
            ledger = Ledger.from_totals(balance.spent, balance.held)
            for draft in drafts:
                if ledger.has_holds and self._must_go_alone(draft.estimate):
                    break
                self._try_to_grant(draft, ledger)
                if not draft.is_answered:
                    break
        self._is_in_doubt = False
        self._ledger = Ledger.from_totals(balance.spent, Usage())
        for claim, draft in zip(claims, drafts, strict=True):
            claim.refusal = draft.refusal
            claim.is_granted = draft.is_granted

    def _must_go_alone(self, estimate: Estimate) -> bool:
        """Return whether a call is to an unknown server, to which another process may be making the first."""
        if not (
            isinstance(estimate, CallEstimate) and estimate.server and self.budget and self.budget.dollars
        ):
            return False
        return read_excess(self._store.database, estimate.server) is None

    def _try_to_grant(self, claim: _Claim, ledger: Ledger) -> None:
        assert self.budget
        lease = claim.lease
        if not self._tables.is_current(lease):
            claim.refusal = StoreError(f"Run {lease.id} was taken over or removed by another process.")
            return
        estimate = claim.estimate
        may_lack_price = self.budget.dollars and not claim.hold.worst_case.input_cost
        if may_lack_price and isinstance(estimate, CallEstimate) and not estimate.is_priced:
            claim.refusal = ConfigError(
                f"{self._title} is capped in dollars, and the price of {estimate.provider.label} is not "
                "known. Give the model a `price`."
            )
            return
        claim.hold.limits = ((ROOT_PATH, self.budget),)
        try:
            claim.is_granted = ledger.try_to_grant(claim.hold) is None
        except Shortfall as shortfall:
            claim.refusal = shortfall
        if claim.is_granted:
            self._tables.put_hold(self._key, lease, estimate.path, claim.hold.usage, is_sent=False)
