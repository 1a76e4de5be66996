"""Handing a run to the workers, and following it in the store."""

from __future__ import annotations

import asyncio
import logging
import time
from contextlib import closing, suppress
from copy import copy
from typing import TYPE_CHECKING, Any

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.service import RPCError

from coterie._cluster.temporal import poke, queue_of
from coterie._cluster.versions import version_of
from coterie._foundation.errors import ConfigError, CoterieError, Diverged, StoreError
from coterie._providers.registry import model_from_json, model_to_json
from coterie._runtime.casting import Cast
from coterie._runtime.journal import Journal
from coterie._runtime.opening import first_event, latest
from coterie._runtime.order import Order
from coterie._runtime.past import blamed
from coterie._runtime.replaying import replay_events
from coterie._runtime.session import letters_of, raised
from coterie._runtime.stage import Listener
from coterie._store import Store
from coterie._team.member import Member, title_of
from coterie._types.budget import require_budget
from coterie._types.events import UNSTREAMED, Event, RunResumed, RunStarted
from coterie._types.record import RunRecord, start_of
from coterie._types.run import Run

if TYPE_CHECKING:
    from coterie._store.postgres import Postgres

LOOK_EVERY = 0.1  # seconds
_POLL = 70.0  # a worker that is there asks Temporal for work at least so often
_SLOW = 10.0


