"""Writing a table with its results as CSV, xlsx or JSON Lines.

A file is written whole or not at all, and no text in it can become a spreadsheet's formula.
"""

from __future__ import annotations

import csv
import logging
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from coterie._foundation.errors import ConfigError
from coterie._foundation.extras import require_extra
from coterie._foundation.jsonvalue import as_text, to_json_text
from coterie._tables.grids import fold_column
from coterie._tables.sheets import TypedCell
from coterie._tables.table import Table

_FORMULA_START = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[+-]\d+([.,]\d+)*([eE][+-]?\d+)?")
_ILLEGAL_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# JSON allows these within a string, but some readers of JSON Lines end a line at them.
_UNICODE_LINE_BREAK = re.compile("[\x85\u2028\u2029]")

_MAX_XLSX_CELL_UNITS = 32_767  # Excel counts in UTF-16, where an emoji takes two units.
_MAX_XLSX_DIGITS = 15
_CUT_MARK = " [cut]"

# A column is as wide as the longest text in its first rows, within these bounds, in characters.
_MEASURED_ROWS = 200
_MIN_COLUMN_WIDTH = 8
_MAX_COLUMN_WIDTH = 60
_COLUMN_PADDING = 3

_TRY_AGAIN = "The runs are recorded, so the same command again will buy nothing."

logger = logging.getLogger("coterie")


class OutputRow(NamedTuple):
    """The result of one row of a table.

    Attributes:
        position: The index of the row in the table.
        cells: The cells that follow the row's own, in CSV and xlsx.
        fields: The fields of the row's object, in JSON Lines.
    """

    position: int
    cells: Sequence[Any]
    fields: dict[str, Any]


# A writer takes the path, the input table, the names of the results' columns, and the results.
Writer = Callable[[Path, Table, Sequence[str], Iterable[OutputRow]], None]


def writer_for(path: Path) -> Writer:
    """Return the writer for the format that a file's suffix names, or raise `ConfigError`."""
    match path.suffix.lower():
        case ".csv":
            return _write_csv
        case ".jsonl" | ".ndjson":
            return _write_json_lines
        case ".xlsx":
            require_extra("eval", "Writing xlsx", "openpyxl")
            return _write_xlsx
    raise ConfigError(f"The name of {path} should end in .csv, .xlsx or .jsonl, to say what to write.")


def check_output_path(path: Path, inputs: Sequence[Path | None]) -> None:
    """Raise `ConfigError` if a file could not be written. Call this before anything is paid for."""
    for input_path in inputs:
        with suppress(OSError):
            if input_path and path.samefile(input_path):
                raise ConfigError(f"{path} is the input file. Name another to write to.")
    if path.exists() and not path.is_file():
        raise ConfigError(f"Cannot write {path}, which is not a file.")
    try:
        with _scratch_beside(Path(os.path.realpath(path))) as scratch:
            scratch.touch()
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None


@contextmanager
def atomic_replace(path: Path, *, advice: str = _TRY_AGAIN) -> Iterator[Path]:
    """Yield a scratch file to write, which takes the place of `path` in one step when the block ends.

    If it cannot be written, the `ConfigError` ends with `advice`.
    """
    target = Path(os.path.realpath(path))
    try:
        with _scratch_beside(target) as scratch:
            # The file will hold tasks and answers, so it is its owner's alone from the first byte on.
            scratch.touch(mode=0o600, exist_ok=False)
            yield scratch
            with scratch.open("r+b") as file:
                os.fsync(file)
            scratch.replace(target)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. {advice}") from None


@contextmanager
def _scratch_beside(target: Path) -> Iterator[Path]:
    """Yield an unused hidden name in the folder of `target`, and remove any file left under it."""
    scratch = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        yield scratch
    finally:
        with suppress(OSError):
            scratch.unlink()


def cell_text(value: Any) -> str:
    """Return a value as the text of a cell. None is an empty cell."""
    return "" if value is None else as_text(value)


def _output_rows(
    table: Table,
    result_columns: Sequence[str],
    lines: Iterable[OutputRow],
    convert_input: Callable[[Any], Any],
) -> Iterator[list[Any]]:
    """Yield the header, and then each row: its converted input cells, followed by its results."""
    header = list(table.columns)
    taken = {fold_column(name) for name in table.columns}
    for name in result_columns:
        # The input's columns keep their names, so a result's column gives way.
        while fold_column(name) in taken:
            name = f"run_{name}"
        taken.add(fold_column(name))
        header.append(name)
    yield header
    for line in lines:
        inputs = [convert_input(cell) for cell in table.original_cells(line.position)]
        yield [*inputs, *line.cells]


