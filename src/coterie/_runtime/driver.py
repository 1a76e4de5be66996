"""The driver: it stands between team code, which runs on the kernel, and the journal.

`Driver` starts team code from the top and delivers the recorded outcomes in order, checking each against what
team code asks for. That is a replay. Its subclass `LiveDriver` then goes on: it carries out each new effect,
commits the outcome, and only then delivers it. A new run, a resume and a rerun differ only in how much is
recorded.

Team code ends a run by returning or raising, and `drive` returns that. Anything else ends it through `stop`,
and `drive` raises it: a `Pause` if the run can be continued, or an error such as `Diverged` or `StoreError`.
"""

from __future__ import annotations

import asyncio
from collections import deque

from coterie._executors.pause import Pause
from coterie._journal import divergence
from coterie._journal.recording import Recording
from coterie._journal.request_hash import PendingEffect, hash_effect
from coterie._journal.step_check import StepCheck
from coterie._kernel import Ending, Kernel
from coterie._runtime.prepare import PreparedTeam
from coterie._types.events import Failure, Note, Outcome, Report
from coterie._types.stop_reason import StopReason

# After this many outcomes in a row, the host's event loop gets a turn.
_OUTCOMES_PER_TURN = 256


class Driver:
    """Runs team code against a recording, and stops where the recording ends.

    With `check_steps`, a recorded step that has changed is a divergence.
    """

    def __init__(self, team: PreparedTeam, recording: Recording, *, check_steps: bool = False) -> None:
        self.pending: dict[str, PendingEffect] = {}
        """The effects that team code is waiting for, by path."""
        self.unseen_failures: list[str] = []
        """The paths of the failures that were recorded just as team code stopped waiting for them."""
        self.expired_timeouts: list[str] = []
        """The paths of the timers that cancelled something."""
        self._team = team
        self._recording = recording
        self._kernel = Kernel(team.started.at)  # type: ignore[abstract]
        self._loop = asyncio.get_running_loop()
        self._ending: asyncio.Future[Ending] = self._loop.create_future()
        self._ready: deque[Outcome] = deque(recording.outcomes)
        self._hashes: dict[str, str] = {}  # Of every effect that team code has asked for, by path.
        self._step_check = None
        # A run of format 1 knows a step only by its source text, so a new comment would count as a change.
        if check_steps and team.started.defaults > 1:
            self._step_check = StepCheck(recording)

    async def drive(self) -> Ending:
        """Return how team code ended. Raise whatever stops the run from outside, which may be a `Pause`."""
        self._loop.call_soon(self._start)
        try:
            return await self._ending
        finally:
            await self._shut_down()

    def stop(self, error: BaseException) -> None:
        """Make `drive` raise this error."""
        if not self._ending.done():
            self._ending.set_exception(error)

    def advance(self) -> None:
        """Do all that can be done now. The kernel cannot be entered from a task, so this is a callback."""
        if self._ending.done():
            return
        try:
            for _ in range(_OUTCOMES_PER_TURN):
                self._collect_changes()
                if self._ready:
                    self._deliver(self._ready.popleft())
                elif not self._when_nothing_is_ready():
                    return
            self._loop.call_soon(self.advance)
        except Exception as error:
            self.stop(error)

    def _start(self) -> None:
        if self._ending.done():
            return
        try:
            self._kernel.start(self._team.execute(self._kernel, self._on_report, self._recording.wording))
        except Exception as error:
            self.stop(error)
        self.advance()

    def _collect_changes(self) -> None:
        """Bring `pending` up to date with the effects that team code has asked for or withdrawn."""
        added, withdrawn = self._kernel.take_changes()
        for effect in added:
            pending = hash_effect(effect, self._team.providers)
            self.pending[effect.path] = pending
            self._hashes[effect.path] = pending.hash
            if self._step_check:
                self._step_check.check(pending)
            self._on_added(pending)
        if withdrawn:
            self._on_withdrawn([self.pending.pop(effect.path) for effect in withdrawn])

    def _deliver(self, outcome: Outcome) -> None:
        kernel = self._kernel
        path = outcome.path
        if self._hashes.get(path) != outcome.hash:
            if path in self.pending:
                raise divergence.effect_changed(outcome, self.pending[path])
            error = kernel.ending().error if kernel.finished else None
            raise divergence.effect_missing(outcome, self.pending, error) from error
        if path not in self.pending or kernel.finished:
            # The effect was withdrawn between its commit and its turn. It is skipped, live and on replay.
            if outcome.error:
                self.unseen_failures.append(path)
            return
        del self.pending[path]
        self._on_delivery(path)
        kernel.settle(path, outcome, outcome.at)
        if outcome.type == "timer" and kernel.has_withdrawn:
            self.expired_timeouts.append(path)

    def _when_nothing_is_ready(self) -> bool:
        """Act when no outcome is ready. Return whether there may be more to do at once, or raise `Pause`."""
        if not self._kernel.finished:
            raise Pause(StopReason.END_OF_RECORDING)
        self._ending.set_result(self._kernel.ending())
        return False

    async def _shut_down(self) -> None:
        await self._close_kernel_soon()

    def _close_kernel_soon(self) -> asyncio.Future[None]:
        closed = self._loop.create_future()

        def close() -> None:
            try:
                self._report_unawaited_errors()
                self._kernel.close()
            finally:
                if not closed.done():
                    closed.set_result(None)

        self._loop.call_soon(close)
        return closed

    def _report_unawaited_errors(self) -> None:
        kernel = self._kernel
        for path, error in kernel.unawaited_errors():
            text = f"A task failed and nothing awaited it: {Failure.of(error)}"
            self._on_report(Note(kernel.now, f"{path}/unheard#{kernel.next_number()}", text, "error"))

    # A replay has nothing to do at these points.

    def _on_report(self, report: Report) -> None:
        """Team code has reported something, such as the start of a member."""

    def _on_added(self, pending: PendingEffect) -> None:
        """Team code has asked for an effect."""

    def _on_withdrawn(self, withdrawn: list[PendingEffect]) -> None:
        """Team code has stopped waiting for these effects."""

    def _on_delivery(self, path: str) -> None:
        """Team code is about to get the outcome at this path."""
