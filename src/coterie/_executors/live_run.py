"""`LiveRun`: how the parts of a running run tell the time, record events and reach its listener."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace

from coterie._foundation.terminal import escape_for_terminal
from coterie._journal.clock import Clock, RecordedLaps, Stopwatch
from coterie._journal.writer import JournalWriter
from coterie._types.events import UNSTREAMED, Abandoned, Event, Note
from coterie._types.paths import is_under
from coterie._types.warnings import RunWarning

Listener = Callable[[Event], None]


class LiveRun:
    """A run that this process is driving."""

    def __init__(self, journal: JournalWriter, laps: RecordedLaps, listener: Listener | None) -> None:
        self.now = Clock()
        self.stopwatch = Stopwatch(self.now, laps)
        self._journal = journal
        self.listener = listener
        # The agent of each model call whose text the listener has, and has not been told to discard, by path.
        self._streamed: dict[str, str] = {}
        self._warnings: set[str] = set()

    def record(self, event: Event) -> None:
        """Write an event to the journal, and pass it to the listener."""
        self._journal.write(event)
        if self.listener and event.type not in UNSTREAMED:
            self.announce(event)

    async def record_durably(self, event: Event) -> None:
        """Record an event, and wait until it is on disk."""
        self.record(event)
        await self._journal.durable()

    async def durable(self) -> None:
        """Wait until all that has been recorded is on disk."""
        await self._journal.durable()

    def announce(self, event: Event) -> None:
        """Pass an event to the listener, without writing it."""
        if self.listener is None:
            return
        if event.type == "text":
            self._streamed[event.path] = event.agent
        elif event.type == "abandoned":
            self._streamed.pop(event.path, None)
        try:
            self.listener(event)
        except (OSError, SystemExit):
            # The listener's terminal or pipe has gone, which is no reason to lose the run.
            self.listener = None

    def take_back(self, abandoned: Abandoned) -> None:
        """Tell the listener to discard whatever text it has from at or beneath the event's path."""
        for path, agent in list(self._streamed.items()):
            if is_under(path, abandoned.path):
                self.announce(replace(abandoned, path=path, agent=agent))

    def warn(self, path: str, text: str, kind: str = "warning") -> None:
        """Record a warning, once for each text. If nobody listens, it is logged to standard error too."""
        if text in self._warnings:
            return
        self._warnings.add(text)
        self.record(Note(self.now(), f"{path}/warning#{len(self._warnings)}", text, kind))
        if self.listener is None:
            logging.getLogger("coterie").warning("%s", text)

    def log_warnings(self, warnings: Iterable[RunWarning]) -> None:
        """If nobody listens, log the warnings about a finished run's result that `warn` has not logged."""
        if self.listener is None:
            for warning in warnings:
                if warning.text not in self._warnings and warning.kind != "estimated":
                    logging.getLogger("coterie").warning("%s", escape_for_terminal(str(warning)))
