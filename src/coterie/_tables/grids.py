"""Turning a grid of cells, from delimited text or a spreadsheet, into records with named columns."""

from __future__ import annotations

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from coterie._foundation.errors import ConfigError
from coterie._foundation.names import fold_name

MAX_TITLE_ROWS = 20
MAX_ROWS = 1_000_000

_INVISIBLE_CHARACTER = re.compile("[\u200b\u200e\u200f\ufeff]")
_COLUMN_NUMBER_SUFFIX = re.compile(r" \(column \d+\)$")

logger = logging.getLogger("coterie")


class GridRow(NamedTuple):
    """A row of cells, and its number in the file."""

    number: int
    cells: list[str]

    def cell(self, index: int) -> str:
        """Return the cell in a column, or "" if the row ends before it."""
        return self.cells[index] if index < len(self.cells) else ""


class Record(NamedTuple):
    """A row of data: its number as the file's author sees it, and its values by the name of the column."""

    number: int
    values: dict[str, Any]


class HeaderScore(NamedTuple):
    """How good a header is. Scores compare field by field, and the greater is the better."""

    wanted_columns: int
    cells: int


class Header(NamedTuple):
    """The row that names the columns, with a score that compares it with other readings of the file."""

    row: GridRow
    score: HeaderScore


NO_HEADER = Header(GridRow(0, []), HeaderScore(0, 0))


def check_row_count(count: int, source: str) -> None:
    """Raise `ConfigError` if so many rows are over the limit."""
    if count > MAX_ROWS:
        raise ConfigError(f"{source} is over the limit of {MAX_ROWS:,} rows. Split it into smaller parts.")


def fold_column(name: str) -> str:
    """Return a form of a column's name that ignores case, separators, and how its accents are composed."""
    composed = unicodedata.normalize("NFC", name)
    return fold_name(_INVISIBLE_CHARACTER.sub("", composed))


def without_column_number(name: str) -> str:
    """Return a name as the header has it, without the number that `to_records` adds to a repeated one."""
    return _COLUMN_NUMBER_SUFFIX.sub("", name)


def has_text(cells: Iterable[str]) -> bool:
    """Return whether any of the cells holds more than white space."""
    return any(map(str.strip, cells))


def count_nonempty(cells: Iterable[str]) -> int:
    """Return how many of the cells are not empty."""
    return sum(1 for cell in cells if cell)


def number_rows(grid: Iterable[list[str]]) -> Iterator[GridRow]:
    """Number the rows of a grid from 1, and yield those that are not blank."""
    for number, cells in enumerate(grid, 1):
        if has_text(cells):
            yield GridRow(number, cells)


def find_header(rows: Iterable[GridRow], wanted: Collection[str], columns: Sequence[str] = ()) -> Header:
    """Return the header among the top rows: the first of the widest that name the most wanted columns.

    `columns` has the names that the user gave, for a file that has no header.
    """
    candidates = list(islice(rows, MAX_TITLE_ROWS + 1))
    if not candidates:
        return NO_HEADER
    if columns:
        return _given_header(candidates, columns)
    wanted_names = {fold_column(name) for name in wanted}

    def score(row: GridRow) -> HeaderScore:
        names = {fold_column(cell) for cell in row.cells}
        return HeaderScore(len(names & wanted_names), count_nonempty(cell.strip() for cell in row.cells))

    best = max(candidates, key=lambda row: (score(row).wanted_columns, _last_filled_column(row)))
    if score(best).wanted_columns:
        return Header(best, score(best))

    # No row names a wanted column, but the error must list the columns that there are. So take the fullest
    # row of the usual width, and score it by how many cells lie in rows of that width.
    widths = Counter(len(row.cells) for row in candidates)
    usual_width, row_count = widths.most_common(1)[0]
    usual_rows = [row for row in candidates if len(row.cells) == usual_width]
    cell_count = usual_width * row_count if usual_width > 1 else 1
    return Header(max(usual_rows, key=score), HeaderScore(0, cell_count))


def _given_header(top_rows: Sequence[GridRow], columns: Sequence[str]) -> Header:
    """Return a header of the given names, scored by how many rows have a cell for each name."""
    first = top_rows[0]
    is_already_there = list(map(fold_column, first.cells)) == list(map(fold_column, columns))
    row = GridRow(first.number if is_already_there else 0, list(columns))
    full_rows = sum(1 for each in top_rows if len(each.cells) >= len(columns))
    return Header(row, HeaderScore(full_rows, len(columns)))


def _last_filled_column(row: GridRow) -> int:
    """Measure a row by its last cell, since a header may leave a column unnamed, as pandas does its index."""
    return max(index for index, cell in enumerate(row.cells) if cell.strip())


def to_records(source: str, header: GridRow, rows: Iterable[GridRow]) -> list[Record]:
    """Return the rows beneath the header, or raise `ConfigError` at one too many. `source` names the file."""
    data_rows = list(islice(_rows_beneath(source, header, rows), MAX_ROWS + 1))
    check_row_count(len(data_rows), source)
    _check_given_names(source, header, data_rows)
    columns = _name_columns(header, data_rows)
    records = []
    for row in data_rows:
        values = {name: row.cell(index) for name, index in columns.items()}
        records.append(Record(row.number, values))
    return records


def _check_given_names(source: str, header: GridRow, rows: Sequence[GridRow]) -> None:
    """Raise `ConfigError` if the user has named more columns than any row has."""
    width = max((len(row.cells) for row in rows), default=len(header.cells))
    if header.number == 0 and width < len(header.cells):
        raise ConfigError(f"--columns has {len(header.cells)} names, and the rows of {source} have {width}.")


def _name_columns(header: GridRow, rows: Sequence[GridRow]) -> dict[str, int]:
    """Return each column's index by a unique name. An unnamed column is kept only if something is in it."""
    width = max(len(row.cells) for row in [header, *rows])
    columns: dict[str, int] = {}
    for index in range(width):
        name = header.cell(index).strip()
        if not name:
            if not has_text(row.cell(index) for row in rows):
                continue
            name = f"column {index + 1}"
        if name in columns:
            name = f"{name} (column {index + 1})"
        columns[name] = index
    return columns


def _rows_beneath(source: str, header: GridRow, rows: Iterable[GridRow]) -> Iterator[GridRow]:
    """Yield the rows after the header, without the repeats of the header that joining files leaves."""
    names = set(header.cells) - {""}
    full_width = max(len(names), 2)  # A single cell is always taken for a title.
    has_warned = False
    for row in rows:
        if row.number > header.number:
            is_repeat = len(names) > 1 and set(row.cells) - {""} == names
            if not is_repeat:
                yield row
            elif any(cell != name for cell, name in zip(row.cells, header.cells, strict=False)):
                raise ConfigError(f"{source}:{row.number}: the header comes again here, in another order.")
        elif row.number < header.number and not has_warned and count_nonempty(row.cells) >= full_width:
            # A full row above the header is no title. The "header" may be a row of data, in which a cell
            # happens to be the name of a column that the file lacks.
            has_warned = True
            logger.warning(
                "Row %d of %s is taken as the header, and the rows above it are skipped.",
                header.number,
                source,
            )
