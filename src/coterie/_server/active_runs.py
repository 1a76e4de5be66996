"""The runs that a server is driving right now, each in a task of its own."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable

from coterie._foundation.errors import CoterieError, Diverged, StoreError
from coterie._http.guard import HTTPError
from coterie._runtime import StopReason, stop_reason
from coterie._types.events import Event, RunEnded
from coterie._types.record import RunRecord
from coterie._types.run import record_of

Drive = Callable[["ActiveRun"], Awaitable[object]]
"""Starts or resumes a run, passing its events to the `on_event` of the `ActiveRun` that it is given."""

OnStop = Callable[[str, RunEnded], None]
"""Is called with the id of a run that has ended or paused, and the event that says so."""

_log = logging.getLogger("coterie")


class ActiveRun:
    """A run that this process is driving. It has its own task, so it can outlive the request that began it.

    Attributes:
        id: The run's id.
        request_hash: The hash of what the client asked for. A retry with the same key must match it.
        task: The task that drives the run. Cancelling it cancels the run.
        record: The run as it stood when it ended or paused, or None until then.
        error: Why the run could not be driven, if it could not. A run that fails has a `record` instead.
    """

    def __init__(self, id: str, request_hash: str, drive: Drive, on_stop: OnStop) -> None:
        self.id = id
        self.request_hash = request_hash
        self.record: RunRecord | None = None
        self.error: HTTPError | None = None
        self._on_stop = on_stop
        self._stored_or_over = asyncio.Event()
        self.task = asyncio.create_task(self._run(drive))
        # This is a callback because a task that is cancelled before its first step runs no `finally`.
        self.task.add_done_callback(self._on_task_done)

    async def wait_until_stored(self) -> None:
        """Wait until the run is in the store. Raises `HTTPError` if it could not be driven."""
        await self._stored_or_over.wait()
        if self.error:
            raise self.error

    async def wait_until_stopped(self) -> None:
        """Wait until the run's task is over. Cancelling the wait leaves the run going."""
        await asyncio.wait([self.task])

    async def result(self) -> RunRecord:
        """Wait until the run has ended or paused, and return its record.

        Raises:
            HTTPError: If the run could not be driven, or was suspended because the server is stopping.
        """
        await self.wait_until_stopped()
        if self.error:
            raise self.error
        if self.record is None or stop_reason(self.record.ended) is StopReason.SUSPENDED:
            raise _stopping_error()
        return self.record

    def mark_stored(self) -> None:
        """Tell those who wait that the run is in the store."""
        self._stored_or_over.set()

    def on_event(self, event: Event) -> None:
        """Take note of the run's next event."""
        self.mark_stored()
        if event.type == "run_ended":
            assert event.run
            self.record = record_of(event.run)
            self._on_stop(self.id, event)

    async def _run(self, drive: Drive) -> None:
        try:
            await drive(self)
        except HTTPError as error:
            self.error = error
        except CoterieError as error:
            if self.record is None:
                self.error = _could_not_drive_error(error)
        if self.record and self.record.status == "failed":
            _log.warning("Run %s failed: %s", self.id, self.record.error)

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        if self.record is None and self.error is None:
            self.error = _stopping_error()
        self._stored_or_over.set()


class ActiveRuns:
    """All the runs that this process is driving, by id.

    Attributes:
        is_accepting: Whether more runs may be launched. It is false until the server has started, and again
            once it begins to stop.
    """

    def __init__(self, limit: int, on_stop: OnStop) -> None:
        self.is_accepting = False
        self._limit = limit
        self._on_stop = on_stop
        self._runs: dict[str, ActiveRun] = {}

    def __contains__(self, id: str) -> bool:
        return id in self._runs

    def get(self, id: str) -> ActiveRun | None:
        return self._runs.get(id)

    @property
    def is_full(self) -> bool:
        return len(self._runs) >= self._limit

    def launch(self, id: str, request_hash: str, drive: Drive) -> ActiveRun:
        """Begin to drive a run in the background.

        Raises:
            HTTPError: If the server is stopping, or has no room for another run.
        """
        if not self.is_accepting:
            raise _stopping_error()
        if self.is_full:
            message = f"{len(self._runs)} runs are under way, which is the limit."
            raise HTTPError(429, "too_many_runs", message, {"Retry-After": "1"})
        run = ActiveRun(id, request_hash, drive, self._on_stop)
        self._runs[id] = run
        run.task.add_done_callback(lambda _: self._runs.pop(id))
        return run

    async def suspend(self) -> None:
        """Accept no more runs, and pause those under way so that the next server continues them."""
        self.is_accepting = False
        tasks = [run.task for run in self._runs.values()]
        for task in tasks:
            task.cancel(StopReason.SUSPENDED)
        await asyncio.gather(*tasks, return_exceptions=True)


def _stopping_error() -> HTTPError:
    return HTTPError(503, "stopping", "The server is stopping. Its runs go on when it starts again.")


def _could_not_drive_error(error: CoterieError) -> HTTPError:
    if isinstance(error, StoreError):
        return HTTPError(503, "store_error", str(error))
    if isinstance(error, Diverged):
        return HTTPError(409, "team_changed", str(error))
    return HTTPError(400, "invalid_request", str(error))
