"""The runs that a server is driving right now, each in a task of its own."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from coterie._foundation.blocking import DRAIN_TIMEOUT
from coterie._foundation.errors import BadAttachment, CoterieError, Diverged, StoreError
from coterie._foundation.terminal import escape_for_terminal
from coterie._http.guard import HTTPError
from coterie._runtime import Drain, MakeDepsFailed, StopReason, stop_reason
from coterie._server.disclosure import Disclosure
from coterie._server.feed import KEEP_ALIVE_INTERVAL, Feed, Speakers
from coterie._server.origin import ServedOrigin
from coterie._server.responses import RUN_ID_HEADER
from coterie._types.events import Event, RunEnded
from coterie._types.record import RunRecord
from coterie._types.run import record_of

Drive = Callable[["ActiveRun"], Awaitable[object]]
"""Starts or resumes a run, passing its events to the `on_event` of the `ActiveRun` that it is given."""

OnStop = Callable[[str, RunEnded], None]
"""Is called with the id of a run that has ended or paused, and the event that says so."""

MAKE_DEPS_FAILED = "make_deps_failed"

_log = logging.getLogger("coterie")


class _RunTask(asyncio.Task[None]):
    """The task of a run, which is suspended if it is cancelled with no reason.

    An event loop that closes cancels all its tasks in that way. Their runs must go on at the next start.
    """

    def cancel(self, msg: Any = None) -> bool:
        return super().cancel(msg or StopReason.SUSPENDED)


class ActiveRun:
    """A run that this process is driving. It has its own task, so it can outlive the request that began it.

    Attributes:
        id: The run's id. A chat's message has a stand-in until its turn has come.
        request_hash: The hash of what the client asked for. A retry with the same key must match it.
        feed: What its user is shown as it goes on.
        task: The task that drives the run.
        record: The run as it stood when it ended or paused, or None until then.
        error: Why the run could not be driven, if it could not. A run that fails has a `record` instead.
    """

    def __init__(
        self,
        id: str,
        request_hash: str,
        drive: Drive,
        feed: Feed,
        disclosure: Disclosure,
        on_stop: OnStop,
        *,
        has_key: bool,
    ) -> None:
        self.id = id
        self._has_key = has_key
        self.request_hash = request_hash
        self.record: RunRecord | None = None
        self.error: HTTPError | None = None
        self.feed = feed
        self._disclosure = disclosure
        self._on_stop = on_stop
        self._stored_or_over = asyncio.Event()
        self.task = _RunTask(self._run(drive))
        # This is a callback because a task that is cancelled before its first step runs no `finally`.
        self.task.add_done_callback(self._on_task_done)

    def cancel(self) -> None:
        """Cancel the run, so that no server continues it."""
        self.task.cancel(StopReason.CANCELLED)

    async def wait_until_stored(self) -> None:
        """Wait until the run is in the store. Raises `HTTPError` if it could not be driven."""
        await self._stored_or_over.wait()
        if self.error:
            raise self.error

    async def is_stored_within_keep_alive(self) -> bool:
        """Do as `wait_until_stored`, but return False if a stream has to be kept alive first."""
        with suppress(TimeoutError):
            async with asyncio.timeout(KEEP_ALIVE_INTERVAL):
                await self.wait_until_stored()
                return True
        return False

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
            raise self._suspended_error()
        return self.record

    def mark_stored(self) -> None:
        """Tell those who wait that the run is in the store."""
        self._stored_or_over.set()

    def on_event(self, event: Event) -> None:
        """Take note of the run's next event."""
        self.mark_stored()
        self.feed.on_event(event)
        if event.type == "run_ended":
            assert event.run
            self.record = record_of(event.run)
            self._on_stop(self.id, event)
            self._log_outcome(self.record)

    def _log_outcome(self, record: RunRecord) -> None:
        if record.status == "failed":
            _log.warning("Run %s failed: %s", self.id, escape_for_terminal(record.error or ""))
        elif record.status == "done":
            for warning in record.warnings:
                _log.warning("Run %s: %s", self.id, escape_for_terminal(str(warning)))

    async def _run(self, drive: Drive) -> None:
        try:
            await drive(self)
        except HTTPError as error:
            self.error = error
        except CoterieError as error:
            if self.record is None:
                self.error = _could_not_drive_error(error, self._disclosure)

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        if self.record is None and self.error is None:
            was_stored = self._stored_or_over.is_set()
            self.error = self._suspended_error() if was_stored else _stopping_error()
        self._stored_or_over.set()
        self.feed.close()

    def _suspended_error(self) -> HTTPError:
        message = f"The server is stopping. Run {self.id} goes on, and can be read under /runs later."
        headers = {RUN_ID_HEADER: self.id}
        if not self._has_key:
            # The run will be finished anyway, so a client that tried again by itself would pay for two.
            headers["X-Should-Retry"] = "false"
        return HTTPError(503, "stopping", message, headers)


