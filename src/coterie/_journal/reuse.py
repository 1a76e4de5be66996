"""Choosing the recorded outcome that stands in for an effect, so that the effect is not paid for again."""

from __future__ import annotations

import heapq
from collections.abc import Mapping
from dataclasses import replace

from coterie._fingerprint import ChangeFinder
from coterie._foundation.usage import Usage
from coterie._journal.recording import Recording, Reusable, is_under
from coterie._journal.request_hash import PendingEffect
from coterie._types.effects import Effect, Step, Timer
from coterie._types.events import Outcome


class ReuseCache:
    """The reusable outcomes that match effects which team code is waiting for.

    They are handed out in the order in which they were recorded, so that races end as they did before.
    """

    def __init__(self, recording: Recording) -> None:
        self._reusable = recording.reusable
        outcomes = [entry.outcome for entry in recording.reusable.values()]
        self._changes = ChangeFinder(outcome for outcome in outcomes if outcome.type == "step_ended")
        self._begun = recording.begun
        self._fork = recording.record.started.fork
        self._matches: list[Reusable] = []  # A heap, by rank.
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
            return
        if match.borrowed and (self._last_was_downstream or self._has_changed(effect, match.outcome)):
            return
        heapq.heappush(self._matches, match)

    def note_delivery(self, path: str) -> None:
        """Take note of the outcome that team code gets next, which is the cause of its next effects."""
        self._last_was_downstream = path in self._downstream or is_under(path, self._fork)

    def take(self, pending: Mapping[str, PendingEffect], now: float) -> Outcome | None:
        """Return the earliest match as an outcome of this run, or None if it is of no use after all."""
        match = heapq.heappop(self._matches)
        waiting = pending.get(match.outcome.path)
        if waiting is None or waiting.task:
            return None
        if isinstance(waiting.effect, Timer) and self._races_new_work(waiting.effect, pending):
            return None
        outcome = replace(match.outcome, at=now, reused=True)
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

    def _has_changed(self, effect: Effect, outcome: Outcome) -> bool:
        if not isinstance(effect, Step):
            return False
        if effect.call is None:  # It only asks for approval, which another run cannot give.
            return True
        return outcome.type != "step_ended" or self._changes.find(effect, outcome) is not None
