"""Charging for a call of a tool that has a `price`."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from coterie._budget.accounts import Settlement
from coterie._budget.estimate import PriceEstimate
from coterie._budget.ledger import Hold, WorstCase
from coterie._budget.reservation import Budgets
from coterie._executors.live_run import LiveRun
from coterie._foundation.usage import Usage
from coterie._types.effects import Step
from coterie._types.events import CANCELLED, Abandoned, Charged, Reserved
from coterie._types.prices import price_path


class ToolPrices:
    """Reserves and charges the prices of one run's tools."""

    def __init__(self, live: LiveRun, budgets: Budgets) -> None:
        self._live = live
        self._budgets = budgets

    @asynccontextmanager
    async def charging(self, step: Step, hash: str) -> AsyncIterator[None]:
        """Reserve a step's price before the block, and charge it however the block ends.

        A step with no price costs nothing here.

        Raises:
            Shortfall: On entry, if a cap in dollars has no room. Nothing has then been recorded.
        """
        function = step.function
        if not function.price:
            yield
            return
        path = price_path(step.path)
        usage = Usage(cost=float(function.price))
        await self._reserve(Reserved(0.0, path, hash, function.name, usage), step)
        try:
            yield
        finally:
            self._live.record(Charged(self._live.now(), path, hash, function.name, usage))

    async def _reserve(self, reserved: Reserved, step: Step) -> None:
        """Find room in every account, and commit the reservation, so that it is charged after a crash.

        The price is exact, so it counts as spent from then on. Were it held until the tool ends, a call that
        the tool itself makes, such as for an embedding, could wait for that room for ever.
        """
        live = self._live
        budgets = self._budgets
        worst_case = WorstCase.of_price(step.function.price)
        estimate = PriceEstimate(reserved.path, step.limits)
        holds: list[Hold] = []
        used = Usage()
        is_recorded = False
        try:
            for account in budgets.accounts:
                holds.append(await account.hold(worst_case, estimate, budgets.lease))
            is_recorded = True
            reserved.at = live.now()
            await live.record_durably(reserved)
            used = reserved.usage
        except BaseException:
            if is_recorded:  # The function was never called, so the reservation ends with no charge.
                live.record(
                    Abandoned(live.now(), reserved.path, reserved.hash, reserved.agent, used, CANCELLED)
                )
            raise
        finally:
            settlement = Settlement(budgets.lease, reserved.path, used, is_recorded)
            for account, hold in zip(budgets.accounts, holds, strict=False):
                account.settle(hold, settlement)
