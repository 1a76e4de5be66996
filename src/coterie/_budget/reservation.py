"""The one way to reserve money: `async with budgets.reserve(estimate)`.

A model call reserves its worst case in each of its accounts in turn, and settles in all of them when it ends.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from coterie._budget.accounts import Account
from coterie._budget.estimate import NO_OVERRUN, CallEstimate, Counted, Overrun
from coterie._budget.ledger import Hold, Shortfall
from coterie._foundation.usage import Usage
from coterie._store import Lease
from coterie._types.budget import Budget, Limit

_NO_USAGE = Usage()
_NOTHING_COUNTED = Counted(calls=False, tokens=False, dollars=False)


class Reservation:
    """The room that one call has in all its accounts.

    Entering it with `async with` reserves the call's worst case, or raises `Shortfall` if an account has no
    room. Set `used` within the block. Leaving the block settles on that amount.

    Attributes:
        is_recorded: Whether the run's journal has the reservation, and will have how the call ended.
        is_lost: Whether the call was an attempt that an outage left without a reply.
    """

    __slots__ = (
        "_accounts",
        "_allowed_overrun",
        "_holds",
        "estimate",
        "is_lost",
        "is_recorded",
        "lease",
        "used",
    )

    def __init__(self, estimate: CallEstimate, accounts: Sequence[Account], lease: Lease) -> None:
        self.estimate = estimate
        self.used = _NO_USAGE
        self.lease = lease
        self.is_recorded = False
        self.is_lost = False
        self._accounts = accounts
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
            hold = await account.hold(worst_case, estimate, self.lease)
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
            account.settle(hold, self)


class Budgets:
    """All the accounts that one run's calls are paid from, with the run's own account first."""

    def __init__(self, accounts: Sequence[Account], lease: Lease) -> None:
        self._accounts = accounts
        self._lease = lease
        self.is_shared = len(accounts) > 1

    def counted(self, member_limits: tuple[Limit, ...]) -> Counted:
        """Return which amounts are capped for a call under these members' limits."""
        budgets = [account.budget for account in self._accounts if account.budget]
        budgets += [budget for _, budget in member_limits]
        return _counted_by(budgets) if budgets else _NOTHING_COUNTED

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
