"""The submitter's side of a cluster: finding workers, waking them, and waiting for a run's new events."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.service import RPCError

from coterie._cluster.connection import check_store, connect
from coterie._cluster.versions import PLACEMENT_FORMAT, versions_of
from coterie._cluster.workflow import task_queue_for, wake_workflow
from coterie._foundation.errors import ConfigError, StoreError
from coterie._runtime import Recipe
from coterie._store import Store
from coterie._team.member import Member, title_of
from coterie._types.events import Event, RunStarted

if TYPE_CHECKING:
    from coterie._store.postgres import Postgres

# All of these are in seconds.
_FIND_WORKER_TIMEOUT = 3.0
_FIND_WORKER_INTERVAL = 0.3
_MAX_WORKER_SILENCE = 70.0  # A live worker asks Temporal for work at least this often.
_WAKE_TIMEOUT = 60.0
_WAKE_RETRY_INTERVAL = 0.5
_POLL_INTERVAL = 0.1
_WARN_AFTER = 10.0

_MAX_KEPT_VERSIONS = 256

_log = logging.getLogger("coterie")


class _VersionedTeam(NamedTuple):
    team: Member[Any]  # Holding the team keeps its `id()` from being used again.
    versions: dict[int, str]


class TemporalBackend:
    """The `RemoteBackend` for the workers of one Temporal server."""

    # These are set by `open`.
    _store: Store
    _client: Client
    _watcher: _JournalWatcher

    def __init__(self, address: str) -> None:
        self._address = address
        self._versions: dict[int, _VersionedTeam] = {}
        self._teams_with_workers: set[str] = set()
        self._has_seen_a_worker_begin = False
        self._has_warned = False

    async def open(self, store: Store) -> None:
        """Connect. Raises `ConfigError` if Temporal cannot be reached, or workers cannot use this store."""
        await check_store(store)
        self._store = store
        self._client = await connect(self._address)
        self._watcher = _JournalWatcher(store)

    async def close(self) -> None:
        await self._watcher.close()

    async def check(self, team: Member[Any]) -> None:
        """Raise `ConfigError` unless some worker serves this team. One that is starting gets a moment."""
        name = title_of(team)
        deadline = time.monotonic() + _FIND_WORKER_TIMEOUT
        while name not in self._teams_with_workers:
            if await self._has_live_worker(name):
                self._teams_with_workers.add(name)
            elif time.monotonic() > deadline:
                raise ConfigError(
                    f"No worker is listening for the team {name!r}. Start one with: coterie worker TEAM "
                    f"--temporal {self._address} --store {self._store.name}"
                )
            else:
                await asyncio.sleep(_FIND_WORKER_INTERVAL)

    def placement(self, recipe: Recipe, defaults: int) -> dict[str, Any]:
        """Return the JSON by which a worker finds the team, and knows that it has the same version."""
        team = recipe.source
        if id(team) not in self._versions:
            if len(self._versions) >= _MAX_KEPT_VERSIONS:  # An application may build a team for each request.
                self._versions.clear()
            self._versions[id(team)] = _VersionedTeam(team, versions_of(team))
        version = self._versions[id(team)].versions[defaults]
        return {
            "team": title_of(team),
            "version": version,
            "recipe": recipe.steps,
            "format": PLACEMENT_FORMAT,
            "address": self._address,
        }

    async def wake_worker(self, started: RunStarted, placement: Mapping[str, Any]) -> None:
        """Have a worker look at a run. Raises `StoreError` if Temporal stays out of reach for a minute."""
        deadline = time.monotonic() + _WAKE_TIMEOUT
        while True:
            try:
                await wake_workflow(self._client, started, placement["team"])
                return
            except RPCError as error:
                if time.monotonic() > deadline:
                    raise StoreError(
                        f"Cannot use Temporal at {self._address}: {error.message.rstrip('.')}. "
                        f"Run {started.id} is recorded, and the same command again submits it."
                    ) from None
            await asyncio.sleep(_WAKE_RETRY_INTERVAL)

    async def read_more(self, id: str, position: int) -> list[Event]:
        """Wait until a run has events from `position` on, and return them."""
        warning = asyncio.get_running_loop().call_later(_WARN_AFTER, self._warn_if_no_worker_has_begun)
        try:
            await self._watcher.wait_for_change(id, position)
        finally:
            warning.cancel()
        events = await self._store.read(id, position)
        if not events:
            raise StoreError(f"Run {id} is no longer in {self._store.name}.")
        if any(_is_from_worker(event) for event in events):
            self._has_seen_a_worker_begin = True
        return events

    async def _has_live_worker(self, team_name: str) -> bool:
        request = DescribeTaskQueueRequest(
            namespace=self._client.namespace,
            task_queue=TaskQueue(name=task_queue_for(team_name)),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        try:
            queue = await self._client.workflow_service.describe_task_queue(request)
        except RPCError as error:
            raise ConfigError(f"Cannot use Temporal at {self._address}: {error.message}") from None
        cutoff = time.time() - _MAX_WORKER_SILENCE
        return any(poller.last_access_time.seconds > cutoff for poller in queue.pollers)

    def _warn_if_no_worker_has_begun(self) -> None:
        if self._has_seen_a_worker_begin or self._has_warned:
            return
        self._has_warned = True
        _log.warning("No worker has begun yet. They may be busy, gone or on another store.")


def _is_from_worker(event: Event) -> bool:
    """Return whether a worker wrote an event. Only those that a submitter writes have a placement."""
    if event.type == "run_started" or event.type == "run_resumed":
        return not event.placed
    return True


class _Follower(NamedTuple):
    run_id: str
    known_length: int
    changed: asyncio.Event


class _JournalWatcher:
    """Tells the followers of runs when their journals change. One query serves all of them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._followers: set[_Follower] = set()
        self._task = asyncio.create_task(self._poll())

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def wait_for_change(self, run_id: str, known_length: int) -> None:
        """Wait until the number of a run's events is other than `known_length`."""
        follower = _Follower(run_id, known_length, asyncio.Event())
        self._followers.add(follower)
        try:
            await follower.changed.wait()
        finally:
            self._followers.remove(follower)

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(_POLL_INTERVAL)
            followers = list(self._followers)
            if not followers:
                continue
            lengths = await self._read_lengths([follower.run_id for follower in followers])
            for follower in followers:
                if lengths.get(follower.run_id) != follower.known_length:
                    follower.changed.set()

    async def _read_lengths(self, run_ids: list[str]) -> dict[str, int]:
        database = cast("Postgres", self._store.database)
        try:
            return await self._store.submit(database.lengths, run_ids)
        except StoreError:
            return {}  # This wakes every follower, whose own read then reports the error.
