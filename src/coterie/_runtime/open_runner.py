"""`OpenRunner`: what a `Runner` has while it is open, and how it closes with calls under way."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Self, TypeVar

from coterie._executors.pause import Drain, StopReason
from coterie._foundation.blocking import DRAIN_TIMEOUT
from coterie._foundation.errors import ConfigError
from coterie._runtime.engine import Engine, refuse_in_team_code
from coterie._runtime.observers import Observers, OnEvent, check_observer
from coterie._runtime.request import HostOptions, RunRequest
from coterie._runtime.result import make_run
from coterie._types.record import RunRecord
from coterie._types.run import Run

T = TypeVar("T")

Drive = Callable[[HostOptions], Awaitable[Run[Any]]]
"""Starts or resumes a run through the engine, with the options that it is given."""


class OpenRunner:
    """An engine, its observers and the calls that are using it. Use it once, with `async with`.

    Each call has a task of its own, so that closing can stop it without cancelling the caller's task.
    """

    # These are set on opening.
    observers: Observers
    _loop: asyncio.AbstractEventLoop

    def __init__(self, engine: Engine, *, on_event: OnEvent | None) -> None:
        self.engine = engine
        self._on_event = on_event
        self._draining = Drain(StopReason.CLOSED)
        self._runs: set[asyncio.Task[Any]] = set()
        self._other_calls: set[asyncio.Task[Any]] = set()
        self._is_open = False

    async def __aenter__(self) -> Self:
        await self.engine.__aenter__()
        self._loop = asyncio.get_running_loop()
        self.observers = Observers(self._on_event)
        self._is_open = True
        return self

    async def __aexit__(self, *exception: object) -> None:
        try:
            try:
                await self._suspend_runs()
            finally:
                await self.observers.aclose()  # They may still read runs meanwhile.
        finally:
            self._is_open = False
            try:
                await _wait_for(self._other_calls)
            finally:
                await self.engine.__aexit__(*exception)

    async def run(self, request: RunRequest, host: HostOptions, on_event: OnEvent | None = None) -> Run[Any]:
        """Start the requested run, or continue it, and return it when it stops."""
        return await self.drive(lambda host: self.engine.run(request, host), host, on_event)

    async def drive(self, drive: Drive, host: HostOptions, on_event: OnEvent | None = None) -> Run[Any]:
        """Return a run when it stops. If the runner closes first, return the run as it then stands."""
        self._check_usable()
        if self._draining.is_set():
            raise ConfigError("This Runner is closing, and takes no more runs.")
        check_observer(on_event)
        feed = self.observers.feed(on_event)
        host = host._replace(on_stored=feed, draining=self._draining)

        async def drive_until_closed() -> Run[Any]:
            try:
                return await drive(host)
            except asyncio.CancelledError as cancellation:
                if cancellation.args != (StopReason.CLOSED,):
                    raise
            return await self._as_stored(feed.run_id)

        return await self._in_own_task(drive_until_closed, self._runs)

    async def call(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do anything else with the engine. Closing waits for it."""
        self._check_usable()
        return await self._in_own_task(work, self._other_calls)

    def _check_usable(self) -> None:
        refuse_in_team_code()
        if not self._is_open:
            raise ConfigError("This Runner has been closed.")
        if asyncio.get_running_loop() is not self._loop:
            raise ConfigError(
                "This Runner was opened on another event loop. From another thread, pass the call to "
                "`asyncio.run_coroutine_threadsafe` with that loop."
            )

    async def _in_own_task(self, work: Callable[[], Awaitable[T]], tasks: set[asyncio.Task[Any]]) -> T:
        async def main() -> T:
            return await work()

        task = asyncio.create_task(main())
        tasks.add(task)
        task.add_done_callback(tasks.discard)
        return await task  # Cancelling the caller cancels the task, and waits for it.

    async def _as_stored(self, id: str | None) -> Run[Any]:
        events = await self.engine.store.read(id) if id else []
        if not events:
            raise ConfigError("The Runner was closed before the run was started or continued.")
        return make_run(RunRecord(events))

    async def _suspend_runs(self) -> None:
        """Let the model calls and steps under way end, so that they are recorded, and pause their runs."""
        self._draining.set()
        if not self._runs:
            return
        try:
            # A cluster's runs go on without this process, so there is nothing to wait for.
            await asyncio.wait(self._runs, timeout=0 if self.engine.is_remote else DRAIN_TIMEOUT)
        finally:
            for task in self._runs:
                if not task.cancelling():  # A second cancellation would interrupt the record of the first.
                    task.cancel(StopReason.CLOSED)
            await _wait_for(self._runs)


async def _wait_for(tasks: set[asyncio.Task[Any]]) -> None:
    if tasks:
        await asyncio.wait(tasks)
