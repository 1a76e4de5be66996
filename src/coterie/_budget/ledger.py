"""`Ledger`: the arithmetic of caps. It knows what is spent and what is held, and whether a call fits."""

from __future__ import annotations

import asyncio
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from coterie._foundation.usage import Usage
from coterie._types.accounts import ACCOUNT_CAP_WORDS, Period
from coterie._types.budget import Budget, Limit, format_amount
from coterie._types.stop_reason import SHARED_CAP_WORDS

# A cap is known by the path of the member that it applies to. The cap on everything has the empty path.
ROOT_PATH = ""
# Sums of dollars are floats, so a call that fits exactly may seem to be over by this much.
_ROUNDING = 1e-12


@dataclass(slots=True)
class Totals:
    """A running sum of the amounts that caps count."""

    calls: int = 0
    tokens: int = 0
    dollars: float = 0.0
    estimated: bool = False

    @classmethod
    def of(cls, usage: Usage) -> Totals:
        return cls(usage.calls, usage.tokens, usage.cost or 0.0, usage.estimated)

    def add(self, usage: Usage) -> None:
        self.calls += usage.calls
        self.tokens += usage.tokens
        self.dollars += usage.cost or 0.0
        self.estimated |= usage.estimated

    def subtract(self, usage: Usage) -> None:
        self.calls -= usage.calls
        self.tokens -= usage.tokens
        self.dollars -= usage.cost or 0.0


@dataclass(slots=True)
class WorstCase:
    """The most that one call can use. An amount that no cap counts is left at zero."""

    max_output: int
    min_output: int  # A call with room for fewer output tokens than this is not worth making.
    input_tokens: int = 0
    input_cost: float = 0.0
    cost_per_output_token: float = 0.0
    calls: int = 1

    @classmethod
    def of_price(cls, dollars: float) -> WorstCase:
        """Return what a call of a tool uses: exactly its price, and no model call."""
        return cls(max_output=0, min_output=0, input_cost=dollars, calls=0)

    def usage(self, output_tokens: int) -> Usage:
        """Return what the call can use if its output is capped at `output_tokens`."""
        cost = self.input_cost + output_tokens * self.cost_per_output_token
        return Usage(self.calls, self.input_tokens, output_tokens, cost, estimated=self.calls > 0)


class Cap(NamedTuple):
    """One of the caps in one budget."""

    path: str
    budget: Budget
    unit: str  # "calls", "tokens" or "dollars"


@dataclass(slots=True, eq=False)
class Hold:
    """The room that one ledger has set aside for one call."""

    limits: tuple[Limit, ...]
    worst_case: WorstCase
    max_output: int = 0
    """The output cap to send. It is under the worst case's if only that much was left."""
    lowered_by: Cap | None = None
    """The cap that lowered `max_output`, if one did."""
    usage: Usage = field(default_factory=Usage)


@dataclass(slots=True)
class Shortfall(Exception):
    """A cap leaves no room for a call."""

    path: str
    unit: str
    cap: float
    used: float
    needed: float
    estimated: bool
    is_shared: bool = False  # The cap belongs to an account that many runs share.
    is_outage: bool = False  # The cap is a member's, and had room but for attempts that gave no reply.
    account: str = ""  # The name of that account, unless it is a batch's.
    period: Period | None = None  # The account's present period, if it has periods.

    def __str__(self) -> str:
        used = format_amount(self.unit, self.used).split()[0]
        cap = format_amount(self.unit, self.cap)
        if self.period:
            cap += f" a {self.period.per}"
        elif self.is_shared and not self.account:
            cap = SHARED_CAP_WORDS + cap
        if self.unit == "calls":
            return f"{used} of {cap} used, and the next call needs one more"
        caveat = " (counting unfinished calls at their worst)" if self.estimated else ""
        needed = format_amount(self.unit, self.needed)
        return f"{used} of {cap} used{caveat}, and the next call needs up to {needed}"

    def describe(self, path: str) -> str:
        """Return what a run needs, whose call at `path` had no room."""
        if not self.account:
            return f"{self}, at {path}."
        renewal = self.period.describe_end() if self.period else "Its caps are for all time."
        return f"{ACCOUNT_CAP_WORDS}{self.account!r} has no room: {self}, at {path}. {renewal}"

    @property
    def suggested_budget(self) -> str:
        """A budget with which the call could be made."""
        return round_budget(self.unit, max(2 * self.cap, self.used + self.needed))


