"""What a rerun changed: each of its calls and steps beside the one in the run that it reuses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum

from coterie._journal.divergence import diff, request_lines
from coterie._trace.entries import Entry, ReplyEntry, StepEntry
from coterie._trace.panels import MAX_ROWS

_CallOrStep = ReplyEntry | StepEntry


class ChangeKind(Enum):
    """What became of a call or step in a rerun. The value is the label on the page."""

    REUSED = "reused"
    CHANGED = "changed"
    RUN_AGAIN = "run again"
    NEW = "new"
    DROPPED = "dropped"


@dataclass(frozen=True, slots=True)
class Change:
    """The work at one path, `before` in the parent and `after` in the rerun. Either may be missing."""

    path: str
    before: _CallOrStep | None
    after: _CallOrStep | None

    @property
    def kind(self) -> ChangeKind:
        if self.after is None:
            return ChangeKind.DROPPED
        if self.after.is_reused:
            return ChangeKind.REUSED
        if self.before is None:
            return ChangeKind.NEW
        if self.before.event.hash == self.after.event.hash:
            return ChangeKind.RUN_AGAIN
        return ChangeKind.CHANGED

    @property
    def is_reused(self) -> bool:
        return self.kind is ChangeKind.REUSED

    def input_diff(self) -> str:
        """Return a diff of the two requests, or of a step's arguments. It is "" unless they changed."""
        if self.kind is not ChangeKind.CHANGED:
            return ""
        assert self.before and self.after
        whole_diff = diff(_input_lines(self.before), _input_lines(self.after))
        _header, _, changed_lines = whole_diff.partition("+++ now\n")
        return changed_lines


class RerunComparison:
    """The changes from a parent to its rerun: the rerun's work in order, and then what it dropped."""

    def __init__(self, entries: Sequence[Entry], parent_entries: Sequence[Entry]) -> None:
        before = _work_by_path(parent_entries)
        after = _work_by_path(entries)
        dropped_paths = [path for path in before if path not in after]
        self.changes = [Change(path, before.get(path), after.get(path)) for path in [*after, *dropped_paths]]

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


def _work_by_path(entries: Sequence[Entry]) -> dict[str, _CallOrStep]:
    """Return the last try of each call and step."""
    return {entry.path: entry for entry in entries if isinstance(entry, _CallOrStep)}


def _input_lines(entry: _CallOrStep) -> Iterable[str]:
    if isinstance(entry, ReplyEntry):
        return request_lines(entry.event.model, entry.event.request)
    return [entry.input]
