"""A data file as rows, however it was saved, and each row's task."""

from __future__ import annotations

import json
import logging
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_text, to_jsonable
from coterie._foundation.template import fill_template, placeholders
from coterie._foundation.textfile import decode_text, read_bytes
from coterie._tables.grids import MAX_ROWS, Record, Stored, fold, missing, read_delimited
from coterie._tables.sheets import read_workbook

MAX_BYTES = 512 * 2**20
Data = str | os.PathLike[str] | Iterable[Mapping[str, Any]]


class Table:
    """Raises `ConfigError` unless it has rows, and each of the `wanted` columns just once.

    `numbers` are those of its `rows` in their file, where titles, the header and empty rows count too.
    """

    def __init__(self, data: Data, wanted: Collection[str]) -> None:
        self.path = Path(data).expanduser() if isinstance(data, str | os.PathLike) else None
        self.source = str(self.path or "The data")
        found = _read(self.path, wanted) if self.path else _objects(data, self.source)
        self.numbers, self.rows = [number for number, _ in found], [row for _, row in found]
        self._stored: dict[int, dict[str, Stored]] = {}
        for index, row in enumerate(self.rows):  # a team and its caller get plain text
            if stored := {name: cell for name, cell in row.items() if isinstance(cell, Stored)}:
                self._stored[index] = stored
                row.update({name: str(cell) for name, cell in stored.items()})
        if not self.rows:
            raise ConfigError(f"{self.source} has no rows.")
        if len(self.rows) > MAX_ROWS:
            raise ConfigError(f"{self.source} is over the limit of {MAX_ROWS:,} rows.")
        self.columns = list(dict.fromkeys(name for row in self.rows for name in row))
        self._spellings = {name: self._spelt(name) for name in wanted}

    def as_stored(self, index: int) -> list[Any]:
        """A row's cell in each column, for writing it out again."""
        return [*map((self.rows[index] | self._stored.get(index, {})).get, self.columns)]

    def cell(self, row: Mapping[str, Any], column: str) -> Any:
        """Empty for null, and for NaN, which is how pandas gives an empty cell."""
        cells = (row.get(name) for name in self._spellings[column])
        return next((cell for cell in cells if cell is not None and cell == cell), "")

    def task(self, row: Mapping[str, Any], task: str) -> Any:
        """Empty if every cell that it is made of is."""
        cells = {name: self.cell(row, name) for name in columns_of(task)}
        if not any(as_text(cell).strip() for cell in cells.values()):
            return ""
        return cells[task] if task in cells else "".join(fill_template(task, cells))

    def _spelt(self, wanted: str) -> list[str]:
        """Rows of JSON may each spell it their own way, but no row may have it twice."""
        alike = [name for name in self.columns if fold(re.sub(r" \(column \d+\)$", "", name)) == fold(wanted)]
        if not alike and wanted not in self.columns:
            raise missing(self.source, wanted, self.columns)
        if len(alike) > 1 and any(sum(name in row for name in alike) > 1 for row in self.rows):
            if wanted not in alike or any(name.startswith(f"{wanted} (column ") for name in alike):
                raise ConfigError(f"{self.source} has more than one column {wanted!r}. Rename all but one.")
            return [wanted]
        return alike or [wanted]


def columns_of(task: str) -> list[str]:
    """A column's name, or those in a template. Braces around anything quoted, as in JSON, are literal."""
    if not isinstance(task, str) or not task.strip():
        raise ConfigError('task is the name of a column, or a template such as "Translate: {text}".')
    return [name for name in placeholders(task) if re.fullmatch(r"\s*[^\s\"'][^\"]*", name)] or [task]


