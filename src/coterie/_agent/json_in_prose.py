"""Finding the JSON in a reply that has other text around it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from coterie._agent.quoting import code_blocks

_OPENING_BRACKET = re.compile(r"[{\[]")
# A bracket that is followed by anything else belongs to the prose, as in "[see below" or "{braces}".
_START_OF_DATA = re.compile(r"""\{\s*(?:["'/]|[\w-]+\s*:)|\[\s*[\[{"']""")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?', re.DOTALL)
_STRING_OR_BRACKET = re.compile(rf"{_STRING.pattern}|[\[\]{{}}]", re.DOTALL)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f]")
_FENCE_OPENING = re.compile(r"(?:```|~~~)[\w-]*\s*\Z")
_FENCE_CLOSING = re.compile(r"\s*(?:```|~~~|\Z)")
_END_OF_LINE = re.compile(r"\.?[ \t\r]*+$", re.MULTILINE)
_CITATION_LABEL = re.compile(r"\b(?:source|ref|cit|see)", re.IGNORECASE)
_ONE_LINE_FENCE = re.compile(r"```(?:[\w-]+ )?([^`\n]+)```")
_LONGEST_FENCE_OPENING = 40
# This bounds the search in a reply that is nothing but brackets.
_MAX_OPENINGS = 1000


class Json(NamedTuple):
    """A JSON value in a reply."""

    data: Any
    text: str
    """It is valid JSON, and has each number as the model wrote it."""


class RepeatedKey(ValueError):
    """An object gives one key two values, and so can be read in two ways."""


def as_json(text: str) -> Json | None:
    """Return a text as JSON if that is all that it is. A string may hold raw line breaks."""
    try:
        return Json(_DECODER.decode(text), _escape_controls(text))
    except RepeatedKey:
        raise
    except (ValueError, RecursionError):
        return None


def fenced_texts(text: str) -> list[str]:
    """Return what each code fence holds."""
    held = [block.code for block in code_blocks(text)] or _ONE_LINE_FENCE.findall(text)
    return [code.strip() for code in held]


class FoundJson(NamedTuple):
    """The objects and lists of a reply, by how plainly each is set off from its prose."""

    fenced: list[Json]
    ending_a_line: list[Json]
    within_a_sentence: list[Json]


def find_json(text: str) -> FoundJson:
    everything = FoundJson([], [], [])
    for start, end, found in _values_in(text):
        before = text[max(start - _LONGEST_FENCE_OPENING, 0) : start]
        if _FENCE_OPENING.search(before) and _FENCE_CLOSING.match(text, end):
            everything.fenced.append(found)
        elif isinstance(found.data, list) and not _is_list_meant(text, start, end, found.data):
            continue
        elif _END_OF_LINE.match(text, end):
            everything.ending_a_line.append(found)
        else:
            everything.within_a_sentence.append(found)
    return everything


def _values_in(text: str) -> Iterator[tuple[int, int, Json]]:
    position = 0
    for _ in range(_MAX_OPENINGS):
        opening = _OPENING_BRACKET.search(text, position)
        if not opening:
            return
        start = opening.start()
        try:
            data, position = _DECODER.raw_decode(text, start)
        except RepeatedKey:
            raise
        except json.JSONDecodeError as error:
            position = max(start + 1, error.pos)
            if _START_OF_DATA.match(text, start):
                # What lies inside broken JSON is a fragment of an answer, and not an answer.
                position = max(_end_of_brackets(text, start), position)
        except (ValueError, RecursionError):
            return
        else:
            yield start, position, Json(data, _escape_controls(text[start:position]))
    # The rest has not been read, and may hold another answer.
    if _OPENING_BRACKET.search(text, position):
        raise ValueError("it is not JSON")


def _is_list_meant(text: str, start: int, end: int, items: list[Any]) -> bool:
    """Return whether a list in prose is data, and not a citation like [1], a check box or an index."""
    before = text[text.rfind("\n", 0, start) + 1 : start]
    follows_label = before.rstrip().endswith(":") and not _CITATION_LABEL.search(before)
    if (follows_label or not before.strip()) and _END_OF_LINE.match(text, end):
        return True
    if before[-1:].isalnum() or before.endswith(("_", "]", ")")):
        return False
    return not all(type(item) is int for item in items)


def _end_of_brackets(text: str, start: int) -> int:
    """Return the position after the bracket that closes the one at `start`, or else the end of the text."""
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text, start):
        if token[0] in ("[", "{"):
            depth += 1
        elif token[0] in ("]", "}"):
            depth -= 1
        if depth == 0:
            return token.end()
    return len(text)


def _escape_controls(text: str) -> str:
    def escape(character: re.Match[str]) -> str:
        return f"\\u{ord(character[0]):04x}"

    return _STRING.sub(lambda string: _CONTROL_CHARACTER.sub(escape, string[0]), text)


def _object_from(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        for key, value in pairs:
            if found[key] != value:
                raise RepeatedKey(f"it gives {key!r:.60} two different values")
    return found


_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_object_from)
