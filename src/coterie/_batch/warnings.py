"""The warnings of a batch's rows, in groups, so that ten thousand rows do not give ten thousand lines."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from coterie._batch.results import Row
from coterie._tables.doubts import name_rows
from coterie._types.warnings import RunWarning

if TYPE_CHECKING:
    from coterie._batch.state import BatchState

_MAX_LOGGED_GROUPS = 10


class WarningGroup(NamedTuple):
    """The rows that gave one kind of warning at one place in the team, and the first such warning."""

    first: RunWarning
    row_numbers: list[int]


def without_numbers(text: str) -> str:
    """Return a form of a text that is the same for texts which differ only in their numbers."""
    return re.sub(r"\d[\d,.]*", "0", text)


def group_warnings(rows: Iterable[Row[Any]]) -> list[WarningGroup]:
    """Return the groups of the rows' warnings, the largest first."""
    firsts: dict[tuple[str, str], RunWarning] = {}
    numbers: dict[tuple[str, str], set[int]] = {}
    for row in rows:
        for warning in row.warnings:
            key = (warning.kind, without_numbers(warning.path))
            firsts.setdefault(key, warning)
            numbers.setdefault(key, set()).add(row.number)
    groups = [WarningGroup(first, sorted(numbers[key])) for key, first in firsts.items()]
    return sorted(groups, key=lambda group: -len(group.row_numbers))


def log_row_warnings(batch: BatchState, rows: Iterable[Row[Any]]) -> None:
    """Log a line for each group of the rows' warnings, unless it was logged while the rows ran."""
    groups = [group for group in group_warnings(rows) if not batch.has_warned(group.first.text)]
    for group in groups[:_MAX_LOGGED_GROUPS]:
        batch.warn(f"{name_rows(group.row_numbers)}: {group.first}")
    if len(groups) > _MAX_LOGGED_GROUPS:
        batch.warn(f"The results hold {len(groups) - _MAX_LOGGED_GROUPS:,} more kinds of warning.")
