"""`LiveDriver`: replaying a run's recording, and then carrying out the effects that it does not cover."""

from __future__ import annotations

import asyncio
import contextvars
from enum import Enum, auto
from functools import partial

from coterie._executors.dispatch import EffectDispatcher
from coterie._executors.live_run import LiveRun
from coterie._executors.pause import Blockers, Drain, Pause
from coterie._executors.question import Questions
from coterie._executors.timer import TimerExecutor
from coterie._foundation.cancellation import uninterrupted
from coterie._journal.carry_over import CarryOver, NeedsForesight
from coterie._journal.recording import Recording
from coterie._journal.request_hash import PendingEffect
from coterie._journal.reuse import ReuseCache
from coterie._journal.writer import JournalWriter
from coterie._kernel import Ending
from coterie._runtime.driver import Driver
from coterie._runtime.look_ahead import look_ahead
from coterie._runtime.prepare import PreparedTeam
from coterie._types.effects import Effect, Step, Timer
from coterie._types.events import Event, Matched, Note, Outcome, Report, StepEnded
from coterie._types.stop_reason import StopReason

# Cancelled work has this many seconds to end.
_CANCEL_TIMEOUT = 2.0


class Phase(Enum):
    REPLAYING = auto()
    """Recorded outcomes are being delivered. Nothing is written, so a resume that fails changes nothing."""
    LIVE = auto()
    """Every recorded outcome has matched, and new effects are carried out."""


