"""Reading an xlsx workbook, with each cell as it was typed."""

from __future__ import annotations

import logging
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from contextlib import closing
from datetime import datetime, time
from decimal import Decimal
from io import BytesIO
from itertools import islice
from typing import Any

from coterie._foundation.errors import ConfigError
from coterie._foundation.extras import require_extra
from coterie._tables.grids import MAX_TITLE_ROWS, Line, Record, Stored, filled, fold, header_of, records

MAX_UNPACKED = 2**31
# What openpyxl does not tell when it streams a sheet's values.
_MERGED = re.compile(rb'<mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_UNSAVED = re.compile(
    rb'<c r="([A-Z]+)(\d+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
_FAILED = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]* t="e"')


def read_workbook(data: bytes, source: str, wanted: Collection[str]) -> list[Record]:
    """From the first sheet on view that has the wanted columns."""
    require_extra("eval", "Reading xlsx", "openpyxl")
    import openpyxl

    try:
        archive = zipfile.ZipFile(BytesIO(data))
        if sum(each.file_size for each in archive.infolist()) > MAX_UNPACKED:
            raise ConfigError(f"{source} unpacks to over the limit of {MAX_UNPACKED // 2**30} GiB.")
        if b"purl.oclc.org/ooxml" in archive.read("_rels/.rels"):
            raise ConfigError(f"{source} is Strict Open XML. Save it as plain xlsx or CSV.")
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and extensions, which are not read
            closing(openpyxl.load_workbook(BytesIO(data), read_only=True, data_only=True)) as book,
        ):
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            found = [_sized_up(sheet, wanted) for sheet in sheets]
            index = max(range(len(sheets)), key=lambda index: found[index][0])
            sheet, ((named, *_), header) = sheets[index], found[index]
            if named and sum(merit[0] == named for merit, _ in found) > 1:
                logging.getLogger("coterie").warning("Only the sheet %r of %s is read.", sheet.title, source)
            xml = archive.read(sheet._worksheet_path)  # type: ignore[attr-defined]
            _check_formulas(xml, source, header, wanted)
            return records(source, header, _unmerged(_lines(sheet), xml, header))
    except ConfigError:
        raise
    except Exception as error:  # a damaged workbook raises whatever its XML happens to lead to
        raise ConfigError(
            f"{source} cannot be read as xlsx ({error}). If it is xls, ods or protected, save it as plain "
            "xlsx or CSV."
        ) from None


def _sized_up(sheet: Any, wanted: Collection[str]) -> tuple[tuple[int, bool, bool], Line]:
    """A sheet that explains the columns names them too, but beneath a header of its own."""
    lines = [*islice(_lines(sheet), MAX_TITLE_ROWS + 1)]
    (named, _), header = header_of(lines, wanted)
    above = [sum(map(bool, cells)) for number, cells in lines if number < header[0]]
    return (named, bool(lines), max(above, default=0) < max(sum(map(bool, header[1])), 2)), header


def _lines(sheet: Any) -> Iterator[Line]:
    sheet.reset_dimensions()  # some programs write wrong ones
    return filled(enumerate(([_read(cell) for cell in row] for row in sheet.iter_rows()), 1))


def _places(pattern: re.Pattern[bytes], xml: bytes, header: Line) -> Iterator[tuple[str, int, int, int]]:
    """Each match beneath the header: its address, the index of its column, and its first and last row."""
    from openpyxl.utils import column_index_from_string

    for found in pattern.finditer(xml):
        letters, *rows = map(bytes.decode, found.groups())
        if int(rows[0]) > header[0]:
            yield letters + rows[0], column_index_from_string(letters) - 1, int(rows[0]), int(rows[-1])


def _check_formulas(xml: bytes, source: str, header: Line, wanted: Collection[str]) -> None:
    used = {index for index, name in enumerate(header[1]) if fold(name) in map(fold, wanted)}
    unsaved, failed = (
        next((address for address, column, *_ in _places(pattern, xml, header) if column in used), None)
        for pattern in (_UNSAVED, _FAILED)
    )
    if unsaved:
        raise ConfigError(
            f"{source}: the formula in {unsaved} has no saved value. Open the file in a spreadsheet program "
            "and save it."
        )
    if failed:
        logging.getLogger("coterie").warning(
            "%s has errors such as #N/A, first in %s. They are read as text.", source, failed
        )


def _unmerged(lines: Iterator[Line], xml: bytes, header: Line) -> Iterator[Line]:
    """A cell that is merged down several rows belongs to each, though only the first holds its value."""
    starts: dict[int, list[tuple[int, int]]] = {}
    for _, column, first, last in _places(_MERGED, xml, header):
        starts.setdefault(first, []).append((column, last))
    spans: dict[int, tuple[int, str]] = {}
    for number, cells in lines:
        for column, last in starts.get(number, ()):
            spans[column] = last, cells[column] if column < len(cells) else ""
        for column, (last, text) in spans.items():
            if number <= last:
                cells += [""] * (column + 1 - len(cells))
                cells[column] = text
        yield number, cells


def _read(cell: Any) -> str:
    if cell.value is None or isinstance(cell.value, str):
        return _text(cell)
    stored = Stored(_text(cell))
    stored.value, stored.shape = cell.value, cell.number_format or "General"
    return stored


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, (cell.number_format or "").partition(";")[0])
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    text = "" if value is None else str(value)
    text = re.sub("_x(000[9AaDd])_", lambda escape: chr(int(escape[1], 16)), text)
    return re.sub("\r+\n?", "\n", text)


def _number(value: float, shape: str) -> str:
    if "%" in re.sub(r'"[^"]*"|[\\_].', "", shape):  # one that is quoted is only a label
        value *= 100
    text = str(value) if isinstance(value, int) else f"{Decimal(f'{value:.15g}'):f}"
    mask = re.sub(r'[\\"]', "", shape)
    if text.isdigit() and re.fullmatch("0[0 -]*", mask) and len(text) <= mask.count("0"):
        return mask.replace("0", "{}").format(*text.zfill(mask.count("0"))).strip()
    return text + "%" * ("%" in re.sub("_.", "", shape))
