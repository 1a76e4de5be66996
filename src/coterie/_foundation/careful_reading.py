"""Correcting the cases in which pydantic reads JSON as something that its writer did not mean.

Left to itself, pydantic rounds a `Decimal` that is written as a number, takes "20240315" for a day in 1970,
knows an enum only by its values, and silently drops what an object holds under the wrong keys. This
module adds a check for each to a copy of a type's core schema. Any other input reaches pydantic untouched.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Any

from pydantic_core import core_schema, to_json

from coterie._foundation.enum_names import is_shown_by_name
from coterie._foundation.recorded import schema_nodes

Node = dict[str, Any]

_TIME_EXAMPLES = {"datetime": "2024-03-15T14:30:00Z", "date": "2024-03-15", "time": "14:30:00"}
_OBJECTS = ("model-fields", "dataclass-args", "typed-dict")

_NUMBER = re.compile(r"\s*[-+]?\d+(\.\d*)?\s*")
_COMPACT_DATE = re.compile(r"([12]\d\d\d)([01]\d)([0-3]\d)")
# Seconds or milliseconds since 1970, for the years 2001 to 2029. No date or year is written like this.
_TIMESTAMP = re.compile(r"1[0-8]\d{8}(\d{3})?(\.\d+)?")

# A tagged union chooses between these. They are blank, so that an error's location leaves them out.
_AS_WRITTEN = ""
_CORRECTED = " "

# The digits of each number in the JSON that is being read. Validators see only pydantic's floats.
_literals: ContextVar[dict[float, list[str]]] = ContextVar("coterie_literals")


def can_name_enums(schema: Any) -> bool:
    """Return whether a type can read an enum's names. A model with its own `__init__` skips our checks."""
    return not any(node.get("custom_init") for node in schema_nodes(schema))


def needs_corrections(schema: Any) -> bool:
    return any(corrected(node) is not node for node in schema_nodes(schema))


def has_exact_numbers(schema: Any) -> bool:
    return any(map(_is_exact_number, schema_nodes(schema)))


def _is_exact_number(node: Node) -> bool:
    if node["type"] == "function-plain":  # This is how pydantic 2.12 reads a `Fraction`.
        return getattr(node["function"]["function"], "__name__", "") == "fraction_validator"
    return node["type"] in ("decimal", "fraction")


def corrected(node: Node) -> Any:
    """Return a node of a core schema inside the check that it needs, or the node itself if it needs none."""
    kind = node["type"]
    if _is_exact_number(node):
        return _correct_where(node, _is_float, _digits_as_written)
    if kind in _TIME_EXAMPLES:
        return _correct_where(node, _is_number, partial(_read_digits_as_time, kind))
    if kind == "enum" and is_shown_by_name(node["cls"]):
        return _correct_where(node, partial(_may_be_name, node["cls"]), partial(_value_of_name, node["cls"]))
    if kind in _OBJECTS and node.get("extra_behavior") not in ("allow", "forbid"):
        return _refuse_lost_fields(node)
    return node


def _correct_where(node: Node, applies: Callable[[Any], bool], correct: Callable[[Any], Any]) -> Any:
    """Return a schema that passes an input through `correct` if it `applies`, and leaves any other alone."""
    inner: Any = {key: part for key, part in node.items() if key != "ref"}

    def choose(data: Any) -> str:
        return _CORRECTED if applies(data) else _AS_WRITTEN

    def correct_as_json(data: Any) -> bytes:  # A strict type reads JSON more freely than it reads Python.
        return to_json(correct(data))

    with_correction = core_schema.no_info_before_validator_function(
        correct_as_json, core_schema.json_schema(inner)
    )
    choices = {_AS_WRITTEN: inner, _CORRECTED: with_correction}
    return core_schema.tagged_union_schema(choices, choose, ref=node.get("ref"))


# Exact numbers


