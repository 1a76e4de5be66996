"""Reading an xlsx workbook, with each cell as it was typed."""

from __future__ import annotations

import logging
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from contextlib import closing
from datetime import datetime, time
from io import BytesIO
from itertools import islice
from typing import Any

from ..errors import ConfigError, require_extra
from .grids import MOST_TITLE_ROWS, Line, filled, header_of, records

MAX_UNPACKED = 2**31


def read_workbook(data: bytes, source: str, wanted: Collection[str]) -> list[dict[str, str]]:
    """From the first sheet on view that has the wanted columns."""
    require_extra("eval", "Reading xlsx", "openpyxl")
    import openpyxl

    try:
        if sum(each.file_size for each in zipfile.ZipFile(BytesIO(data)).infolist()) > MAX_UNPACKED:
            raise ConfigError(f"{source} unpacks to over the limit of {MAX_UNPACKED // 2**30} GiB.")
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
            return records(source, header, _lines(sheet))
    except ConfigError:
        raise
    except Exception as error:  # a damaged workbook raises whatever its XML happens to lead to
        raise ConfigError(
            f"{source} cannot be read as xlsx ({error}). If it is an older or protected workbook, save it "
            "as plain xlsx or CSV."
        ) from None


def _sized_up(sheet: Any, wanted: Collection[str]) -> tuple[tuple[int, bool, bool], Line]:
    """A sheet that explains the columns names them too, but beneath a header of its own."""
    lines = [*islice(_lines(sheet), MOST_TITLE_ROWS + 1)]
    (named, _), header = header_of(lines, wanted)
    above = [sum(map(bool, cells)) for number, cells in lines if number < header[0]]
    return (named, bool(lines), max(above, default=0) < max(sum(map(bool, header[1])), 2)), header


def _lines(sheet: Any) -> Iterator[Line]:
    sheet.reset_dimensions()  # some programs write wrong ones
    return filled(enumerate(([_text(cell) for cell in row] for row in sheet.iter_rows()), 1))


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        shape = cell.number_format or ""
        if shape.endswith("%"):
            return f"{value * 100:.15g}%"
        text = str(value) if isinstance(value, int) else f"{value:.15g}"
        return text.zfill(len(shape)) if re.fullmatch("0+", shape) else text
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return "" if value is None else str(value).replace("_x000D_", "").replace("\r\n", "\n")
