"""What a run's journal says has already happened."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..events import Event, MemberEnded, MemberStarted, Note, Outcome, Replied, StepEnded, TimerFired


class Past:
    def __init__(self, events: Sequence[Event] = ()) -> None:
        self.order: list[Outcome] = []
        """The outcomes that team code must be given again, in exactly this order."""
        self.spare: dict[tuple[str, str], tuple[int, Outcome]] = {}
        """Ranked outcomes, by path and hash, that are used if team code happens to ask for them."""
        self.remarks: set[tuple[str, str, float]] = set()
        """What team code has said already, and will say again as it replays."""
        self.retried: set[str] = set()
        self._rank = 0
        for event in events:
            if isinstance(event, Replied | StepEnded | TimerFired):
                self.order.append(event)
                self.retried.discard(event.path)
            elif isinstance(event, MemberStarted | MemberEnded | Note):
                self.remarks.add((event.type, event.path, event.at))
            elif event.type == "run_resumed":
                self.retry(event.retry)

    def retry(self, paths: Iterable[str]) -> None:
        """Void these outcomes. What came after the first may go differently now, so it is only spare."""
        void = set(paths)
        if not void:
            return
        self.retried |= void
        first = next((index for index, each in enumerate(self.order) if each.path in void), len(self.order))
        self.order, later = self.order[:first], self.order[first:]
        for outcome in later:
            self._rank += 1
            self.spare[outcome.path, outcome.hash] = self._rank, outcome
        self.spare = {key: ranked for key, ranked in self.spare.items() if key[0] not in void}
