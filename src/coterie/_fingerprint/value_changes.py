"""Finding the code and the values that differ from a step's record, and naming them for a person.

Only a place that is reached both then and now is compared. Whatever makes a step reach other places is
itself a change, unless it is an object that steps made on first use.
"""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any

from coterie._fingerprint.own_writes import UNKNOWN
from coterie._fingerprint.reach import ARGUMENTS, ENVIRONMENT_PREFIX
from coterie._fingerprint.source import is_same_hash

# These parts of a place's name only say how one function wraps another.
_WRAPPING = re.compile(r"\.(func|function|method|super)\b|\[\d+\]|'")


def changed_code(depends_on: dict[str, Any], hashes: dict[str, str]) -> list[str]:
    """Return a clause for each function or class that has changed."""
    names = _changed_names(depends_on.get("code", {}), hashes)
    return [f"the code of {_WRAPPING.sub('', name)} has changed" for name in names]


def changed_values(depends_on: dict[str, Any], hashes: dict[str, str]) -> list[str]:
    """Return a clause for each value that has changed."""
    changes = []
    for name in _changed_names(depends_on.get("values", {}), hashes):
        if name == ARGUMENTS:
            changes.append("an object among its arguments has changed")
        elif name.startswith(ENVIRONMENT_PREFIX):
            changes.append(f"the environment variable {name.removeprefix(ENVIRONMENT_PREFIX)} has changed")
        else:
            changes.append(f"the value of {name} has changed")
    return changes


def _changed_names(recorded: dict[str, str], hashes: dict[str, str]) -> list[str]:
    # A name that is gone from one module and new in another has moved, or its file has been renamed.
    moved = defaultdict(list)
    for name in hashes.keys() - recorded.keys():
        moved[_without_module(name)].append(hashes[name])
    changed = []
    for name, earlier in recorded.items():
        present = [hashes[name]] if name in hashes else moved.get(_without_module(name), [UNKNOWN])
        if not any(UNKNOWN in (earlier, now) or is_same_hash(earlier, now) for now in present):
            changed.append(name.replace(":", "."))
    return changed


def _without_module(name: str) -> str:
    return name.rpartition(":")[2]
