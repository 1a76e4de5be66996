"""Reading an xlsx workbook, with each cell as it was typed."""

from __future__ import annotations

import logging
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from contextlib import closing
from datetime import datetime, time
from decimal import Decimal
from io import BytesIO
from itertools import islice
from typing import Any, NamedTuple

from coterie._foundation.errors import ConfigError
from coterie._foundation.extras import require_extra
from coterie._tables.grids import (
    MAX_TITLE_ROWS,
    GridRow,
    Record,
    count_nonempty,
    find_header,
    fold_column,
    has_text,
    to_records,
)
from coterie._tables.sheet_xml import CellRange, scan_sheet

_GIB = 2**30
MAX_UNPACKED_BYTES = 2 * _GIB  # This is in bytes.

# Excel writes a tab or a line break within a cell as an escape such as "_x000D_".
_ESCAPED_WHITE_SPACE = re.compile("_x(000[9AaDd])_")

logger = logging.getLogger("coterie")


class TypedCell(str):
    """The text of a spreadsheet's number, date or boolean, with what it takes to write the cell back."""

    value: Any
    number_format: str


class SheetDoubts(NamedTuple):
    """The numbers of the rows that a sheet's author may not mean to be read as they are stored."""

    hidden: Set[int] = frozenset()
    uncalculated: Set[int] = frozenset()


class _SheetScore(NamedTuple):
    """How likely a sheet is to hold the data. Scores compare field by field, and the greater is the better.

    A sheet that explains the columns names them too, but beneath a header of its own. The last field tells
    it from the sheet with the data.
    """

    wanted_columns: int
    has_rows: bool
    has_only_titles_above_header: bool


class _Candidate(NamedTuple):
    """A sheet that may hold the data."""

    sheet: Any
    header: GridRow
    score: _SheetScore


def read_workbook(
    data: bytes, source: str, wanted: Collection[str], columns: Sequence[str]
) -> tuple[list[Record], SheetDoubts]:
    """Return the records of the first visible sheet that has the wanted columns, and the rows in doubt."""
    require_extra("eval", "Reading xlsx", "openpyxl")
    import openpyxl

    try:
        archive = zipfile.ZipFile(BytesIO(data))
        _check_archive(archive, source)
        with (
            warnings.catch_warnings(action="ignore"),  # openpyxl warns of styles, which are not read.
            closing(openpyxl.load_workbook(BytesIO(data), read_only=True, data_only=True)) as book,
        ):
            sheet, header, _ = _choose_sheet(book.worksheets, source, wanted, columns)
            wanted_names = {fold_column(name) for name in wanted}
            indexes = {index for index, name in enumerate(header.cells) if fold_column(name) in wanted_names}
            scan = scan_sheet(archive, sheet._worksheet_path, source, header.number, indexes)
            rows = _read_rows(sheet, kept_if_blank=scan.uncalculated_rows)
            records = to_records(source, header, _fill_merged_cells(rows, scan.merges))
    except ConfigError:
        raise
    except Exception as error:  # A damaged workbook raises whatever its XML happens to lead to.
        raise ConfigError(
            f"{source} cannot be read as xlsx ({error}). If it is xls, ods or protected, save it as plain "
            "xlsx or CSV."
        ) from None
    hidden = {record.number for record in records} & scan.hidden_rows
    return records, SheetDoubts(hidden, scan.uncalculated_rows)


def _check_archive(archive: zipfile.ZipFile, source: str) -> None:
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise ConfigError(f"{source} unpacks to over the limit of {MAX_UNPACKED_BYTES // _GIB} GiB.")
    if b"purl.oclc.org/ooxml" in archive.read("_rels/.rels"):
        raise ConfigError(f"{source} is Strict Open XML. Save it as plain xlsx or CSV.")


def _choose_sheet(
    sheets: Sequence[Any], source: str, wanted: Collection[str], columns: Sequence[str]
) -> _Candidate:
    """Return the best visible sheet, and warn if another has as many of the wanted columns."""
    candidates = [_score_sheet(sheet, wanted, columns) for sheet in sheets if sheet.sheet_state == "visible"]
    best = max(candidates, key=lambda candidate: candidate.score)
    column_counts = [candidate.score.wanted_columns for candidate in candidates]
    if best.score.wanted_columns and column_counts.count(best.score.wanted_columns) > 1:
        logger.warning("Only the sheet %r of %s is read.", best.sheet.title, source)
    return best


