"""Reading rows from JSON, from JSON Lines, and from a list of mappings in Python."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence, Sized
from functools import partial
from typing import Any, NamedTuple

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import to_jsonable
from coterie._foundation.references import AttachmentTable, using_attachments
from coterie._tables.grids import Record, check_row_count

_BLANKS = re.compile(r"[\s\ufeff]*")
# If the parser stops at one of these, the likely cause is a comment or a spare comma.
_STRAY_CHARACTERS = (",", "]", "}", "/", "#")


class _Documents(NamedTuple):
    """The JSON values that follow one another in a file, and the line on which each starts."""

    values: list[Any]
    lines: list[int]


def read_json(text: str, source: str, columns: Sequence[str], *, may_be_wrapped: bool) -> list[Record]:
    """Return the records of a list of objects, or of JSON Lines.

    With `may_be_wrapped`, a file of one object is taken to hold such a list, if it has one.
    """
    documents = _parse_documents(text, source)
    if len(documents.values) == 1:
        document = documents.values[0]
        if isinstance(document, list) and not _is_one_row(document, columns, may_be_lines=not may_be_wrapped):
            return read_mappings(document, source, columns)
        if isinstance(document, dict) and may_be_wrapped:
            return read_mappings(_rows_within(document, source), source, columns)
    return read_mappings(documents.values, source, columns, documents.lines)


def _is_one_row(values: list[Any], columns: Sequence[str], *, may_be_lines: bool) -> bool:
    """Return whether a file's only list is a row. A plain value cannot be a row of several columns."""
    if len(columns) < 2 or not values:
        return False
    are_plain = (not isinstance(value, list | dict) for value in values)
    return any(are_plain) if may_be_lines else all(are_plain)


def read_mappings(
    rows: Any, source: str, columns: Sequence[str], numbers: Sequence[int] = ()
) -> list[Record]:
    """Return a record for each row that is not empty, numbered by `numbers` or else from 1.

    A row is a mapping, or with `columns` a list of as many values.
    """
    if isinstance(rows, Mapping) or not isinstance(rows, Iterable):
        raise ConfigError("data is a file's path, or a list of rows that each map columns to values.")
    if isinstance(rows, Sized):
        check_row_count(len(rows), source)
    records = []
    attachments = AttachmentTable[Any]()
    for index, row in enumerate(rows):
        check_row_count(index + 1, source)
        number = numbers[index] if numbers else index + 1
        values = _named_values(row, columns, source, number)
        if not values:
            continue
        try:
            with using_attachments(attachments):
                records.append(Record(number, attachments.restore(to_jsonable(values))))
        except ValueError as error:
            raise ConfigError(f"{source}: row {number} cannot be recorded as JSON: {error}.") from None
    return records


def _named_values(row: Any, columns: Sequence[str], source: str, number: int) -> dict[str, Any]:
    if not columns:
        if isinstance(row, Mapping):
            return dict(row)
        raise ConfigError(
            f'{source}: row {number} is {row!r:.40}, and not an object such as {{"task": ...}}.'
        )
    if isinstance(row, Mapping):
        raise ConfigError(f"{source}: row {number} names its own columns, so leave out --columns.")
    values = row if isinstance(row, list | tuple) else [row]
    if len(values) != len(columns):
        count = "1 value" if len(values) == 1 else f"{len(values)} values"
        raise ConfigError(f"{source}: row {number} has {count}, and --columns has {len(columns)}.")
    return dict(zip(columns, values, strict=True))


def _parse_documents(text: str, source: str) -> _Documents:
    decoder = json.JSONDecoder(object_pairs_hook=partial(_build_object, source))
    documents = _Documents([], [])
    line = 1
    previous_start = 0
    start = _skip_blanks(text, 0)
    while start < len(text):
        check_row_count(len(documents.values) + 1, source)
        line += text.count("\n", previous_start, start)
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise _syntax_error(source, text, error.pos, error.msg) from None
        except (ValueError, RecursionError) as error:  # A number is too long, or the nesting too deep.
            raise _syntax_error(source, text, start, str(error)) from None
        documents.values.append(value)
        documents.lines.append(line)
        previous_start = start
        start = _skip_blanks(text, end)
    return documents


def _skip_blanks(text: str, position: int) -> int:
    blanks = _BLANKS.match(text, position)
    assert blanks is not None  # The pattern also matches an empty text.
    return blanks.end()


def _syntax_error(source: str, text: str, position: int, problem: str) -> ConfigError:
    line = text.count("\n", 0, position) + 1
    message = f"{source}:{line}: this is not JSON: {problem}."
    if text.startswith(_STRAY_CHARACTERS, position):
        message += " Remove any comment or spare comma."
    return ConfigError(message)


def _build_object(source: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return a JSON object, refusing a key with two values. The parser would silently keep the last."""
    result = dict(pairs)
    if len(result) == len(pairs):
        return result
    for key, value in pairs:
        last_value = result[key]
        if value is not last_value and value != last_value:
            raise ConfigError(
                f"{source}: one object gives {key!r:.40} as both {value!r:.40} and {last_value!r:.40}. "
                "Remove or rename one."
            )
    return result


def _rows_within(document: dict[str, Any], source: str) -> list[Any]:
    """Return the one list of objects that a file's top object holds, or else that object as the only row."""
    row_lists: list[list[Any]] = []
    for value in document.values():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            row_lists.append(value)
    if len(row_lists) == 1:
        return row_lists[0]
    if not row_lists and _holds_columns(document):
        raise ConfigError(
            f'{source} is not a list of rows. Write it as [{{"task": ...}}, ...], as pandas does with '
            'orient="records".'
        )
    return [document]


def _holds_columns(document: dict[str, Any]) -> bool:
    """Return whether an object looks like a table by columns: collections that all have the same size."""
    if not all(isinstance(value, list | dict) for value in document.values()):
        return False
    sizes = {len(column) for column in document.values()}
    return len(sizes) == 1 and max(sizes) > 1