class ActiveRuns:
    """All the runs that this process is driving, by id.

    Attributes:
        is_accepting: Whether more runs may be launched. It is false until the server has started, and again
            once it begins to stop.
        draining: Is set once the server begins to stop. Each run is given it.
    """

    def __init__(
        self, limit: int, speakers: Mapping[str, Speakers], disclosure: Disclosure, on_stop: OnStop
    ) -> None:
        self.is_accepting = False
        self.draining = Drain(StopReason.SUSPENDED)
        self._has_been_signalled = False
        self._limit = limit
        self._on_stop = on_stop
        self._speakers = speakers
        self._disclosure = disclosure
        self._runs: dict[ActiveRun, list[str]] = {}  # Each has all the ids that it has been known by.
        self._by_id: dict[str, ActiveRun] = {}

    def __contains__(self, id: str) -> bool:
        return id in self._by_id

    def __len__(self) -> int:
        return len(self._runs)

    def get(self, id: str) -> ActiveRun | None:
        return self._by_id.get(id)

    @property
    def is_full(self) -> bool:
        return len(self._runs) >= self._limit

    def open(self) -> None:
        """Begin to accept runs."""
        self.draining = Drain(StopReason.SUSPENDED)
        self.is_accepting = True

    def check_is_accepting(self) -> None:
        """Raise `HTTPError` if the server is stopping."""
        if not self.is_accepting:
            raise _stopping_error()

    def launch(self, id: str, origin: ServedOrigin, drive: Drive, *, has_key: bool) -> ActiveRun:
        """Begin to drive a run in the background. `has_key` says that a retry would get this same run.

        Raises:
            HTTPError: If the server is stopping, or has no room for another run.
        """
        self.check_is_accepting()
        if self.is_full:
            message = f"{len(self._runs)} runs are under way, which is the limit."
            raise HTTPError(429, "too_many_runs", message, {"Retry-After": "1"})
        feed = Feed(self._speakers[str(origin.team_name)])
        run = ActiveRun(
            id, origin.request_hash, drive, feed, self._disclosure, self._on_stop, has_key=has_key
        )
        self._runs[run] = [id]
        self._by_id[id] = run
        run.task.add_done_callback(lambda _: self._forget(run))
        return run

    def rename(self, run: ActiveRun, id: str) -> None:
        """Give a chat's message the id of its turn. A retry still finds it by the id that it had."""
        run.id = id
        self._runs[run].append(id)
        self._by_id.setdefault(id, run)

    def _forget(self, run: ActiveRun) -> None:
        for id in self._runs.pop(run):
            if self._by_id.get(id) is run:
                del self._by_id[id]

    # Stopping. Each run under way is paused, so that the next server continues it.

    def stop(self) -> None:
        """Respond to a signal. The first lets the calls in flight end, and the second does not wait."""
        if self._has_been_signalled:
            self._cut_short()
        self._has_been_signalled = True
        self._drain()

    async def suspend(self) -> None:
        """Start nothing new, and wait until the runs have paused. After `DRAIN_TIMEOUT`, cut them short."""
        self._drain()
        tasks = [run.task for run in self._runs]
        if not tasks:
            return
        try:
            await asyncio.wait(tasks, timeout=DRAIN_TIMEOUT)
        finally:
            self._cut_short()
            await asyncio.wait(tasks)

    def _drain(self) -> None:
        self.is_accepting = False
        self.draining.set()

    def _cut_short(self) -> None:
        for run in self._runs:
            # A second cancellation would interrupt a run as it records the first.
            if not run.task.cancelling():
                run.task.cancel(StopReason.SUSPENDED)


def _stopping_error() -> HTTPError:
    return HTTPError(503, "stopping", "The server is stopping. Its runs go on when it starts again.")


def _could_not_drive_error(error: CoterieError, disclosure: Disclosure) -> HTTPError:
    if isinstance(error, StoreError):
        return disclosure.server_error(503, "store_error", str(error))
    if isinstance(error, MakeDepsFailed):
        # The cause is the operator's to see. It may tell of a database or of another customer.
        _log.warning("%s", escape_for_terminal(str(error)))
        message = "The server's make_deps failed, and its log says why. A paused run is tried again soon."
        return HTTPError(503, MAKE_DEPS_FAILED, message)
    if isinstance(error, BadAttachment):
        return HTTPError(400, error.code, disclosure.attachment_problem(error))
    if isinstance(error, Diverged):
        return disclosure.server_error(409, "team_changed", str(error))
    return disclosure.server_error(400, "invalid_request", str(error))
