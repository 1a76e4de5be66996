"""The SQLite store: one thread does its work, and appends that arrive together share one commit."""

from __future__ import annotations

import asyncio
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar

from ..errors import ConfigError, StoreError
from ..events import Event
from .database import Database
from .locks import Locks
from .memories import Memories
from .protocol import Batch, Lease, Letter, Listing

T = TypeVar("T")

LOOK_EVERY = 0.2  # seconds between looks for letters


class _Append(NamedTuple):
    loop: asyncio.AbstractEventLoop
    lease: Lease
    batch: Batch
    done: Callable[[StoreError | None], None]


class SQLiteStore:
    def __init__(self, path: Path | None) -> None:
        self.name = str(path or ":memory:")
        self._path = path
        self._database = Database(path)
        self._memories = Memories(self._database)
        self._jobs: SimpleQueue[_Append | Callable[[], None] | None] = SimpleQueue()
        self._listeners: dict[str, tuple[asyncio.AbstractEventLoop, Callable[[Letter], None]]] = {}
        self._last_letter = 0
        self._next_look = 0.0
        self._thread = threading.Thread(target=self._serve, name="coterie-store", daemon=True)
        self._thread.start()

    async def create(self, id: str, team: str, task: str, first: Batch) -> Lease | None:
        return await self._lease(self._submit(self._database.create, id, team, task, first))

    async def acquire(self, id: str) -> Lease:
        return await self._lease(self._submit(self._database.acquire, id))

    def append(self, lease: Lease, batch: Batch, done: Callable[[StoreError | None], None]) -> None:
        self._jobs.put(_Append(asyncio.get_running_loop(), lease, batch, done))

    async def release(self, lease: Lease) -> None:
        self._listeners.pop(lease.id, None)
        await self._submit(self._database.release, lease)

    async def post(self, id: str, letter: Letter) -> bool:
        return await self._submit(self._database.post, id, letter)

    async def letters(self, id: str) -> list[Letter]:
        return [letter for _, letter in await self._submit(self._database.letters, id)]

    def listen(self, lease: Lease, on_letter: Callable[[Letter], None]) -> None:
        self._listeners[lease.id] = asyncio.get_running_loop(), on_letter

    async def remove(self, ids: Sequence[str]) -> None:
        await self._submit(self._database.remove, ids)

    async def read(self, id: str, start: int = 0, stop: int | None = None) -> list[Event]:
        return await self._submit(self._database.read, id, start, stop)

    async def runs(
        self, *, prefix: str = "", limit: int, skip: int = 0, words: Sequence[str] = (), status: str = ""
    ) -> list[Listing]:
        return await self._submit(self._database.runs, prefix, limit, skip, words, status)

    async def answered(self) -> list[str]:
        letters = await self._submit(self._database.letters, None)
        return [*dict.fromkeys(id for id, letter in letters if letter.question)]

    async def memories(self, work: Callable[[Memories], T]) -> T:
        return await self._submit(work, self._memories)

    @contextmanager
    def exclusive(self, what: str) -> Iterator[None]:
        with ExitStack() as held:
            try:
                held.enter_context(Locks(self._path).exclusive(what))
            except TimeoutError:
                raise StoreError(f"{what} is being run right now. Wait for it to end.") from None
            except OSError as error:
                raise self._explain(error) from None
            yield

    def close_without_a_loop(self) -> None:
        def job() -> None:
            with suppress(StoreError, OSError, sqlite3.Error):
                self._database.close()

        self._jobs.put(job)
        self._jobs.put(None)
        if threading.current_thread() is not self._thread:  # the garbage collector runs on any
            self._thread.join(2)

    async def close(self) -> None:
        closed = self._submit(self._database.close)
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

    def _submit(self, work: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        def job() -> None:
            try:
                settle = partial(future.set_result, work(*args))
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
            self._next_look = time.monotonic() + LOOK_EVERY / 2
            with suppress(sqlite3.Error, ValueError):  # the next append will report a broken store
                for id, letter in self._database.letters(None, self._last_letter):
                    self._last_letter = letter.number
                    if listener := self._listeners.get(id):
                        _call_back(*listener, letter)

    def _commit(self, appends: list[_Append]) -> None:
        try:
            with self._database.transaction():
                errors = [self._database.append(each.lease, each.batch) for each in appends]
        except Exception as error:
            errors = [self._explain(error) for _ in appends]
        for each, outcome in zip(appends, errors, strict=True):
            _call_back(each.loop, each.done, outcome)

    def _explain(self, error: Exception) -> StoreError:
        if isinstance(error, StoreError):
            return error
        cause = error.strerror or error if isinstance(error, OSError) else error
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        hint = " Check that the disk has room." if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR) else ""
        return StoreError(f"Cannot use the store {self.name}: {cause}.{hint}")


def _call_back(loop: asyncio.AbstractEventLoop, callback: Callable[..., Any], *args: Any) -> None:
    with suppress(RuntimeError):  # its loop has closed, so nobody is waiting
        loop.call_soon_threadsafe(callback, *args)
