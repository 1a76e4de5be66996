"""Recognising a recorded value after its class has gained an optional field."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from coterie._foundation.redaction import MARK, same_but_for_secrets


def same_but_for_new_defaults(value: Any, now: Any, recorded: Any) -> bool:
    """Return whether `now`, the JSON of `value`, says no more than `recorded` but for fields at a default."""
    if isinstance(now, list) and isinstance(recorded, list) and len(now) == len(recorded):
        items = value if isinstance(value, list | tuple) and len(value) == len(now) else now
        return all(map(same_but_for_new_defaults, items, now, recorded))
    if not isinstance(now, dict) or not isinstance(recorded, dict):
        return type(now) is type(recorded) and _is_same_leaf(now, recorded)

    parts, at_default = _parts_of(value)
    if not recorded.keys() <= now.keys() <= recorded.keys() | at_default:
        return False
    return all(same_but_for_new_defaults(parts.get(key), now[key], recorded[key]) for key in recorded)


def same_but_for_new_keys(now: Any, recorded: Any) -> bool:
    """Return whether some JSON has all that was recorded, and nothing more but keys in its objects."""
    if isinstance(now, list) and isinstance(recorded, list):
        return len(now) == len(recorded) and all(map(same_but_for_new_keys, now, recorded))
    if isinstance(now, dict) and isinstance(recorded, dict):
        return all(key in now and same_but_for_new_keys(now[key], part) for key, part in recorded.items())
    return _is_same_leaf(now, recorded)


def _is_same_leaf(now: Any, recorded: Any) -> bool:
    if isinstance(recorded, str) and MARK in recorded:
        return same_but_for_secrets(recorded, now)
    return bool(now == recorded)


def _parts_of(value: Any) -> tuple[Mapping[Any, Any], set[str]]:
    """Return a value's parts by name, and the names of those that are fields at their defaults."""
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        at_default = {
            name
            for name, field in fields.items()
            if name not in value.model_fields_set or getattr(value, name) == field.default
        }
        return dict(value), at_default
    if dataclasses.is_dataclass(value):
        parts = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return parts, {field.name for field in dataclasses.fields(value) if _is_default(field, parts)}
    return value if isinstance(value, Mapping) else {}, set()


def _is_default(field: dataclasses.Field[Any], parts: Mapping[str, Any]) -> bool:
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    return bool(parts[field.name] == default)
