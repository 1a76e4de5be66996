"""Turning other libraries' values, such as arrays, tables and database rows, into Python's own.

They are recognised by their attributes and the names of their classes, so that no library is imported.
"""

from __future__ import annotations

import numbers
import os
import re
import struct
from collections.abc import Iterable, Iterator, Mapping, MappingView, Sequence, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from itertools import islice
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json

from coterie._foundation.errors import message_of
from coterie._foundation.json_trees import is_plain_json
from coterie._foundation.jsonvalue import encode_json, fix_surrogates, to_jsonable

_MAX_LAZY_ITEMS = 1_000_000  # An iterator may never end.
_MISSING_VALUE_CLASSES = ("NaTType", "NAType")
_ROW_CLASSES = ("Row", "Record")
# NumPy, pandas, PyTorch, Polars and Arrow have these names for floats, by their codes in `struct`.
_FLOAT_TYPES = {"e": r"\b(float16|halffloat)\b", "f": r"\b(float32|float)\b", "d": r"\b(float64|double)\b"}
# With its trailing zeros dropped, a float that is rounded to the first of these digits has any shorter form.
_DIGITS_TO_TRY = {"e": range(3, 6), "f": range(6, 10)}


def for_a_model(value: Any) -> Any:
    """Return a tool's result as JSON. Binary data is only described, and a secret stays hidden.

    Raises:
        ValueError: If a part of it has no such form. The message is a clause that says why.
    """
    if is_plain_json(value):
        with suppress(ValueError):  # A text within it may need mending.
            return from_json(encode_json(value))
    try:
        return to_jsonable(_readable(value))
    except RecursionError:
        raise ValueError("it holds itself, or is nested too deeply") from None


def lost_result_text(error: Exception) -> str:
    """Return what a model is told in place of a result for which `for_a_model` raised this error."""
    return (
        "The tool ran to its end, so do not call it again for that. Only its result was lost, "
        f"since it cannot be recorded as JSON: {fix_surrogates(message_of(error))}."
    )


def with_plain_numbers(value: Any) -> Any:
    """Return a value with Python's numbers in place of NumPy's, also within its lists, tuples and dicts."""
    if type(value) in (list, tuple):
        return type(value)(map(with_plain_numbers, value))
    if type(value) is dict:
        return {with_plain_numbers(key): with_plain_numbers(item) for key, item in value.items()}
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0 and value.dtype.kind in "biuf":
        return value.item()
    return value


