"""Reading a dispatch's task as a list of jobs."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

from coterie._patterns.failures import BadTask

_FENCED_JSON = re.compile(r"```(?:json)?\s*([\[{].*?)```", re.DOTALL)
# A bracket alone is not enough to tell, since a line of text may start with "[urgent]".
_START_OF_JSON = re.compile(r'\[\s*[\]{"\d]|\{\s*"')


def split_into_entries(task: Any) -> list[Any]:
    """Return the entries of a dispatch's task, one for each job."""
    if isinstance(task, str):
        return _parse_entries(task)
    if isinstance(task, list | tuple):
        return list(task)
    return [task]


def _parse_entries(text: str) -> list[Any]:
    """Read text as JSON, as one JSON value a line, or as one job a line. The JSON may be in a code fence."""
    fenced = _FENCED_JSON.search(text)
    if fenced:
        text = fenced[1]
    text = text.strip()
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if not _START_OF_JSON.match(text):
        return lines

    with suppress(ValueError, RecursionError):
        parsed = json.loads(text)
        return parsed if isinstance(parsed, list) else [parsed]
    with suppress(ValueError, RecursionError):
        return [json.loads(line) for line in lines]
    raise BadTask("The jobs begin like JSON, but are neither a JSON list nor one JSON value a line.")
