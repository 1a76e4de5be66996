"""The Temporal activity that advances a run.

A worker has two event loops. The main one talks to Temporal and sends heartbeats. The runs have the other, on
a thread of its own, so that team code which blocks its loop cannot hold up a heartbeat.
"""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import Coroutine, Mapping
from contextlib import AsyncExitStack
from typing import Any, TypeVar

from temporalio import activity
from temporalio.exceptions import ApplicationError

from coterie._cluster.heartbeats import GRACE
from coterie._cluster.worker_runs import ActivityAttempt, BuildFromRecipe, WorkerRuns
from coterie._cluster.workflow import ACTIVITY_NAME
from coterie._runtime import Engine, MakeDeps, StopReason
from coterie._store.open import StoreName
from coterie._team.member import Member

T = TypeVar("T")

_log = logging.getLogger("coterie")


class RunActivity:
    """Carries Temporal's attempts over to the thread of the runs. Call its methods from the main loop."""

    _runs: WorkerRuns  # This is set by `open`.

    def __init__(self) -> None:
        self._cleanup = AsyncExitStack()
        self._attempts: set[asyncio.Task[Any]] = set()
        self._runs_loop = asyncio.new_event_loop()
        threading.Thread(target=self._runs_loop.run_forever, name="coterie-runs", daemon=True).start()

    async def open(
        self,
        teams: Mapping[str, Member[Any]],
        build_team: BuildFromRecipe,
        store: StoreName,
        make_deps: MakeDeps | None,
    ) -> None:
        """Open the store for the runs."""
        opening = self._cleanup.enter_async_context(Engine(store, create_store=False))
        engine = await self._start_on_runs_loop(opening)
        self._runs = WorkerRuns(teams, engine, build_team, make_deps)

    def drain(self) -> None:
        """Let the calls and steps under way end, and then leave each run for another worker."""
        self._runs_loop.call_soon_threadsafe(self._runs.drain)

    def stop_now(self) -> None:
        """Leave each run for another worker, without waiting for its calls and steps."""
        for attempt in self._attempts:
            if not attempt.cancelling():
                attempt.cancel()

    async def close(self) -> None:
        await self._start_on_runs_loop(self._cleanup.aclose())
        self._runs_loop.call_soon_threadsafe(self._runs_loop.stop)

    @activity.defn(name=ACTIVITY_NAME)
    async def advance(self, id: str) -> float | None:
        """Take a run as far as it can go, and return what `WorkerRuns.advance` does."""
        info = activity.info()
        attempt = ActivityAttempt(
            id, info.task_queue, number=info.attempt, ticket=info.started_time.timestamp()
        )
        # Temporal may have given up on this attempt while it lay unread in a frozen process. Unlike
        # `activity.heartbeat`, this heartbeat waits for the server's answer, and raises if that is so.
        await activity.client().get_async_activity_handle(task_token=info.task_token).heartbeat()

        task = asyncio.current_task()
        assert task
        self._attempts.add(task)
        task.add_done_callback(self._attempts.discard)

        work = _RunWork(self._runs, attempt)
        result = self._start_on_runs_loop(work.advance())
        try:
            return await _wait_with_heartbeats(result)
        except asyncio.CancelledError:
            self._runs_loop.call_soon_threadsafe(work.hand_over)
            await asyncio.gather(result, return_exceptions=True)
            raise ApplicationError("The worker let go of the run.") from None
        except Exception as error:
            # Temporal is told only the error's class, since the message could quote a task or a reply.
            _log.warning("Run %s will be tried again: %s", id, error)
            raise ApplicationError(f"{type(error).__name__}; the worker's log has more.") from None

    def _start_on_runs_loop(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._runs_loop))


class _RunWork:
    """One attempt's work on the loop of the runs. It can be handed over even before it begins."""

    def __init__(self, runs: WorkerRuns, attempt: ActivityAttempt) -> None:
        self._runs = runs
        self._attempt = attempt
        self._task: asyncio.Task[Any] | None = None
        self._is_handed_over = False

    async def advance(self) -> float | None:
        if self._is_handed_over:
            raise asyncio.CancelledError
        self._task = asyncio.current_task()
        return await self._runs.advance(self._attempt)

    def hand_over(self) -> None:
        self._is_handed_over = True
        # The task itself is cancelled, because cancelling its future would not pass the reason on.
        if self._task:
            self._task.cancel(StopReason.HANDED_OVER)


async def _wait_with_heartbeats(result: asyncio.Future[T]) -> T:
    """Return a future's result, telling Temporal meanwhile that the worker is alive."""
    # The time-out was set by whichever worker scheduled this attempt.
    timeout = activity.info().heartbeat_timeout
    assert timeout
    while True:
        await asyncio.wait([result], timeout=(timeout - GRACE).total_seconds())
        if result.done():
            return result.result()
        activity.heartbeat()