def _read(path: Path, wanted: Collection[str]) -> list[Record]:
    data, source, kind = read_bytes(path, MAX_BYTES), str(path), path.suffix.lower()
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):  # not by its name: many an .xls is text
        return read_workbook(data, source, wanted)
    text = _decoded(data, source)
    if "\0" in text:
        raise ConfigError(f"{source} is not text. Save it as CSV, TSV, JSON, JSON Lines or xlsx.")
    if opening := re.match(r"\s*```\w*\n", text):  # copied from a chat; its lines keep their numbers
        text = "\n" * opening[0].count("\n") + text[opening.end() :].rstrip().removesuffix("```")
    if kind in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)?\{\s*"', text[:1000]):
        items, lines = _json(text, source)
        return _objects(items, source, lines)
    return read_delimited(text, source, wanted, tabs=kind in (".tsv", ".tab"))


def _decoded(data: bytes, source: str) -> str:
    try:
        return decode_text(data, source)
    except ConfigError:
        text = data.decode("cp1252", "replace")
        # Western text has few accents in a row. Many are another script, and the rest is UTF-8 in part.
        if re.search("[\xc0-\xff]{4}|\ufffd|\0|[\xc2\xc3][\xa0-\xbf]|\xe2\u20ac", text):
            raise
    logging.getLogger("coterie").warning("%s is not UTF-8, so it is read as Windows-1252.", source)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _json(text: str, source: str) -> tuple[Any, list[int]]:
    """One list of objects, perhaps within an object of its own, or one after another and their lines."""
    values: list[Any] = []
    lines, start = [1], 0
    decoder, blank = json.JSONDecoder(object_pairs_hook=partial(_keyed, source)), re.compile(r"[\s\ufeff]*")
    position = blank.match(text).end()  # type: ignore[union-attr]
    while position < len(text) and len(values) <= MAX_ROWS:
        lines.append(lines[-1] + text.count("\n", start, position))
        start = position
        try:
            value, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            line = getattr(error, "lineno", text.count("\n", 0, position) + 1)
            at = getattr(error, "pos", position)
            spare = text[at:].startswith((",", "]", "}", "/", "#"))
            hint = " Remove any comment or spare comma." if spare else ""
            raise ConfigError(
                f"{source}:{line}: this is not JSON: {getattr(error, 'msg', error)}.{hint}"
            ) from None
        values.append(value)
        position = blank.match(text, position).end()  # type: ignore[union-attr]
    if len(values) == 1 and isinstance(values[0], dict) and source.lower().endswith(".json"):
        lists = [
            each
            for each in values[0].values()
            if isinstance(each, list) and each and isinstance(each[0], dict)
        ]
        sizes = {len(each) if isinstance(each, list | dict) else 0 for each in values[0].values()}
        if not lists and len(sizes) == 1 and max(sizes) > 1:
            raise ConfigError(
                f'{source} is not a list of rows. Write it as [{{"task": ...}}, ...], as pandas does with '
                'orient="records".'
            )
        return lists[0] if len(lists) == 1 else values, []
    return (values[0], []) if len(values) == 1 and isinstance(values[0], list) else (values, lines[1:])


def _keyed(source: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Left to itself, the parser keeps the last value of a doubled key and drops the others."""
    found = dict(pairs)
    if len(found) == len(pairs):
        return found
    for key, value in pairs:
        if value is not found[key] and value != found[key]:
            raise ConfigError(
                f"{source}: one object gives {key!r:.40} as both {value!r:.40} and {found[key]!r:.40}. "
                "Remove or rename one."
            )
    return found


def _objects(items: Any, source: str, lines: Sequence[int] = ()) -> list[Record]:
    if isinstance(items, Mapping) or not isinstance(items, Iterable):
        raise ConfigError("data is a file's path, or a list of rows that each map columns to values.")
    rows = []
    for number, item in zip(lines or range(1, MAX_ROWS + 2), items, strict=False):
        if not isinstance(item, Mapping):
            raise ConfigError(
                f'{source}: row {number} is {item!r:.40}, and not an object such as {{"task": ...}}.'
            )
        try:
            rows += [(number, to_jsonable(dict(item)))] if item else []
        except ValueError as error:
            raise ConfigError(f"{source}: row {number} cannot be recorded as JSON: {error}.") from None
    return rows
