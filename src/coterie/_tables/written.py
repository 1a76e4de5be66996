"""Reading back a file of results, and keeping a copy of one that is about to be replaced."""

from __future__ import annotations

import csv
import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

from coterie._tables.grids import fold_column
from coterie._tables.writing import cell_text

_MAX_FIELD_SIZE = 2**31 - 1


def read_results(path: Path, result_columns: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Yield each line of a file of results.

    A line of JSON Lines is yielded whole. One of CSV or xlsx has the text of those `result_columns` that the
    file has. A file that is not in its suffix's format can raise almost any error.
    """
    match path.suffix.lower():
        case ".csv":
            csv.field_size_limit(_MAX_FIELD_SIZE)
            with path.open(encoding="utf-8-sig", newline="") as file:
                yield from _by_column(csv.reader(file), result_columns)
        case ".xlsx":
            from openpyxl import load_workbook

            with closing(load_workbook(path, read_only=True)) as book:
                for sheet in book:
                    yield from _by_column(sheet.values, result_columns)
        case _:
            with path.open(encoding="utf-8") as file:
                yield from map(json.loads, file)


def _by_column(rows: Iterable[Sequence[Any]], result_columns: Sequence[str]) -> Iterator[dict[str, Any]]:
    remaining = iter(rows)
    names = {fold_column(name): name for name in result_columns}
    positions = {}
    # The results follow the input's columns, so the last column of a name is the result's.
    for position, heading in enumerate(next(remaining, ())):
        heading = cell_text(heading)
        while heading.startswith("run_"):
            heading = heading.removeprefix("run_")
        if fold_column(heading) in names:
            positions[names[fold_column(heading)]] = position
    if not positions:
        raise ValueError("it has no column of results")
    for row in remaining:
        cells = dict(enumerate(row))
        yield {name: cell_text(cells.get(position)) for name, position in positions.items()}


def keep_copy(path: Path) -> Path:
    """Copy a file to an unused name beside it, which says when it was written, and return that name."""
    stem = f"{path.stem}.{datetime.fromtimestamp(path.stat().st_mtime):%Y%m%d-%H%M%S}"
    copy = path.with_stem(stem)
    number = 1
    while copy.exists():
        number += 1
        copy = path.with_stem(f"{stem}-{number}")
    # The copy holds tasks and answers, so it is its owner's alone.
    copy.touch(mode=0o600, exist_ok=False)
    shutil.copyfile(path, copy)
    return copy
