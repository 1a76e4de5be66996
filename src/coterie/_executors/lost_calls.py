"""The attempts at calls that an outage or an interruption left without a reply, as a resume finds them.

The run's caps and its batch's go on counting them. A member's own budget does not, since nobody can raise it
for a run that has begun, and the run could then never finish.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from coterie._types.events import Billed, Event, Outcome
from coterie._types.record import RunRecord

# An abandoned attempt with one of these in its `reason` was its member's own spending. Stored runs hold them.
CUT_BY_MEMBERS_BUDGET = "The reply was cut short to fit the budget."
PAUSED_TURN = "paused its turn."


class LostTime(NamedTuple):
    """The span from the start of a lost attempt to its end, in seconds since the epoch."""

    start: float
    end: float
    path: str


class UnrecordedLosses:
    """The calls that a run of format 1 may have had in flight when it crashed.

    Under no cap, such a run recorded nothing before it sent a request. The calls that it was waiting for are
    those that team code asks for first when it is resumed.
    """

    def __init__(self, record: RunRecord) -> None:
        self._events = record.events
        self._known_events = len(record.events)
        self._is_possible = record.started.defaults == 1 and _crashed_without_reserving(record)

    def may_include_next_call(self) -> bool:
        """Return whether a call that is starting now may be one of them."""
        if self._is_possible:
            new_events = self._events[self._known_events :]
            self._is_possible = not any(isinstance(event, Outcome) for event in new_events)
        return self._is_possible


def _crashed_without_reserving(record: RunRecord) -> bool:
    is_only_queued = bool(record.placement) and record.events[-1] is record.latest_start
    if record.status != "running" or is_only_queued:
        return False
    last_stretch = takewhile(lambda event: event is not record.latest_start, reversed(record.events))
    return not any(event.type == "reserved" for event in last_stretch)


def is_lost(event: Billed) -> bool:
    """Return whether an attempt gave its member nothing, through no fault of the member's."""
    if event.type == "abandoned":
        return event.reason != CUT_BY_MEMBERS_BUDGET and PAUSED_TURN not in event.reason
    return event.type == "reply" and event.error is not None and event.error.kind == "ModelError"


def lost_times(events: Sequence[Event], now: float) -> list[LostTime]:
    """Return when each of a run's lost attempts was under way, earliest first."""
    return sorted(_lost_times(events, now))


def _lost_times(events: Sequence[Event], now: float) -> Iterator[LostTime]:
    reserved_at: dict[str, float] = {}
    for event in events:
        if event.type == "reserved":
            reserved_at[event.path] = event.at
        elif isinstance(event, Billed):
            start = reserved_at.pop(event.path, event.at - event.usage.seconds)
            if is_lost(event):
                yield LostTime(start, event.at, event.path)
    for path, start in reserved_at.items():
        yield LostTime(start, now, path)
