"""Accounts, and the one way to reserve money in them: `async with budgets.reserve(estimate)`.

A run has an account of its own, which also holds its members' caps. A batch has one that all its runs share.
A model call reserves its worst case in each of its accounts in turn, and settles in all of them when it ends.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

from coterie._budget.estimate import NO_OVERRUN, CallEstimate, Counted, Overrun, OverrunTracker
from coterie._budget.ledger import ROOT_PATH, Cap, Hold, Ledger, Shortfall, WorstCase
from coterie._foundation.usage import Usage
from coterie._store import Lease
from coterie._types.budget import Budget, Limit

# A run with no budget pauses at this one, so that a loop cannot spend without end.
DEFAULT_BUDGET = Budget.model_construct(calls=500)

_NO_USAGE = Usage()


class Account(ABC):
    """Something with a budget, in which a model call must reserve before it is made."""

    def __init__(self, budget: Budget | None, ledger: Ledger, overruns: OverrunTracker) -> None:
        self.budget = budget
        self.overruns = overruns
        self._ledger = ledger

    @abstractmethod
    async def hold(self, worst_case: WorstCase, member_limits: tuple[Limit, ...], lease: Lease) -> Hold:
        """Set room aside for a call of the run that `lease` holds. Raises `Shortfall` if there is none."""

    def settle(self, hold: Hold, used: Usage) -> None:
        """Replace a hold with what its call used."""
        self._ledger.settle(hold, used)

    def shortfall(self, cap: Cap, worst_case: WorstCase) -> Shortfall:
        """Describe how one of this account's caps fell short of what a call needed."""
        return self._ledger.shortfall(cap, worst_case)


class RunAccount(Account):
    """The budget of one run, and those of the members within it."""

    def __init__(self, budget: Budget | None, overruns: OverrunTracker) -> None:
        # The default budget is only a brake on loops, so an outage's rejected requests do not use it up.
        super().__init__(budget, Ledger(counts_rejections=budget is not None), overruns)
        self._limits: tuple[Limit, ...] = ((ROOT_PATH, budget or DEFAULT_BUDGET),)

    def charge(self, path: str, usage: Usage, *, reused: bool = False) -> None:
        """Count a call that this process did not make: a recorded one, or a reused one."""
        self._ledger.charge(path, usage, reused=reused)

    async def hold(self, worst_case: WorstCase, member_limits: tuple[Limit, ...], lease: Lease) -> Hold:
        return await self._ledger.hold(self._limits + member_limits, worst_case)


class SharedAccount(Account):
    """One budget over many runs. It is kept in memory, which serves while one process makes them all."""

    def __init__(self, budget: Budget | None) -> None:
        super().__init__(budget, Ledger(), OverrunTracker())
        self.first_shortfall: Shortfall | None = None
        """Once this is set, no further run should be started on the account."""

    async def open(self, spent: Usage, in_flight: Usage, *, runs: int, running: int) -> None:
        """Start from what the account's earlier runs have used.

        Args:
            spent: What their journals have settled.
            in_flight: The worst case of the calls that their journals have reserved and not settled.
            runs: How many there are. An account with none starts from zero.
            running: How many of them are under way.
        """
        self._ledger.charge(ROOT_PATH, spent + in_flight)

    async def hold(self, worst_case: WorstCase, member_limits: tuple[Limit, ...], lease: Lease) -> Hold:
        try:
            return await self._hold(worst_case, lease)
        except Shortfall as shortfall:
            raise self._remember(shortfall) from None

    def shortfall(self, cap: Cap, worst_case: WorstCase) -> Shortfall:
        return self._remember(super().shortfall(cap, worst_case))

    async def _hold(self, worst_case: WorstCase, lease: Lease) -> Hold:
        return await self._ledger.hold(limits_of(self.budget), worst_case)

    def _remember(self, shortfall: Shortfall) -> Shortfall:
        shortfall.is_shared = True
        if self.first_shortfall is None:
            self.first_shortfall = shortfall
        return shortfall


def limits_of(budget: Budget | None) -> tuple[Limit, ...]:
    """Return a budget as the one limit over everything in a ledger."""
    return ((ROOT_PATH, budget),) if budget else ()


