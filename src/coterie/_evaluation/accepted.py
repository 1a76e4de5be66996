"""An expected value that is a list: either the answers that are accepted, or one answer that is a list."""

from __future__ import annotations

import json
import re
from typing import Any

from coterie._foundation.answer_text import answer_within
from coterie._foundation.jsonvalue import as_text, to_jsonable

# A reply that ends in a list. It needs a comma, so that a citation such as "[1]" is not taken for one.
_LIST_AT_THE_END = re.compile(r"(\[[^\[\],]*,[^\[\]]*\])[\s.*`]*$")
_CODE_FENCE = re.compile(r"^`+(?:json)?|(?<!`)`+$")


def as_list(value: Any) -> list[Any] | None:
    """Return the list that a value is, or that its text spells out as a cell of a CSV file would."""
    value = answer_within(to_jsonable(value))
    if isinstance(value, str):
        value = _parse_list(value.strip())
    return value if isinstance(value, list) else None


def list_in_output(output: Any) -> list[Any] | None:
    """Return the list that an output is or ends in, or None if its answer is not a list."""
    value = answer_within(to_jsonable(output))
    if not isinstance(value, str):
        return as_list(value)
    whole = as_list(_CODE_FENCE.sub("", value.strip()))
    ending = _LIST_AT_THE_END.search(value)
    if whole is None and ending:
        return as_list(ending[1])
    return whole


def accepted_answers(expected: Any) -> list[Any]:
    """Return each answer that an expected value accepts from an output that is not a list."""
    answers = as_list(expected)
    if answers is None:
        return [expected]
    return [answer for answer in answers if answer is not None and as_text(answer).strip()]


def _parse_list(text: str) -> Any:
    if not text.startswith("[") or not text.endswith("]"):
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
