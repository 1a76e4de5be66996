"""The submitter's side of a Temporal cluster: finding workers, waking them, and watching runs grow."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.service import RPCError

from coterie._cluster import check_store
from coterie._cluster.temporal import connect, poke, queue_of
from coterie._cluster.versions import version_of
from coterie._foundation.errors import ConfigError, StoreError
from coterie._runtime import Recipe
from coterie._store import Store
from coterie._team.member import Member, title_of
from coterie._types.events import Event, RunStarted

if TYPE_CHECKING:
    from coterie._store.postgres import Postgres

LOOK_EVERY = 0.1  # seconds
_POLL = 70.0  # a worker that is there asks Temporal for work at least so often
_SLOW = 10.0


class TemporalBackend:
    def __init__(self, address: str) -> None:
        self._address = address
        self._versions: dict[int, tuple[Member[Any], str]] = {}
        self._served: dict[str, float] = {}  # when each team was last seen to have a worker
        self._waiting: dict[asyncio.Future[None], tuple[str, int]] = {}
        self._has_started = self._has_warned = False

    async def open(self, store: Store) -> None:
        check_store(store)
        await store.list_runs(limit=1)
        self._store = store
        self._client = await connect(self._address)
        self._watcher = asyncio.create_task(self._watch())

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

    def placement(self, recipe: Recipe) -> dict[str, Any]:
        source = recipe.source
        if id(source) not in self._versions:
            self._versions[id(source)] = source, version_of(source)
        return {"team": title_of(source), "version": self._versions[id(source)][1], "recipe": recipe.steps}

    async def wake_worker(self, started: RunStarted, placement: Mapping[str, Any]) -> None:
        deadline = time.monotonic() + 60
        while True:
            try:
                return await poke(self._client, started, placement["team"])
            except RPCError as error:
                if time.monotonic() > deadline:
                    raise StoreError(
                        f"Cannot use Temporal at {self._address}: {error.message.rstrip('.')}. "
                        f"Run {started.id} is recorded, and the same command again submits it."
                    ) from None
            await asyncio.sleep(0.5)

    async def read_more(self, id: str, position: int) -> list[Event]:
        grown = asyncio.get_running_loop().create_future()
        self._waiting[grown] = id, position
        try:
            while (await asyncio.wait([grown], timeout=_SLOW))[1]:
                self._wonder()
        finally:
            del self._waiting[grown]
        newer = await self._store.read(id, position)
        if not newer:
            raise StoreError(f"Run {id} is no longer in {self._store.name}.")
        # Only the events that a submitter writes have a placement.
        self._has_started |= any(not getattr(event, "placed", None) for event in newer)
        return newer

    def _wonder(self) -> None:
        if not (self._has_started or self._has_warned):
            self._has_warned = True
            logging.getLogger("coterie").warning(
                "No worker has begun yet. They may be busy, gone or on another store."
            )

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
