"""Showing an enum's members by their names, where their values are not text.

`RED = auto()` has the value 1, which tells a model or a person nothing. Stores and results keep the values.
"""

from __future__ import annotations

from contextvars import ContextVar
from enum import Enum
from typing import Any

from coterie._foundation.json_trees import is_plain_json
from coterie._foundation.jsonvalue import as_shown_json, as_text
from coterie._foundation.twin_marks import rewrite_json

# A run whose defaults are those of format 1 turns this off.
prompts_name_enums: ContextVar[bool] = ContextVar("coterie_prompts_name_enums", default=True)


def is_shown_by_name(enum: type[Enum]) -> bool:
    return not all(isinstance(member.value, str) for member in enum)


def name_of_member(value: Any) -> str | None:
    """Return the name by which a value is shown, or None if it is not a member of such an enum."""
    if not isinstance(value, Enum) or not is_shown_by_name(type(value)):
        return None
    # A combination of flags is no member of its enum.
    return value.name if value.name in type(value).__members__ else None


def with_enum_names(value: Any, data: Any) -> Any:
    """Return `data`, which is the JSON of `value`, with a name in place of each such member's value."""
    return data if is_plain_json(value) else rewrite_json(value, data, _named)


def _named(value: Any, data: Any) -> Any:
    if isinstance(value, set | frozenset) and value:
        names = [name_of_member(item) or "" for item in value]
        return sorted(names) if all(names) else data
    if isinstance(value, dict) and isinstance(data, dict) and len(value) == len(data):
        keys = [name_of_member(key) or written for key, written in zip(value, data, strict=True)]
        return dict(zip(keys, data.values(), strict=True))
    return name_of_member(value) or data


def as_prompt_text(value: Any) -> str:
    """Return a value as a model is shown it."""
    if type(value) is str or not prompts_name_enums.get():
        return as_text(value)
    return as_text(with_enum_names(value, as_shown_json(value)))
