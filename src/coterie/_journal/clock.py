"""A run's two kinds of time: the time of day, and the time that it has spent running."""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass

from coterie._types.events import Event


def wall_time() -> float:
    """Return the seconds since the epoch, to the millisecond, as events hold them."""
    return round(time.time(), 3)


class Clock:
    """Like `wall_time`, but counted on the event loop's clock, so that it never runs backwards."""

    def __init__(self) -> None:
        self._loop_time = asyncio.get_running_loop().time
        self._offset = time.time() - self._loop_time()

    def __call__(self) -> float:
        # This is read for each piece of streamed text, and `round` with digits takes several times as long.
        return round((self._offset + self._loop_time()) * 1000) / 1000


@dataclass(slots=True)
class Lap:
    """A span of time in which a run was running."""

    start: float
    end: float


class RecordedLaps:
    """Finds a run's laps in its events. A lap ends when its process stops, or only waits for people."""

    def __init__(self) -> None:
        self.laps: list[Lap] = []
        self._has_ended = False

    def add(self, event: Event) -> None:
        if event.type == "run_started" or event.type == "run_resumed":
            self.laps.append(Lap(event.at, event.at))
            self._has_ended = False
        elif event.type == "answer" and event.waited:
            self.laps[-1].end = event.at - event.waited
            self.laps.append(Lap(event.at, event.at))
        elif self._has_ended or event.type == "abandoned":
            pass  # A call that a crash lost is written off later, so its time says nothing about the lap.
        elif event.type == "run_ended":
            self._extend_to(event.at - event.waited)
            self._has_ended = True
        else:
            self._extend_to(event.at)

    def _extend_to(self, moment: float) -> None:
        self.laps[-1].end = max(self.laps[-1].end, moment)


class Stopwatch:
    """Measures running time, which is what a budget in seconds caps. It starts out running."""

    def __init__(self, now: Clock, earlier: RecordedLaps) -> None:
        self._now = now
        self._laps = list(earlier.laps)
        self._running_since: float | None = now()

    @property
    def is_running(self) -> bool:
        return self._running_since is not None

    def stop(self) -> None:
        if self._running_since is not None:
            self._laps.append(Lap(self._running_since, self._now()))
            self._running_since = None

    def start(self) -> float:
        """Start the stopwatch if it is stopped, and return for how many seconds it had been."""
        if self._running_since is not None:
            return 0.0
        self._running_since = self._now()
        return round(self._running_since - self._laps[-1].end, 3)

    def elapsed(self, since: float = 0.0) -> float:
        """Return the running time in all, or that after the moment `since`."""
        laps = self._laps
        if self._running_since is not None:
            laps = [*laps, Lap(self._running_since, self._now())]
        return sum(lap.end - max(lap.start, since) for lap in laps if lap.end > since)
