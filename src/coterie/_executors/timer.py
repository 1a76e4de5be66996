"""Waiting for team code's timers, and for the end of a run's budget in seconds."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import replace

from coterie._budget.ledger import round_budget
from coterie._executors.live_run import LiveRun
from coterie._executors.lost_calls import LostTime
from coterie._executors.pause import Blockers, Pause
from coterie._journal.request_hash import PendingEffect
from coterie._journal.writer import JournalWriter
from coterie._types.budget import format_amount
from coterie._types.effects import Timer
from coterie._types.events import Heartbeat, TimerFired
from coterie._types.stop_reason import StopReason


class TimerExecutor:
    """Keeps time for one run.

    Args:
        live: The run, whose clocks are used.
        journal: Where heartbeats are written.
        blockers: Where a waiting timer is noted, so that the run can pause for a distant one.
        retried_at: When the run was last continued after a failure.
        lost_times: When the attempts that earlier stretches of the run lost were under way.
        time_limit: The run's budget in seconds, if it has one.
    """

    def __init__(
        self,
        live: LiveRun,
        journal: JournalWriter,
        blockers: Blockers,
        *,
        retried_at: float,
        lost_times: Sequence[LostTime],
        time_limit: float | None,
    ) -> None:
        self._lost_times = lost_times
        self.time_limit = time_limit
        self._now = live.now
        self._stopwatch = live.stopwatch
        self._journal = journal
        self._blockers = blockers
        self._retried_at = retried_at

    async def wait(self, timer: Timer, hash: str) -> TimerFired:
        """Wait until a timer is due, and return its outcome."""
        timer = replace(timer, deadline=self._deadline(timer))
        with self._blockers.blocked(timer.path, timer):
            if timer.running:
                since = timer.deadline - timer.delay
                await self.wait_for_running_time(timer.delay + self._time_lost(timer, since), since=since)
            else:
                await asyncio.sleep(timer.deadline - self._now())
        self._stopwatch.start()
        return TimerFired(self._now(), timer.path, hash)

    async def wait_for_running_time(self, seconds: float, *, since: float = 0.0) -> None:
        """Wait until the run has been running for so long.

        Meanwhile it writes heartbeats, so that after a crash the journal shows how much time was used.
        """
        interval = min(max(seconds / 20, 0.1), 10.0)
        while True:
            left = seconds - self._stopwatch.elapsed(since)
            if left <= 0:
                return
            await asyncio.sleep(max(min(left, interval), 0.01))
            if self._stopwatch.is_running and self._now() >= self._journal.last_written + interval:
                self._journal.write(Heartbeat(self._now()))

    def first_overdue(self, effects: Iterable[PendingEffect], before: float) -> PendingEffect | None:
        """Return the timer that came due first while the run was stopped, if one did so before `before`."""
        first = None
        earliest = min(self._now(), before)
        for pending in effects:
            if isinstance(pending.effect, Timer) and not pending.effect.running:
                deadline = self._deadline(pending.effect)
                if deadline < earliest:
                    first = pending
                    earliest = deadline
        return first

    def out_of_time(self) -> Pause | None:
        """Return the pause for a run that has used its budget in seconds, or None if it has not."""
        limit = self.time_limit
        if limit is None or self._stopwatch.elapsed() < limit:
            return None
        needs = f"All of its {format_amount('seconds', limit)} is used."
        return Pause(StopReason.OWN_BUDGET, needs, round_budget("seconds", 2 * limit))

    def _time_lost(self, timer: Timer, since: float) -> float:
        """Return the running time that a timer's member has spent on lost attempts, which it gets again."""
        member = timer.path.rpartition("/")[0]
        seconds = 0.0
        counted_until = since
        for lost in self._lost_times:
            if lost.path.startswith(f"{member}/") and lost.end > counted_until:
                start = max(lost.start, counted_until)
                seconds += self._stopwatch.elapsed(start) - self._stopwatch.elapsed(lost.end)
                counted_until = lost.end
        return seconds

    def _deadline(self, timer: Timer) -> float:
        deadline = timer.deadline
        if timer.is_limit:  # Work that is tried again gets its time limits afresh.
            deadline = max(deadline, self._retried_at + timer.delay)
        # Once a rerun has skipped a long wait, team code's time is ahead of the real time.
        return min(deadline, self._now() + timer.delay)