def _score_sheet(sheet: Any, wanted: Collection[str], columns: Sequence[str]) -> _Candidate:
    top_rows = list(islice(_read_rows(sheet), MAX_TITLE_ROWS + 1))
    header = find_header(top_rows, wanted, columns)
    header_width = max(count_nonempty(header.row.cells), 2)  # A single cell is always taken for a title.
    rows_above = [row for row in top_rows if row.number < header.row.number]
    # Given names fit any sheet that is wide enough, however many rows it has.
    wanted_columns = min(header.score.wanted_columns, 1) if columns else header.score.wanted_columns
    score = _SheetScore(
        wanted_columns=wanted_columns,
        has_rows=bool(top_rows),
        has_only_titles_above_header=all(count_nonempty(row.cells) < header_width for row in rows_above),
    )
    return _Candidate(sheet, header.row, score)


def _read_rows(sheet: Any, kept_if_blank: Set[int] = frozenset()) -> Iterator[GridRow]:
    """Yield the rows that are not blank, and those that only look so because a formula has no result."""
    sheet.reset_dimensions()  # Some programs write the wrong dimensions.
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = list(map(_read_cell, row))
        if has_text(cells) or number in kept_if_blank:
            yield GridRow(number, cells)


def _fill_merged_cells(rows: Iterable[GridRow], merges: Iterable[CellRange]) -> Iterator[GridRow]:
    """Give each row the value of a cell that is merged down over it. Only the first row holds that value."""
    merges_by_first_row = defaultdict(list)
    for merge in merges:
        merges_by_first_row[merge.first_row].append(merge)
    last_row_by_column = {}
    text_by_column = {}
    for row in rows:
        for merge in merges_by_first_row.get(row.number, ()):
            last_row_by_column[merge.column] = merge.last_row
            text_by_column[merge.column] = row.cell(merge.column)
        for column, last_row in last_row_by_column.items():
            if row.number <= last_row:
                while len(row.cells) <= column:
                    row.cells.append("")
                row.cells[column] = text_by_column[column]
        yield row


def _read_cell(cell: Any) -> str:
    """Return a cell's text, as a `TypedCell` if the cell holds something other than text."""
    if cell.value is None:
        return ""
    if isinstance(cell.value, str):
        text = _ESCAPED_WHITE_SPACE.sub(lambda escape: chr(int(escape[1], 16)), cell.value)
        return re.sub("\r+\n?", "\n", text)
    number_format = cell.number_format or "General"
    typed_cell = TypedCell(_format_value(cell.value, number_format))
    typed_cell.value = cell.value
    typed_cell.number_format = number_format
    return typed_cell


def _format_value(value: Any, number_format: str) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        format_of_positives = number_format.partition(";")[0]
        return _format_number(value, format_of_positives)
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return str(value)


def _format_number(value: float, number_format: str) -> str:
    """Return a number in full, with the leading zeros or the per cent sign that its format gives it."""
    # A per cent sign scales the number, unless it is quoted or escaped, which makes it only a label.
    without_labels = re.sub(r'"[^"]*"|[\\_].', "", number_format)
    if "%" in without_labels:
        value *= 100
    if isinstance(value, int):
        text = str(value)
    else:
        rounded = Decimal(f"{value:.15g}")  # A spreadsheet keeps 15 digits.
        text = f"{rounded:f}"

    # A format such as 00000-0000 pads a postal code or a similar number with zeros.
    mask = re.sub(r'[\\"]', "", number_format)
    digit_count = mask.count("0")
    if text.isdigit() and re.fullmatch("0[0 -]*", mask) and len(text) <= digit_count:
        digits = text.zfill(digit_count)
        return mask.replace("0", "{}").format(*digits).strip()

    # "_%" leaves a gap as wide as the sign, and does not show it.
    if "%" in re.sub("_.", "", number_format):
        return text + "%"
    return text
