"""What a run's journal says has already happened, and what the runs that it reruns have to offer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from coterie._foundation.usage import Usage
from coterie._types.events import Abandoned, Event, Outcome, Remark, Replied, Reserved

Key = tuple[str, str]  # a path and a hash


class Past:
    def __init__(self, events: Sequence[Event] = ()) -> None:
        self.order: list[Outcome] = []
        """The outcomes that team code must be given again, in exactly this order."""
        self.spare: dict[Key, tuple[int, Outcome]] = {}
        """Ranked outcomes that are used if team code happens to ask for them."""
        self.borrowed: set[Key] = set()
        """Those of them that come from other runs."""
        self.remarks: set[tuple[str, str, float]] = set()
        """What team code has said already, and will say again as it replays."""
        self.wording: dict[str, str] = {}
        """The built-in prompts that the run has used, as they were then."""
        self.retried: set[str] = set()
        self.retried_at = 0.0
        self.begun: set[Key] = set()
        """Every effect that was started, whether or not it ended."""
        self.unsure: dict[Key, str] = {}
        """The steps that began, and of which nobody knows whether they took effect, with their keys."""
        self.tries: Counter[str] = Counter()
        self.answers: dict[str, Any] = {}
        self.charges: list[tuple[str, Usage, bool]] = []
        self.replies: list[tuple[Replied, int]] = []
        """Each with the output tokens that were reserved for it."""
        self.reserved: dict[str, Reserved] = {}
        """The reservations that were never settled."""
        self._settled: set[Key] = set()
        self._keys: dict[Key, str] = {}
        self._rank = 0
        for event in events:
            self._read(event)

    def _read(self, event: Event) -> None:
        if event.type == "wording":
            self.wording[event.path] = event.text
        elif isinstance(event, Remark):
            self.remarks.add((event.type, event.path, event.at))
        elif event.type == "run_resumed":
            self.retry(event.retry)
            self.retried_at = event.at if event.retry else self.retried_at
        elif event.type == "answer" and not event.withdrawn:
            self.answers[event.id] = event.value
        elif event.type == "reserved":
            self.reserved[event.path] = event
        elif event.type == "step_started":
            self.unsure[event.path, event.hash] = self._keys[event.path, event.hash] = event.key
        elif event.type == "step_ended" and not event.unsure:
            self.unsure.pop((event.path, event.hash), None)
            self._settled.add((event.path, event.hash))
        if event.type == "step_started" or event.type == "step_ended":
            self.tries[event.path] += 1
        elif event.type == "reply" or event.type == "abandoned":
            reserved = self.reserved.pop(event.path, None)
            if event.type == "reply" and not event.reused:
                self.replies.append((event, reserved.usage.output_tokens if reserved else 0))
            self.charges.append((event.path, event.usage, event.type == "reply" and event.reused))
        if hasattr(event, "hash"):
            self.begun.add((event.path, event.hash))  # type: ignore[union-attr]
        if isinstance(event, Outcome):
            self.order.append(event)
            self.retried.discard(event.path)

    def lost_calls(self, now: float) -> list[Abandoned]:
        """The events that charge the calls which were in flight when the run's process died."""
        return [
            Abandoned(now, each.path, each.hash, each.agent, each.usage, "Its process died.", each.model)
            for each in self.reserved.values()
        ]

    def retry(self, paths: Iterable[str]) -> None:
        """Void these outcomes. What came after the first may go differently now, so it is only spare."""
        void = set(paths)
        if not void:
            return
        self.retried |= void
        first = next((index for index, each in enumerate(self.order) if each.path in void), len(self.order))
        self.order, later = self.order[:first], self.order[first:]
        for outcome in later:
            # Its result was of no use, but the step did run.
            if outcome.path in void and outcome.type == "step_ended" and not outcome.error:
                self.unsure[outcome.path, outcome.hash] = self._keys.get((outcome.path, outcome.hash), "")
            self._rank += 1
            self.spare[outcome.path, outcome.hash] = self._rank, outcome
        self.spare = {key: ranked for key, ranked in self.spare.items() if key[0] not in void}

    def borrow(self, events: Sequence[Event], fork: str | None) -> None:
        """Take the outcomes of an earlier run as spares, but for failures and those at `fork`."""
        earlier = Past(events)
        earlier.retry(blamed(events))
        left = [outcome for _, outcome in sorted(earlier.spare.values(), key=lambda ranked: ranked[0])]
        for outcome in [*earlier.order, *left]:
            key = outcome.path, outcome.hash
            unanswered = outcome.type == "reply" and outcome.error
            if not (key in self.spare or key[0] in self.retried or is_under(key[0], fork) or unanswered):
                self._rank += 1
                self.spare[key] = self._rank, outcome
                self.borrowed.add(key)
        for key, idempotency_key in earlier.unsure.items():
            if key not in self._settled:  # else a later run knows better
                self.unsure.setdefault(key, idempotency_key)
        self.begun |= earlier.begun
        self._settled |= earlier._settled


def blamed(events: Sequence[Event]) -> list[str]:
    """The outcomes that made a run fail, if that is how it last ended."""
    for event in reversed(events):
        if event.type == "run_resumed":
            break
        if event.type == "run_ended" and event.blame:
            return event.blame
    return []


def is_under(path: str, top: str | None) -> bool:
    return top is not None and f"{path}/".startswith(f"{top}/")