class Cluster:
    def __init__(self, client: Client, address: str, store: Store) -> None:
        self._client, self._address, self._store = client, address, store
        self._versions: dict[int, tuple[Member[Any], str]] = {}
        self._served: dict[str, float] = {}  # when each team was last seen to have a worker
        self._waiting: dict[asyncio.Future[None], tuple[str, int]] = {}
        self._watcher = asyncio.create_task(self._watch())
        self._has_started = self._has_warned = False

    async def close(self) -> None:
        self._watcher.cancel()
        await asyncio.wait([self._watcher])

    async def check(self, team: Member[Any]) -> None:
        name, deadline = title_of(team), time.monotonic() + 3
        request = DescribeTaskQueueRequest(
            namespace=self._client.namespace,
            task_queue=TaskQueue(name=queue_of(name)),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        while name not in self._served:
            try:
                found = await self._client.workflow_service.describe_task_queue(request)
            except RPCError as error:
                raise ConfigError(f"Cannot use Temporal at {self._address}: {error.message}") from None
            if any(each.last_access_time.seconds > time.time() - _POLL for each in found.pollers):
                self._served[name] = time.time()
            elif time.monotonic() > deadline:
                raise ConfigError(
                    f"No worker is listening for the team {name!r}. Start one with: coterie worker TEAM "
                    f"--temporal {self._address} --store {self._store.name}"
                )
            else:
                await asyncio.sleep(0.3)

    async def place(self, order: Order, listener: Listener | None) -> Run[Any]:
        """As `conduct`, but for where it runs. Cancelling this leaves the run going."""
        source, recipe = order.source or (order.team, [])
        if id(source) not in self._versions:
            self._versions[id(source)] = source, version_of(source)
        placed = {"team": title_of(source), "version": self._versions[id(source)][1], "recipe": recipe}
        events, known = await self._store.read(order.id) if order.id else [], 0
        if not events:
            await self.check(source)
            events = await self._begin(order, placed)
        elif await self._can_go_on(order, events):
            await self.check(source)
            known = len(events)
            await self._requeue(order, events, placed)
        else:
            return await self._result(order, events, listener)
        await self._poke(start_of(events), str(placed["team"]))
        return await self._follow(order, events[:known], listener)

    async def _begin(self, order: Order, placed: dict[str, Any]) -> list[Event]:
        started = await first_event(order, self._store)
        started.placed, order.id = placed, started.id
        cast = Cast(order.team, order.task, order.model or model_from_json(started.model), started)
        cast.check_prices(require_budget(started.budget) if started.budget else None)
        journal = Journal(self._store, Run(RunRecord([started])))
        journal.is_queued = True
        with closing(journal):
            lease = await journal.begin()
        if lease:
            await self._store.release(lease)
            return [started]
        return await self._store.read(started.id, stop=1)

    async def _can_go_on(self, order: Order, events: list[Event]) -> bool:
        """Raises `Diverged` here, where the user is, if the team has changed too much."""
        order.must_match(start_of(events))
        series = order.series
        if Run(RunRecord(events)).status == "done" or (series and series.accepts_failure(events)):
            return False
        if series and start_of(events).default_model != series.default_model:
            raise Diverged("The default model has changed, and a worker would use the recorded one.")
        if series:
            series.as_of_now(events := [*map(copy, events)])
        try:
            await replay_events(order.team, order.task, events, order.model, resuming=True)
        except Diverged:
            raise
        except CoterieError:  # its recorded failure, which is what is to be tried again
            pass
        return True

    async def _requeue(self, order: Order, events: list[Event], placed: dict[str, Any]) -> None:
        store, run, settings = self._store, Run(RunRecord(events)), latest(events)
        for letter in letters_of(order, run, events):
            await store.add_to_inbox(run.id, letter)
        budget = raised(settings.budget, order.cap)
        model = model_to_json(order.model) or (None if order.series else settings.model)
        cap = str(budget) if budget else None
        is_same = (settings.model, settings.budget) == (model, cap)
        if run.status == "running" and is_same and RunRecord(events).placement == placed:
            return
        try:
            lease = await store.acquire(run.id)
        except StoreError:
            if RunRecord(events).placement and is_same:
                return  # a worker has it
            raise
        try:
            if (newer := await store.read(run.id, len(events))) and newer[-1].type == "run_ended":
                return
            journal = Journal(store, Run(RunRecord(events + newer)), len(events + newer))
            journal.lease, journal.is_queued = lease, True
            journal.write(RunResumed(round(time.time(), 3), model, cap, blamed(events + newer), placed))
            journal.close()
            await journal.durable()
        finally:
            await store.release(lease)

    async def _poke(self, started: RunStarted, team: str) -> None:
        deadline = time.monotonic() + 60
        while True:
            try:
                return await poke(self._client, started, team)
            except RPCError as error:
                if time.monotonic() > deadline:
                    raise StoreError(
                        f"Cannot use Temporal at {self._address}: {error.message.rstrip('.')}. "
                        f"Run {started.id} is recorded, and the same command again submits it."
                    ) from None
            await asyncio.sleep(0.5)

    async def _follow(self, order: Order, events: list[Event], listener: Listener | None) -> Run[Any]:
        id, known = str(order.id), len(events)
        while len(events) == known or events[-1].type != "run_ended":
            grown = asyncio.get_running_loop().create_future()
            self._waiting[grown] = id, len(events)
            try:
                while (await asyncio.wait([grown], timeout=_SLOW))[1]:
                    self._wonder()
            finally:
                del self._waiting[grown]
            if not (newer := await self._store.read(id, len(events))):
                raise StoreError(f"Run {id} is no longer in {self._store.name}.")
            events += newer
            self._has_started |= len(events) > known + 1 or bool(
                known and not getattr(newer[0], "placed", None)
            )
            for event in newer if listener else ():
                if listener and event.type not in ("run_ended", *UNSTREAMED):
                    listener(event)
        return await self._result(order, events, listener)

    def _wonder(self) -> None:
        if not (self._has_started or self._has_warned):
            self._has_warned = True
            logging.getLogger("coterie").warning(
                "No worker has begun yet. They may be busy, gone or on another store."
            )

    async def _result(self, order: Order, events: list[Event], listener: Listener | None) -> Run[Any]:
        """A replay gives the output its types back, and a failure its class."""
        run, ended = Run(RunRecord(events)), events[-1]
        assert ended.type == "run_ended"
        if order.series:
            order.series.as_of_now(events)
        try:
            if ended.error and ended.error.kind == "ConfigError":
                refusal = ConfigError(ended.error.message)
                refusal.run = run
                raise refusal
            if run.status in ("done", "failed"):
                run = await replay_events(
                    order.team,
                    order.task,
                    events,
                    order.model,
                    order.series.catalog if order.series else None,
                )
        finally:
            ended.run = run
            if listener:
                listener(ended)
        return run

    async def _watch(self) -> None:
        """One query serves every run that is being followed."""
        database: Postgres = self._store.database  # type: ignore[assignment]
        while True:
            await asyncio.sleep(LOOK_EVERY)
            if waiting := dict(self._waiting):
                lengths: dict[str, int] = {}
                with suppress(StoreError):  # each follower's own read then reports it
                    lengths = await self._store.submit(database.lengths, [id for id, _ in waiting.values()])
                for grown, (id, length) in waiting.items():
                    if lengths.get(id) != length and not grown.done():
                        grown.set_result(None)