@contextmanager
def numbers_of(text: str) -> Iterator[None]:
    """Keep the digits of each number in some JSON while pydantic reads it."""
    literals: dict[float, list[str]] = {}

    def note(literal: str) -> None:
        literals.setdefault(float(literal), []).append(literal)

    with suppress(ValueError, RecursionError):  # Pydantic reports JSON that is not valid.
        json.loads(text, parse_float=note)
    token = _literals.set(literals)
    try:
        yield
    finally:
        _literals.reset(token)


def _is_float(data: Any) -> bool:
    return type(data) is float and data in _literals.get({})


def _digits_as_written(number: float) -> str:
    literals = _literals.get()[number]
    if len({Decimal(literal) for literal in literals}) > 1:
        raise ValueError("write this number as a string, so that all its digits are kept")
    return literals[0]


# Dates and times


def _is_number(data: Any) -> bool:
    return type(data) in (int, float, str) and bool(_NUMBER.fullmatch(str(data)))


def _read_digits_as_time(kind: str, data: Any) -> Any:
    digits = str(data).strip()
    if kind != "time":
        if _COMPACT_DATE.fullmatch(digits):
            day = _COMPACT_DATE.sub(r"\1-\2-\3", digits)
            return day if kind == "date" else f"{day}T00:00:00"
        if _TIMESTAMP.fullmatch(digits):
            return data
    raise ValueError(f"{digits:.40} can be read in several ways, so write it like {_TIME_EXAMPLES[kind]}")


# Enums


def _may_be_name(enum: type[Enum], data: Any) -> bool:
    if type(data) is not str:
        return False
    is_value = any(member.value == data for member in enum)
    return data in enum.__members__ or not is_value


def _value_of_name(enum: type[Enum], name: str) -> Any:
    if name in enum.__members__:
        return enum[name].value
    wanted = name.strip().removeprefix(f"{enum.__name__}.").casefold()
    matches = {member for known, member in enum.__members__.items() if known.casefold() == wanted}
    matches |= {member for member in enum if str(member.value) == name}
    if len(matches) == 1:
        return matches.pop().value
    with suppress(ValueError):
        return enum(name).value  # The enum may have a `_missing_` method of its own.
    raise ValueError(f"it should be one of {', '.join(enum.__members__)}")


# Objects with optional fields


def _refuse_lost_fields(node: Node) -> Any:
    """Return a schema that refuses an object whose values would be dropped, and its defaults used instead."""
    fields = node["fields"]
    if isinstance(fields, list):
        fields = {field["name"]: field for field in fields if field.get("init", True)}
    optional = [_keys_of(name, field) for name, field in fields.items() if not _is_required(field)]
    if not optional:
        return node
    keys = [key for name, field in fields.items() for key in _keys_of(name, field)]
    known = {*keys, *fields}

    def choose(data: Any) -> str | None:
        if not isinstance(data, dict) or data.keys() <= known:
            return _AS_WRITTEN
        if len(optional) == len(fields) and known.isdisjoint(data):
            return None
        unknown = {_letters_of(key) for key in data.keys() - known}
        left_out = [key for choices in optional if data.keys().isdisjoint(choices) for key in choices]
        return _AS_WRITTEN if unknown.isdisjoint(map(_letters_of, left_out)) else None

    inner: Any = {key: part for key, part in node.items() if key != "ref"}
    return core_schema.tagged_union_schema(
        {_AS_WRITTEN: inner},
        choose,
        custom_error_type="lost_fields",
        custom_error_message=f"Its keys should be spelled exactly as the fields {', '.join(keys)}",
        ref=node.get("ref"),
    )


def _letters_of(key: Any) -> str:
    return re.sub(r"[\s_-]", "", str(key)).casefold()


def _is_required(field: Node) -> bool:
    return bool(field["schema"]["type"] != "default" and field.get("required", True))


def _keys_of(name: str, field: Node) -> list[str]:
    """Return the keys under which JSON may give a field. An alias may be a path, or a choice of paths."""
    alias = field.get("validation_alias") or name
    if isinstance(alias, str):
        return [alias]
    paths = alias if isinstance(alias[0], list) else [alias]
    return [path[0] for path in paths]
