"""Keeping spending under its caps: reserve the most that a call can use, then settle on what it did."""

from __future__ import annotations

import asyncio
import math
from collections import defaultdict
from dataclasses import dataclass, field

from coterie._foundation.usage import Usage
from coterie._types.budget import Budget, Limit, format_amount

DEFAULT = Budget.model_construct(calls=500)
BATCHS = "the batch's "
_ROUNDING = 1e-12


@dataclass(slots=True)
class Tally:
    calls: int = 0
    tokens: int = 0
    dollars: float = 0.0
    estimated: bool = False

    def add(self, usage: Usage, sign: int = 1) -> None:
        self.calls += sign * usage.calls
        self.tokens += sign * usage.tokens
        self.dollars += sign * (usage.cost or 0.0)
        self.estimated |= usage.estimated


@dataclass(slots=True)
class Need:
    """What one call may use. Amounts that no cap counts are left at zero."""

    most: int  # its cap on output tokens
    least: int  # fewer than this are not worth a try
    input_tokens: int = 0
    input_cost: float = 0.0
    token_cost: float = 0.0  # of each output token

    def usage(self, output: int) -> Usage:
        return Usage(1, self.input_tokens, output, self.input_cost + output * self.token_cost, estimated=True)


@dataclass(slots=True)
class Shortfall(Exception):
    """A cap that leaves no room for a call."""

    path: str  # of the member whose cap it is, or "" for the run's
    unit: str
    cap: float
    used: float
    needed: float
    estimated: bool
    is_shared: bool = False  # it is a batch's

    def __str__(self) -> str:
        cap, used, needed = (format_amount(self.unit, each) for each in (self.cap, self.used, self.needed))
        assumed = (
            " (counting unfinished calls at their worst)" if self.estimated and self.unit != "calls" else ""
        )
        more = "one more" if self.unit == "calls" else f"up to {needed}"
        whose = BATCHS * self.is_shared
        return f"{used.split()[0]} of {whose}{cap} used{assumed}, and the next call needs {more}"

    @property
    def enough(self) -> str:
        return more_than(self.unit, max(2 * self.cap, self.used + self.needed))


def more_than(unit: str, value: float) -> str:
    """A round budget of at least `value`, in a form that needs no care in a shell's quotes."""
    step = 10 ** (math.floor(math.log10(value)) - 1)
    text = format_amount(unit, math.ceil(round(value / step, 6)) * step)
    return f"{text[1:]} usd" if unit == "dollars" else text


@dataclass(slots=True)
class Hold:
    limits: tuple[Limit, ...]
    need: Need
    output: int = 0  # the cap to send, which may be under `need.most`
    usage: Usage = field(default_factory=Usage)
    lowered_by: tuple[Limit, str] | None = None
    key: str = ""  # where it is kept in a store
    within: Hold | None = None  # for a batch's hold, that of the call's own run


class Ledger:
    def __init__(self, *, counts_rejections: bool) -> None:
        self._counts_rejections = counts_rejections  # towards the run's cap; the default one lets them pass
        self._spent: defaultdict[str, Tally] = defaultdict(Tally)
        self._held: defaultdict[str, Tally] = defaultdict(Tally)
        self._queue: dict[asyncio.Future[None], Hold] = {}

    @classmethod
    def at(cls, spent: Tally, held: Tally) -> Ledger:
        ledger = cls(counts_rejections=True)
        ledger._spent[""] = spent
        if held.calls:
            ledger._held[""] = held
        return ledger

    def charge(self, path: str, usage: Usage, reused: bool) -> None:
        """A reused call is free to the run. Members count it, so that their budgets end where they did."""
        while path := path.rpartition("/")[0]:
            self._spent[path].add(usage)
        if not reused:
            self._spend("", usage)

    def _spend(self, path: str, usage: Usage) -> None:
        if path or usage.input_tokens or self._counts_rejections:
            self._spent[path].add(usage)

    async def reserve(self, limits: tuple[Limit, ...], need: Need) -> Hold:
        """Waits while only other reservations are in the way. Raises `Shortfall` if spending is."""
        hold = Hold(limits, need)
        if self.grant(hold) is None:
            return hold
        turn = asyncio.get_running_loop().create_future()
        self._queue[turn] = hold
        try:
            await turn
        except asyncio.CancelledError:
            self._queue.pop(turn, None)
            if not turn.cancelled() and not turn.exception():
                self.settle(hold, Usage())
            raise
        return hold

    def settle(self, hold: Hold, usage: Usage) -> None:
        for path in {path for path, _ in hold.limits}:
            self._spend(path, usage)
            self._held[path].add(hold.usage, -1)
            if not self._held[path].calls:
                del self._held[path]
        for turn, waiting in list(self._queue.items()):
            try:
                blocker = None if turn.done() else self.grant(waiting)
            except Shortfall as shortfall:
                turn.set_exception(shortfall)
                blocker = None
            if blocker == "":  # everyone behind it is under the run's cap too
                break
            if blocker is None:
                del self._queue[turn]
                if not turn.done():
                    turn.set_result(None)

    def shortfall(self, limit: Limit, unit: str, need: Need) -> Shortfall:
        path, budget = limit
        needed = Tally()
        needed.add(need.usage(need.most))
        return Shortfall(
            path,
            unit,
            getattr(budget, unit),
            getattr(self._spent[path], unit),
            getattr(needed, unit),
            self._spent[path].estimated,
        )

    def grant(self, hold: Hold) -> str | None:
        """Reserve and return None, or return the path of the account whose reservations are in the way."""
        need, blocker = hold.need, None
        hold.output, hold.lowered_by = need.most, None
        for limit in reversed(hold.limits):  # a member's own cap is an error even if the run's is spent too
            path, budget = limit
            room, unit = _room(budget, need, self._spent[path])
            if room < need.least:
                raise self.shortfall(limit, unit, need)
            if held := self._held.get(path):
                if _room(budget, need, self._spent[path], held)[0] < need.most:
                    blocker = path
            elif room < hold.output:
                hold.output, hold.lowered_by = int(room), (limit, unit)
        if blocker is None:
            hold.usage = need.usage(hold.output)
            for path in {path for path, _ in hold.limits}:
                self._held[path].add(hold.usage)
        return blocker


def _room(budget: Budget, need: Need, *taken: Tally) -> tuple[float, str]:
    """How many output tokens one more call can have, and which cap decides that."""
    if budget.calls is not None and sum([each.calls for each in taken]) >= budget.calls:
        return -1, "calls"
    room: tuple[float, str] = math.inf, ""
    if budget.tokens is not None:
        room = budget.tokens - sum([each.tokens for each in taken]) - need.input_tokens, "tokens"
    if budget.dollars is not None:
        left = budget.dollars - sum([each.dollars for each in taken]) - need.input_cost + _ROUNDING
        room = min(
            room, (-1 if left < 0 else left // need.token_cost if need.token_cost else math.inf, "dollars")
        )
    return room
