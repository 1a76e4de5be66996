"""What the parts of a live run share: its journal, its clocks, and the list of what is held up."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from coterie._runtime.clock import Clock, Stopwatch
from coterie._runtime.journal import Journal
from coterie._runtime.ledger import Shortfall
from coterie._runtime.past import Past
from coterie._types.effects import Timer
from coterie._types.events import UNSTREAMED, Event, Heartbeat, Note, Question, Status

LONG_WAIT = 60.0  # a run does not keep its process for a timer that is further off than this

Listener = Callable[[Event], None]
Holdup = Question | Shortfall | Timer


@dataclass(slots=True)
class Pause(Exception):
    """The run stops here, and can be continued."""

    status: Status
    needs: str | None = None
    enough: str | None = None
    wake: float | None = None


class Stage:
    def __init__(
        self, journal: Journal, events: Sequence[Event], past: Past, listener: Listener | None
    ) -> None:
        self.journal = journal
        self.past = past
        self.listener = listener
        self.now = Clock()
        self.stopwatch = Stopwatch(self.now, events)
        self.attended: set[str] = set()
        """The paths of the questions that a person is being asked right now."""
        self.on_holdup: Callable[[], None] = lambda: None
        self._warned: set[str] = set()
        self._holdups: dict[str, Holdup] = {}

    def record(self, event: Event) -> None:
        self.journal.write(event)
        if self.listener and event.type not in UNSTREAMED:
            self.announce(event)

    def warn(self, path: str, text: str) -> None:
        """Once for each text. With nobody listening it is logged, which shows it on standard error."""
        if text not in self._warned:
            self._warned.add(text)
            self.record(Note(self.now(), f"{path}/warning#{len(self._warned)}", text, "warning"))
            if not self.listener:
                logging.getLogger("coterie").warning("%s", text)

    def announce(self, event: Event) -> None:
        if self.listener:
            try:
                self.listener(event)
            except (OSError, SystemExit):  # its terminal or pipe has gone, which is no reason to lose the run
                self.listener = None

    @contextmanager
    def held_up(self, path: str, holdup: Holdup) -> Iterator[None]:
        self._holdups[path] = holdup
        asyncio.get_running_loop().call_soon(self.on_holdup)
        try:
            yield
        finally:
            self.clear(path)

    def is_held_up(self, path: str) -> bool:
        return path in self._holdups

    def clear(self, path: str) -> None:
        self._holdups.pop(path, None)

    async def run_for(self, seconds: float, since: float = 0.0) -> None:
        """Wait until the run has been running for so long, leaving signs of life for after a crash."""
        beat = min(max(seconds / 20, 0.1), 10.0)
        while (left := seconds - self.stopwatch.since(since)) > 0:
            await asyncio.sleep(max(min(left, beat), 0.01))
            if self.stopwatch.is_running and self.now() >= self.journal.last_written + beat:
                self.journal.write(Heartbeat(self.now()))

    def standstill(self, wanted: Collection[str]) -> Pause | None:
        """Why the run should pause, if nothing that it wants can happen soon by itself."""
        if len(wanted) > len(self._holdups) or not all(path in self._holdups for path in wanted):
            return None
        holdups = [self._holdups[path] for path in wanted]
        for path, holdup in zip(wanted, holdups, strict=True):
            if isinstance(holdup, Shortfall):
                return Pause("out_of_budget", f"{holdup}, at {path}.", holdup.enough)
        asking = any(isinstance(each, Question) for each in holdups)
        wake = min(
            (each.deadline for each in holdups if isinstance(each, Timer) and not each.running), default=None
        )
        if asking:
            self.stopwatch.stop()
        if not self.attended.isdisjoint(wanted) or (wake is not None and wake - self.now() <= LONG_WAIT):
            return None
        if wake is None:
            return Pause("waiting") if asking else None
        return Pause(
            "waiting",
            f"A timer is due at {datetime.fromtimestamp(min(wake, 2**35)):%Y-%m-%d %H:%M:%S}.",
            wake=wake,
        )
