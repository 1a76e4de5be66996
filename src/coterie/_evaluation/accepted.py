"""An expected value that is a list: either the answers that are accepted, or one answer that is a list."""

from __future__ import annotations

import ast
import json
import re
import warnings
from typing import Any

from coterie._foundation.answer_text import answer_within
from coterie._foundation.jsonvalue import as_text, to_jsonable

_CODE_FENCE = re.compile(r"^`+(?:json|python)?|(?<!`)`+$")
_NUMBER = r"-?\d++(?:\.\d++)?"
_ITEM = re.compile(rf"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|{_NUMBER}""")
# NumPy writes an array without commas, and so does pandas for a cell that holds one.
_ARRAY = re.compile(rf"\[\s*(?:(?:{_ITEM.pattern})(?:\s+|(?=\])))++\]")
# Brackets, which may hold one level of others.
_BRACKETS = r"\[(?:[^\[\]]|\[[^\[\]]*+\])*+\]"
_LIST_OF_NUMBERS = rf"(?<![\w.]){_NUMBER}(?:(?:,? and |, ?){_NUMBER})+"
_ANY_LIST = re.compile(f"{_BRACKETS}|{_LIST_OF_NUMBERS}")


def as_list(value: Any) -> list[Any] | None:
    """Return the list that a value is, or that its whole text spells out as JSON, Python or NumPy would."""
    value = answer_within(to_jsonable(value))
    if isinstance(value, str):
        value = _parse_list(_CODE_FENCE.sub("", value.strip()).strip())
    return value if isinstance(value, list) else None


def accepted_answers(expected: Any) -> list[Any]:
    """Return the items of an expected list if each is right by itself, or none if only the whole is.

    Texts may be several names for one thing. Several numbers, or lists within the list, are data.
    """
    items = [item for item in as_list(expected) or () if item is not None and as_text(item).strip()]
    values = [item for item in items if not isinstance(item, str)]
    if len(values) > 1 or any(isinstance(value, list | dict) for value in values):
        return []
    return items


def lists_in_brackets(text: str) -> list[list[Any]]:
    """Return each list of several items that a text has in brackets."""
    lists = [_items_of(written) for written in re.findall(_BRACKETS, text)]
    return [items for items in lists if len(items) > 1]


def lists_in(text: str) -> list[list[Any]]:
    """Return each list that a text has in brackets, and each run of numbers such as "1, 2 and 3"."""
    return [_items_of(written) for written in _ANY_LIST.findall(text)]


def bare_list(text: str) -> list[Any] | None:
    """Return the items of a text that is one list and nothing else."""
    return _items_of(text) if _ANY_LIST.fullmatch(text) else None


def _items_of(written: str) -> list[Any]:
    items = as_list(written)
    if items is not None:
        return items
    return [item.strip() for item in re.split(",? and |,", written.strip("[]"))]


def _parse_list(text: str) -> Any:
    if not text.startswith("[") or not text.endswith("]"):
        return None
    if _ARRAY.fullmatch(text):
        text = f"[{', '.join(_ITEM.findall(text))}]"
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return _parse_python(text)


def _parse_python(text: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            return json.loads(json.dumps(ast.literal_eval(text)))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None
