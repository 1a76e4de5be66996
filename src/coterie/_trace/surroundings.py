"""What a run's page shows beside the run's own events, and only its store can tell."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from coterie._store import RunSummary, Store
from coterie._store.accounts import Accounts, Balance, batch_of, named_key
from coterie._store.batch_notes import BatchCall, BatchNotes
from coterie._store.batches import Batches, parse_row_run_id
from coterie._trace.changes import WorkspaceCard, workspace_cards
from coterie._types.events import Event, RunStarted
from coterie._types.record import start_of

MAX_RERUNS = 20


class RowPlace(NamedTuple):
    """Where a run stands in its batch.

    Attributes:
        number: Its row's number, if the batch's latest call had that row.
        arm: In a comparison, the id of its arm.
        call: How the batch was last called, if that is known.
        replaced_by: The id of the row's newest run, if that is another.
    """

    batch: str
    number: int | None
    arm: str | None
    call: BatchCall | None
    replaced_by: str | None


@dataclass(frozen=True, slots=True)
class Surroundings:
    """A run as its store has it. A notebook knows only `status`.

    Attributes:
        status: The run's status. Events alone cannot tell that a run has crashed.
        store: The store's name, without any password.
        parent: For a rerun, the events of the run that it reuses.
        reruns: The newest reruns of this run.
        answers: The answers that wait in the run's inbox, by their question's id.
        batch_balance: How the caps of its batch stand.
        account_balance: How those of its account do.
    """

    status: str
    store: str | None = None
    parent: Sequence[Event] = ()
    reruns: Sequence[RunSummary] = ()
    answers: Mapping[str, Any] = field(default_factory=dict)
    workspaces: Sequence[WorkspaceCard] = ()
    row: RowPlace | None = None
    batch_balance: Balance | None = None
    account_balance: Balance | None = None


async def read_surroundings(
    store: Store, events: Sequence[Event], status: str, parent: Sequence[Event] = ()
) -> Surroundings:
    started = start_of(events)
    inbox = await store.read_inbox(started.id)
    accounts = Accounts(store.database)
    batch = batch_of(started)
    return Surroundings(
        status,
        store.name,
        parent,
        reruns=await store.list_runs(reuse=started.id, limit=MAX_RERUNS),
        answers={message.question: message.value for message in inbox if message.question},
        workspaces=await workspace_cards(store, events),
        row=await store.submit(_find_row, store, started) if batch else None,
        batch_balance=await store.submit(accounts.balance, batch) if batch else None,
        account_balance=await store.submit(accounts.balance, named_key(started.account))
        if started.account
        else None,
    )


def _find_row(store: Store, started: RunStarted) -> RowPlace | None:
    parts = parse_row_run_id(started.id)
    if parts is None:
        return None
    notes = BatchNotes(store.database)
    replaced_by = Batches(store.database).replacement_of(parts, started.owner or None)
    return RowPlace(parts.batch, notes.number_of(parts), parts.arm, notes.call(parts.batch), replaced_by)