def _write_json_lines(
    path: Path, table: Table, result_columns: Sequence[str], lines: Iterable[OutputRow]
) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for line in lines:
            text = to_json_text({**line.fields, "input": table.rows[line.position]})
            escaped = _UNICODE_LINE_BREAK.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
            file.write(escaped + "\n")


def _write_csv(path: Path, table: Table, result_columns: Sequence[str], lines: Iterable[OutputRow]) -> None:
    # Without a byte order mark, Excel takes UTF-8 for a code page.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        # Quoting all text keeps a semicolon from beginning a new cell.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        for row in _output_rows(table, result_columns, lines, cell_text):
            writer.writerow(map(_escape_formula, row))


def _escape_formula(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(cell, str) and _FORMULA_START.match(cell) and not _SIGNED_NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def _write_xlsx(path: Path, table: Table, result_columns: Sequence[str], lines: Iterable[OutputRow]) -> None:
    from openpyxl import Workbook

    book = Workbook(write_only=True)
    sheet = _SheetWriter(book.create_sheet("results"))
    rows = _output_rows(table, result_columns, lines, _to_xlsx_value)
    top_rows = list(islice(rows, _MEASURED_ROWS))
    sheet.fit_columns(top_rows)
    sheet.append_header(top_rows[0])
    for row in chain(top_rows[1:], rows):
        sheet.append(row)
    book.save(path)
    if sheet.cut_cells:
        logger.warning("%d cells were cut to fit xlsx. JSON Lines keeps them whole.", sheet.cut_cells)


def _to_xlsx_value(cell: Any) -> Any:
    """Keep a number that a spreadsheet can hold exactly, and turn any other value from JSON into text."""
    if isinstance(cell, TypedCell):
        return cell
    if type(cell) in (int, float) and abs(cell) < 10**_MAX_XLSX_DIGITS:
        return cell
    return cell_text(cell)


class _SheetWriter:
    """Appends rows to a write-only sheet of openpyxl, and counts the texts that were too long for a cell."""

    def __init__(self, sheet: Any) -> None:
        from openpyxl.cell import WriteOnlyCell

        self._sheet = sheet
        self._new_cell = WriteOnlyCell
        self.cut_cells = 0

    def fit_columns(self, rows: Sequence[Sequence[Any]]) -> None:
        """Set the columns' widths to suit these rows. openpyxl needs them before any row is appended."""
        from openpyxl.utils import get_column_letter

        for number, column in enumerate(zip(*rows, strict=True), 1):
            longest = max(len(str(value)) for value in column)
            width = max(longest + _COLUMN_PADDING, _MIN_COLUMN_WIDTH)
            self._sheet.column_dimensions[get_column_letter(number)].width = min(width, _MAX_COLUMN_WIDTH)

    def append_header(self, names: Sequence[str]) -> None:
        """Append a bold row that stays in view as the sheet scrolls."""
        from openpyxl.styles import Font

        self._sheet.freeze_panes = "A2"
        cells = [self._to_cell(name) for name in names]
        for cell in cells:
            if cell is not None:
                cell.font = Font(name="Calibri", size=11, bold=True)
        self._sheet.append(cells)

    def append(self, values: Sequence[Any]) -> None:
        self._sheet.append([self._to_cell(value) for value in values])

    def _to_cell(self, value: Any) -> Any:
        if isinstance(value, TypedCell):
            cell = self._new_cell(self._sheet, value.value)
            cell.number_format = value.number_format
            return cell
        if not isinstance(value, str):
            return value
        if not value:
            return None
        utf16 = value.encode("utf-16-le", "replace")
        if len(utf16) > 2 * _MAX_XLSX_CELL_UNITS:
            kept = utf16[: 2 * (_MAX_XLSX_CELL_UNITS - len(_CUT_MARK))]
            value = kept.decode("utf-16-le", "ignore") + _CUT_MARK  # This drops half a character.
            self.cut_cells += 1
        cell = self._new_cell(self._sheet, _ILLEGAL_IN_XML.sub("\ufffd", value))
        cell.data_type = "s"  # Otherwise openpyxl takes text that begins with "=" for a formula.
        return cell
