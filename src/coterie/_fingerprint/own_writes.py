"""Telling what steps have done to a value from what anything else has, within one process.

Steps append to lists, raise counters and fill caches. So a step is not recorded with a value as it finds it,
but as it was before any step changed it. That is also how a new process will find it.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field

UNKNOWN = "unknown"
"""The original hash of a value that a step changed before it was first seen, or that could not be read.

It matches any other.
"""

# The changes to this many values are remembered.
_MAX_REMEMBERED = 10_000


@dataclass(slots=True)
class History:
    """What is known of one value that steps are using, or have changed."""

    original: str
    """Its hash before steps changed it."""
    latest: str | None
    """Its hash when the last step ended, or None if its original is not known."""
    running_steps: int = 0
    files: dict[str, str] = field(default_factory=dict)
    """The files that the code which uses it has read, each with its state. It may be a cache of those."""


_lock = threading.Lock()  # Runs in several threads share the user's values.
_histories: OrderedDict[Hashable, History] = OrderedDict()


def original_hash(keys: list[Hashable], current: str) -> str:
    """Return a value's hash from before steps changed it, or `current` if something else has since.

    `keys` holds the ways to know the value: by where it is kept, and by its identity if it can change.
    """
    with _lock:
        for key in keys:
            history = _histories.get(key)
            if history and _explains(history, current):
                return history.original
    return current


def begin_use(keys: list[Hashable], current: str) -> list[History]:
    """Note that a step which reaches a value is about to run. Return a history for each key."""
    original = original_hash(keys, current)
    histories = []
    with _lock:
        for key in keys:
            history = _histories.get(key)
            if history is None or not _explains(history, current):
                history = _histories[key] = History(original, current)
            history.running_steps += 1
            _histories.move_to_end(key)
            histories.append(history)
        while len(_histories) > _MAX_REMEMBERED:
            _histories.popitem(last=False)
    return histories


def end_use(keys: list[Hashable], histories: list[History], current: str | None) -> None:
    """Note that the step has ended, and has left the value with this hash."""
    with _lock:
        for key, history in zip(keys, histories, strict=True):
            history.running_steps -= 1
            history.latest = current
            if not history.running_steps and current == history.original:
                _histories.pop(key, None)


def _explains(history: History, current: str) -> bool:
    return history.running_steps > 0 or history.latest in (current, None)
