"""Acting on a run from outside the process that drives it, and without its team's code."""

from __future__ import annotations

import asyncio
import time
from typing import Any

from coterie._foundation.errors import ConfigError, StoreError
from coterie._runtime.journal import Journal
from coterie._runtime.past import Past
from coterie._store import InboxMessage, Store
from coterie._store.open import find_run
from coterie._types.answers import read_answer
from coterie._types.events import Failure, Question, RunEnded, Status
from coterie._types.record import RunRecord
from coterie._types.run import Run

PATIENCE = 10.0


async def leave_answer(store: Store, id: str, question: Question, given: Any) -> None:
    """Whichever process drives the run, now or later, picks it up."""
    read_answer(question, given)
    if not await store.add_to_inbox(id, InboxMessage(time.time(), question.id, given)):
        raise ConfigError(f"{question.id} has already been answered.")


async def cancel_run(store: Store, name: str) -> str:
    """Stop a run, and return its status once it has: it may have finished first."""
    listing = await find_run(store, name)
    if listing.status in ("done", "failed", "cancelled"):
        raise ConfigError(f"Run {listing.id} has already ended: it is {listing.status}.")
    if listing.status == "running":
        deadline = time.monotonic() + PATIENCE
        while (listing := await find_run(store, listing.id)).status == "running":
            if time.monotonic() > deadline:
                raise StoreError(f"Run {listing.id} was asked to stop, but its process does not respond.")
            await store.add_to_inbox(
                listing.id, InboxMessage(time.time(), None)
            )  # again, in case it was not yet listening
            await asyncio.sleep(0.25)
    if listing.status in ("done", "failed", "cancelled"):
        return listing.status
    try:
        return await end_run(store, listing.id, "cancelled")
    except StoreError:
        if (await find_run(store, listing.id)).status != "running":
            raise
    return await cancel_run(store, listing.id)  # a worker has just taken it up


async def end_run(
    store: Store, id: str, status: Status, error: Failure | None = None, ticket: float | None = None
) -> str:
    lease = await store.acquire(id, ticket)
    try:
        events = await store.read(id)
        run = Run(RunRecord(events))
        if run.status not in ("done", "failed"):
            journal = Journal(store, run, len(events))
            journal.lease, now = lease, round(time.time(), 3)
            for lost in Past(events).lost_calls(now):
                journal.write(lost)
            journal.write(RunEnded(now, status, error=error))
            journal.close()
            await journal.durable()
        return run.status
    finally:
        await store.release(lease)
