"""The seam before every store."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from ..errors import StoreError
from ..events import Event
from ..usage import Usage
from .memories import Memories

T = TypeVar("T")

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
    taken: list[int] = field(default_factory=list)  # the letters that these events have dealt with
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


@dataclass(frozen=True, slots=True)
class Letter:
    """A request to a run from another process, since only its holder may write to its journal."""

    at: float
    question: str | None  # the id of the question that it answers; None asks the holder to cancel the run
    value: Any = None
    number: int = 0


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

    async def post(self, id: str, letter: Letter) -> bool:
        """Leave a letter for a run's holder, now or later. False if its question already has one."""

    async def letters(self, id: str) -> list[Letter]:
        """The letters that a run has not dealt with."""

    def listen(self, lease: Lease, on_letter: Callable[[Letter], None]) -> None:
        """Until release, pass each letter on, on the caller's loop, soon after it comes. Some come twice."""

    async def remove(self, ids: Sequence[str]) -> None:
        """Delete runs that no live process holds, all or none, and free the space that only they used."""

    async def read(self, id: str, start: int = 0, stop: int | None = None) -> list[Event]:
        """A run's events in order, or a slice of them; none if there is no such run."""

    async def runs(
        self, *, prefix: str = "", limit: int, skip: int = 0, words: Sequence[str] = (), status: str = ""
    ) -> list[Listing]:
        """The newest runs; or, in the order of their ids, those whose id begins with `prefix`.

        Each of `words` must be in a run's id, team or task. A `status` of "running" includes the crashed.
        """

    async def answered(self) -> list[str]:
        """The ids of the runs that have an answer which they have not dealt with."""

    async def memories(self, work: Callable[[Memories], T]) -> T:
        """Do something with the long-term memories, off the caller's loop."""

    def exclusive(self, what: str) -> AbstractContextManager[object]:
        """Keep all others from a named piece of work. Raises at once if it is under way already."""
