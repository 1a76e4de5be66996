"""What passes between a store and its users."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from coterie._foundation.usage import Usage

FORMAT_VERSION = 1


class Lease(NamedTuple):
    """The right to append to one run. Taking it again raises the epoch, which fences the old holder out."""

    id: str
    number: int
    epoch: int


@dataclass(slots=True)
class Commit:
    """Packed events that are committed together, and the state that they leave their run in."""

    rows: list[tuple[int, str, str]] = field(default_factory=list)  # position, type, JSON
    blobs: list[tuple[str, str]] = field(default_factory=list)  # hash, text
    taken: list[int] = field(default_factory=list)  # the letters that these events have dealt with
    at: float = 0.0
    status: str = "running"
    usage: Usage = field(default_factory=Usage)


class RunSummary(NamedTuple):
    """A run as a list shows it, without reading its journal."""

    id: str
    team: str
    task: str  # its beginning
    status: str  # a run's; or "queued" for a worker; or "crashed" if it is running and its process is gone
    started: float
    updated: float
    usage: Usage


class InboxMessage(NamedTuple):
    """A request to a run from another process, since only its holder may write to its journal."""

    at: float
    question: str | None  # the id of the question that it answers; None asks the holder to cancel the run
    value: Any = None
    number: int = 0
