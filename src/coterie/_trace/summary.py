"""A run's totals."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from coterie._trace.formatting import format_usage
from coterie._types.events import Answered, Event, RunEnded
from coterie._types.record import RunRecord


def format_totals(record: RunRecord) -> str:
    """Return what a run used, such as "3 calls, 1.2 s, 340 tokens, $0.0031"."""
    usage = record.usage
    noun = "call" if usage.calls == 1 else "calls"
    return f"{usage.calls:,} {noun}, {format_usage(usage, running_time(record.events))}"


def running_time(events: Sequence[Event]) -> float:
    """Return the seconds that a run has spent working, up to its latest event.

    The time between one process and the next is left out, and so is time spent only waiting for people.
    """
    intervals = []
    for previous, event in pairwise(events):
        if event.type == "run_resumed":
            continue
        seconds = event.at - previous.at
        if isinstance(event, Answered | RunEnded):
            seconds -= event.waited
        intervals.append(max(seconds, 0))
    return sum(intervals)
