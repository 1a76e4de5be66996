"""`OpenRunner`: what a `Runner` has while it is open, and how it closes with calls under way."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple, Self, TypeVar

from coterie._executors.pause import Drain
from coterie._foundation.blocking import DRAIN_TIMEOUT
from coterie._foundation.cancellation import cancelling_once, uninterrupted
from coterie._foundation.errors import ConfigError
from coterie._runtime.engine import Engine, refuse_in_team_code
from coterie._runtime.observers import Observers, OnEvent, check_observer
from coterie._runtime.request import HostOptions, RunRequest
from coterie._runtime.result import make_run
from coterie._types.record import RunRecord
from coterie._types.run import Run
from coterie._types.stop_reason import StopReason

T = TypeVar("T")

Drive = Callable[[HostOptions], Awaitable[Run[Any]]]
"""Starts or resumes a run through the engine, with the options that it is given."""

# The drains of the runs within whose steps the present code runs. A drain stands for its run here.
_enclosing_runs: ContextVar[tuple[Drain, ...]] = ContextVar("coterie_enclosing_runs", default=())


class _RunUnderWay(NamedTuple):
    """The task that drives a run, and the drains of the runs within whose steps it was started."""

    task: asyncio.Task[Any]
    enclosing: tuple[Drain, ...]


class OpenRunner:
    """An engine, its observers and the calls that are using it. Use it once, with `async with`.

    Each call has a task of its own, so that closing can stop it without cancelling the caller's task.

    A run that a step starts is part of that step. Closing leaves it alone for as long as the step's own run
    goes on, since the step would otherwise record a paused run as its result.
    """

    # These are set on opening.
    observers: Observers
    _loop: asyncio.AbstractEventLoop

    def __init__(self, engine: Engine, *, on_event: OnEvent | None) -> None:
        self.engine = engine
        self._on_event = on_event
        self._runs: dict[Drain, _RunUnderWay] = {}
        self._other_calls: set[asyncio.Task[Any]] = set()
        self._is_open = False
        self._is_closing = False

    async def __aenter__(self) -> Self:
        await self.engine.__aenter__()
        self._loop = asyncio.get_running_loop()
        self.observers = Observers(self._on_event)
        self._is_open = True
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._is_closing = True
        try:
            await self._pause_runs()
        finally:
            await uninterrupted(self._close())  # A cancellation only ends the time of grace.

    async def run(self, request: RunRequest, host: HostOptions, on_event: OnEvent | None = None) -> Run[Any]:
        """Start the requested run, or continue it, and return it when it stops."""
        return await self.drive(lambda host: self.engine.run(request, host), host, on_event)

    async def drive(self, drive: Drive, host: HostOptions, on_event: OnEvent | None = None) -> Run[Any]:
        """Return a run when it stops. If the runner closes first, return the run as it then stands."""
        self._check_usable()
        enclosing = _enclosing_runs.get()
        if self._is_closing and not self._is_any_under_way(enclosing):
            raise ConfigError("This Runner is closing, and takes no more runs.")
        check_observer(on_event)
        feed = self.observers.feed(on_event)
        drain = Drain(StopReason.CLOSED)
        host = host._replace(on_stored=feed, draining=drain)

        async def drive_until_closed() -> Run[Any]:
            _enclosing_runs.set((*enclosing, drain))
            try:
                return await drive(host)
            except asyncio.CancelledError as cancellation:
                if cancellation.args != (StopReason.CLOSED,):
                    raise
            return await self._as_stored(feed.run_id)

        task = asyncio.create_task(drive_until_closed())
        self._runs[drain] = _RunUnderWay(task, enclosing)
        task.add_done_callback(lambda _: self._runs.pop(drain))
        return await cancelling_once(task)

    async def call(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do anything else with the engine. Closing waits for it."""
        self._check_usable()

        async def main() -> T:
            return await work()

        task = asyncio.create_task(main())
        self._other_calls.add(task)
        task.add_done_callback(self._other_calls.discard)
        return await cancelling_once(task)

    def _check_usable(self) -> None:
        refuse_in_team_code()
        if not self._is_open:
            raise ConfigError("This Runner has been closed.")
        if asyncio.get_running_loop() is not self._loop:
            raise ConfigError(
                "This Runner was opened on another event loop. From another thread, pass the call to "
                "`asyncio.run_coroutine_threadsafe` with that loop."
            )

    async def _as_stored(self, id: str | None) -> Run[Any]:
        events = await self.engine.store.read(id) if id else []
        if not events:
            raise ConfigError("The Runner was closed before the run was started or continued.")
        return make_run(RunRecord(events))

    # Closing.

    async def _pause_runs(self) -> None:
        """Let the model calls and steps under way end, so that they are recorded, and pause their runs."""
        # A cluster's runs go on without this process, so there is nothing to wait for.
        grace = 0 if self.engine.is_remote else DRAIN_TIMEOUT
        with suppress(TimeoutError):
            async with asyncio.timeout(grace):
                await self._stop_runs(lambda drain, task: drain.set())

    async def _close(self) -> None:
        try:
            try:
                await self._stop_runs(_cut_short)
            finally:
                await self.observers.aclose()  # They may still read runs meanwhile.
        finally:
            self._is_open = False
            try:
                if self._other_calls:
                    await asyncio.wait(self._other_calls)
            finally:
                await self.engine.__aexit__()

    async def _stop_runs(self, stop: Callable[[Drain, asyncio.Task[Any]], None]) -> None:
        """Stop the outermost runs, then any that their steps have left behind, and wait for them all."""
        one_has_ended = asyncio.Event()
        stopped: set[Drain] = set()
        while self._runs:
            for drain, run in self._runs.items():
                if drain not in stopped and not self._is_any_under_way(run.enclosing):
                    stopped.add(drain)
                    stop(drain, run.task)
                    run.task.add_done_callback(lambda _: one_has_ended.set())
            await one_has_ended.wait()
            one_has_ended.clear()

    def _is_any_under_way(self, runs: tuple[Drain, ...]) -> bool:
        return any(drain in self._runs for drain in runs)


def _cut_short(drain: Drain, task: asyncio.Task[Any]) -> None:
    if not task.cancelling():  # Its caller has cancelled it, and that is the reason to record.
        task.cancel(StopReason.CLOSED)
