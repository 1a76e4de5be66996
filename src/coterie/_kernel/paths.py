"""Paths such as `pipeline/reflect/writer#2/model#1`, which name the same work in every run of a team."""

from __future__ import annotations

from contextvars import ContextVar
from functools import lru_cache

# The marks that structure a path, and control characters, are percent-encoded within a name.
_RESERVED = "%/#[]" + "".join(chr(code) for code in range(32))
_ESCAPES = {ord(mark): f"%{ord(mark):02X}" for mark in _RESERVED}


class Place:
    """A member's position in its run. It hands out the paths beneath it, numbering each name in turn."""

    __slots__ = ("_counts", "_prefix", "path")

    def __init__(self, path: str = "") -> None:
        self.path = path
        self._prefix = f"{path}/" if path else ""
        self._counts: dict[str, int] = {}

    def member(self, name: str, key: str | None = None) -> Place:
        """Return the place of the next member of this name. The first of a name has no number."""
        label = escape_name(name)
        if key is not None:
            label += f"[{escape_name(key)}]"
        number = self._count(label)
        if number > 1:
            label += f"#{number}"
        return Place(self._prefix + label)

    def effect(self, name: str) -> str:
        """Return the path of the next effect of this name."""
        label = escape_name(name)
        return f"{self._prefix}{label}#{self._count(label)}"

    def _count(self, label: str) -> int:
        number = self._counts.get(label, 0) + 1
        self._counts[label] = number
        return number


@lru_cache(maxsize=4096)
def escape_name(name: str) -> str:
    """Return a name as it is written in a path."""
    return name.translate(_ESCAPES)


# asyncio makes timers with no `Context` at hand, so the running member's place travels with its task.
current_place: ContextVar[Place] = ContextVar("coterie_place")
