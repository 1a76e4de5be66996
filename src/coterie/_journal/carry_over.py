"""`CarryOver`: giving a live run, whose team has changed, the work that it had recorded before."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from urllib.parse import unquote

from coterie._foundation.errors import Diverged
from coterie._journal.foresight import Foresight
from coterie._journal.matching import Likeness, Matcher, labels_of, timers_last
from coterie._journal.recording import Recording
from coterie._journal.request_hash import PendingEffect, hash_step
from coterie._journal.work import Node, RecordedEffect, member_name_at
from coterie._types.effects import REFUSED, Effect, Outdated, Step, Timer
from coterie._types.events import Failure, Matched, Note, StepEnded
from coterie._types.paths import is_under, parent_path


class NeedsForesight(Exception):
    """A match is in doubt. Look ahead, pass the result to `learn`, and try again."""


class CarryOver:
    """Matches a live run's effects, and is the referee of that. It grants what a look ahead has borne out.

    Args:
        recording: The run, whose team has changed.
        record: Is given each event that is to be written.
        now: Returns the time.
    """

    def __init__(
        self, recording: Recording, record: Callable[[Matched | Note], None], now: Callable[[], float]
    ) -> None:
        self.matcher = Matcher(recording, self, record, now)
        self._recording = recording
        self._now = now
        self._work = self.matcher.work
        self._foresight = Foresight()
        self._is_up_to_date = False
        self._unseen: dict[str, PendingEffect] = {}
        self._new_paths: set[str] = set()

    def add(self, pending: PendingEffect) -> None:
        """Take note of an effect that team code has asked for."""
        self._unseen[pending.effect.path] = pending

    def remove(self, path: str) -> None:
        """Take note that team code no longer waits for an effect."""
        self._unseen.pop(path, None)
        self._new_paths.discard(path)

    def note_new_outcome(self) -> None:
        """Take note of a real outcome, where the last look ahead had a made-up one."""
        self._is_up_to_date = False

    def learn(self, foresight: Foresight) -> None:
        self._foresight = foresight
        self._is_up_to_date = True

    def look_up_all(self) -> None:
        """Look up each effect that has not been yet. Raises `NeedsForesight`, or `Diverged`."""
        self.matcher.check_failed_members()
        for pending in timers_last(self._unseen):
            effect = pending.effect
            if self.matcher.look_up(pending, self._new_paths) is None:
                self._prepare_new(pending)
            del self._unseen[effect.path]

    def unreached_questions(self) -> dict[str, Effect | None]:
        """Return what each open question from before the change is about, or None if nothing will ask it.

        Raises:
            NeedsForesight: If there is such a question, and the run has gone on since the last look ahead.
        """
        recording = self._recording
        ids = [id for id in recording.record.open_questions if recording.asked.key_of(id) is None]
        if ids and not self._is_up_to_date:
            raise NeedsForesight
        foreseen: Mapping[str, Effect] = {
            question.id: pending.effect
            for pending, recorded in self._foresight.calls
            for question in recorded.questions
        }
        return {id: foreseen.get(id) for id in ids}

    # As the matcher's referee.

    def is_open(self, node: Node) -> bool:
        return node.is_free

    def grant(self, node: Node, path: str, likeness: Likeness) -> bool:
        return likeness is Likeness.SAME or self._foreseen_path(node) == path

    def raise_objection(self, error: Diverged) -> None:
        raise error

    def _foreseen_path(self, node: Node) -> str | None:
        if node.number not in self._foresight.granted and not self._is_up_to_date:
            raise NeedsForesight
        return self._foresight.granted.get(node.number)

    # New effects.

    def _prepare_new(self, pending: PendingEffect) -> None:
        effect = pending.effect
        if isinstance(effect, Timer):
            # Team code's clock stands in the recorded past, and new work is owed the whole of its time limit.
            if effect.is_limit and any(is_under(path, parent_path(effect.path)) for path in self._new_paths):
                effect.deadline = max(effect.deadline, self._now() + effect.delay)
            return
        if isinstance(effect, Step) and effect.call and not effect.function.idempotent:
            self._ask_if_it_may_repeat(effect, pending)
        if (effect.path, pending.hash) not in self._recording.begun:
            self._new_paths.add(effect.path)

    def _ask_if_it_may_repeat(self, step: Step, pending: PendingEffect) -> None:
        """Have a person decide on a step, if it is like a recorded side effect that nothing asks for."""
        asker = member_name_at(step.path)
        for earlier in self._look_alikes(step, pending):
            if not earlier.is_free or not self._recording.has_acted(earlier):
                continue
            if asker in earlier.asked_about_for or self._foreseen_path(earlier):
                continue
            earlier.asked_about_for.add(asker)
            reason = (
                f"{earlier.label} ran at {earlier.path} before the team was changed, and this may be the "
                "same call."
            )
            step.outdated = Outdated(_result_of(earlier), reason, earlier.number)
            return

    def _look_alikes(self, step: Step, pending: PendingEffect) -> list[RecordedEffect]:
        """Return the recorded calls of a step's function, and those beside it that had its arguments."""
        namesakes = [effect for label in labels_of(pending) for effect in self._work.effects_by_label[label]]
        namesakes.sort(key=lambda effect: effect.hash != pending.hash)
        member = self._work.member_at.get(parent_path(step.path))
        for label, effects in member.effects.items() if member else ():
            under_that_name = hash_step(unquote(label), step.arguments)
            namesakes += [effect for effect in effects if effect.hash == under_that_name]
        return namesakes


def _result_of(effect: RecordedEffect) -> StepEnded:
    if effect.outcome and effect.outcome.type == "step_ended":
        return effect.outcome
    failure = Failure(REFUSED, "A person did not allow this call, since it may have been made already.")
    return StepEnded(0.0, effect.path, effect.hash, error=failure)
