"""Ending or deleting a run from outside the process that drives it, and without its team's code."""

from __future__ import annotations

import asyncio
import time

from coterie._foundation.errors import ConfigError, StoreError
from coterie._journal.clock import wall_time
from coterie._journal.recording import Recording
from coterie._journal.writer import JournalWriter
from coterie._runtime.request import OnStored
from coterie._store import InboxMessage, Store
from coterie._store.open import find_run
from coterie._types.events import Failure, RunEnded, Status

# A running run has this many seconds to respond to a request to cancel it.
CANCEL_TIMEOUT = 10.0
_POLL_INTERVAL = 0.25
_ENDED = ("done", "failed", "cancelled")


async def cancel_run(store: Store, name: str, on_stored: OnStored | None = None) -> str:
    """Stop a run, and return its status once it has stopped. It may have finished first."""
    run = await find_run(store, name)
    if run.status in _ENDED:
        raise ConfigError(f"Run {run.id} has already ended: it is {run.status}.")
    deadline = time.monotonic() + CANCEL_TIMEOUT
    status = run.status
    while status not in _ENDED:
        if time.monotonic() > deadline:
            raise StoreError(f"Run {run.id} was asked to stop, but its process does not respond.")
        if status == "running":
            # The request is sent each time, in case the holder was not yet listening.
            await store.add_to_inbox(run.id, InboxMessage(time.time(), None))
        else:
            try:
                return await end_run(store, run.id, "cancelled", on_stored=on_stored)
            except StoreError as error:
                # Someone may just have taken the run, to go on with it or to cancel it too.
                if error.code != "run_busy" and (await find_run(store, run.id)).status != "running":
                    raise
        await asyncio.sleep(_POLL_INTERVAL)
        status = (await find_run(store, run.id)).status
    return status


async def end_run(
    store: Store,
    id: str,
    status: Status,
    error: Failure | None = None,
    ticket: float | None = None,
    *,
    on_stored: OnStored | None = None,
) -> Status:
    """Record the end of a run that nobody is driving, unless it is done or failed. Return its status."""
    lease = await store.acquire(id, ticket)
    try:
        recording = Recording(await store.read(id))
        is_cancelled_again = status == "cancelled" and recording.record.status == "cancelled"
        if recording.record.status not in ("done", "failed") and not is_cancelled_again:
            now = wall_time()
            known_events = len(recording.record.events)
            journal = JournalWriter(store, recording.record, lease)
            for lost_call in recording.lost_calls(now):
                journal.write(lost_call)
            journal.write(RunEnded(now, status, error=error))
            journal.close()
            await journal.durable()
            if on_stored:
                on_stored(recording.record, known_events, len(recording.record.events))
        return recording.record.status
    finally:
        await store.release(lease)
