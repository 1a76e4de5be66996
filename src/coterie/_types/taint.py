"""Whether text from outside has reached the code that is running, and whether a person has approved it."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(slots=True)
class Taint:
    """Of a run's team code, or of one step. Untrusted text is known by its source, such as a tool's name."""

    inherited: str = ""  # what had entered before it began
    approved: bool = False
    cleared: bool = False  # it is sensitive itself, and has been allowed to run
    on_entry: Callable[[str], None] | None = None
    brought: str = ""

    @property
    def untrusted(self) -> str:
        return self.inherited or self.brought

    def admit(self, source: str) -> None:
        if source and not self.brought:
            self.brought = source
            if self.on_entry and not self.inherited:
                self.on_entry(source)


_trust: ContextVar[Taint | None] = ContextVar("coterie_trust", default=None)
current_taint, set_taint = _trust.get, _trust.set


def untrusted_source() -> str:
    """Empty if there is none, and outside of a run."""
    return trust.untrusted if (trust := current_taint()) else ""


def mark_untrusted(source: str) -> None:
    if trust := current_taint():
        trust.admit(source)
