"""`CarryOver`: giving a live run, whose team has changed, the work that it had recorded before."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from coterie._foundation.errors import Diverged
from coterie._journal.foresight import Foresight, matched_siblings
from coterie._journal.likeness import is_same_call
from coterie._journal.matching import Likeness, Matcher, labels_of, timers_last
from coterie._journal.recording import Recording, is_under
from coterie._journal.request_hash import PendingEffect
from coterie._journal.work import Node, RecordedEffect, parent_of
from coterie._types.effects import REFUSED, Effect, Outdated, Step, Timer
from coterie._types.events import Failure, Matched, Note, StepEnded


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
        self._asked_about: set[Node] = set()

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

    def object(self, error: Diverged) -> None:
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
            if effect.is_limit and any(is_under(path, parent_of(effect.path)) for path in self._new_paths):
                effect.deadline = max(effect.deadline, self._now() + effect.delay)
            return
        if isinstance(effect, Step) and effect.call and not effect.function.idempotent:
            self._ask_if_it_may_repeat(effect, pending)
        if (effect.path, pending.hash) not in self._recording.begun:
            self._new_paths.add(effect.path)

    def _ask_if_it_may_repeat(self, step: Step, pending: PendingEffect) -> None:
        """Have a person decide on a step, if a side effect of its function is left that nothing asks for."""
        for label in labels_of(pending):
            for earlier in self._work.effects_by_label[label]:
                if self._is_left_over(earlier, pending):
                    self._asked_about.add(earlier)
                    reason = (
                        f"{step.function.name} ran at {earlier.path} before the team was changed, and this "
                        "may be the same call."
                    )
                    step.outdated = Outdated(_result_of(earlier), reason, earlier.number)
                    return

    def _is_left_over(self, effect: RecordedEffect, pending: PendingEffect) -> bool:
        if not effect.is_free or effect in self._asked_about or not self._recording.has_acted(effect):
            return False
        has_been_passed = any(sibling.first > effect.last for sibling in matched_siblings(effect))
        if has_been_passed and not is_same_call(pending, effect):
            return False
        return self._foreseen_path(effect) is None


def _result_of(effect: RecordedEffect) -> StepEnded:
    if effect.outcome and effect.outcome.type == "step_ended":
        return effect.outcome
    failure = Failure(REFUSED, "A person did not allow this call, since it may have been made already.")
    return StepEnded(0.0, effect.path, effect.hash, error=failure)