def round_budget(unit: str, at_least: float) -> str:
    """Return a budget with two significant digits, written so that it is safe within a shell's quotes."""
    step = 10 ** (math.floor(math.log10(at_least)) - 1)
    text = format_amount(unit, math.ceil(round(at_least / step, 6)) * step)
    if unit == "dollars":
        return f"{text.removeprefix('$')} usd"
    return text


class Ledger:
    """What has been spent and what is held under each path, and the calls that wait for room."""

    def __init__(self, *, counts_rejections: bool = True) -> None:
        """With `counts_rejections` false, the cap on everything ignores requests that a server refused."""
        self._counts_rejections = counts_rejections
        self._spent: defaultdict[str, Totals] = defaultdict(Totals)
        self._held: defaultdict[str, Totals] = defaultdict(Totals)
        self._hold_counts = Counter[str]()
        # The part of each member's spending that went on attempts which gave no reply.
        self._lost: dict[str, Usage] = {}
        self._waiting: dict[asyncio.Future[None], Hold] = {}

    @classmethod
    def from_totals(cls, spent: Usage, held: Usage) -> Ledger:
        """Return a ledger for one cap, whose totals are kept somewhere else."""
        ledger = cls()
        ledger._spent[ROOT_PATH] = Totals.of(spent)
        if held.calls or held.cost:
            ledger._held[ROOT_PATH] = Totals.of(held)
        return ledger

    @property
    def has_holds(self) -> bool:
        return bool(self._held)

    def charge(self, path: str, usage: Usage, *, reused: bool = False) -> None:
        """Count a call that was not reserved here, against every member above `path`.

        A reused call is free to the run. Its members count it, so that their budgets end where they did.
        """
        member = path.rpartition("/")[0]
        while member:
            self._spent[member].add(usage)
            member = member.rpartition("/")[0]
        if not reused:
            self._spend(ROOT_PATH, usage)

    async def hold(self, limits: tuple[Limit, ...], worst_case: WorstCase) -> Hold:
        """Set room aside for a call, waiting while only other holds are in its way.

        Raises:
            Shortfall: If what has been spent leaves no room.
        """
        hold = Hold(limits, worst_case)
        if self.try_to_grant(hold) is None:
            return hold
        granted = asyncio.get_running_loop().create_future()
        self._waiting[granted] = hold
        try:
            await granted
        except asyncio.CancelledError:
            self._waiting.pop(granted, None)
            if not granted.cancelled() and not granted.exception():
                self.settle(hold, Usage())  # It was granted in the same moment.
            raise
        return hold

    def settle(self, hold: Hold, used: Usage, *, is_lost: bool = False) -> None:
        """Replace a hold with what its call used, and let in the waiting calls that now fit."""
        for path in {path for path, _ in hold.limits}:
            self._spend(path, used)
            if is_lost and path != ROOT_PATH:
                self._lost[path] = self._lost.get(path, Usage()) + used
            self._held[path].subtract(hold.usage)
            self._hold_counts[path] -= 1
            if not self._hold_counts[path]:
                del self._held[path]
        self._admit_waiting()

    def try_to_grant(self, hold: Hold) -> str | None:
        """Grant a hold and return None, or return the path under which other holds are in its way.

        A call gets less than its full output only when it is the one call in flight under a cap.

        Raises:
            Shortfall: If what has been spent leaves no room.
        """
        worst_case = hold.worst_case
        hold.max_output = worst_case.max_output
        hold.lowered_by = None
        blocked_at = None
        # The innermost cap goes first, since a member's own cap is an error even if the run's is spent too.
        for path, budget in reversed(hold.limits):
            spent = self._spent[path]
            room, unit = _room(budget, worst_case, spent)
            if room < worst_case.min_output:
                raise self.shortfall(Cap(path, budget, unit), worst_case)
            if path in self._held:
                room_beside_holds, _ = _room(budget, worst_case, spent, self._held[path])
                if room_beside_holds < worst_case.max_output:
                    blocked_at = path
            elif room < hold.max_output:
                hold.max_output = int(room)
                hold.lowered_by = Cap(path, budget, unit)
        if blocked_at is None:
            hold.usage = worst_case.usage(hold.max_output)
            for path in {path for path, _ in hold.limits}:
                self._held[path].add(hold.usage)
                self._hold_counts[path] += 1
        return blocked_at

    def shortfall(self, cap: Cap, worst_case: WorstCase) -> Shortfall:
        """Describe how a cap falls short of what a call needs."""
        spent = self._spent[cap.path]
        needed = Totals.of(worst_case.usage(worst_case.max_output))
        return Shortfall(
            path=cap.path,
            unit=cap.unit,
            cap=getattr(cap.budget, cap.unit),
            used=getattr(spent, cap.unit),
            needed=getattr(needed, cap.unit),
            estimated=spent.estimated,
            is_outage=self._is_short_for_lost_calls(cap, worst_case),
        )

    def _is_short_for_lost_calls(self, cap: Cap, worst_case: WorstCase) -> bool:
        lost = self._lost.get(cap.path)
        if lost is None or not getattr(Totals.of(lost), cap.unit):
            return False
        without_lost = replace(self._spent[cap.path])
        without_lost.subtract(lost)
        room, _ = _room(cap.budget, worst_case, without_lost)
        return room >= worst_case.min_output

    def _spend(self, path: str, usage: Usage) -> None:
        was_rejected = not usage.input_tokens
        if path == ROOT_PATH and was_rejected and not self._counts_rejections:
            return
        self._spent[path].add(usage)

    def _admit_waiting(self) -> None:
        for granted, hold in list(self._waiting.items()):
            if not granted.done():
                try:
                    blocked_at = self.try_to_grant(hold)
                except Shortfall as shortfall:
                    granted.set_exception(shortfall)
                else:
                    if blocked_at == ROOT_PATH:
                        return  # Every call behind this one is under that cap too.
                    if blocked_at is not None:
                        continue
                    granted.set_result(None)
            del self._waiting[granted]


