"""Results as a file: whole or not at all, and with every text still text."""

from __future__ import annotations

import csv
import logging
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from coterie._foundation.errors import ConfigError
from coterie._foundation.extras import require_extra
from coterie._foundation.jsonvalue import as_text, dumps
from coterie._tables.grids import Stored, fold
from coterie._tables.table import Table

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_SIGNED = re.compile(r"[+-]\d+([.,]\d+)*([eE][+-]?\d+)?")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_MAX_IN_A_CELL = 32_767
_NARROWEST, _WIDEST, _ROWS_MEASURED = 8, 60, 200


class Line(NamedTuple):
    """What came of one row of a table: as `cells` to follow its own, and as the `fields` of an object."""

    position: int  # in the table
    cells: Sequence[Any]
    fields: dict[str, Any]


Writer = Callable[[Path, Table, Sequence[str], Iterable[Line]], None]


def check_output_path(path: Path, inputs: Sequence[Path | None]) -> None:
    """Raise `ConfigError` now for what would keep a file from being written once all is paid for."""
    for each in inputs:
        with suppress(OSError):
            if each and path.samefile(each):
                raise ConfigError(f"{path} is the input file. Name another to write to.")
    if path.exists() and not path.is_file():
        raise ConfigError(f"Cannot write {path}, which is not a file.")
    with atomic_replace(path, for_real=False) as scratch:
        scratch.touch()


@contextmanager
def atomic_replace(path: Path, *, for_real: bool = True) -> Iterator[Path]:
    """A file beside `path` to write, which then takes its place in one step."""
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        yield scratch
        if for_real:
            with scratch.open("r+b") as file:
                os.fsync(file)
            with suppress(FileNotFoundError):
                shutil.copymode(target, scratch)
            scratch.replace(target)
    except OSError as error:
        kept = " The runs are recorded, so the same command again will buy nothing." if for_real else ""
        raise ConfigError(f"Cannot write {path}: {error.strerror}.{kept}") from None
    finally:
        with suppress(OSError):
            scratch.unlink()


def writer_for(path: Path) -> Writer:
    kind = path.suffix.lower()
    if kind not in _WRITERS:
        raise ConfigError(f"The name of {path} should end in .csv, .xlsx or .jsonl, to say what to write.")
    if kind == ".xlsx":
        require_extra("eval", "Writing xlsx", "openpyxl")
    return _WRITERS[kind]


def cell_text(value: Any) -> str:
    return "" if value is None else as_text(value)


def _json_lines(path: Path, table: Table, heads: Sequence[str], lines: Iterable[Line]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for each in lines:
            line = dumps({**each.fields, "input": table.rows[each.position]})
            # Some readers end a line at these too.
            print(re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", line), file=file)


def _cells(
    table: Table, heads: Sequence[str], lines: Iterable[Line], given: Callable[[Any], Any]
) -> Iterator[list[Any]]:
    """The input's columns and then the results', which give way where a name is taken."""
    taken, names = set(map(fold, table.columns)), [*table.columns]
    for name in heads:
        while fold(name) in taken:
            name = f"run_{name}"
        taken.add(fold(name))
        names.append(name)
    yield names
    for line in lines:
        yield [*map(given, table.as_stored(line.position)), *line.cells]


def _csv(path: Path, table: Table, heads: Sequence[str], lines: Iterable[Line]) -> None:
    def inert(cell: Any) -> Any:
        return (
            f"'{cell}"
            if isinstance(cell, str) and _FORMULA.match(cell) and not _SIGNED.fullmatch(cell)
            else cell
        )

    # Without the mark, Excel takes UTF-8 for a code page. Quotes keep a semicolon from beginning a cell.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(
            map(inert, each) for each in _cells(table, heads, lines, cell_text)
        )


def _typed(cell: Any) -> Any:
    """A spreadsheet keeps 15 digits of a number, so a longer one from JSON is written as text."""
    is_number = type(cell) in (int, float) and abs(cell) < 10**15
    return cell if is_number or isinstance(cell, Stored) else cell_text(cell)


def _xlsx(path: Path, table: Table, heads: Sequence[str], lines: Iterable[Line]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.styles import Font
    from openpyxl.utils import get_column_letter

    book, cuts = Workbook(write_only=True), 0
    sheet = book.create_sheet("results")

    def as_cell(value: Any) -> Any:
        nonlocal cuts
        if isinstance(value, Stored):
            cell = WriteOnlyCell(sheet, value.value)
            cell.number_format = value.shape
            return cell
        if not isinstance(value, str) or not value:
            return None if value == "" else value
        if len(value) > _MAX_IN_A_CELL:
            value, cuts = value[: _MAX_IN_A_CELL - 6] + " [cut]", cuts + 1
        cell = WriteOnlyCell(sheet, _NOT_XML.sub("\ufffd", value))
        cell.data_type = "s"
        return cell

    grid = _cells(table, heads, lines, _typed)
    top = [*islice(grid, _ROWS_MEASURED)]
    for number, column in enumerate(zip(*top, strict=True), 1):
        longest = max(len(str(value)) for value in column)
        sheet.column_dimensions[get_column_letter(number)].width = min(max(longest + 3, _NARROWEST), _WIDEST)
    sheet.freeze_panes = "A2"
    header = [as_cell(name) for name in top[0]]
    for each in filter(None, header):
        each.font = Font(name="Calibri", size=11, bold=True)
    sheet.append(header)
    for line in chain(top[1:], grid):
        sheet.append([as_cell(value) for value in line])
    book.save(path)
    if cuts:
        logging.getLogger("coterie").warning(
            "%d cells were cut to fit xlsx. JSON Lines keeps them whole.", cuts
        )


_WRITERS: dict[str, Writer] = {".csv": _csv, ".xlsx": _xlsx, ".jsonl": _json_lines, ".ndjson": _json_lines}
