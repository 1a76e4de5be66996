"""Running a changed team against its run's recording, to see what it will ask for. Nothing is written."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from coterie._executors.pause import Pause
from coterie._journal.foresight import Foresight, TrialReferee
from coterie._journal.made_up import made_up_outcome
from coterie._journal.matching import Matcher, timers_last
from coterie._journal.recording import Recording
from coterie._journal.request_hash import PendingEffect
from coterie._journal.work import RecordedEffect
from coterie._runtime.driver import Driver
from coterie._runtime.prepare import PreparedTeam
from coterie._types.effects import Timer
from coterie._types.events import Event, Report
from coterie._types.stop_reason import StopReason

# Team code may loop for ever on made-up results, so only this many are given in a row.
MAX_GUESSES = 200


async def look_ahead(team: PreparedTeam, events: Sequence[Event]) -> Foresight:
    """Return what a team would take from a run whose events say that its team has changed."""
    return await _LookAhead(team.copy(), Recording(events)).foresee()


class _LookAhead(Driver):
    def __init__(self, team: PreparedTeam, recording: Recording) -> None:
        super().__init__(team, recording)
        assert recording.work
        self._work = recording.work
        self._in_use = recording.in_use_at_change
        self._referee = TrialReferee(recording.work)
        self._matcher = Matcher(recording, self._referee, lambda _: None, lambda: self._kernel.now)
        self._unseen: dict[str, PendingEffect] = {}
        self._new_paths: set[str] = set()
        self._to_guess: dict[str, PendingEffect] = {}
        self._asking: dict[str, PendingEffect] = {}  # Those at which the run had stopped for a person.
        self._calls: list[tuple[PendingEffect, RecordedEffect]] = []
        self._guesses_left = MAX_GUESSES
        self._has_reached_the_wait = False

    async def foresee(self) -> Foresight:
        referee = self._referee
        ending = None
        with suppress(Pause):
            ending = await self.drive()
        is_cut_short = not self._guesses_left or (ending and ending.error)
        saw_everything = not is_cut_short or self._has_reached_the_wait or not self._work.free_effects()
        foresight = referee.conclude(saw_everything=saw_everything)
        foresight.calls = [call for call in self._calls if call[1].number in foresight.granted]
        # A failed try may have left work that nothing asks for, but nothing that was in use may be left out.
        is_all_used = not any(effect.number in self._in_use for effect in foresight.unused)
        foresight.is_same_work &= is_all_used and self._matcher.differs_only_in_schemas
        if not referee.guessed_paths and not referee.has_doubts:
            foresight.ending = ending
        return foresight

    def _on_report(self, report: Report) -> None:
        self._matcher.note_report(report)

    def _on_added(self, pending: PendingEffect) -> None:
        self._unseen[pending.effect.path] = pending

    def _on_withdrawn(self, withdrawn: list[PendingEffect]) -> None:
        for pending in withdrawn:
            self._on_delivery(pending.effect.path)

    def _on_delivery(self, path: str) -> None:
        self._unseen.pop(path, None)
        self._to_guess.pop(path, None)
        self._asking.pop(path, None)
        self._new_paths.discard(path)

    def _when_nothing_is_ready(self) -> bool:
        self._matcher.check_failed_members()
        if self._kernel.finished:
            return super()._when_nothing_is_ready()
        for pending in timers_last(self._unseen):
            self._look_up(pending)
        self._unseen.clear()

        if self._matcher.has_match:
            self._guesses_left = MAX_GUESSES
            outcome = self._matcher.take(self.pending)
            if outcome:
                self._deliver(outcome)
            return True
        return self._guess()

    def _guess(self) -> bool:
        """Give team code a made-up outcome, or raise `Pause` if that would show nothing more."""
        referee = self._referee
        if not self._to_guess:
            self._matcher.check_waiting_agents()
            # Beyond the open questions, something may yet ask for what is free or was granted on trial.
            has_free_effects = bool(self._work.free_effects())
            if self._asking and not any(map(referee.is_on_trial, self._asking)):
                self._has_reached_the_wait = True
                referee.is_past_the_wait |= not has_free_effects
            if referee.has_doubts or has_free_effects:
                self._to_guess.update(self._asking)
        has_more_to_learn = referee.has_doubts or any(node.is_free for node in self._work.nodes)
        if not self._to_guess or not self._guesses_left or not has_more_to_learn:
            raise Pause(StopReason.END_OF_RECORDING)
        pending = next(iter(self._to_guess.values()))
        self._guesses_left -= 1
        referee.guessed_paths.append(pending.effect.path)
        self._deliver(made_up_outcome(pending, self._work, self._kernel.now))
        return True

    def _look_up(self, pending: PendingEffect) -> None:
        effect = pending.effect
        found = self._matcher.look_up(pending, self._new_paths)
        if found:
            self._calls.append((pending, found))
        elif not isinstance(effect, Timer):
            self._new_paths.add(effect.path)
        if found and found.outcome:
            return
        if found and any(asked.id not in self._recording.record.answers for asked in found.questions):
            self._asking[effect.path] = pending
        elif not (isinstance(effect, Timer) and effect.is_limit):
            self._to_guess[effect.path] = pending
