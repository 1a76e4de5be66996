"""Reading CSV and its relatives, whose cells are separated by commas, semicolons, tabs or bars."""

from __future__ import annotations

import csv
import io
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import TextIO

from coterie._foundation.errors import ConfigError
from coterie._tables.grids import (
    MAX_ROWS,
    NO_HEADER,
    GridRow,
    Header,
    Record,
    check_row_count,
    find_header,
    has_text,
    number_rows,
    to_records,
)

MAX_CELL_CHARACTERS = 2**24
MAX_COLUMNS = 100_000

# Where two delimiters fit equally well, the earlier is taken.
_DELIMITERS = (",", ";", "\t", "|")
_DELIMITERS_TAB_FIRST = ("\t", ",", ";", "|")

_MAX_COUNTED_LINE = 2**22  # This is in characters.


def read_delimited(
    text: str, source: str, wanted: Collection[str], columns: Sequence[str], *, prefer_tabs: bool
) -> list[Record]:
    """Return the records of delimited text, using the delimiter that gives the best header."""
    errors = []
    for delimiter, header in _best_headers(text, source, wanted, columns, prefer_tabs).items():
        try:
            return _read_records(text, source, delimiter, header.row)
        except ConfigError as error:
            # Neither one name nor given names show the delimiter, so look on for one that fits every row.
            if header.score.cells != 1 and not columns:
                raise
            errors.append(error)
    raise errors[0]


def check_delimited_size(
    file: TextIO, top: str, source: str, wanted: Collection[str], columns: Sequence[str], *, prefer_tabs: bool
) -> None:
    """Raise `ConfigError` at the first row past the limit, holding no row. `top` is the start of the file."""
    delimiter, header = next(iter(_best_headers(top, source, wanted, columns, prefer_tabs).items()))
    names = header.row.cells
    lines = islice(_short_lines(file), header.row.number, None)
    has_tabs = delimiter == "\t"
    rows = csv.reader(lines, delimiter=delimiter, strict=has_tabs, skipinitialspace=_is_padded(header.row))
    is_header_skipped = len(names) > 1
    count = 0
    repeats = 0
    try:
        for cells in rows:
            if len(cells) > MAX_COLUMNS:
                raise ConfigError(f"{source} has a row that is over the limit of {MAX_COLUMNS:,} cells.")
            if is_header_skipped and cells == names:
                repeats += 1
            elif "".join(cells).strip():
                count += 1
            if count > MAX_ROWS or repeats > MAX_ROWS:
                break
    except csv.Error:
        # Tab-separated text with broken quotes is read a line to a row. In any other, reading names the line.
        if has_tabs:
            count = rows.line_num + sum(1 for _ in islice(filter(str.strip, lines), MAX_ROWS + 1))
    check_row_count(max(count, repeats), source)


def _short_lines(file: TextIO) -> Iterator[str]:
    """Yield a file's lines. One that is too long to hold merely for counting comes in pieces."""
    while line := file.readline(_MAX_COUNTED_LINE):
        yield line.lstrip("\ufeff")


def _best_headers(
    text: str, source: str, wanted: Collection[str], columns: Sequence[str], prefer_tabs: bool
) -> dict[str, Header]:
    """Return the delimiters that tie for the best header, each with the header that it gives."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    headers = {}
    for delimiter in _DELIMITERS_TAB_FIRST if prefer_tabs else _DELIMITERS:
        with suppress(ConfigError):
            headers[delimiter] = find_header(_parse(text, source, delimiter, strict=False), wanted, columns)
    if not headers:
        return {",": NO_HEADER}
    best_score = max(header.score for header in headers.values())
    return {delimiter: header for delimiter, header in headers.items() if header.score == best_score}


def _is_padded(header: GridRow) -> bool:
    """Return whether a space follows each delimiter."""
    later_names = header.cells[1:]
    return bool(later_names) and all(name.startswith(" ") for name in later_names)


def _read_records(text: str, source: str, delimiter: str, header: GridRow) -> list[Record]:
    rows = _read_rows(text, source, delimiter, header)
    # The header was found by a lenient parse, which may have split it otherwise.
    for row in rows:
        if row.number == header.number:
            header = row
            break
    _check_widths(source, delimiter, header, rows)
    return _renumber(to_records(source, header, rows), rows)


def _read_rows(text: str, source: str, delimiter: str, header: GridRow) -> list[GridRow]:
    """Return all the rows that are not blank. Raise `ConfigError` if the quotes are broken."""
    try:
        return list(_parse(text, source, delimiter, strict=True, skip_padding=_is_padded(header)))
    except ConfigError:
        if delimiter != "\t":
            raise
        # Much tab-separated text is written with no quoting at all, and then no cell has a line break.
        unquoted_rows = list(number_rows(line.split("\t") for line in text.split("\n")))
        widths = {len(row.cells) for row in unquoted_rows if row.number >= header.number}
        if len(widths) > 1 or widths == {1}:
            raise
        return unquoted_rows


def _parse(
    text: str, source: str, delimiter: str, *, strict: bool, skip_padding: bool = False
) -> Iterator[GridRow]:
    """Yield the rows that are not blank, each numbered by the line on which it starts."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=strict, skipinitialspace=skip_padding)
    # Excel takes a first line such as "sep=;" as naming the delimiter.
    first_data_line = 2 if text[:4].lower() == "sep=" else 1
    line = 1
    try:
        for cells in reader:
            if line >= first_data_line and has_text(cells):
                yield GridRow(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        if "limit" in str(error):
            problem = "a cell is too long"
        else:
            problem = "a quoted cell is not closed where it should be"
        raise ConfigError(f'{source}:{line}: {problem}. Within quotes, write a quote as "".') from None


def _check_widths(source: str, delimiter: str, header: GridRow, rows: Sequence[GridRow]) -> None:
    """Raise `ConfigError` for a row with text beyond the header's last cell."""
    width = len(header.cells)
    for row in rows:
        if len(row.cells) > width and row.number > header.number and has_text(row.cells[width:]):
            names = "the header" if header.number else "--columns"
            raise ConfigError(
                f"{source}:{row.number}: this row has {len(row.cells)} cells, and {names} has {width}. "
                f"Put double quotes around a cell that holds {delimiter!r}."
            )


def _renumber(records: list[Record], rows: Sequence[GridRow]) -> list[Record]:
    """Number records as a spreadsheet does, to which a row is one row however many lines its cells hold."""
    row_number_by_line = {}
    breaks_above = 0
    for row in rows:
        row_number_by_line[row.number] = row.number - breaks_above
        breaks_above += "".join(row.cells).count("\n")
    if not breaks_above:
        return records
    return [Record(row_number_by_line[record.number], record.values) for record in records]
