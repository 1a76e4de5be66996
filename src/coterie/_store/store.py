"""`Store`: one thread does a database's work, and appends that arrive together share one commit."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar

from coterie._foundation.errors import ConfigError, StoreError
from coterie._store.database import Database
from coterie._store.memories import Memories
from coterie._store.records import Commit, InboxMessage, Lease, RunSummary
from coterie._types.events import Event

T = TypeVar("T")

LOOK_EVERY = 0.2  # seconds between looks for letters


class _Append(NamedTuple):
    loop: asyncio.AbstractEventLoop
    lease: Lease
    batch: Commit
    done: Callable[[StoreError | None], None]


class Store:
    """Every method raises `StoreError` if the database cannot do it."""

    def __init__(self, database: Database) -> None:
        self.name, self.database = database.name, database
        self._jobs: SimpleQueue[_Append | Callable[[], None] | None] = SimpleQueue()
        self._listeners: dict[
            str, tuple[Lease, asyncio.AbstractEventLoop, Callable[[InboxMessage], None]]
        ] = {}
        self._seen: set[int] = set()
        self._next_look = 0.0
        self._thread = threading.Thread(target=self._serve, name="coterie-store", daemon=True)
        self._thread.start()

    @property
    def is_shared(self) -> bool:
        """Whether processes on several hosts can use this store, as they can PostgreSQL."""
        return bool(self.database.LOCKING)

    async def create(self, id: str, team: str, task: str, first: Commit) -> Lease | None:
        """Begin a run and hold it. None if the id is taken."""
        return await self._lease(self.submit(self.database.create, id, team, task, first))

    async def acquire(self, id: str, ticket: float | None = None) -> Lease:
        """Hold a run that no live process holds. A worker's `ticket` takes it from any with an older one."""
        return await self._lease(self.submit(self.database.acquire, id, ticket))

    def append(self, lease: Lease, batch: Commit, done: Callable[[StoreError | None], None]) -> None:
        """Commit a batch durably, then call `done` on the caller's loop. Cheaper than a task for each."""
        self._jobs.put(_Append(asyncio.get_running_loop(), lease, batch, done))

    async def release(self, lease: Lease) -> None:
        if self._listeners.get(lease.id, [None])[0] == lease:
            self._listeners.pop(lease.id, None)
        await self.submit(self.database.release, lease)

    async def add_to_inbox(self, id: str, letter: InboxMessage) -> bool:
        """Leave a letter for a run's holder, now or later. False if its question already has one."""
        return await self.submit(self.database.post, id, letter)

    async def read_inbox(self, id: str) -> list[InboxMessage]:
        """Those that a run has not dealt with."""
        return [letter for _, letter in await self.submit(self.database.letters, "run = ?", id)]

    async def runs_with_answers(self) -> dict[str, int]:
        """The runs that have an answer which they have not dealt with, each with its newest's number."""
        letters = await self.submit(self.database.letters, "question IS NOT NULL")
        return {id: letter.number for id, letter in letters}

    def listen(self, lease: Lease, on_letter: Callable[[InboxMessage], None]) -> None:
        """Until release, pass each letter on, on the caller's loop, soon after it comes. Some come twice."""
        self._listeners[lease.id] = lease, asyncio.get_running_loop(), on_letter

    async def remove(self, ids: Sequence[str]) -> None:
        """Delete runs that no live process holds, all or none, and free the space that only they used."""
        await self.submit(self.database.remove, ids)

    async def read(self, id: str, start: int = 0, stop: int | None = None) -> list[Event]:
        """A run's events in order, or a slice of them; none if there is no such run."""
        return await self.submit(self.database.read, id, start, stop)

    async def list_runs(
        self, *, prefix: str = "", limit: int, skip: int = 0, words: Sequence[str] = (), status: str = ""
    ) -> list[RunSummary]:
        """The newest runs; or, in the order of their ids, those whose id begins with `prefix`.

        Each of `words` must be in a run's id, team or task. A `status` of "running" includes the crashed.
        """
        return await self.submit(self.database.runs, prefix, limit, skip, words, status)

    async def memories(self, work: Callable[[Memories], T]) -> T:
        return await self.submit(work, self.database.memories)

    @asynccontextmanager
    async def exclusive(self, what: str) -> AsyncIterator[None]:
        """Keep all others from a named piece of work. Raises at once if it is under way already."""
        held = ExitStack()

        def take() -> None:
            try:
                held.enter_context(self.database.exclusive(what))
            except TimeoutError:
                raise StoreError(f"{what} is being run right now. Wait for it to end.") from None

        try:
            await self.submit(take)
            yield
        finally:
            with suppress(StoreError):
                await self.submit(held.close)

    def close_without_a_loop(self) -> None:
        def job() -> None:
            with suppress(Exception):
                self.database.close()

        self._jobs.put(job)
        self._jobs.put(None)
        if threading.current_thread() is not self._thread:  # the garbage collector runs on any
            self._thread.join(2)

    async def close(self) -> None:
        closed = self.submit(self.database.close)
        self._jobs.put(None)
        await closed

    async def _lease(self, granted: asyncio.Future[T]) -> T:
        """A lease that is granted to a caller who has been cancelled must not stay held."""
        try:
            return await asyncio.shield(granted)
        except asyncio.CancelledError:
            with suppress(StoreError):
                if isinstance(lease := await granted, Lease):
                    await self.release(lease)
            raise

    def submit(self, work: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        """Do it on the store's thread, in its turn, even if the future is cancelled."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        def job() -> None:
            try:
                settle = partial(future.set_result, self.database.attempt(partial(work, *args)))
            except ConfigError as error:
                settle = partial(future.set_exception, error)
            except Exception as error:
                settle = partial(future.set_exception, self._explain(error))
            _call_back(future.get_loop(), lambda: future.done() or settle())

        self._jobs.put(job)
        return future

    def _serve(self) -> None:
        appends: list[_Append] = []
        while True:
            self._pass_letters()
            try:
                job = self._jobs.get(timeout=LOOK_EVERY)
            except Empty:
                continue
            if isinstance(job, _Append):
                appends.append(job)
                if not self._jobs.empty():
                    continue
            if appends:
                self._commit(appends)
                appends = []
            if job is None:
                return
            if not isinstance(job, _Append):
                job()

    def _pass_letters(self) -> None:
        """One query serves every run that this process holds."""
        if self._listeners and time.monotonic() >= self._next_look:
            with suppress(Exception):  # the next append will report a broken store
                for id, letter in self.database.fresh_letters([*self._listeners], self._seen):
                    if listener := self._listeners.get(id):
                        _call_back(*listener[1:], letter)
            self._next_look = time.monotonic() + LOOK_EVERY / 2

    def _commit(self, appends: list[_Append]) -> None:
        try:
            errors = self.database.attempt(partial(self.database.append, [each[1:3] for each in appends]))
        except Exception as error:
            errors = [self._explain(error) for _ in appends]
        for each, outcome in zip(appends, errors, strict=True):
            _call_back(each.loop, each.done, outcome)

    def _explain(self, error: Exception) -> StoreError:
        if isinstance(error, StoreError):
            return error
        return StoreError(f"Cannot use the store {self.name}: {self.database.explain(error)}")


def _call_back(loop: asyncio.AbstractEventLoop, callback: Callable[..., Any], *args: Any) -> None:
    with suppress(RuntimeError):  # its loop has closed, so nobody is waiting
        loop.call_soon_threadsafe(callback, *args)
