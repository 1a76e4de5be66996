"""Which files a run's workspaces hold. The run carries this, so that a chat's next turn has them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from typing_extensions import TypedDict

_PREFIX = "(workspace)/"


class CopyRecord(TypedDict):
    """A run's copy of a folder, which is "" if it began empty, with the ids of its first and latest trees."""

    folder: str
    base: str
    tree: str


def carry_path(name: str) -> str:
    return _PREFIX + name


def copies_in(carried: Mapping[str, Any]) -> dict[str, CopyRecord]:
    """Return the copies among what a run carries, by name."""
    return {path.removeprefix(_PREFIX): value for path, value in carried.items() if path.startswith(_PREFIX)}
