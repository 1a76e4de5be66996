"""The changes to a run's workspaces, as its page shows them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from coterie._store import Store
from coterie._types.events import Event
from coterie._types.record import RunRecord
from coterie._workspace.changes import load_copies
from coterie._workspace.diff import FileDiff, file_diffs

MAX_FILES_SHOWN = 100


class WorkspaceCard(NamedTuple):
    """One workspace: the diffs of its first changed files, and how many others have changed."""

    name: str
    diffs: list[FileDiff]
    others: int


async def workspace_cards(store: Store, events: Sequence[Event]) -> list[WorkspaceCard]:
    cards = []
    for copy in await load_copies(store, RunRecord(events)):
        changes = copy.changes
        diffs = await file_diffs(store, changes[:MAX_FILES_SHOWN])
        cards.append(WorkspaceCard(copy.name, diffs, len(changes) - len(diffs)))
    return cards
