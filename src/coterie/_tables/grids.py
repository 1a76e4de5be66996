"""Rows of cells from delimited text and from spreadsheets, and finding the header among them."""

from __future__ import annotations

import csv
import io
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, islice
from typing import Any

from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean

Line = tuple[int, list[str]]  # its number, and its cells
Record = tuple[int, dict[str, Any]]  # its number as its author sees it, and its cells by column

MAX_TITLE_ROWS = 20
MAX_ROWS = 1_000_000
_MAX_CELL = 2**24  # characters


class Stored(str):
    """The text of a spreadsheet's number, date or truth value, with what it takes to write that back."""

    value: Any
    shape: str


def fold(name: str) -> str:
    name = re.sub("[\u200b\u200e\u200f\ufeff]", "", unicodedata.normalize("NFC", name))
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


def missing(source: str, name: str, columns: Collection[str]) -> ConfigError:
    hint = did_you_mean(name, columns)
    listed = ", ".join(f"{each:.60}" for each in islice(columns, 50)) + ", ..." * (len(columns) > 50)
    close = f" {hint}" if hint.startswith("Did") else ""
    return ConfigError(f"{source} has no column {name!r:.80}. Its columns are: {listed}.{close}")


def header_of(lines: Sequence[Line], wanted: Collection[str]) -> tuple[tuple[int, int], Line]:
    """The first of the widest lines that name the most wanted columns, and how well it does."""
    names = set(map(fold, wanted))

    def merit(line: Line) -> tuple[int, int]:
        return len(names & set(map(fold, line[1]))), sum(bool(cell.strip()) for cell in line[1])

    def reach(line: Line) -> int:  # a header may leave a column unnamed, as pandas does its index
        return max(index for index, cell in enumerate(line[1]) if cell.strip())

    best = max(lines, key=lambda line: (merit(line)[0], reach(line)), default=(0, []))
    if merit(best)[0] or not lines:
        return merit(best), best
    # To list the columns that there are: the first line of the usual width, and how many cells bear that out.
    ((width, times),) = Counter(len(cells) for _, cells in lines).most_common(1)
    usual = [line for line in lines if len(line[1]) == width]
    return (0, width * times if width > 1 else 1), max(usual, key=merit)


def filled(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if any(cell.strip() for cell in line[1]))


def records(source: str, header: Line, lines: Iterable[Line]) -> list[Record]:
    """The lines after the header. A column without a name is kept only if something is in it."""
    rows = [*islice(_beneath(source, header, lines), MAX_ROWS + 1)]
    names: dict[str, int] = {}
    for index in range(max(len(cells) for _, cells in [header, *rows])):
        name = "".join(header[1][index : index + 1]).strip()
        if name or any("".join(cells[index : index + 1]).strip() for _, cells in rows):
            name = name or f"column {index + 1}"
            names[f"{name} (column {index + 1})" if name in names else name] = index
    return [
        (number, {name: cells[index] if index < len(cells) else "" for name, index in names.items()})
        for number, cells in rows
    ]


def _beneath(source: str, header: Line, lines: Iterable[Line]) -> Iterator[Line]:
    """Without the header's repeats, which joining files leaves."""
    names, doubted = {*header[1]} - {""}, False
    for number, cells in lines:
        if number < header[0] and not doubted and sum(map(bool, cells)) >= max(len(names), 2):
            doubted = True  # a cell of data may happen to be the name of a column that is not there
            logging.getLogger("coterie").warning(
                "Row %d of %s is taken as the header, and the rows above it are skipped.", header[0], source
            )
        elif number > header[0]:
            if len(names) < 2 or {*cells} - {""} != names:
                yield number, cells
            elif any(cell != name for cell, name in zip(cells, header[1], strict=False)):
                raise ConfigError(f"{source}:{number}: the header comes again here, in another order.")


def read_delimited(text: str, source: str, wanted: Collection[str], tabs: bool) -> list[Record]:
    """The delimiter is the one that gives the best header. With one column, it is one that splits no line."""
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL))
    headers = {}
    for mark in "\t,;|" if tabs else ",;\t|":
        with suppress(ConfigError):
            headers[mark] = header_of(
                [*islice(_lines(text, source, mark, False), MAX_TITLE_ROWS + 1)], wanted
            )
    best = max((merit for merit, _ in headers.values()), default=(0, 0))
    marks = [mark for mark, (merit, _) in headers.items() if merit == best] or [","]
    problem = None
    for mark in marks if best[1] == 1 else marks[:1]:
        try:
            return _table(text, source, mark, headers[mark][1] if headers else (0, []))
        except ConfigError as error:
            problem = problem or error
    assert problem
    raise problem


def _table(text: str, source: str, mark: str, header: Line) -> list[Record]:
    padded = len(header[1]) > 1 and all(cell.startswith(" ") for cell in header[1][1:])
    try:
        lines = [*islice(_lines(text, source, mark, True, padded), MAX_ROWS + MAX_TITLE_ROWS + 2)]
    except ConfigError:
        # Much tab-separated text is written with no quoting at all, and then no cell has a line break.
        lines = [*filled(enumerate((line.split("\t") for line in text.split("\n")), 1))]
        widths = {len(cells) for number, cells in lines if number >= header[0]}
        if mark != "\t" or len(widths) > 1 or widths == {1}:
            raise
    header = next((line for line in lines if line[0] == header[0]), header)
    for number, cells in lines:
        if number > header[0] and "".join(cells[len(header[1]) :]).strip():
            raise ConfigError(
                f"{source}:{number}: this row has {len(cells)} cells, and the header has {len(header[1])}. "
                f"Put double quotes around a cell that holds {mark!r}."
            )
    # To a spreadsheet, a row is one row however many line breaks its cells hold.
    breaks = accumulate(("".join(cells).count("\n") for _, cells in lines), initial=0)
    above = {number: count for (number, _), count in zip(lines, breaks, strict=False)}
    return [(number - above[number], row) for number, row in records(source, header, lines)]


def _lines(text: str, source: str, mark: str, strict: bool, padded: bool = False) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=mark, strict=strict, skipinitialspace=padded)
    start = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells) and not (start == 1 and text[:4].lower() == "sep="):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        why = (
            "a cell is too long"
            if "limit" in str(error)
            else "a quoted cell is not closed where it should be"
        )
        raise ConfigError(f'{source}:{start}: {why}. Within quotes, write a quote as "".') from None
