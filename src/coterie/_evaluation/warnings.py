"""The warnings of a comparison's runs, in groups, so that a thousand rows do not give a thousand lines."""

from __future__ import annotations

from coterie._batch.warnings import without_numbers
from coterie._evaluation.results import ArmWarning, Comparison
from coterie._tables.doubts import name_rows
from coterie._types.warnings import RunWarning


def warning_lines(comparison: Comparison) -> list[str]:
    """Return a line for each kind of warning that an arm gave at one place, with the text of the first."""
    groups: dict[tuple[str, str, str], list[ArmWarning]] = {}
    for warning in comparison.warnings:
        # An estimate is about a whole run, and its path is only that of the first call that it concerns.
        place = "" if warning.kind == "estimated" else without_numbers(warning.path)
        groups.setdefault((warning.arm, warning.kind, place), []).append(warning)

    lines = []
    for group in groups.values():
        first = group[0]
        rows = name_rows(sorted({warning.row for warning in group}))
        lines.append(f"{rows} of {first.arm}: {RunWarning(first.path, first.kind, first.text)}")
    return lines
