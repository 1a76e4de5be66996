"""`JournalWriter`: the writing end of one run's journal."""

from __future__ import annotations

import asyncio
import contextvars
import math
from collections.abc import Callable, Mapping
from functools import cached_property

from coterie._foundation.errors import StoreError
from coterie._foundation.jsonvalue import as_text
from coterie._foundation.references import with_names_only
from coterie._store import Commit, Lease, Store
from coterie._store.codec import Packer
from coterie._store.ledger_entries import Spender, entry_for
from coterie._types.events import Attached, Billed, Event
from coterie._types.record import RunRecord
from coterie._types.secrecy import redact_event

# An event that nothing waits for shares the next commit, or is committed after this many seconds.
MAX_COMMIT_DELAY = 0.25
_LISTED_TASK_LENGTH = 100


class JournalWriter:
    """Appends events to a run. One commit is in flight at a time, and later events share the next one.

    Args:
        store: Where the journal is kept.
        record: The run so far. Each event that is written is added to it.
        lease: The right to append. It is None for a new run, whose writer gets one from `create`.
        on_commit: Called after each commit, with the number of the run's events that are now on disk.
        queued: Whether this process only hands the run to a worker, so that lists show it as "queued".
    """

    def __init__(
        self,
        store: Store,
        record: RunRecord,
        lease: Lease | None,
        *,
        on_commit: Callable[[int], None] | None = None,
        queued: bool = False,
    ) -> None:
        self._store = store
        self._record = record
        self._lease = lease
        self._error_callbacks: list[Callable[[StoreError], None]] = []
        self._on_commit = on_commit
        self._queued = queued
        self._loop = asyncio.get_running_loop()
        # A callback from the store's thread lacks the run's context, which holds the secrets in its deps.
        self._context = contextvars.copy_context()
        self._packer = Packer()
        self._next_commit = Commit()
        self._waiting_for_next: list[Callable[[], None]] = []
        self._waiting_for_current: list[Callable[[], None]] | None = None  # None if none is in flight.
        self._events_sent = len(record.events)
        self._delay_timer: asyncio.TimerHandle | None = None
        self._error: StoreError | None = None
        self._closed = False

    @property
    def last_written(self) -> float:
        """The time of the newest event that this writer wrote, or infinity if it has written none."""
        return self._next_commit.at or math.inf

    @cached_property
    def _spender(self) -> Spender:
        return Spender.of(self._record.started)

    def add_error_callback(self, callback: Callable[[StoreError], None]) -> None:
        """Call back if a commit fails, before any callback that waits for that commit."""
        self._error_callbacks.append(callback)

    async def create(self) -> Lease | None:
        """Put a new run in the store and return its lease, or return None if its id is taken."""
        started = self._record.started
        self._pack(started, position=0)
        title = started.origin.get("title", started.team)
        task = with_names_only(as_text(started.task))[:_LISTED_TASK_LENGTH]
        self._lease = await self._store.create(started.id, title, task, self._take_commit())
        return self._lease

    def write(self, event: Event) -> None:
        """Add an event to the next commit."""
        if self._closed:  # Work that outlasts its cancellation may still try.
            return
        attachments = self._record.attachments
        if attachments.unstored:  # Team code has brought these in, and this event may refer to them.
            attached = Attached(event.at, tuple(attachments.unstored))
            attachments.unstored.clear()
            self.write(attached)
        self._pack(event, position=len(self._record.events))
        self._record.add(event)
        if isinstance(event, Billed):
            entry = entry_for(event, self._spender)
            if entry:
                self._next_commit.spending.append(entry)
        if self._delay_timer is None:
            self._delay_timer = self._loop.call_later(MAX_COMMIT_DELAY, self._commit_delayed_events)

    def add_blobs(self, blobs: Mapping[str, str]) -> None:
        """Add texts, by their hashes, to the next commit. That must have an event which refers to them."""
        self._packer.add_blobs(blobs)

    def remove_from_inbox(self, number: int) -> None:
        """Remove an inbox message in the same commit as the events that deal with it."""
        self._next_commit.handled_messages.append(number)

    def when_durable(self, callback: Callable[[], None]) -> None:
        """Call back once everything that has been written is on disk, or has failed to get there."""
        self._waiting_for_next.append(callback)
        self._start_commit()

    def flush(self) -> None:
        """Commit what has been written as soon as possible, without waiting for it."""
        self.when_durable(lambda: None)

    async def durable(self) -> None:
        """Wait until everything that has been written is on disk. Raises `StoreError` if it cannot be."""
        committed = self._loop.create_future()

        def wake() -> None:
            if not committed.done():
                committed.set_result(None)

        self.when_durable(wake)
        await committed
        if self._error:
            raise self._error

    def close(self) -> None:
        """Take no more events. Those written so far can still be made durable."""
        self._closed = True
        if self._delay_timer:
            self._delay_timer.cancel()

    def _pack(self, event: Event, position: int) -> None:
        self._context.run(redact_event, event)
        self._next_commit.rows.append((position, event.type, self._packer.pack(event)))
        self._next_commit.at = event.at

    def _take_commit(self) -> Commit:
        """Return what has been written and not yet handed to the store."""
        commit = self._next_commit
        self._next_commit = Commit(at=commit.at)
        commit.blobs = self._packer.take_blobs()
        commit.status = "queued" if self._queued else self._record.status
        commit.usage = self._record.usage
        return commit

    def _commit_delayed_events(self) -> None:
        self._delay_timer = None
        if self._next_commit.rows:
            self.flush()

    def _start_commit(self) -> None:
        if self._waiting_for_current is not None or not self._waiting_for_next:
            return
        self._waiting_for_current = self._waiting_for_next
        self._waiting_for_next = []
        self._events_sent = len(self._record.events)
        commit = self._take_commit()
        is_empty = not (commit.rows or commit.handled_messages)
        # After a commit has been lost, a later one would leave a hole in the journal.
        if is_empty or self._error:
            self._loop.call_soon(self._finish_commit, None)
        else:
            assert self._lease
            self._store.append(self._lease, commit, self._finish_commit)

    def _finish_commit(self, error: StoreError | None) -> None:
        if error:
            self._error = error
            for on_error in self._error_callbacks:
                on_error(error)
        elif self._on_commit and not self._error:
            self._on_commit(self._events_sent)
        try:
            for callback in self._waiting_for_current or ():
                callback()
        finally:
            self._waiting_for_current = None
            self._start_commit()
