"""`StepCheck`: finding a recorded step whose code, values or files have changed."""

from __future__ import annotations

from coterie._journal import divergence
from coterie._journal.recording import Recording
from coterie._journal.request_hash import PendingEffect
from coterie._types.effects import REFUSED, Step
from coterie._types.events import ended_by


class StepCheck:
    """Checks each step that team code asks for against the run's own record of it.

    A resume makes no such check, since what a step did stands whatever has become of its code. A replay and a
    batch do, since they vouch for the result.
    """

    def __init__(self, recording: Recording) -> None:
        steps = [outcome for outcome in recording.outcomes if outcome.type == "step_ended"]
        self._recorded = {(outcome.path, outcome.hash): outcome for outcome in steps}
        for key in recording.carried_over:  # The user has allowed their code to change.
            self._recorded.pop(key, None)
        self._changes = recording.change_finder()

    def check(self, pending: PendingEffect) -> None:
        """Raise `Diverged` if an effect is a recorded step that has changed."""
        step = pending.effect
        outcome = self._recorded.get((step.path, pending.hash))
        if not isinstance(step, Step) or step.call is None or outcome is None:
            return
        if ended_by(outcome, REFUSED) or ended_by(outcome, "BudgetExceeded"):
            return
        change = self._changes.find(step, outcome)
        if change:
            raise divergence.step_changed(step, change.text)
