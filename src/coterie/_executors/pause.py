"""Deciding when a run should stop short of its end, and saying why it did."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from coterie._budget.ledger import Shortfall
from coterie._journal.clock import Clock, Stopwatch
from coterie._types.effects import Timer
from coterie._types.events import Question, RunEnded, Status
from coterie._types.stop_reason import CLOSED_TEXT, SUSPENDED_TEXT, StopReason

# A run does not keep its process for a timer that is more than this many seconds away.
MAX_IDLE_WAIT = 60.0
_LATEST_PRINTABLE_TIME = 2**35


_STATUS_AFTER: dict[StopReason, Status] = {
    StopReason.QUESTION: "waiting",
    StopReason.TIMER: "waiting",
    StopReason.SUSPENDED: "waiting",
    StopReason.CLOSED: "waiting",
    StopReason.OWN_BUDGET: "out_of_budget",
    StopReason.SHARED_BUDGET: "out_of_budget",
    StopReason.ACCOUNT_BUDGET: "out_of_budget",
    StopReason.CANCELLED: "cancelled",
}


@dataclass(slots=True)
class Pause(Exception):
    """The run stops here, and can be continued."""

    reason: StopReason
    needs: str | None = None
    suggested_budget: str | None = None
    wake: float | None = None
    """When the run can go on without an answer."""

    def as_event(self, now: float) -> RunEnded:
        status = _STATUS_AFTER[self.reason]
        if self.reason is StopReason.SUSPENDED:
            return RunEnded(now, status, needs=SUSPENDED_TEXT, wake=now)
        if self.reason is StopReason.CLOSED:
            return RunEnded(now, status, needs=CLOSED_TEXT, wake=now)
        if self.reason is StopReason.ACCOUNT_BUDGET:  # No budget that the run could be given would help.
            return RunEnded(now, status, needs=self.needs, enough_for_account=self.suggested_budget)
        return RunEnded(now, status, needs=self.needs, enough=self.suggested_budget, wake=self.wake)


class Drain(asyncio.Event):
    """A request to stop politely, which any number of runs may share.

    Once it is set, a run starts nothing new. When its work under way has ended, it stops for `reason`.
    """

    def __init__(self, reason: StopReason) -> None:
        super().__init__()
        self.reason = reason


def _pause_for_money(shortfall: Shortfall, path: str) -> Pause:
    needs = shortfall.describe(path)
    if shortfall.account:
        return Pause(StopReason.ACCOUNT_BUDGET, needs, shortfall.suggested_budget)
    reason = StopReason.SHARED_BUDGET if shortfall.is_shared else StopReason.OWN_BUDGET
    return Pause(reason, needs, shortfall.suggested_budget)


# What keeps an effect from ending soon by itself: a person, a budget or the clock.
Blocker = Question | Shortfall | Timer


class Blockers:
    """The effects of a run that are blocked. The run pauses once all its effects are."""

    def __init__(self, now: Clock, stopwatch: Stopwatch, draining: Drain | None = None) -> None:
        self._draining = draining
        self._now = now
        self._stopwatch = stopwatch
        self._callbacks: list[Callable[[], None]] = []
        self._blockers: dict[str, Blocker] = {}
        self._being_asked: set[str] = set()
        self._unsent: set[str] = set()

    def __contains__(self, path: str) -> bool:
        """Return whether the effect at `path` has nothing under way, so that stopping it loses nothing."""
        return path in self._blockers or path in self._unsent

    def note_unsent(self, path: str) -> None:
        """Note that a model call has no request in flight: it waits for room, for a slot or to retry."""
        self._unsent.add(path)
        if self.is_draining:
            self._notify()

    def forget_unsent(self, path: str) -> None:
        self._unsent.discard(path)

    @property
    def is_draining(self) -> bool:
        """Whether the run is to send nothing more."""
        return self._draining is not None and self._draining.is_set()

    def add_callback(self, callback: Callable[[], None]) -> None:
        """Call back, from the event loop, whenever the run may have become unable to go on."""
        self._callbacks.append(callback)

    @contextmanager
    def blocked(self, path: str, blocker: Blocker) -> Iterator[None]:
        """Mark the effect at `path` as blocked for the length of a `with` block."""
        self._blockers[path] = blocker
        self._notify()
        try:
            yield
        finally:
            self.unblock(path)

    async def wait_for_pause(self, path: str, shortfall: Shortfall) -> None:
        """Block an effect for which the run's budget has no room. This ends only by being cancelled."""
        with self.blocked(path, shortfall):
            await asyncio.Future()

    def unblock(self, path: str) -> None:
        self._blockers.pop(path, None)

    def start_asking(self, path: str) -> None:
        """Note that a person is being asked this question right now, so the run should wait for them."""
        self._being_asked.add(path)

    def stop_asking(self, path: str) -> None:
        self._being_asked.discard(path)
        self._notify()

    def pause_if_blocked(self, pending_paths: Collection[str]) -> Pause | None:
        """Return the run's pause, or None if one of its effects can end soon by itself.

        If all are blocked and one is a question, the stopwatch stops: waiting for people is not running time.
        """
        if len(pending_paths) > len(self._blockers):
            return None
        if not all(path in self._blockers for path in pending_paths):
            return None
        has_question = False
        deadlines = []
        for path in pending_paths:
            blocker = self._blockers[path]
            if isinstance(blocker, Shortfall):
                return _pause_for_money(blocker, path)
            if isinstance(blocker, Question):
                has_question = True
            elif not blocker.running:
                deadlines.append(blocker.deadline)
        if has_question:
            self._stopwatch.stop()
        if not self._being_asked.isdisjoint(pending_paths):
            return None
        if deadlines:
            return self._pause_for_timer(min(deadlines))
        return Pause(StopReason.QUESTION) if has_question else None

    def _notify(self) -> None:
        for callback in self._callbacks:
            asyncio.get_running_loop().call_soon(callback)

    def _pause_for_timer(self, deadline: float) -> Pause | None:
        if deadline - self._now() <= MAX_IDLE_WAIT:
            return None
        due = datetime.fromtimestamp(min(deadline, _LATEST_PRINTABLE_TIME))
        return Pause(StopReason.TIMER, f"A timer is due at {due:%Y-%m-%d %H:%M:%S}.", wake=deadline)
