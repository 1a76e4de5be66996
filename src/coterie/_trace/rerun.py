"""What a rerun changed: each of its calls and steps beside the one in the run that it reuses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from coterie._journal.divergence import request_lines
from coterie._trace.entries import Entry, ReplyEntry, StepEntry
from coterie._trace.panels import MAX_ROWS
from coterie._trace.word_diff import Span, word_diff

CallOrStep = ReplyEntry | StepEntry


class ChangeKind(Enum):
    """What became of a call or step in a rerun. The value is the label on the page."""

    REUSED = "reused"
    CHANGED = "changed"
    RUN_AGAIN = "run again"
    NEW = "new"
    DROPPED = "dropped"
    NOT_REACHED = "not reached yet"


@dataclass(frozen=True, slots=True)
class Change:
    """The work at one path, `before` in the parent and `after` in the rerun. Either may be missing."""

    path: str
    kind: ChangeKind
    before: CallOrStep | None
    after: CallOrStep | None

    @property
    def is_reused(self) -> bool:
        return self.kind is ChangeKind.REUSED

    def input_diff(self) -> list[Span]:
        """Return a diff of the two requests, or of a step's arguments. It is empty unless they changed."""
        if self.kind is not ChangeKind.CHANGED:
            return []
        assert self.before and self.after
        before = whole_input(self.before)
        after = whole_input(self.after)
        return word_diff(before, after) if before != after else []

    def output_diff(self) -> list[Span]:
        """Return a diff of the two replies or results. It is empty unless there are two, and they differ."""
        if not (self.before and self.after) or self.before.text == self.after.text:
            return []
        return word_diff(self.before.text, self.after.text)


class RerunComparison:
    """The changes from a parent to its rerun: the rerun's work in order, and then what it has not done."""

    def __init__(self, entries: Sequence[Entry], parent_entries: Sequence[Entry], *, is_done: bool) -> None:
        before = _work_by_path(parent_entries)
        after = _work_by_path(entries)
        missing = ChangeKind.DROPPED if is_done else ChangeKind.NOT_REACHED
        self.changes = [
            Change(path, _kind_of(before.get(path), work), before.get(path), work)
            for path, work in after.items()
        ]
        self.changes += [
            Change(path, missing, work, None) for path, work in before.items() if path not in after
        ]

    @property
    def summary(self) -> str:
        """How many changes there are of each kind, such as "3 reused, 1 changed"."""
        counts = Counter(change.kind for change in self.changes)
        return ", ".join(f"{count:,} {kind.value}" for kind, count in counts.items())

    @property
    def visible_changes(self) -> list[Change]:
        """The rows of the table. If there are too many, those that were reused are left out."""
        if len(self.changes) <= MAX_ROWS:
            return self.changes
        return [change for change in self.changes if not change.is_reused][:MAX_ROWS]


def whole_input(entry: CallOrStep) -> str:
    """Return all of a call's request, or a step's arguments."""
    if isinstance(entry, ReplyEntry):
        return "\n".join(request_lines(entry.event.model, entry.event.request))
    return entry.input


def _kind_of(before: CallOrStep | None, after: CallOrStep) -> ChangeKind:
    if after.is_reused:
        return ChangeKind.REUSED
    if before is None:
        return ChangeKind.NEW
    return ChangeKind.RUN_AGAIN if before.event.hash == after.event.hash else ChangeKind.CHANGED


def _work_by_path(entries: Sequence[Entry]) -> dict[str, CallOrStep]:
    """Return the last try of each call and step."""
    return {entry.path: entry for entry in entries if isinstance(entry, CallOrStep)}
