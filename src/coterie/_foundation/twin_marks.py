"""Showing a twin with its tag, so that a model or a results file can tell `Approve` from `Reject`.

A class is a twin only within some union, so the tag is remembered for each instance that came from one.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel, RootModel

_Tag = dict[str, str]  # One property, such as {"type": "Reject"}, or none.

_marks: dict[int, _Tag] = {}  # By the id of the instance, for as long as that lives.


def mark_instances(value: Any, tags: Mapping[Any, _Tag]) -> None:
    """Remember the tag of each instance within a value whose class is among the keys of `tags`."""
    if type(value) in tags and id(value) not in _marks:
        with suppress(TypeError):  # An instance with slots may allow no weak reference.
            weakref.finalize(value, _marks.pop, id(value))
            _marks[id(value)] = tags[type(value)]
    children = value if isinstance(value, list | tuple) else _children_of(value).values()
    for child in children:
        mark_instances(child, tags)


def has_marks() -> bool:
    return bool(_marks)


def with_marked_tags(value: Any, data: Any) -> Any:
    """Return `data`, which is the JSON of `value`, with the tag of each marked instance in it."""
    if not _marks:
        return data
    return with_tags(value, data, lambda instance: _marks.get(id(instance), {}))


def with_tags(value: Any, data: Any, tag_of: Callable[[Any], _Tag]) -> Any:
    """Return `data`, which is the JSON of `value`, with the tag that `tag_of` gives for each object in it."""

    def tagged(part: Any, form: Any) -> Any:
        return tag_of(part) | form if isinstance(form, dict) else form

    return rewrite_json(value, data, tagged)


def rewrite_json(value: Any, data: Any, change: Callable[[Any, Any], Any]) -> Any:
    """Return `data`, which is the JSON of `value`, after `change` has had each part of it with its JSON."""
    if isinstance(value, RootModel):
        return rewrite_json(value.root, data, change)
    if isinstance(value, list | tuple) and isinstance(data, list) and len(value) == len(data):
        return [rewrite_json(item, form, change) for item, form in zip(value, data, strict=True)]
    if not isinstance(data, dict):
        return change(value, data)
    if isinstance(value, dict) and len(value) == len(data):
        children = dict(zip(data, value.values(), strict=True))
    else:
        children = _children_of(value)
    return change(value, {key: rewrite_json(children.get(key), form, change) for key, form in data.items()})


def _children_of(value: Any) -> dict[Any, Any]:
    """Return the values in a dict, a model or a dataclass. A model's field is under its alias too."""
    if isinstance(value, dict):
        return value
    if isinstance(value, BaseModel):
        children = dict(vars(value))
        for name, field in type(value).model_fields.items():
            children[field.serialization_alias or name] = children.get(name)
        return children
    if is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in fields(value)}
    return {}
