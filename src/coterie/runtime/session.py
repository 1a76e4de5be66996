"""One stretch of a run in one process: from taking hold of its journal to letting go."""

from __future__ import annotations

import asyncio
import os
import secrets
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

from ..context import Context, Shared
from ..errors import CoterieError, Diverged, StoreError, TeamError
from ..events import Event, Failure, RunEnded, RunResumed, RunStarted
from ..jsonvalue import as_text, plain
from ..kernel import Ending, Kernel
from ..member import Member, Scope, name_of
from ..models import Catalog
from ..models.catalog import from_record, to_record
from ..record import Run, summarise
from ..store import Store, open_store
from ..teamfile import TeamFile
from . import divergence
from .driver import Driver
from .failure import as_coterie_error, blame
from .journal import Journal
from .order import Order
from .past import Past
from .world import Clock, Listener, World


async def conduct(order: Order, listener: Listener | None = None) -> Run[Any]:
    """Begin the run, continue it, or return it if it is done."""
    if isinstance(asyncio.get_running_loop(), Kernel):
        raise TeamError("Team code runs other members with `await ctx.run(member, task)`.")
    async with open_store(order.store) as store, AsyncExitStack() as cleanup:
        session = Session(order, store, listener, cleanup)
        events = await store.read(order.id) if order.id else []
        if not events and (run := await session.begin()):
            return run
        assert order.id
        return await session.go_on(events or await store.read(order.id))


def default_model() -> str:
    return os.environ.get("COTERIE_MODEL", "").strip() or "local"


def make_catalog(team: Member[Any], default: str) -> Catalog:
    return Catalog(default, team.models if isinstance(team, TeamFile) else {})


class Session:
    def __init__(
        self, order: Order, store: Store, listener: Listener | None, cleanup: AsyncExitStack
    ) -> None:
        self._order, self._store, self._listener, self._cleanup = order, store, listener, cleanup
        self._model = order.model

    async def begin(self) -> Run[Any] | None:
        """None if another process began a run of this id first."""
        order, clock = self._order, Clock()
        origin = (order.team.origin if isinstance(order.team, TeamFile) else {}) | order.origin
        started = RunStarted(
            at=clock(),
            id=order.id or secrets.token_hex(7),
            team=name_of(order.team),
            task=plain(order.task),
            default_model=default_model(),
            model=to_record(order.model),
            values=plain(dict(order.values or {})),
            history=order.turns,
            origin=plain(origin),
        )
        catalog = self._catalog(started, live=True)
        run: Run[Any] = Run(started)
        journal = Journal(self._store, run)
        self._cleanup.callback(journal.close)
        journal.write(started)
        title = origin.get("title", started.team)
        journal.lease = await self._store.create(run.id, title, as_text(started.task)[:100], journal.take())
        if journal.lease is None:
            return None
        self._cleanup.push_async_callback(self._release, journal)
        world = World(journal, catalog, Past(), clock, self._listener)
        world.announce(started)
        return await self._drive(run, catalog, world, [])

    async def go_on(self, events: list[Event]) -> Run[Any]:
        run = summarise(events)
        self._order.must_match(run._started)
        if self._model is None:
            self._model = from_record(
                [each.model for each in events if isinstance(each, RunStarted | RunResumed)][-1]
            )
        if run.status == "done":
            return await self.replay(run, events)
        catalog = self._catalog(run._started, live=True)
        lease = await self._store.acquire(run.id)
        events = await self._store.read(run.id)  # its last holder may have added more
        run = summarise(events)
        journal = Journal(self._store, run, len(events))
        journal.lease = lease
        self._cleanup.push_async_callback(self._release, journal)
        self._cleanup.callback(journal.close)
        if run.status == "done":
            return await self.replay(run, events)
        past, last, clock = Past(events), events[-1], Clock()
        resumed = RunResumed(clock(), to_record(self._model), last.blame if last.type == "run_ended" else [])
        past.retry(resumed.retry)
        return await self._drive(
            run, catalog, World(journal, catalog, past, clock, self._listener), [resumed]
        )

    async def replay(self, run: Run[Any], events: list[Event]) -> Run[Any]:
        """Run team code against the record alone, which gives the output its types back."""
        kernel = Kernel(run._started.at)  # type: ignore[abstract]
        driver = Driver(kernel, self._catalog(run._started, live=False), Past(events), None)
        try:
            output, error = await self._start(driver, kernel, run._started)
            if error:
                raise Diverged(f"The run was recorded as done, but now fails: {Failure.of(error)}") from error
            before, after = as_text(run._output), as_text(output)
            if before != after:
                lines = divergence.diff(before.splitlines(), after.splitlines())
                raise Diverged(f"The output differs from what was recorded.\n{lines}\n{divergence.ADVICE}")
        except CoterieError as failure:
            failure.run = run
            raise
        run._output = output
        if self._listener:
            self._listener(RunEnded(events[-1].at, run.status, plain(output), run=run))
        return run

    def _catalog(self, started: RunStarted, *, live: bool) -> Catalog:
        """Also finds what mistakes can be found before any call."""
        catalog = make_catalog(self._order.team, started.default_model)
        self._cleanup.push_async_callback(catalog.close)
        scope = Scope(started.values, self._model)
        scope.check(self._order.team)
        catalog.provider(self._model)
        for choice in scope.models if live else ():
            catalog.check(catalog.provider(choice))
        return catalog

    async def _start(self, driver: Driver, kernel: Kernel, started: RunStarted) -> Ending:
        order = self._order
        task = started.task if isinstance(order.task, str) else order.task
        shared = Shared(kernel, task, started.values, self._model, driver.remark)
        return await driver.drive(
            partial(Context(shared, kernel.root, started.history).run, order.team, task)
        )

    async def _drive(self, run: Run[Any], catalog: Catalog, world: World, opening: list[Event]) -> Run[Any]:
        kernel = Kernel(run._started.at)  # type: ignore[abstract]
        driver = Driver(kernel, catalog, world.past, world)
        driver.held = opening
        try:
            output, error = await self._start(driver, kernel, run._started)
        except asyncio.CancelledError:
            if driver.held is None or not opening:
                with suppress(StoreError):
                    await self._end(run, world, RunEnded(world.now(), "cancelled"))
            raise
        except CoterieError as stop:
            if driver.held or isinstance(stop, StoreError):
                stop.run = run
                raise
            output, error = None, stop
        if error is None:
            await self._end(run, world, RunEnded(world.now(), "done", plain(output)), output)
            return run
        failure = as_coterie_error(error)
        failure.run = run
        paths = blame(error, driver.timed_out)
        ended = RunEnded(world.now(), "failed", error=Failure.of(failure), blame=paths + driver.unheard)
        await self._end(run, world, ended)
        raise failure

    async def _end(self, run: Run[Any], world: World, ended: RunEnded, output: Any = None) -> None:
        world.journal.write(ended)
        try:
            await world.journal.durable()
        except StoreError as error:
            run.status, error.run = "running", run  # as the store has it
            raise
        run._output, ended.run = output, run
        world.announce(ended)

    async def _release(self, journal: Journal) -> None:
        assert journal.lease
        with suppress(StoreError):  # it would hide the error that ended the run
            await self._store.release(journal.lease)
