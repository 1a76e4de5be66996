"""`Recording`: everything that a run's journal says has already happened, read in one pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from coterie._fingerprint import ChangeFinder
from coterie._foundation.usage import Usage
from coterie._journal.asked import AskedQuestions
from coterie._journal.clock import RecordedLaps
from coterie._journal.unsure_steps import EffectKey, UnsureSteps
from coterie._journal.work import RecordedEffect, RecordedWork
from coterie._store import Store
from coterie._types.events import (
    PROCESS_DIED,
    Abandoned,
    Billed,
    Event,
    Matched,
    Outcome,
    Remark,
    Replied,
    Reserved,
    StepEnded,
    StepStarted,
)
from coterie._types.paths import is_under
from coterie._types.prompts import UNNAMED_TEXT
from coterie._types.record import RunRecord
from coterie._types.secrecy import redact_event

# A rerun draws on the run that it reruns, on the run which that one reran, and so on, up to this many.
MAX_ANCESTORS = 20


class Reusable(NamedTuple):
    """An outcome that is used if team code happens to ask for the same effect at the same path."""

    rank: int  # Lower ranks were recorded earlier.
    outcome: Outcome
    borrowed: bool  # It comes from another run, and not from an earlier try of this one.


class Recording:
    """What is needed to continue a run, beside the `record` of how it stands.

    Once the run goes live, new events are added to `record` alone. The rest stays as it was at that moment.
    A batch passes `changes` that knows the steps of all its rows, since one may write what another reads.
    """

    def __init__(self, events: Sequence[Event], changes: ChangeFinder | None = None) -> None:
        self.record = RunRecord(events[:1])
        self._changes = changes
        self._later_steps: list[StepEnded] = []

        self.outcomes: list[Outcome] = []
        """The outcomes that team code must be given again, in exactly this order."""
        self.reusable: dict[EffectKey, Reusable] = {}
        self.wording: dict[str, str] = {}
        """The built-in prompts that the run has used, as they were worded then."""
        self.begun: set[EffectKey] = set()
        """Every effect that was started, whether or not it ended."""

        self.unsure_steps = UnsureSteps()
        """The steps that may or may not have taken effect. The step executor keeps this up to date."""
        self.step_events: Counter[str] = Counter()
        """How many times a step has started or ended at each path, which tells one try from the next."""
        self.asked = AskedQuestions()
        self.is_restored = False
        """Whether the run, or one that it reruns, is from a backup, and may have got further since."""
        self.retried_at = 0.0
        """When the run was last continued after a failure."""

        self.replies: list[tuple[Replied, int]] = []
        """The replies that the run paid for, each with the output tokens that were reserved for it."""
        self.unsettled: dict[str, Reserved] = {}
        """The reservations of the calls that were in flight when the run's process died, by path."""
        self.laps = RecordedLaps()

        self.work: RecordedWork | None = None
        """If the run's team has ever changed, all that the run has begun, for the changed team to look in."""
        self.in_use_at_change: set[int] = set()
        """The numbers in `work` of the outcomes and questions that were in use at the last change."""
        self.changed_at = 0
        """The position of the last change of team. A member counts only the earlier calls that it keeps."""
        self.carried_usage: list[tuple[str, Usage]] = []
        """The present path and the usage of each of those."""
        self.carried_over: dict[EffectKey, Outcome] = {}
        """The outcomes from before a change of team, as they were recorded, by the key that each has now."""

        # What team code has reported, and will report again as it replays, by type, path and time.
        self._remarks: dict[tuple[str, str, float], Remark] = {}
        self._void_paths: set[str] = set()
        self._last_rank = 0

        self.laps.add(events[0])
        self.extend(events[1:])

    def extend(self, events: Iterable[Event]) -> None:
        """Read the run's next events."""
        for event in events:
            self.apply(event)
            self.record.add(event)
            self.laps.add(event)

    def has_remark(self, remark: Remark) -> bool:
        """Return whether something that team code reports is in the journal already."""
        recorded = self._remarks.get((remark.type, remark.path, remark.at))
        if recorded is None or self.work is None:
            return recorded is not None
        # A changed team may say something else at the same path and time.
        redact_event(remark)
        return remark == (self.work.starts[remark.path] if remark.type == "member_started" else recorded)

    def has_acted(self, effect: RecordedEffect) -> bool:
        """Return whether a recorded call is a side effect that has happened, or may have."""
        if effect.outcome:
            return effect.outcome.type == "step_ended" and bool(effect.outcome.acted)
        start = self.unsure_steps.start_of((effect.path, effect.hash))
        return start is not None and not start.idempotent

    def change_finder(self) -> ChangeFinder:
        """Return what tells whether a recorded or a reusable step has changed."""
        if self._changes:
            return self._changes
        outcomes = [*self.outcomes, *(entry.outcome for entry in self.reusable.values()), *self._later_steps]
        return ChangeFinder(outcome for outcome in outcomes if outcome.type == "step_ended")

    async def learn_of_later_writes(self, store: Store, id: str) -> None:
        """Read what the team's steps have written since the run `id` began, which is no change to a file."""
        outcomes = [*self.outcomes, *(entry.outcome for entry in self.reusable.values())]
        uses_files = any(each.type == "step_ended" and "began" in each.depends_on for each in outcomes)
        if uses_files and not self._changes:
            self._later_steps = await store.later_steps(id)

    def lost_calls(self, now: float) -> list[Abandoned]:
        """Return the events that charge each unsettled call its worst case."""
        return [
            Abandoned(now, call.path, call.hash, call.agent, call.usage, PROCESS_DIED, call.model)
            for call in self.unsettled.values()
        ]

    def retry_failure(self, now: float) -> None:
        """If the run has failed, void the outcomes that are to blame, so that they are tried again."""
        self._void(self.record.blame, now)

    async def borrow_from_ancestors(self, store: Store) -> None:
        """If the run is a rerun, make the outcomes of the runs before it reusable, the nearest run first."""
        parent = self.record.started.reuse
        oldest = None
        for _ in range(MAX_ANCESTORS):
            events = await store.read(parent) if parent else []
            if not events:
                break
            ancestor = Recording(events)
            if ancestor.record.started.owner != self.record.started.owner:
                break  # It was removed, and another owner's run has its id now.
            oldest = parent
            if ancestor.record.status != "done" and await store.is_restored(ancestor.record.id):
                self.is_restored = True
            self._borrow(ancestor)
            parent = ancestor.record.started.reuse
        if oldest:
            await self.learn_of_later_writes(store, oldest)

    def apply(self, event: Event) -> None:
        """Take an event into account, without adding it to the record."""
        if event.type == "team_changed":
            self._change_team()
        elif event.type == "matched":
            self._carry_over(event)
        if self.work:
            self.work.add(event)

        if event.type == "wording":
            self.wording[event.path] = event.text
        elif isinstance(event, Remark):
            self._remarks[event.type, event.path, event.at] = event
        elif event.type == "run_resumed":
            self._void(event.retry, event.at)
        elif event.type == "reserved":
            self.begun.add((event.path, event.hash))
            self.unsettled[event.path] = event
        elif isinstance(event, Billed):
            self._add_attempt(event)
        elif event.type == "step_started" or event.type == "step_ended":
            self._add_step(event)
        elif event.type == "question" or event.type == "timer":
            self.begun.add((event.path, event.hash))
        if event.type == "question":
            self.asked.add((event.path, event.hash), event)
        if isinstance(event, Outcome):
            self.outcomes.append(event)
            if event.type == "reply" and not event.reused:
                self.carried_over.pop((event.path, event.hash), None)
            self._void_paths.discard(event.path)

    def _change_team(self) -> None:
        """Set all that was recorded aside. Team code gets only what is matched with it from here on."""
        self.work = self.work or RecordedWork(self.record.events)
        self.work.void(self.record.blame)
        keys = [(outcome.path, outcome.hash) for outcome in self.outcomes]
        keys += filter(None, map(self.asked.key_of, self.record.open_questions))
        self.in_use_at_change = {
            self.work.effect_at[key].number for key in keys if key in self.work.effect_at
        }
        self.outcomes = []
        self.reusable = {key: entry for key, entry in self.reusable.items() if entry.borrowed}
        self.carried_over = {}
        self.carried_usage = []
        self.changed_at = len(self.record.events)
        self.asked.clear()
        self._void_paths.clear()
        # A text with no name of its own is known by its path, which may now be another's.
        self.wording = {name: text for name, text in self.wording.items() if UNNAMED_TEXT not in name}

    def _carry_over(self, matched: Matched) -> None:
        assert self.work
        effect = self.work.nodes[matched.earlier]
        if not isinstance(effect, RecordedEffect):
            return
        key = (matched.path, matched.hash)
        self.begun.add(key)
        self.carried_usage.append((matched.path, effect.usage))
        for question in effect.questions:
            self.asked.add(key, question)
        if effect.outcome:
            self.outcomes.append(replace(effect.outcome, path=matched.path, hash=matched.hash))
            self.carried_over[key] = effect.outcome
        else:
            self.unsure_steps.follow((effect.path, effect.hash), key)

    def _add_attempt(self, event: Billed) -> None:
        self.begun.add((event.path, event.hash))
        reservation = self.unsettled.pop(event.path, None)
        if event.type == "reply" and not event.reused:
            self.replies.append((event, reservation.usage.output_tokens if reservation else 0))

    def _add_step(self, event: StepStarted | StepEnded) -> None:
        self.begun.add((event.path, event.hash))
        self.step_events[event.path] += 1
        self.unsure_steps.add(event)
        self.asked.forget((event.path, event.hash))

    def _void(self, paths: Iterable[str], now: float) -> None:
        """Void these paths' outcomes. What follows the first may go differently, so is only reusable."""
        void = set(paths)
        if not void:
            return
        self.retried_at = now
        self._void_paths |= void
        # The record drops these warnings, so team code must be able to give again any that still hold.
        for note in self.record.warnings_voided_by(void):
            self._remarks.pop((note.type, note.path, note.at), None)
        positions = [position for position, outcome in enumerate(self.outcomes) if outcome.path in void]
        first = min(positions, default=len(self.outcomes))
        for outcome in self.outcomes[first:]:
            key = (outcome.path, outcome.hash)
            if outcome.path in void and outcome.type == "step_ended" and not outcome.error:
                # The step's result was of no use, but the step did run.
                self.unsure_steps.doubt(key)
            self._make_reusable(outcome, borrowed=False)
        del self.outcomes[first:]
        self.reusable = {key: entry for key, entry in self.reusable.items() if entry.outcome.path not in void}

    def _borrow(self, ancestor: Recording) -> None:
        """Make another run's outcomes reusable, but for its failures and for those under this run's fork."""
        ancestor.retry_failure(0.0)
        left_over = [entry.outcome for entry in sorted(ancestor.reusable.values())]
        if ancestor.work:
            left_over += [effect.outcome for effect in ancestor.work.free_effects() if effect.outcome]
        for outcome in [*ancestor.outcomes, *left_over]:
            if outcome.type == "reply":  # One that stood for an edited request is no reply to that request.
                original = ancestor.carried_over.get((outcome.path, outcome.hash), outcome)
                outcome = replace(outcome, hash=original.hash)
            if (outcome.path, outcome.hash) in self.reusable or outcome.path in self._void_paths:
                continue
            if is_under(outcome.path, self.record.started.fork):
                continue
            if outcome.type == "reply" and outcome.error:
                continue
            self._make_reusable(outcome, borrowed=True)
        self.unsure_steps.inherit(ancestor.unsure_steps)
        self.begun |= ancestor.begun

    def _make_reusable(self, outcome: Outcome, *, borrowed: bool) -> None:
        self._last_rank += 1
        self.reusable[outcome.path, outcome.hash] = Reusable(self._last_rank, outcome, borrowed)
