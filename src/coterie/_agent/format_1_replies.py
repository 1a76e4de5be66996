"""How a run of format 1 reads a reply. Its replay must take each recorded reply as the run first took it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_REASONING = re.compile(r"\s*<(think|thinking)>.*?(?:</\1>|\Z)", re.DOTALL)
_CODE_FENCE = re.compile(r"```\w*\s(.*?)```", re.DOTALL)
_OPENING_BRACKET = re.compile(r"[{\[]")
_ANY_BRACKET = re.compile(r"[\[\]{}]")
_MAX_OPENINGS = 200


def answer_in(text: str) -> str:
    """Return a reply without the reasoning before it, and without space around it."""
    if "<think>" not in text:
        text = text.rpartition("</think>\n")[2]
    while reasoning := _REASONING.match(text):
        text = text[reasoning.end() :]
    stripped = text.strip()
    if "\n" not in stripped:
        return stripped
    leading_space = text[: len(text) - len(text.lstrip())]
    indentation = leading_space.rpartition("\n")[2]
    return stripped if indentation == " " else indentation + stripped


def candidates_in(text: str, *, may_be_a_word: bool) -> Iterator[Any]:
    """Yield the values that may be the answer of a reply that is not JSON alone."""
    text = text.rpartition("</think>")[2].strip()
    text = "\n".join(_CODE_FENCE.findall(text)).strip() or text
    with suppress(ValueError, RecursionError):
        yield json.loads(text)
        return
    if may_be_a_word and not _OPENING_BRACKET.search(text):
        yield text
    position = 0
    for _ in range(_MAX_OPENINGS):
        opening = _OPENING_BRACKET.search(text, position)
        if not opening:
            return
        try:
            data, position = json.JSONDecoder().raw_decode(text, opening.start())
        except json.JSONDecodeError as error:
            position = max(_end_of_brackets(text, opening.start()), error.pos)
        except (ValueError, RecursionError):
            return
        else:
            if isinstance(data, dict):
                yield data


def _end_of_brackets(text: str, start: int) -> int:
    depth = 0
    for bracket in _ANY_BRACKET.finditer(text, start):
        depth += 1 if bracket[0] in "[{" else -1
        if depth == 0:
            return bracket.end()
    return len(text)
