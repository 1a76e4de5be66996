"""Results as a file: whole or not at all, and with every text still text."""

from __future__ import annotations

import csv
import logging
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..errors import ConfigError, require_extra
from ..jsonvalue import as_text
from ..trace.data import dumps, full_text, row_result
from .grids import fold
from .rows import Row

_RESULTS = "output", "status", "error", "questions", "run", "calls", "input_tokens", "output_tokens", "cost"
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_SIGNED = re.compile(r"[+-]\d+([.,]\d+)*([eE][+-]?\d+)?")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_MOST_IN_A_CELL = 32_767


def check_target(path: Path, inputs: Sequence[Path | None]) -> None:
    """Raise `ConfigError` now for what would keep a file from being written once all is paid for."""
    for each in inputs:
        with suppress(OSError):
            if each and path.samefile(each):
                raise ConfigError(f"{path} is the input file. Name another to write to.")
    if path.exists() and not path.is_file():
        raise ConfigError(f"Cannot write {path}, which is not a file.")
    with replacing(path, for_real=False) as scratch:
        scratch.touch()


@contextmanager
def replacing(path: Path, *, for_real: bool = True) -> Iterator[Path]:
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


def writer_for(path: Path) -> Callable[[Path, Sequence[Row], Sequence[str]], None]:
    kind = path.suffix.lower()
    if kind not in _WRITERS:
        raise ConfigError(f"The name of {path} should end in .csv, .xlsx or .jsonl, to say what to write.")
    if kind == ".xlsx":
        require_extra("eval", "Writing xlsx", "openpyxl")
    return _WRITERS[kind]


def _json_lines(path: Path, rows: Sequence[Row], columns: Sequence[str]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for row in rows:
            line = dumps({**row_result(row), "input": row.input})
            # Some readers end a line at these too.
            print(re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", line), file=file)


def _cells(rows: Sequence[Row], columns: Sequence[str]) -> Iterator[list[Any]]:
    """The input's columns and then the results', which give way where a name is taken."""
    taken, names = set(map(fold, columns)), [*columns]
    for name in _RESULTS:
        while fold(name) in taken:
            name = f"run_{name}"
        names.append(name)
    yield names
    for row in rows:
        questions, used = "\n".join(f"{each.id}: {full_text(each)}" for each in row.questions), row.usage
        texts = [*map(row.input.get, columns), row.output, row.status, row.error, questions, row.id]
        figures = used.calls, used.input_tokens, used.output_tokens, used.cost
        yield [*("" if each is None else as_text(each) for each in texts), *figures]


def _csv(path: Path, rows: Sequence[Row], columns: Sequence[str]) -> None:
    def inert(cell: Any) -> Any:
        return (
            f"'{cell}"
            if isinstance(cell, str) and _FORMULA.match(cell) and not _SIGNED.fullmatch(cell)
            else cell
        )

    # Without the mark, Excel takes UTF-8 for a code page. Quotes keep a semicolon from beginning a cell.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(
            map(inert, each) for each in _cells(rows, columns)
        )


def _xlsx(path: Path, rows: Sequence[Row], columns: Sequence[str]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book, cuts = Workbook(write_only=True), 0
    sheet = book.create_sheet("results")

    def as_cell(value: Any) -> Any:
        nonlocal cuts
        if not isinstance(value, str) or not value:
            return None if value == "" else value
        if len(value) > _MOST_IN_A_CELL:
            value, cuts = value[: _MOST_IN_A_CELL - 6] + " [cut]", cuts + 1
        cell = WriteOnlyCell(sheet, _NOT_XML.sub("\ufffd", value))
        cell.data_type = "s"
        return cell

    for line in _cells(rows, columns):
        sheet.append([as_cell(value) for value in line])
    book.save(path)
    if cuts:
        logging.getLogger("coterie").warning(
            "%d cells were cut to fit xlsx. JSON Lines keeps them whole.", cuts
        )


_WRITERS = {".csv": _csv, ".xlsx": _xlsx, ".jsonl": _json_lines, ".ndjson": _json_lines}