def _readable(value: Any) -> Any:
    if value is None or type(value) in (int, float, bool) or isinstance(value, Enum):
        return value
    if isinstance(value, str):
        return value if value.isascii() else fix_surrogates(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return _as_text(bytes(value))
    if isinstance(value, Mapping):
        return _as_object(value.items())
    if isinstance(value, list | tuple):
        return [_readable(item) for item in value]
    if isinstance(value, Set) and not isinstance(value, MappingView):
        return sorted((to_jsonable(_readable(item)) for item in value), key=encode_json)
    # pandas' missing time is a `datetime`, which pydantic would write as the year 1.
    if type(value).__name__ in _MISSING_VALUE_CLASSES:
        return None
    with suppress(ValueError):
        return to_jsonable(value)
    plain = _one_step_plainer(value)
    return value if plain is value else _readable(plain)


def _one_step_plainer(value: Any) -> Any:
    """Return the built-in value that an object stands for, or else the object. Its parts may be foreign."""
    cls = type(value)
    if isinstance(value, BaseModel):
        return value.model_dump(warnings=False)
    if is_dataclass(cls):
        return {field.name: getattr(value, field.name) for field in fields(cls) if field.repr}
    if hasattr(cls, "__attrs_attrs__"):
        return {field.name: getattr(value, field.name) for field in cls.__attrs_attrs__ if field.repr}
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if cls.__name__ == "CompletedProcess":  # Its command is left out, since that may hold a password.
        return {"returncode": value.returncode, "stdout": value.stdout, "stderr": value.stderr}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if cls.__name__ in _ROW_CLASSES:
        return _from_row(value)
    if hasattr(cls, "reset_index"):
        return _from_pandas(value)
    if hasattr(cls, "tolist"):
        return _from_array(value)
    for method in ("to_dicts", "to_pylist", "to_list"):  # These are of Polars and Arrow.
        if hasattr(cls, method):
            return _from_columns(value, getattr(value, method)())
    if isinstance(value, Iterator | Sequence | MappingView):
        items = list(islice(value, _MAX_LAZY_ITEMS + 1))  # type: ignore[arg-type]
        if len(items) > _MAX_LAZY_ITEMS:
            raise ValueError(f"it holds a {cls.__name__} of more than {_MAX_LAZY_ITEMS:,} items")
        return items
    return str(value) if _is_all_in_its_text(value) else value


def _is_all_in_its_text(value: Any) -> bool:
    """That is so of a small value such as MongoDB's ObjectId, and seldom of an object with attributes."""
    cls = type(value)
    if isinstance(value, BaseException) or cls.__name__.endswith(("Period", "Dtype")):
        return True
    has_own_text = any("__str__" in vars(base) for base in cls.__mro__[:-1])
    return has_own_text and not hasattr(value, "__dict__")


def _from_row(row: Any) -> Any:
    """The rows of SQLAlchemy, pyodbc, sqlite3 and asyncpg each name their columns in a way of their own."""
    if hasattr(row, "_fields"):
        return _as_object(zip(row._fields, row, strict=True))
    if hasattr(row, "cursor_description"):
        return _as_object(zip([column[0] for column in row.cursor_description], row, strict=True))
    if hasattr(row, "items"):
        return _as_object(row.items())
    if hasattr(row, "keys"):
        return _as_object(zip(row.keys(), row, strict=True))
    return row


def _from_pandas(table: Any) -> Any:
    """Return a DataFrame as a list of rows, and a Series as a list or a dict. A telling index is kept."""
    only_counts = table.index.names == [None] and list(table.index) == list(range(len(table)))
    if table.ndim == 1:
        values = _without_false_digits(list(table), table.dtype)
        labels = _without_false_digits(list(table.index), table.index.dtype)
        return values if only_counts else _as_object(zip(labels, values, strict=True))
    if not only_counts:
        table = table.reset_index(allow_duplicates=True)
    columns = [_without_false_digits(list(column), column.dtype) for _, column in table.items()]
    return [_as_object(zip(table.columns, row, strict=True)) for row in zip(*columns, strict=True)]


def _from_columns(table: Any, items: list[Any]) -> Any:
    """Return the items of a column of Polars or Arrow, or the rows of a table of theirs."""
    schema = getattr(table, "schema", None)
    types: Iterable[tuple[str, Any]]
    if hasattr(table, "to_dicts") and isinstance(schema, Mapping):
        types = schema.items()
    elif hasattr(table, "to_pylist") and hasattr(schema, "types"):
        types = zip(table.schema.names, table.schema.types, strict=True)
    else:
        return _without_false_digits(items, _type_of_items(table))
    for name, item_type in types:
        column = _without_false_digits([row[name] for row in items], item_type)
        for row, item in zip(items, column, strict=True):
            row[name] = item
    return items


def _from_array(array: Any) -> Any:
    """Return an array or a number of NumPy's, or of a library like it, as lists and Python's numbers."""
    dtype = getattr(array, "dtype", None)
    if getattr(dtype, "kind", "") in ("M", "m"):  # `tolist` gives a time in nanoseconds as a bare number.
        return list(array) if array.ndim else str(array)
    names = getattr(dtype, "names", None)
    if names:
        return list(array) if array.ndim else {name: array[name] for name in names}
    if isinstance(array, numbers.Real) and not isinstance(array, numbers.Integral):
        return float(str(array))  # Going by its text keeps a 32-bit 0.1 from becoming 0.10000000149.
    return _without_false_digits(array.tolist(), _type_of_items(array))


def _type_of_items(array: Any) -> Any:
    if getattr(array, "typecode", None) == "f":  # It is an `array.array`.
        return "float32"
    return getattr(array, "dtype", getattr(array, "type", None))


def _without_false_digits(items: Any, item_type: Any) -> Any:
    """Return floats of 16 or 32 bits, in lists to any depth, without the digits that widening gave them."""
    codes = [code for code, name in _FLOAT_TYPES.items() if re.search(name, str(item_type).lower())]
    return _shortened(items, codes[0]) if codes in (["e"], ["f"]) else items


def _shortened(value: Any, code: str) -> Any:
    if isinstance(value, list):
        return [_shortened(item, code) for item in value]
    if isinstance(value, float):
        for digits in _DIGITS_TO_TRY[code]:
            rounded = float(f"{value:.{digits}g}")
            with suppress(OverflowError):
                if struct.unpack(code, struct.pack(code, rounded)) == (value,):
                    return rounded
    return value


def _as_object(pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    """Return keys and values as a dict. A repeated key, as a join gives, gets a number."""
    members: dict[str, Any] = {}
    repeats: dict[str, int] = {}
    for key, item in pairs:
        name = text = _key_as_text(key)
        while name in members:
            repeats[text] = repeats.get(text, 1) + 1
            name = f"{text} ({repeats[text]})"
        members[name] = _readable(item)
    return members


def _key_as_text(key: Any) -> str:
    plain = to_jsonable(_readable(key))
    if isinstance(plain, str):
        return plain
    if isinstance(plain, list):
        return ",".join(map(_key_as_text, plain))
    return "None" if plain is None else encode_json(plain).decode()


def _as_text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return f"[{len(data):,} bytes that are not UTF-8 text]"
