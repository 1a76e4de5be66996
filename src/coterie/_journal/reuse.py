"""Choosing the recorded outcome that stands in for an effect, so that the effect is not paid for again."""

from __future__ import annotations

import heapq
from collections.abc import Mapping
from dataclasses import replace

from coterie._foundation.usage import Usage
from coterie._journal.recording import Recording, Reusable
from coterie._journal.request_hash import PendingEffect, without_files
from coterie._types.effects import Effect, Outdated, Step, Timer
from coterie._types.events import Outcome, StepEnded
from coterie._types.paths import is_under
from coterie._types.tool_state import values_written


class ReuseCache:
    """The reusable outcomes that match effects which team code is waiting for.

    They are handed out in the order in which they were recorded, so that races end as they did before.
    """

    def __init__(self, recording: Recording) -> None:
        self._reusable = recording.reusable
        self._changes = recording.change_finder()
        self._begun = recording.begun
        self._fork = recording.record.started.fork
        self._may_repeat = recording.record.started.may_repeat
        self._matches: list[Reusable] = []  # A heap, by rank.
        # The side effects of earlier runs and tries, for which team code has not asked again yet.
        self._unclaimed_actions = {
            key: entry
            for key, entry in recording.reusable.items()
            if entry.outcome.type == "step_ended" and entry.outcome.acted
        }
        # The waiting matches that use the state, by path, each with what had changed when it was asked for.
        self._state_users: dict[str, tuple[StepEnded, list[str]]] = {}
        self._rechecked: dict[str, bool] = {}  # Whether each step that was asked accepted its match, by path.
        # What team code asks for because of a forked outcome is downstream of the fork, and is bought again.
        self._downstream: set[str] = set()
        self._last_was_downstream = False

    @property
    def has_match(self) -> bool:
        return bool(self._matches)

    def look_up(self, pending: PendingEffect) -> None:
        """Take note of a new effect, and of any outcome that can stand in for it."""
        effect = pending.effect
        if self._last_was_downstream:
            self._downstream.add(effect.path)
        match = self._reusable.get((effect.path, pending.hash))
        if match is None:
            if isinstance(effect, Step) and effect.may_act and not effect.function.always_rerun:
                self._look_for_displaced_call(effect, pending.hash)
            return
        self._unclaimed_actions.pop((effect.path, pending.hash), None)
        if match.borrowed and self._last_was_downstream:
            return
        if match.borrowed and isinstance(effect, Step) and not self._still_holds(effect, match.outcome):
            return
        if isinstance(effect, Step) and effect.surroundings and match.outcome.type == "step_ended":
            self._state_users[effect.path] = (match.outcome, effect.surroundings.changed_reads(match.outcome))
        heapq.heappush(self._matches, match)

    def note_delivery(self, path: str) -> None:
        """Take note of the outcome that team code gets next, which is the cause of its next effects."""
        self._state_users.pop(path, None)
        self._last_was_downstream = path in self._downstream or is_under(path, self._fork)

    def next_to_recheck(self, pending: Mapping[str, PendingEffect]) -> tuple[Step, StepEnded] | None:
        """Return the earliest match with its step, if that step has yet to accept it."""
        outcome = self._matches[0].outcome
        waiting = pending.get(outcome.path)
        if (
            waiting is None
            or outcome.type != "step_ended"
            or outcome.error
            or outcome.path in self._rechecked
        ):
            return None
        has_read_memory = self._matches[0].borrowed and outcome.memory_uses
        if isinstance(waiting.effect, Step) and (waiting.effect.recheck or has_read_memory):
            return waiting.effect, outcome
        return None

    def note_recheck(self, path: str, *, still_holds: bool) -> None:
        self._rechecked[path] = still_holds

    def take(self, pending: Mapping[str, PendingEffect], now: float) -> Outcome | None:
        """Return the earliest match as an outcome of this run, or None if it is of no use after all."""
        match = heapq.heappop(self._matches)
        waiting = pending.get(match.outcome.path)
        if waiting is None or waiting.task or not self._rechecked.get(match.outcome.path, True):
            return None
        if isinstance(waiting.effect, Timer) and self._races_new_work(waiting.effect, pending):
            return None
        if match.borrowed and self._reads_have_changed(waiting.effect, match.outcome):
            del self._state_users[match.outcome.path]
            return None
        outcome = replace(match.outcome, at=now, reused=True)
        if outcome.type == "step_ended":
            outcome.replaces = 0  # The number means something only in the run that recorded it.
        if outcome.type == "reply" and not match.borrowed:
            outcome.usage = Usage()  # This run has counted the call once already.
        return outcome

    def _races_new_work(self, timer: Timer, pending: Mapping[str, PendingEffect]) -> bool:
        """Return whether a time-out covers an effect that the earlier run never began.

        If so, its recorded expiry must not be reused, since the new effect is owed the whole time.
        """
        owner = timer.path.rpartition("/")[0]
        for path, other in pending.items():
            is_new = not isinstance(other.effect, Timer) and (path, other.hash) not in self._begun
            if is_new and is_under(path, owner):
                return True
        return False

    def _still_holds(self, step: Step, outcome: Outcome) -> bool:
        """Return whether another run's outcome is still this step's. If a person must decide, mark it."""
        if step.call is None:  # It only asks for approval, which another run cannot give.
            return False
        if outcome.type != "step_ended" or step.function.always_rerun:
            return False
        change = self._changes.find(step, outcome)
        if change is None:
            return True
        # Whoever edits a tool means it to run again. Its data may have changed without their knowing.
        has_acted = step.may_act or (change.is_in_own_output and not step.function.idempotent)
        if has_acted and not change.is_code and not outcome.error and not self._may_repeat:
            reason = (
                f"{step.function.name} has run with these arguments before, and since then {change.text}."
            )
            step.outdated = Outdated(outcome, reason)
        return False

    def _reads_have_changed(self, step: Effect, outcome: Outcome) -> bool:
        """Return whether a step would read other state than it did. If a person must decide, mark it."""
        if not isinstance(step, Step) or step.surroundings is None or outcome.type != "step_ended":
            return False
        # It may have read before or after the calls beside it wrote, and before or after they ended.
        changed_now = step.surroundings.changed_reads(outcome)
        changed = [label for label in self._unexplained_reads(outcome.path) if label in changed_now]
        if changed and step.may_act and not outcome.error and not self._may_repeat:
            reason = (
                f"{step.function.name} has run with these arguments before, and {changed[0]} has changed."
            )
            step.outdated = Outdated(outcome, reason)
        return bool(changed)

    def _unexplained_reads(self, path: str) -> list[str]:
        """Return what a step read that was not there when it was asked for, nor written by a reusable one."""
        written: set[tuple[str, str]] = set()
        unexplained = dict(self._state_users)
        while True:
            explained = [
                other
                for other, (outcome, changed) in unexplained.items()
                if other != path and all((label, outcome.reads[label]) in written for label in changed)
            ]
            if not explained:
                break
            for other in explained:
                written |= values_written(unexplained.pop(other)[0].writes)
        outcome, changed = self._state_users[path]
        return [label for label in changed if (label, outcome.reads[label]) not in written]

    def _look_for_displaced_call(self, step: Step, hash: str) -> None:
        """Mark a call that may be an earlier side effect at another path, as after a member is renamed.

        What followed the cause of a failure can go differently on a resume, so there a call at the same path
        counts too, whatever its arguments. In a rerun, other arguments are what the user's edit asks for.
        """
        name = step.function.name
        may_repeat_borrowed = self._may_repeat or self._last_was_downstream
        for key, (_, outcome, borrowed) in self._unclaimed_actions.items():
            assert outcome.type == "step_ended"
            if outcome.hash == hash and not (borrowed and may_repeat_borrowed):
                reason = f"{name} has run with these arguments before, at {outcome.path}."
            elif without_files(outcome.hash) == without_files(hash) and not (
                borrowed and may_repeat_borrowed
            ):
                reason = f"{name} has run with these arguments before, on other files."
            elif outcome.path == step.path and outcome.acted == name and not borrowed:
                reason = f"{name} ran here with other arguments before the run failed."
            else:
                continue
            step.outdated = Outdated(outcome, reason)
            del self._unclaimed_actions[key]
            return
