"""The changes to a run's workspaces, as its traces show them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from coterie._store import Store
from coterie._types.copies import copies_in
from coterie._types.events import Event
from coterie._types.record import RunRecord

if TYPE_CHECKING:
    from coterie._workspace.diff import FileDiff

MAX_FILES_SHOWN = 100


class WorkspaceCard(NamedTuple):
    """One workspace: the diffs of its first changed files, and how many others have changed."""

    name: str
    diffs: list[FileDiff]
    others: int

    def patch(self) -> str:
        """Return the diffs as one text, in git's form."""
        text = "".join(line for diff in self.diffs for line in [*diff.header, *diff.lines])
        return text + "".join(self._others_line())

    def file_lines(self) -> list[str]:
        """Return a line for each file, with its counts of lines."""
        lines = [
            f"{each.path} {each.what}, +{each.lines_marked('+')} -{each.lines_marked('-')}"
            for each in self.diffs
        ]
        return lines + self._others_line()

    def _others_line(self) -> list[str]:
        return (
            [f"{self.others:,} more files have changed. `coterie diff` has them all."] if self.others else []
        )


async def workspace_cards(store: Store, events: Sequence[Event]) -> list[WorkspaceCard]:
    record = RunRecord([events[0], *(event for event in events if event.type == "carried")])
    if not copies_in(record.started.carried | record.carried):
        return []
    # Most runs have no workspace, and need none of its code.
    from coterie._workspace.changes import load_copies
    from coterie._workspace.diff import file_diffs

    cards = []
    for copy in await load_copies(store, record):
        changes = copy.changes
        diffs = await file_diffs(store, changes[:MAX_FILES_SHOWN])
        cards.append(WorkspaceCard(copy.name, diffs, len(changes) - len(diffs)))
    return cards
