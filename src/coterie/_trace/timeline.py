"""The timeline of a run's page: a lane for each agent, with a bar for each call and step.

Places along the timeline are percentages of its width.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from coterie._trace.entries import Entry, WorkEntry
from coterie._types.events import Event

MAX_LANES = 200
_OVERFLOW_LANE = "(others)"
_MAX_ROWS_IN_LANE = 8
# In a lane with more work than this, bars that would touch on a screen are drawn as one.
_MAX_SEPARATE_BARS = 300
_MAX_MERGED_WIDTH = 2
_MIN_BAR_WIDTH = 0.4
_MIN_SECONDS = 0.001
# Times are recorded to the millisecond, so those that are this many seconds apart may really be equal.
_ROUNDING_TOLERANCE = 0.002


@dataclass(slots=True)
class Bar:
    """One call or step, or several that are too close together to tell apart."""

    entry: WorkEntry
    """The entry that the bar links to."""
    left: float
    right: float
    row: int
    count: int = 1

    @property
    def width(self) -> float:
        return self.right - self.left

    def can_absorb(self, later: Bar) -> bool:
        """Return whether a later bar touches this one, and would not stretch it into a wide bar."""
        touches = later.left <= self.right
        stays_narrow = later.right - self.left < _MAX_MERGED_WIDTH
        is_inside = later.right <= self.right
        return touches and (stays_narrow or is_inside)

    def absorb(self, later: Bar) -> None:
        self.right = max(self.right, later.right)
        self.count += 1
        # Merging must not hide a problem.
        if later.entry.has_problem and not self.entry.has_problem:
            self.entry = later.entry


@dataclass(slots=True)
class Lane:
    """One agent's bars. Work that overlaps in time is stacked in rows."""

    name: str
    bars: list[Bar]
    rows: int


class _Period(NamedTuple):
    """A stretch of the run, from its start or a resume to the next resume."""

    started_at: float
    origin: float
    """The time at which the run would have started, had it never stopped before this period."""


class _RowEnd(NamedTuple):
    """The last bar in a row of a lane, and the time at which its work ends."""

    bar: Bar
    busy_until: float


class Timeline:
    """Who worked when. Time in which the run was stopped is left out.

    Args:
        events: The run's events.
        entries: The run's entries.
        now: The present time if the run is in progress, so that the timeline reaches up to it.

    Attributes:
        seconds: The time that the whole width stands for.
        resumes: The places at which the run was resumed.
        lanes: One for each agent, in the order in which they began to work.
    """

    def __init__(self, events: Sequence[Event], entries: Sequence[Entry], now: float | None) -> None:
        self._periods = _find_periods(events)
        self._period_starts = [period.started_at for period in self._periods]
        self._ends_at = max(now or 0.0, events[-1].at)

        self.seconds = max(self._ends_at - self._periods[-1].origin, _MIN_SECONDS)
        self.resumes = [self._place(started_at) for started_at in self._period_starts[1:]]
        self.lanes = [self._lay_out_lane(name, work) for name, work in _work_by_lane(entries)]

    def _place(self, time: float) -> float:
        """Return where a time lies on the timeline."""
        index = bisect_right(self._period_starts, time + _ROUNDING_TOLERANCE) - 1
        period = self._periods[max(index, 0)]
        percent = 100 * (time - period.origin) / self.seconds
        return min(max(percent, 0), 100)

    def _lay_out_lane(self, name: str, work: list[WorkEntry]) -> Lane:
        is_crowded = len(work) > _MAX_SEPARATE_BARS
        bars: list[Bar] = []
        row_ends: dict[int, _RowEnd] = {}
        for entry in work:
            ended_at = self._end_of(entry)
            left = min(self._place(entry.started_at), 100 - _MIN_BAR_WIDTH)
            right = max(self._place(ended_at), left + _MIN_BAR_WIDTH)
            bar = Bar(entry, left, right, _first_free_row(row_ends, entry.started_at))

            previous = row_ends.get(bar.row)
            if is_crowded and previous and previous.bar.can_absorb(bar):
                previous.bar.absorb(bar)
                bar = previous.bar
            else:
                bars.append(bar)
            row_ends[bar.row] = _RowEnd(bar, ended_at)
        return Lane(name, bars, rows=len(row_ends))

    def _end_of(self, entry: WorkEntry) -> float:
        """Return when some work ended. An unfinished step goes on to the end, unless a resume cut it off."""
        if entry.event.type == "step_started" and entry.started_at >= self._period_starts[-1]:
            return self._ends_at
        return entry.event.at


def _find_periods(events: Sequence[Event]) -> list[_Period]:
    origin = events[0].at
    periods = [_Period(events[0].at, origin)]
    for previous, event in pairwise(events):
        if event.type == "run_resumed":
            origin += max(event.at - previous.at, 0)
            periods.append(_Period(event.at, origin))
    return periods


def _work_by_lane(entries: Sequence[Entry]) -> list[tuple[str, list[WorkEntry]]]:
    """Return each lane's name and work. Both the lanes and their work are in the order of their start."""
    lanes: dict[str, list[WorkEntry]] = defaultdict(list)
    for entry in entries:
        if isinstance(entry, WorkEntry):
            has_own_lane = entry.author in lanes or len(lanes) < MAX_LANES
            name = entry.author if has_own_lane else _OVERFLOW_LANE
            lanes[name].append(entry)

    for work in lanes.values():
        work.sort(key=lambda entry: entry.started_at)
    names = sorted(lanes, key=lambda name: lanes[name][0].started_at)
    return [(name, lanes[name]) for name in names]


def _first_free_row(row_ends: dict[int, _RowEnd], time: float) -> int:
    """Return the first row that is free at a time. Failing that, return a new row, or the last one."""
    for row, end in row_ends.items():
        if end.busy_until <= time + _ROUNDING_TOLERANCE:
            return row
    return min(len(row_ends), _MAX_ROWS_IN_LANE - 1)
