"""Quick work on values that are JSON already, and may be large."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import chain
from operator import is_
from typing import Any

_CONTAINERS = frozenset({list, dict})
_JSON_TYPES = _CONTAINERS | {str, int, float, bool, type(None)}
# A value that holds itself has no last level.
_MAX_PLAIN_DEPTH = 32


def is_plain_json(value: Any) -> bool:
    """Return whether a value is sure to consist of JSON's own types alone, and none of their subclasses.

    This takes a whole level at a time, which is several times quicker than a call for each part.
    """
    level = [value]
    for _ in range(_MAX_PLAIN_DEPTH):
        kinds = set(map(type, level))
        if not kinds <= _JSON_TYPES:
            return False
        if not kinds & _CONTAINERS:
            return True
        lists = {id(part): part for part in level if type(part) is list}.values()
        dicts = {id(part): part for part in level if type(part) is dict}.values()
        if not set(map(type, chain.from_iterable(dicts))) <= {str}:
            return False
        level = [*chain.from_iterable(lists), *chain.from_iterable(map(dict.values, dicts))]
    return False


def copy_json(value: Any) -> Any:
    """Return a value with new lists and dicts, which hold the same texts and numbers."""
    if type(value) is list:
        return [copy_json(item) if type(item) in _CONTAINERS else item for item in value]
    if type(value) is dict:
        return {key: copy_json(item) if type(item) in _CONTAINERS else item for key, item in value.items()}
    return value


def convert_changes(value: Any, old: Any, convert: Callable[[Any], Any]) -> Any:
    """Return what `convert` makes of a value, but with the parts of `old` where it has not changed.

    `old` is an earlier result, of which `value` may be a changed `copy_json`. So a long list that has gained
    one item costs one conversion, and its versions share their items.
    """
    if _is_copy(value, old):
        return old
    if type(value) is list and type(old) is list:
        kept = _count_copies(value, old)
        return old[:kept] + list(convert(value[kept:]))
    if type(value) is dict and type(old) is dict and all(type(key) is str and key.isascii() for key in value):
        return {key: convert_changes(item, old.get(key), convert) for key, item in value.items()}
    return convert(value)


def _is_copy(value: Any, old: Any) -> bool:
    """Equality would not do, since it takes 1 for True and for 1.0, and ignores the order of keys."""
    if value is old:
        return True
    if type(value) is not type(old) or type(old) not in _CONTAINERS or len(value) != len(old):
        return False
    if type(old) is list:
        return _count_copies(value, old) == len(old)
    return all(map(is_, value, old)) and all(map(_is_copy, value.values(), old.values()))


def _count_copies(items: list[Any], old: list[Any]) -> int:
    """Return how many items at the beginning of a list are copies of those of `old`."""
    if all(map(is_, items, old)):
        return min(len(items), len(old))
    for index, (item, old_item) in enumerate(zip(items, old, strict=False)):
        if not _is_copy(item, old_item):
            return index
    return min(len(items), len(old))


def beginning_of(value: Any, length: int) -> tuple[Any, bool]:
    """Return enough of a value to fill `length` characters of JSON, and whether that is all of it."""
    room = length
    is_whole = True

    def while_there_is_room(parts: Any) -> Iterator[Any]:
        nonlocal is_whole
        for part in parts:
            if room < 0:
                is_whole = False
                return
            yield part

    def take(part: Any) -> Any:
        nonlocal room
        room -= len(part) + 1 if isinstance(part, str) else 1
        if type(part) is list:
            return [take(item) for item in while_there_is_room(part)]
        if type(part) is dict:
            return {take(key): take(item) for key, item in while_there_is_room(part.items())}
        return part

    return take(value), is_whole
