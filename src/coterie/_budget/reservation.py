"""The one way to reserve money: `async with budgets.reserve(estimate)`.

A model call reserves its worst case in each of its accounts in turn, and settles in all of them when it ends.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from coterie._budget.accounts import Account, RunAccount, Settlement, SharedAccount
from coterie._budget.estimate import NO_OVERRUN, CallEstimate, Counted, Overrun
from coterie._budget.ledger import Hold, Shortfall, WorstCase
from coterie._budget.servers import Servers
from coterie._foundation.usage import Usage
from coterie._store import Lease
from coterie._types.budget import Budget, Limit

_NO_USAGE = Usage()
_NOTHING_COUNTED = Counted(calls=False, tokens=False, dollars=False)


class RoomTaken(Exception):
    """The room that a call took on trust is not there, so it must reserve again before it is sent."""


class Reservation:
    """The room that one call has in all its accounts.

    Entering it with `async with` reserves the call's worst case, or raises `Shortfall` if an account has no
    room. Set `used` within the block. Leaving the block settles on that amount.

    Attributes:
        is_recorded: Whether the run's journal has the reservation, and will have how the call ended.
        is_lost: Whether the call was an attempt that an outage left without a reply.
    """

    def __init__(self, estimate: CallEstimate, budgets: Budgets, *, will_confirm: bool) -> None:
        self.estimate = estimate
        self.used = _NO_USAGE
        self.lease = budgets.lease
        self.is_recorded = False
        self.is_lost = False
        self._budgets = budgets
        self._accounts = budgets.accounts
        self._servers = budgets.servers
        self._holds: list[Hold] = []  # One for each account, once all have been granted.
        self._allowed_overrun = NO_OVERRUN
        self._goes_alone = False
        self._will_confirm = will_confirm
        self._has_asked_store = False

    async def __aenter__(self) -> Self:
        try:
            await self._reserve()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._settle()
        if self._goes_alone:
            self._servers.end_first_call(self.estimate.server)

    async def _reserve(self) -> None:
        server = self.estimate.server
        counted = self.estimate.counted
        if server and counted.tokens and not self._servers.is_fresh(server):
            await self._servers.refresh(server)
        if server and counted.dollars:
            self._goes_alone = await self._servers.wait_unless_first(server)
        while True:
            overruns = self._known_overruns()
            await self._hold_in_each(overruns)
            if server and counted.tokens and self._has_asked_store:
                await self._servers.refresh(server)
            if self._known_overruns() == overruns:
                self._allowed_overrun = overruns[-1]
                return
            # An overrun came to light while this call waited, so its holds are too small.
            self._settle()
            self._holds.clear()

    def confirm(self) -> None:
        """Raise `RoomTaken` unless the request may be sent. Call this once its reservation is committed."""
        for account, hold in zip(self._accounts, self._holds, strict=True):
            if not account.confirm(hold):
                raise RoomTaken

    @property
    def max_output(self) -> int:
        """The output cap to send. Each hold is within the one before it, so the last is the tightest."""
        return self._holds[-1].max_output

    @property
    def worst_case(self) -> WorstCase:
        return self._holds[-1].worst_case

    @property
    def worst_usage(self) -> Usage:
        """The most that the call can use under that cap."""
        return self._holds[-1].usage

    @property
    def reserved_output(self) -> int:
        """The most tokens of reply that there is room for. A server may be known to pass its cap."""
        return max(self.max_output, self._allowed_overrun.output)

    def learn(self, billed: Usage | None) -> bool:
        """Take note of an answered call. Return whether it was billed more than was allowed for."""
        overrun = NO_OVERRUN
        if billed:
            dollars = self.estimate.unexplained_cost(billed)
            overrun = Overrun.of(billed, self.estimate.max_input, self.max_output, dollars)
        if self.estimate.server:
            self._servers.learn(self.estimate.server, overrun)
        if overrun == NO_OVERRUN:
            return False
        self._budgets.own.overruns.add(self.estimate.provider, overrun)
        assert billed
        if (billed.cost or 0.0) <= (self.worst_usage.cost or 0.0):
            overrun = overrun._replace(dollars=0.0)  # The reservation had room to spare.
        return overrun.worse(self._allowed_overrun) != self._allowed_overrun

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
            hold = None
            if self._will_confirm and not self._goes_alone:
                hold = account.hold_on_trust(worst_case, estimate, self.lease)
            if hold is None:
                hold = await account.hold(worst_case, estimate, self.lease)
                self._has_asked_store |= account is not self._budgets.own
            self._holds.append(hold)
            max_output = hold.max_output

    def _known_overruns(self) -> list[Overrun]:
        """Return the overrun to allow for in each account.

        Where only members have caps, the run's account ignores what other runs were billed. A member that has
        no room fails, so one odd row of a batch would fail all the rest.
        """
        if not self.estimate.max_input:
            return [NO_OVERRUN] * len(self._accounts)
        own = self._budgets.own
        in_this_run = own.overruns.worst(self.estimate.provider)
        anywhere = in_this_run.worse(self._servers.overrun(self.estimate.server))
        overruns = [anywhere] * len(self._accounts)
        if self.estimate.member_limits and not (own.budget and (own.budget.dollars or own.budget.tokens)):
            overruns[0] = in_this_run
        return overruns

    def _settle(self) -> None:
        settlement = Settlement(self.lease, self.estimate.path, self.used, self.is_recorded, self.is_lost)
        for account, hold in zip(self._accounts, self._holds, strict=False):
            account.settle(hold, settlement)


class Budgets:
    """All the accounts that one run's calls are paid from: the run's own, its batch's and its named one.

    Every call reserves in them in that order, so no two calls can each wait for room that the other holds.
    """

    def __init__(
        self, own: RunAccount, shared: Sequence[SharedAccount], servers: Servers, lease: Lease
    ) -> None:
        self.own = own
        self.accounts: Sequence[Account] = [own, *shared]
        self.is_shared = bool(shared)
        self.servers = servers
        self.lease = lease

    def counted(self, member_limits: tuple[Limit, ...]) -> Counted:
        """Return which amounts are capped for a call under these members' limits."""
        budgets = [account.budget for account in self.accounts if account.budget]
        budgets += [budget for _, budget in member_limits]
        return _counted_by(budgets) if budgets else _NOTHING_COUNTED

    def reserve(self, estimate: CallEstimate, *, will_confirm: bool = False) -> Reservation:
        """Return a call's reservation, to be entered with `async with`.

        It is cheaper if the caller `will_confirm`: commit it, and call its `confirm`, before it sends.
        """
        return Reservation(estimate, self, will_confirm=will_confirm)


def _counted_by(budgets: Sequence[Budget]) -> Counted:
    dollars = any(budget.dollars is not None for budget in budgets)
    return Counted(
        calls=any(budget.calls is not None for budget in budgets),
        tokens=dollars or any(budget.tokens is not None for budget in budgets),
        dollars=dollars,
    )