class Reservation:
    """The room that one call has in all its accounts.

    Entering it with `async with` reserves the call's worst case, or raises `Shortfall` if an account has no
    room. Set `used` within the block. Leaving the block settles on that amount.
    """

    __slots__ = ("_accounts", "_allowed_overrun", "_holds", "_lease", "estimate", "used")

    def __init__(self, estimate: CallEstimate, accounts: Sequence[Account], lease: Lease) -> None:
        self.estimate = estimate
        self.used = _NO_USAGE
        self._accounts = accounts
        self._lease = lease
        self._holds: list[Hold] = []  # One for each account, once all have been granted.
        self._allowed_overrun = NO_OVERRUN  # The overrun that the run's own account allowed for.

    async def __aenter__(self) -> Self:
        while True:
            overruns = self._known_overruns()
            try:
                await self._hold_in_each(overruns)
            except BaseException:
                self._settle()
                raise
            if self._known_overruns() == overruns:
                self._allowed_overrun = overruns[0]
                return self
            # An overrun came to light while this call waited, so its holds are too small.
            self._settle()
            self._holds.clear()

    async def __aexit__(self, *exception: object) -> None:
        self._settle()

    @property
    def max_output(self) -> int:
        """The output cap to send. Each hold is within the one before it, so the last is the tightest."""
        return self._holds[-1].max_output

    @property
    def worst_usage(self) -> Usage:
        """The most that the call can use under that cap."""
        return self._holds[-1].usage

    def learn_overrun(self, billed: Usage) -> bool:
        """Return whether a server billed more than was allowed for. If so, later calls reserve more."""
        overrun = Overrun.of(billed, self.estimate.max_input, self.max_output)
        if overrun.worse(self._allowed_overrun) == self._allowed_overrun:
            return False
        for account in self._accounts:
            account.overruns.add(self.estimate.provider, overrun)
        return True

    def shortfall_for_cut_reply(self) -> Shortfall | None:
        """Return the shortfall that explains a cut reply, if a budget had lowered its output cap."""
        for account, hold in zip(reversed(self._accounts), reversed(self._holds), strict=True):
            if hold.lowered_by:
                return account.shortfall(hold.lowered_by, hold.worst_case)
        return None

    async def _hold_in_each(self, overruns: list[Overrun]) -> None:
        estimate = self.estimate
        max_output = estimate.max_output
        priced_for = None
        for account, overrun in zip(self._accounts, overruns, strict=True):
            if priced_for != (overrun, max_output):  # Pricing is slow, and the accounts usually agree.
                priced_for = (overrun, max_output)
                worst_case = estimate.worst_case(overrun, max_output)
            hold = await account.hold(worst_case, estimate.member_limits, self._lease)
            self._holds.append(hold)
            max_output = hold.max_output

    def _known_overruns(self) -> list[Overrun]:
        """Return the overrun to allow for in each account: the worst of its own and of those before it.

        A run's own account ignores what other runs were billed, so that one odd row of a batch does not use
        up every other row's cap.
        """
        overruns = []
        worst = NO_OVERRUN
        for account in self._accounts:
            if self.estimate.counted.tokens:
                worst = worst.worse(account.overruns.worst(self.estimate.provider))
            overruns.append(worst)
        return overruns

    def _settle(self) -> None:
        for account, hold in zip(self._accounts, self._holds, strict=False):
            account.settle(hold, self.used)


class Budgets:
    """All the accounts that one run's calls are paid from, with the run's own account first."""

    def __init__(self, accounts: Sequence[Account], lease: Lease) -> None:
        self._accounts = accounts
        self._lease = lease
        self._budgets = [account.budget for account in accounts if account.budget]
        self._counted_by_accounts = _counted_by(self._budgets)

    def counted(self, member_limits: tuple[Limit, ...]) -> Counted:
        """Return which amounts are capped for a call under these members' limits."""
        if not member_limits:
            return self._counted_by_accounts
        return _counted_by(self._budgets + [budget for _, budget in member_limits])

    def reserve(self, estimate: CallEstimate) -> Reservation:
        """Return a call's reservation, to be entered with `async with`."""
        return Reservation(estimate, self._accounts, self._lease)


def _counted_by(budgets: Sequence[Budget]) -> Counted:
    dollars = any(budget.dollars is not None for budget in budgets)
    return Counted(
        calls=any(budget.calls is not None for budget in budgets),
        tokens=dollars or any(budget.tokens is not None for budget in budgets),
        dollars=dollars,
    )
