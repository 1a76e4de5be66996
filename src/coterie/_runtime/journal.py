"""The writing end of one run's journal."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable
from typing import Any

from coterie._foundation.errors import StoreError
from coterie._foundation.jsonvalue import as_text
from coterie._store import Commit, Lease, Store
from coterie._store.codec import Packer
from coterie._types.events import Event
from coterie._types.run import Run, record_of

# Events that nothing waits for ride along with the next commit, or are written after this many seconds.
LINGER = 0.25


class Journal:
    """Keeps one commit in flight. Whatever is written meanwhile shares the next."""

    def __init__(self, store: Store, run: Run[Any], position: int = 0) -> None:
        self.lease: Lease | None = None
        self.on_error: Callable[[StoreError], None] = lambda error: None
        self.on_commit: Callable[[int], None] | None = None  # told how many events are on disk
        self.is_queued = False  # this process only hands the run to a worker
        self._sent = position
        self._store = store
        self._run = run
        self._loop = asyncio.get_running_loop()
        self._packer = Packer()
        self._position = position
        self._batch = Commit()
        self._waiting: list[Callable[[], None]] = []
        self._in_flight: list[Callable[[], None]] | None = None
        self._linger: asyncio.TimerHandle | None = None
        self._error: StoreError | None = None
        self._closed = False

    async def begin(self) -> Lease | None:
        """Put a new run in the store, and hold it. None if its id is taken."""
        started = record_of(self._run).started
        self._batch.rows.append((0, started.type, self._packer.pack(started)))
        self._batch.at, self._position = started.at, 1
        title, task = started.origin.get("title", started.team), as_text(started.task)[:100]
        self.lease = await self._store.create(started.id, title, task, self._take())
        return self.lease

    def write(self, event: Event) -> None:
        if self._closed:  # by work that outlasted its cancellation
            return
        record_of(self._run).add(event)
        self._batch.rows.append((self._position, event.type, self._packer.pack(event)))
        self._batch.at = event.at
        self._position += 1
        if self._linger is None:
            self._linger = self._loop.call_later(LINGER, self._lingered)

    @property
    def last_written(self) -> float:
        return self._batch.at or math.inf  # a resume writes nothing until its past has replayed

    def strike(self, letter: int) -> None:
        """Remove a letter in the same commit as the events that deal with it."""
        if letter:  # a caller's own answers were never in the store
            self._batch.taken.append(letter)

    def _take(self) -> Commit:
        """What has been written and not yet handed to the store."""
        batch, self._batch = self._batch, Commit(at=self._batch.at)
        batch.blobs, self._packer.blobs = self._packer.blobs, []
        batch.status, batch.usage = "queued" if self.is_queued else self._run.status, self._run.usage
        return batch

    def when_durable(self, callback: Callable[[], None]) -> None:
        """Call back once all that has been written is on disk. If it cannot be, `on_error` comes first."""
        self._waiting.append(callback)
        self._flush()

    async def durable(self) -> None:
        """Wait until all that has been written is on disk. Raises `StoreError`."""
        done = self._loop.create_future()
        self.when_durable(lambda: None if done.done() else done.set_result(None))
        await done
        if self._error:
            raise self._error

    def close(self) -> None:
        """Take no more events. Those written so far can still be made durable."""
        self._closed = True
        if self._linger:
            self._linger.cancel()

    def _lingered(self) -> None:
        self._linger = None
        if self._batch.rows:
            self.when_durable(lambda: None)

    def _flush(self) -> None:
        if self._in_flight is not None or not self._waiting:
            return
        self._in_flight, self._waiting = self._waiting, []
        batch, self._sent = self._take(), self._position
        if self._error or not (
            batch.rows or batch.taken
        ):  # after a lost batch, a later one would leave a hole
            self._loop.call_soon(self._committed, None)
        else:
            assert self.lease
            self._store.append(self.lease, batch, self._committed)

    def _committed(self, error: StoreError | None) -> None:
        if error:
            self._error = error
            self.on_error(error)
        elif self.on_commit and not self._error:
            self.on_commit(self._sent)
        try:
            for callback in self._in_flight or ():
                callback()
        finally:
            self._in_flight = None
            self._flush()
