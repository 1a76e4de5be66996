"""Reading a tool call's arguments where a model has not written quite JSON, and writing them back as JSON.

A number with a fraction or an exponent is written back just as it was, so it keeps its type and every digit.
"""

from __future__ import annotations

import json
import re
from decimal import Decimal
from typing import Any

_FENCED = re.compile(r"```(?:json|python)?(.*)```", re.DOTALL | re.IGNORECASE)
_JSON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
# Strings are matched whole, even if they never end, so that nothing within one is changed.
_TOKEN = re.compile(
    r"""
      "(?:[^"\\]|\\.)*+"?
    | '(?P<single_quoted>(?:[^'\\]|\\.)*+)(?P<closed>')?
    | (?P<word>\w++)(?P<colon>\s*+:)?
    | (?P<last_comma>,)(?=\s*+[}\]])
    """,
    re.DOTALL | re.VERBOSE,
)
_ESCAPE_OR_QUOTE = re.compile(r'\\.|"', re.DOTALL)
_WITHIN_DOUBLE_QUOTES = {'"': '\\"', "\\'": "'"}


class WrittenNumber(Decimal):
    """A number whose text is the one that it was read from. A plain `Decimal` would make 15 of 1.5e1."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


def read_loose_json(text: str) -> Any:
    """Return the value in some JSON, or raise ValueError.

    It may be in a code fence, and may have raw line breaks in strings, single quotes, keys without quotes,
    Python's constants and trailing commas. Nothing is ever added to complete it.
    """
    fenced = _FENCED.fullmatch(text.strip())
    if fenced:
        text = fenced[1]
    try:
        return _parse(text)
    except json.JSONDecodeError as error:
        try:
            return _parse(_TOKEN.sub(_as_json_token, text))
        except json.JSONDecodeError:
            raise ValueError(f"Invalid JSON: {error}") from None


def write_json(value: Any) -> str:
    """Return a value that `read_loose_json` gave as standard JSON."""
    if isinstance(value, dict):
        members = [f"{json.dumps(key)}:{write_json(item)}" for key, item in value.items()]
        return "{" + ",".join(members) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(write_json, value)) + "]"
    if isinstance(value, Decimal):
        return str(value)
    return json.dumps(value)


def _parse(text: str) -> Any:
    return json.loads(text, strict=False, parse_float=WrittenNumber, object_pairs_hook=_as_object)


def _as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members and members[key] != value:
            raise ValueError(f"{key!r:.60} is given twice, with different values")
        members[key] = value
    return members


def _as_json_token(token: re.Match[str]) -> str:
    if token["closed"]:
        content = _ESCAPE_OR_QUOTE.sub(_within_double_quotes, token["single_quoted"])
        return f'"{content}"'
    if token["colon"]:
        return f'"{token["word"]}":'
    if token["last_comma"]:
        return ""
    return _JSON_CONSTANTS.get(token[0], token[0])


def _within_double_quotes(part: re.Match[str]) -> str:
    return _WITHIN_DOUBLE_QUOTES.get(part[0], part[0])
