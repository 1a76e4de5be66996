"""`Taint`: whether untrusted text has reached the code that is running.

Untrusted text is known by its source, such as the name of the tool that fetched it. An empty source means
that there is none. Once a run has read such text, each call of a sensitive function needs approval.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(slots=True)
class Taint:
    """The taint of a run's team code, or that of one step."""

    inherited: str = ""
    """The source of untrusted text that had entered before this code began."""
    approved: bool = False
    """Whether a person approved this step, which then covers whatever it calls."""
    allowed_as_sensitive: bool = False
    """Whether this step is sensitive itself, and has been allowed to run."""
    is_paid_for: bool = False
    """Whether this step has a price, which then covers whatever it calls."""
    is_trial: bool = False
    """Whether the run is one of a comparison's, in which every sensitive call needs approval."""
    on_entry: Callable[[str], None] | None = None
    """Called when the first untrusted text enters."""
    first_source: str = ""
    """The source of the first untrusted text that this code has read."""

    @property
    def untrusted(self) -> str:
        return self.inherited or self.first_source

    def mark(self, source: str) -> None:
        """Note that text from `source` has been read."""
        if not source or self.first_source:
            return
        self.first_source = source
        if self.on_entry and not self.inherited:
            self.on_entry(source)


_taint: ContextVar[Taint | None] = ContextVar("coterie_taint", default=None)


def current_taint() -> Taint | None:
    """Return the taint of the running code, or None outside a run."""
    return _taint.get()


def set_taint(taint: Taint) -> None:
    _taint.set(taint)


def untrusted_source() -> str:
    """Return the source of any untrusted text that the running code has read."""
    taint = _taint.get()
    return taint.untrusted if taint else ""


def mark_untrusted(source: str) -> None:
    """Note that the running code has read text from `source`. Outside a run, this does nothing."""
    taint = _taint.get()
    if taint:
        taint.mark(source)
