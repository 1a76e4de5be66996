"""Rows that the user may not mean to run as they stand. Nothing is run until an option decides on them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from typing import NamedTuple

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_text
from coterie._tables.options import ReadOptions, RowChoice
from coterie._tables.table import Table, columns_of

_MAX_LISTED_NUMBERS = 3


class _Doubt(NamedTuple):
    """One kind of doubt: its option, what the user chose, the rows' numbers, and what is wrong with them."""

    option: str
    choice: RowChoice | None
    rows: Set[int]
    problem: str


def name_rows(numbers: Sequence[int]) -> str:
    """Return a phrase such as "Row 2" or "40 rows (2, 3, 5, ...)"."""
    if len(numbers) == 1:
        return f"Row {numbers[0]}"
    listed = [str(number) for number in numbers[:_MAX_LISTED_NUMBERS]]
    if len(numbers) > _MAX_LISTED_NUMBERS:
        listed.append("...")
    return f"{len(numbers):,} rows ({', '.join(listed)})"


def skip_doubtful_rows(
    table: Table, task: str | None, options: ReadOptions, set_from: Sequence[str] = ()
) -> None:
    """Drop from a table the rows that the user has chosen to skip."""
    if "skip" not in (options.blanks, options.hidden, options.uncalculated):
        return
    for doubt in _find_doubts(table, task, options, set_from):
        if doubt.choice == "skip":
            table.drop_rows(doubt.rows)
    if not table.rows:
        raise ConfigError(f"{table.source} has no rows but those that are skipped.")


def refuse_doubtful_rows(
    table: Table,
    task: str | None,
    options: ReadOptions,
    positions: Iterable[int],
    set_from: Sequence[str] = (),
) -> None:
    """Raise `ConfigError` if the user has yet to decide on any of the rows that are to be run."""
    doubts = _find_doubts(table, task, options, set_from)
    chosen = {table.numbers[position] for position in positions}
    lines = []
    for doubt in doubts:
        numbers = sorted(doubt.rows & chosen)
        if numbers and doubt.choice is None:
            lines.append(
                f"{name_rows(numbers)}: {doubt.problem} Pass --{doubt.option} skip to leave such rows out, "
                f"or --{doubt.option} run to run them as they are ({doubt.option}= in Python)."
            )
    if lines:
        raise ConfigError("\n".join([f"Nothing in {table.source} has been run.", *lines]))


def _find_doubts(
    table: Table, task: str | None, options: ReadOptions, set_from: Sequence[str]
) -> list[_Doubt]:
    no_result = (
        "a formula was never calculated, or gave an error such as #N/A. To mend that, recalculate the sheet "
        "in a spreadsheet program and save it."
    )
    blank_rows, blank_columns = _find_blanks(table, task, options, set_from)
    if options.uncalculated is None:
        blank_rows -= table.doubts.uncalculated  # The formula is the cause, and is named already.
    return [
        _Doubt("hidden", options.hidden, table.doubts.hidden, "hidden in the sheet, by a filter or by hand."),
        _Doubt("uncalculated", options.uncalculated, table.doubts.uncalculated, no_result),
        _Doubt(
            "blanks", options.blanks, blank_rows, f"the task has a blank for {' or '.join(blank_columns)}."
        ),
    ]


def _find_blanks(
    table: Table, task: str | None, options: ReadOptions, set_from: Sequence[str]
) -> tuple[set[int], list[str]]:
    """Return the numbers of the rows that leave a blank in the task, and the placeholders that they leave."""
    columns = columns_of(task) if task else []
    # Where the task is a bare column, a blank makes it empty, and such a row fails without a call.
    if columns == [task] and options.blanks != "skip":
        columns = []
    numbers = set()
    placeholders: dict[str, None] = {}
    for number, row in zip(table.numbers, table.rows, strict=True):
        for column in [*columns, *set_from]:
            if not as_text(table.cell(row, column)).strip():
                numbers.add(number)
                placeholders[f"{{{column}}}"] = None
    return numbers, list(placeholders)
