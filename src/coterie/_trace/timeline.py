"""Who worked when: a lane for each agent, with a bar for each call and step."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from coterie._trace.story import Moment
from coterie._types.events import Event

MAX_LANES, MAX_ROWS = 30, 8
_MAX_BARS = 300  # in one lane; beyond that, bars that touch on a screen are drawn as one
_THINNEST = 0.4  # per cent


@dataclass(slots=True)
class Bar:
    moment: Moment
    left: float  # per cent
    right: float
    row: int
    count: int = 1


@dataclass(slots=True)
class Lane:
    name: str
    bars: list[Bar] = field(default_factory=list)
    rows: int = 1


class Timeline:
    """Time in which the run was stopped is left out."""

    def __init__(self, events: Sequence[Event], moments: Sequence[Moment], now: float | None) -> None:
        self._starts, self._shifts = [events[0].at], [events[0].at]
        for before, event in pairwise(events):
            if event.type == "run_resumed":
                self._starts.append(event.at)
                self._shifts.append(self._shifts[-1] + max(event.at - before.at, 0))
        end = max(now or 0.0, events[-1].at)
        self.seconds = max(end - self._shifts[-1], 0.001)
        self.breaks = [self._place(start) for start in self._starts[1:]]
        work: dict[str, list[Moment]] = defaultdict(list)
        for moment in moments:
            if moment.kind in ("reply", "attempt", "step"):
                work[moment.who if moment.who in work or len(work) < MAX_LANES else "(others)"].append(moment)
        for each in work.values():
            each.sort(key=lambda moment: moment.began)
        ordered = sorted(work.items(), key=lambda item: item[1][0].began)
        self.lanes = [self._lane(name, each, end) for name, each in ordered]

    def _place(self, time: float) -> float:
        shift = self._shifts[max(bisect_right(self._starts, time + 0.002) - 1, 0)]
        return min(max(100 * (time - shift) / self.seconds, 0), 100)

    def _lane(self, name: str, moments: list[Moment], end: float) -> Lane:
        lane, last = Lane(name), list[tuple[Bar, float]]()  # in each row, and when its work ends
        for moment in moments:
            ended = (
                end
                if moment.event.type == "step_started" and moment.began >= self._starts[-1]
                else moment.event.at
            )
            left = min(self._place(moment.began), 100 - _THINNEST)
            right = max(self._place(ended), left + _THINNEST)
            row = next(
                (row for row, (_, until) in enumerate(last) if until <= moment.began + 0.002), len(last)
            )
            row = min(row, MAX_ROWS - 1)
            bar = last[row][0] if row < len(last) else None
            if (
                bar
                and len(moments) > _MAX_BARS
                and left <= bar.right
                and (right - bar.left < 2 or right <= bar.right)
            ):
                bar.right, bar.count = max(bar.right, right), bar.count + 1
                bar.moment = moment if moment.is_bad and not bar.moment.is_bad else bar.moment
            else:
                lane.bars.append(bar := Bar(moment, left, right, row))
            last[row : row + 1] = [(bar, ended)]
        lane.rows = len(last)
        return lane