def is_within(budget: Budget, usage: Usage) -> bool:
    """Return whether an amount passes none of a budget's caps."""
    if budget.calls is not None and usage.calls > budget.calls:
        return False
    if budget.tokens is not None and usage.tokens > budget.tokens:
        return False
    return budget.dollars is None or (usage.cost or 0.0) <= budget.dollars + _ROUNDING


_NOTHING_HELD = Totals()


def _room(
    budget: Budget, worst_case: WorstCase, spent: Totals, held: Totals = _NOTHING_HELD
) -> tuple[float, str]:
    """Return how many output tokens one more call can have, and the unit of the cap that decides it.

    The number is negative if even the call's input does not fit. Only dollars limit a tool's price.
    """
    if budget.calls is not None and worst_case.calls and spent.calls + held.calls >= budget.calls:
        return -1, "calls"
    room: tuple[float, str] = (math.inf, "")
    if budget.tokens is not None and worst_case.calls:
        room = (budget.tokens - spent.tokens - held.tokens - worst_case.input_tokens, "tokens")
    if budget.dollars is not None:
        dollars_left = budget.dollars - (spent.dollars + held.dollars) - worst_case.input_cost + _ROUNDING
        if dollars_left < 0:
            affordable = -1.0
        elif worst_case.cost_per_output_token:
            affordable = dollars_left // worst_case.cost_per_output_token
        else:
            affordable = math.inf
        room = min(room, (affordable, "dollars"))
    return room
