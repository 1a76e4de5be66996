"""Paths such as `pipeline/reflect/writer#2/model#1`, which name the same work in every run of a team."""

from __future__ import annotations

from contextvars import ContextVar
from functools import lru_cache

_ESCAPES = {ord(mark): f"%{ord(mark):02X}" for mark in ("%", "/", "#", "[", "]", *map(chr, range(32)))}


class Place:
    """A member's position in its run. It hands out the paths beneath it, counted by name."""

    __slots__ = ("_counts", "_prefix", "path")

    def __init__(self, path: str = "") -> None:
        self.path = path
        self._prefix = f"{path}/" if path else ""
        self._counts: dict[str, int] = {}

    def member(self, name: str, key: str | None = None) -> Place:
        """The first member of a name has no number."""
        label = _escape(name) if key is None else f"{_escape(name)}[{_escape(key)}]"
        number = self._counts[label] = self._counts.get(label, 0) + 1
        return Place(self._prefix + label if number == 1 else f"{self._prefix}{label}#{number}")

    def effect(self, name: str) -> str:
        label = _escape(name)
        number = self._counts[label] = self._counts.get(label, 0) + 1
        return f"{self._prefix}{label}#{number}"


@lru_cache(maxsize=4096)
def _escape(name: str) -> str:
    return name.translate(_ESCAPES)


# asyncio makes timers without a `Context` at hand, so the running member's place travels with its task.
current_place: ContextVar[Place] = ContextVar("coterie_place")
