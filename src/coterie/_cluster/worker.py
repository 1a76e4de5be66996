"""A worker. Its runs have a thread of their own, so that no team's code can hold up a heartbeat."""

from __future__ import annotations

import asyncio
import logging
import signal
import threading
from collections.abc import Callable, Coroutine, Mapping
from contextlib import AsyncExitStack, suppress
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError
from temporalio.worker import Worker

from coterie._cluster import check_store
from coterie._cluster.segments import Maker, Segments
from coterie._cluster.temporal import SEGMENT, Placement, connect, poke, queue_of
from coterie._foundation.blocking import on_signal
from coterie._foundation.errors import StoreError
from coterie._runtime import Runner, StopReason
from coterie._store import Store, open_store
from coterie._store.open import StoreName
from coterie._team.member import Member
from coterie._types.record import RunRecord, start_of

T = TypeVar("T")

DRAIN = 30.0  # seconds for calls in flight to end
_BEAT = 1.0

_log = logging.getLogger("coterie")


async def run_worker(
    teams: Mapping[str, Member[Any]],
    made_from: Maker,
    address: str,
    store: StoreName,
    slots: int,
    say: Callable[[str], None],
) -> None:
    """Until SIGTERM or Ctrl-C, and then until its runs have been handed on."""
    stopping = asyncio.Event()
    async with open_store(store, create=False) as opened:
        check_store(opened)
        await opened.list_runs(limit=1)
        client, engine = await connect(address), Engine()
        await engine.open(teams, made_from, store)
        for number in (signal.SIGTERM, signal.SIGINT):
            on_signal(number, stopping.set)
        workers = [
            Worker(
                client,
                task_queue=queue_of(name),
                workflows=[Placement],
                activities=[engine.segment],
                max_concurrent_activities=slots,
                max_cached_workflows=0,  # a cache ties a run to a worker, even to a dead one
                max_heartbeat_throttle_interval=timedelta(seconds=_BEAT),
                graceful_shutdown_timeout=timedelta(seconds=DRAIN),
            )
            for name in teams
        ]
        async with asyncio.TaskGroup() as group:
            for worker in workers:
                group.create_task(worker.run())
            relay = group.create_task(_relay(client, opened, teams))
            say(f"Working for {', '.join(teams)}, with {slots:,} slots each.")
            await stopping.wait()
            say("Draining: calls in flight will end, and their runs will go to other workers.")
            relay.cancel()
            engine.drain()
            await asyncio.gather(*(worker.shutdown() for worker in workers))
        await engine.close()


async def _relay(client: Client, store: Store, teams: Mapping[str, Any]) -> None:
    """An answer is only left in the store, so that whoever gives one needs nothing of Temporal."""
    told: dict[str, int] = {}
    while True:
        with suppress(StoreError, RPCError):
            answered = await store.runs_with_answers()
            told = {id: number for id, number in told.items() if answered.get(id) == number}
            for id in answered.keys() - told.keys():
                events = await store.read(id)
                if (team := RunRecord(events).placement.get("team", "")) in teams:
                    await poke(client, start_of(events), team)
                told[id] = answered[id]
        await asyncio.sleep(0.5)


class Engine:
    def __init__(self) -> None:
        self._loop, self._cleanup = asyncio.new_event_loop(), AsyncExitStack()
        self._tasks: dict[object, asyncio.Task[Any]] = {}
        threading.Thread(target=self._loop.run_forever, name="coterie-runs", daemon=True).start()

    async def open(self, teams: Mapping[str, Member[Any]], made_from: Maker, store: StoreName) -> None:
        runner = await self._there(self._cleanup.enter_async_context(Runner(store, create_store=False)))
        self._segments = Segments(teams, runner, made_from)

    @activity.defn(name=SEGMENT)
    async def segment(self, id: str) -> float | None:
        # The server's time orders the attempts at one run, so a worker that wakes late cannot take it back.
        ticket, key = (info := activity.info()).started_time.timestamp(), object()
        # This raises for a task that Temporal gave up on while it lay unread in a frozen process.
        await activity.client().get_async_activity_handle(task_token=info.task_token).heartbeat()

        async def run() -> float | None:
            self._tasks[key] = asyncio.current_task()  # type: ignore[assignment]
            try:
                return await self._segments.run(id, info.task_queue, ticket, info.attempt)
            finally:
                del self._tasks[key]

        running = self._there(run())
        try:
            while (await asyncio.wait([running], timeout=_BEAT))[1]:
                activity.heartbeat()
            return running.result()
        except asyncio.CancelledError:
            self._loop.call_soon_threadsafe(
                lambda: key in self._tasks and self._tasks[key].cancel(StopReason.HANDED_OVER)
            )
            await asyncio.gather(running, return_exceptions=True)
            raise ApplicationError("The worker let go of the run.") from None
        except Exception as error:
            _log.warning("Run %s will be tried again: %s", id, error)
            raise ApplicationError(f"{type(error).__name__}; the worker's log has more.") from None

    def drain(self) -> None:
        self._loop.call_soon_threadsafe(self._segments.draining.set)

    async def close(self) -> None:
        await self._there(self._cleanup.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _there(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))
