"""A run's two kinds of time: the wall's, and that which it spent running."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence

from coterie._types.events import Event


class Clock:
    """Seconds since the epoch, to the millisecond, on the loop's clock, which never runs backwards."""

    def __init__(self) -> None:
        self._ticks = asyncio.get_running_loop().time
        self._offset = time.time() - self._ticks()

    def __call__(self) -> float:
        return round(self._offset + self._ticks(), 3)


class Stopwatch:
    """Stands still between a run's processes, and while it only waits for people."""

    def __init__(self, now: Clock, events: Sequence[Event]) -> None:
        self._now = now
        self._laps: list[list[float]] = []
        for event in events:
            if event.type in ("run_started", "run_resumed"):
                self._laps.append([event.at, event.at])
                stopped = False
            elif event.type == "answer" and event.waited:
                self._laps[-1][1] = event.at - event.waited
                self._laps.append([event.at, event.at])
            elif not stopped and event.type != "abandoned":
                self._laps[-1][1] = max(self._laps[-1][1], event.at - getattr(event, "waited", 0))
                stopped = event.type == "run_ended"
        self._since: float | None = now()

    def stop(self) -> None:
        if self._since is not None:
            self._laps.append([self._since, self._now()])
            self._since = None

    def start(self) -> float:
        """Returns for how long it had stood still."""
        if self._since is not None:
            return 0.0
        self._since = self._now()
        return round(self._since - self._laps[-1][1], 3)

    def since(self, moment: float = 0.0) -> float:
        laps = self._laps if self._since is None else [*self._laps, [self._since, self._now()]]
        return sum(end - max(start, moment) for start, end in laps if end > moment)

    @property
    def is_running(self) -> bool:
        return self._since is not None
