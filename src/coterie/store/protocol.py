"""The seam before every store."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from ..errors import StoreError
from ..events import Event
from ..usage import Usage

FORMAT_VERSION = 1


@dataclass(frozen=True, slots=True)
class Lease:
    """The right to append to one run. Taking it again raises the epoch, which fences the old holder out."""

    id: str
    number: int
    epoch: int


@dataclass(slots=True)
class Batch:
    """Packed events that are committed together, and the state that they leave their run in."""

    rows: list[tuple[int, str, str]] = field(default_factory=list)  # position, type, JSON
    blobs: list[tuple[str, str]] = field(default_factory=list)  # hash, text
    at: float = 0.0
    status: str = "running"
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True, slots=True)
class Listing:
    """A run as a list shows it, without reading its journal."""

    id: str
    team: str
    task: str  # its beginning
    status: str  # a run's, or "crashed" if it says that it is running and its process is gone
    started: float
    updated: float
    usage: Usage


class Store(Protocol):
    """Every method raises `StoreError` if the store cannot do it."""

    name: str

    async def create(self, id: str, team: str, task: str, first: Batch) -> Lease | None:
        """Begin a run and hold it. None if the id is taken."""

    async def acquire(self, id: str) -> Lease:
        """Hold a run that no live process holds."""

    def append(self, lease: Lease, batch: Batch, done: Callable[[StoreError | None], None]) -> None:
        """Commit a batch durably, then call `done` on the caller's loop. Cheaper than a task for each."""

    async def release(self, lease: Lease) -> None: ...

    async def read(self, id: str) -> list[Event]:
        """A run's events in order; none if there is no such run."""

    async def runs(self, *, prefix: str = "", limit: int) -> list[Listing]:
        """The newest runs; or, in the order of their ids, those whose id begins with `prefix`."""