class LiveDriver(Driver):
    """Replays a recording, and then carries out the effects that it does not cover.

    Once `draining` is set, it starts no more effects, and stops the run when none is in flight.
    """

    def __init__(
        self,
        team: PreparedTeam,
        recording: Recording,
        *,
        live: LiveRun,
        journal: JournalWriter,
        dispatcher: EffectDispatcher,
        questions: Questions,
        timers: TimerExecutor,
        blockers: Blockers,
        draining: Drain | None,
        check_steps: bool,
    ) -> None:
        super().__init__(team, recording, check_steps=check_steps)
        self.phase = Phase.REPLAYING
        self._live = live
        self._journal = journal
        self._dispatcher = dispatcher
        self._questions = questions
        self._timers = timers
        self._blockers = blockers
        self._draining = draining
        self._held_back: list[Event] = []
        self._reuse = ReuseCache(recording) if recording.reusable else None
        self._carry_over = CarryOver(recording, self._record_match, live.now) if recording.work else None
        self._is_looking_ahead = False
        self._context = contextvars.copy_context()
        self._unstarted: dict[str, PendingEffect] = {}
        self._overdue_timer: PendingEffect | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._uncommitted_outcomes = 0
        self._failures_on_their_way: dict[str, None] = {}  # By path. They are written, and not yet delivered.
        self._is_rechecking = False
        self._records_remarks = True
        journal.add_error_callback(self.stop)
        blockers.add_callback(self.advance)

    async def drive(self) -> Ending:
        if self._timers.time_limit is not None:
            self._tasks.add(self._loop.create_task(self._stop_when_out_of_time(self._timers.time_limit)))
        if self._draining:
            self._tasks.add(self._loop.create_task(self._advance_when_draining(self._draining)))
        return await super().drive()

    def failures_never_delivered(self) -> list[str]:
        """Return the paths of the recorded failures that team code has not seen, and so not dealt with."""
        return list(dict.fromkeys([*self.unseen_failures, *self._failures_on_their_way]))

    def record(self, event: Event) -> None:
        """Record an event. During the replay it is held back, and is written only if the replay succeeds."""
        if self.phase is Phase.LIVE:
            self._live.record(event)
        else:
            self._held_back.append(event)

    def _on_report(self, report: Report) -> None:
        if self._carry_over:
            self._carry_over.matcher.note_report(report)
        if report.type == "text":
            if self.phase is Phase.LIVE:
                self._live.announce(report)
        elif report.type == "abandoned":
            self._live.take_back(report)
        elif self._records_remarks and not self._recording.has_remark(report):
            self.record(report)

    def _on_added(self, pending: PendingEffect) -> None:
        self._unstarted[pending.effect.path] = pending
        if self._carry_over:
            self._carry_over.add(pending)
        if self._reuse:
            self._reuse.look_up(pending)

    def _on_withdrawn(self, withdrawn: list[PendingEffect]) -> None:
        for pending in withdrawn:
            self._unstarted.pop(pending.effect.path, None)
            if self._carry_over:
                self._carry_over.remove(pending.effect.path)
            if pending.task:
                pending.task.cancel()
        if self.phase is Phase.LIVE:
            self._questions.withdraw_unwanted(self.pending)

    def _on_delivery(self, path: str) -> None:
        self._unstarted.pop(path, None)
        self._failures_on_their_way.pop(path, None)
        if self._carry_over:
            self._carry_over.remove(path)
        if self._reuse:
            self._reuse.note_delivery(path)

    def _when_nothing_is_ready(self) -> bool:
        if self._carry_over is None:
            return self._go_on()
        if self._is_looking_ahead:
            return False
        try:
            return self._carry_over_or_go_on(self._carry_over)
        except NeedsForesight:
            self._is_looking_ahead = True
            self._tasks.add(
                self._loop.create_task(self._look_ahead(self._carry_over), context=self._context.copy())
            )
            return False

    def _carry_over_or_go_on(self, carry_over: CarryOver) -> bool:
        """Deliver an outcome from before the team changed. Nothing is bought while there is one."""
        if self._kernel.finished:
            carry_over.matcher.check_failed_members()
            return self._go_on()
        carry_over.look_up_all()
        if not carry_over.matcher.has_match:
            return self._go_on()
        if self._uncommitted_outcomes:  # They come first in the journal, so they are delivered first.
            return False
        outcome = carry_over.matcher.take(self.pending)
        if outcome:
            self._deliver(outcome)
        return True

    def _record_match(self, event: Matched | Note) -> None:
        self.record(event)
        if event.type == "matched" and event.hash:
            self._dispatcher.charge_members(*self._recording.carried_usage[-1])

    async def _look_ahead(self, carry_over: CarryOver) -> None:
        try:
            carry_over.learn(await look_ahead(self._team, [*self._recording.record.events, *self._held_back]))
        except Exception as error:
            self.stop(error)
        self._is_looking_ahead = False
        self._loop.call_soon(self.advance)

    def _unreached_questions(self) -> dict[str, Effect | None]:
        return (
            self._carry_over.unreached_questions() if self._carry_over and not self._kernel.finished else {}
        )

    def _go_on(self) -> bool:
        """Act when nothing that this run has recorded is ready."""
        if self.phase is Phase.REPLAYING:
            self._go_live()
        if self._kernel.finished:
            self._ending.set_result(self._kernel.ending())
        elif self._reuse and self._reuse.has_match:  # Nothing is bought while something can be reused.
            return self._reuse_next(self._reuse)
        elif self._draining and self._draining.is_set():
            self._stop_if_idle(self._draining.reason)
        else:
            self._start_effects()
        return False

    def _go_live(self) -> None:
        self._questions.check_callers_answers(self.pending, self._unreached_questions())
        for pending in self.pending.values():
            self._dispatcher.check_deps(pending.effect)
        self.phase = Phase.LIVE
        for event in self._held_back:
            self._live.record(event)
        self._held_back.clear()
        self._questions.withdraw_unwanted(self.pending)

    def _reuse_next(self, reuse: ReuseCache) -> bool:
        # Let pending commits finish first. A reused outcome skips the wait for its commit, so it could
        # otherwise be delivered out of journal order.
        if self._uncommitted_outcomes or self._is_rechecking:
            return False
        unchecked = reuse.next_to_recheck(self.pending)
        if unchecked:
            self._is_rechecking = True
            recheck = self._recheck(reuse, *unchecked)
            self._tasks.add(self._loop.create_task(recheck, context=self._context.copy()))
            return False
        outcome = reuse.take(self.pending, self._live.now())
        if outcome:
            self._dispatcher.record_reused(outcome)
            if self._carry_over:
                self._carry_over.note_new_outcome()
            self._deliver(outcome)
        return True

    async def _recheck(self, reuse: ReuseCache, step: Step, outcome: StepEnded) -> None:
        """Ask a step whether its earlier result may be reused. No other is meanwhile, to keep their order."""
        try:
            reuse.note_recheck(step.path, still_holds=await self._dispatcher.recheck(step, outcome))
        except Exception:  # The step will meet the same fault when it runs, and report it as its own.
            reuse.note_recheck(step.path, still_holds=False)
        self._is_rechecking = False
        self._loop.call_soon(self.advance)

    def _stop_if_idle(self, reason: StopReason) -> None:
        in_flight = any(pending.task and path not in self._blockers for path, pending in self.pending.items())
        if not in_flight and not self._uncommitted_outcomes:
            raise Pause(reason)

    def _start_effects(self) -> None:
        """Start the effects that are not under way, and pause the run if all its effects are blocked."""
        if self._overdue_timer and self._overdue_timer.effect.path in self.pending:
            return
        to_start = list(self._unstarted.values())
        if to_start and self._timers.time_limit is not None:
            pause = self._timers.out_of_time()
            if pause:
                raise pause
        if any(isinstance(pending.effect, Timer) for pending in to_start):
            # A timer that came due while the run was stopped, and before any answer came, goes first.
            self._overdue_timer = self._timers.first_overdue(to_start, self._questions.first_answer_time())
            if self._overdue_timer:
                to_start = [self._overdue_timer]
        for pending in to_start:
            del self._unstarted[pending.effect.path]
            pending.task = self._loop.create_task(self._perform(pending), context=self._context.copy())
            self._tasks.add(pending.task)
        if not self._uncommitted_outcomes:
            pause = self._blockers.pause_if_blocked(self.pending)
            if pause:
                self._questions.withdraw_unreachable(self._unreached_questions())
                raise pause

    async def _perform(self, pending: PendingEffect) -> None:
        try:
            outcome = await self._dispatcher.perform(pending)
            if isinstance(pending.effect, Step) and pending.effect.files and not outcome.error:
                self._journal.add_blobs(pending.effect.files.blobs)
            self._journal.write(outcome)
            if outcome.error:
                self._failures_on_their_way[outcome.path] = None
            self._uncommitted_outcomes += 1
            self._journal.when_durable(partial(self._on_committed, outcome))
        except (asyncio.CancelledError, KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:  # Even a test's own failure must end the run, and not hang it.
            self.stop(error)
        finally:
            self._tasks.discard(pending.task)

    def _on_committed(self, outcome: Outcome) -> None:
        self._uncommitted_outcomes -= 1
        if self._carry_over:
            self._carry_over.note_new_outcome()
        self._ready.append(outcome)
        try:
            self._live.announce(outcome)
        except Exception as error:
            self.stop(error)
        self.advance()

    async def _stop_when_out_of_time(self, seconds: float) -> None:
        await self._timers.wait_for_running_time(seconds)
        while self.phase is Phase.REPLAYING:  # A run with no time left may still replay to its end.
            await asyncio.sleep(0.01)
        self.stop(self._timers.out_of_time() or Pause(StopReason.OWN_BUDGET))

    async def _advance_when_draining(self, draining: Drain) -> None:
        await draining.wait()
        self._loop.call_soon(self.advance)

    async def _shut_down(self) -> None:
        # An unfinished run will be continued, so its members must not be recorded as ended.
        will_continue = not self._kernel.finished
        self._records_remarks = not will_continue
        closed = self._close_kernel_soon()
        # A thread cannot be stopped. If it ends soon, its recorded result spares a person a question later.
        in_threads = set()
        if will_continue:
            in_threads = {
                pending.task for path, pending in self.pending.items() if self._dispatcher.is_in_thread(path)
            }
        for task in self._tasks - in_threads:
            task.cancel()
        try:
            await uninterrupted(asyncio.wait([closed, *self._tasks], timeout=_CANCEL_TIMEOUT))
        finally:
            for task in self._tasks:
                task.cancel()
            self._records_remarks = False
