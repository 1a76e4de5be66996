"""`Driving`: taking one served run as far as it goes, whether it is new, a retry's, or has been answered."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from coterie._foundation.errors import CoterieError, StoreError
from coterie._http.guard import HTTPError
from coterie._runtime import Engine, HostOptions, MakeDeps, RunRequest, StopReason
from coterie._server.active_runs import ActiveRun, ActiveRuns
from coterie._server.origin import ServedOrigin
from coterie._store.chats import Chat
from coterie._store.open import summary_of
from coterie._team.member import Member
from coterie._types.budget import Budget
from coterie._types.model import ModelChoice
from coterie._types.record import RunRecord, start_of

_POLL_INTERVAL = 0.5  # Seconds between looks at a run that another process is driving.


class Driving:
    """The work of the task of each `ActiveRun`."""

    def __init__(
        self,
        engine: Engine,
        active_runs: ActiveRuns,
        model: ModelChoice | None,
        make_deps: MakeDeps | None,
        sources: Mapping[str, Mapping[str, str]],
    ) -> None:
        self._engine = engine
        self._store = engine.store
        self._active_runs = active_runs
        self._model = model
        self._make_deps = make_deps
        self._sources = sources

    async def start(
        self, run: ActiveRun, request: RunRequest, origin: ServedOrigin, key_id: str | None
    ) -> None:
        """Start a request's run. If its idempotency key already has one, continue that or only read it.

        `key_id` is the id that the key stands for. A chat's turn has another id, and keeps this as its key.
        """
        async with self._following(run):
            if key_id and await self._find_run_of_key(run, request, key_id):
                await self._take_further(run, request.team, request.budget, resumes_cancelled=False)
                return
            host = self._host(run)._replace(
                origin={**self._sources.get(str(origin.team_name), {}), **origin.to_json()},
                message_id=key_id or "",
                on_turn=lambda id: self._active_runs.rename(run, id),
            )
            await self._engine.run(request, host)

    async def continue_or_read(
        self, run: ActiveRun, team: Member[Any], *, resumes_cancelled: bool = False
    ) -> None:
        """Continue a stored run if it can go further, and otherwise only read it."""
        async with self._following(run):
            await self._take_further(run, team, None, resumes_cancelled=resumes_cancelled)

    async def resume(self, run: ActiveRun, team: Member[Any]) -> None:
        """Continue a run that has paused or crashed, unless another process has just done so."""
        try:
            await self._engine.resume(team, run.id, self._host(run), model=self._model)
        except StoreError as error:
            if error.code != "run_busy":
                raise
            await self._take_further(run, team, None, resumes_cancelled=False)

    def _host(self, run: ActiveRun) -> HostOptions:
        return HostOptions(
            listener=run.on_event, draining=self._active_runs.draining, make_deps=self._make_deps
        )

    async def _find_run_of_key(self, run: ActiveRun, request: RunRequest, key_id: str) -> bool:
        """Return whether an idempotency key has a stored run, and give `run` the id of that.

        Raises:
            HTTPError: If the key was used for another request.
        """
        id = key_id
        if request.chat:
            turns = await self._store.list_runs(chat=Chat(request.chat, request.owner), message_id=key_id)
            if not turns:
                return False
            id = turns[0].id
        events = await self._store.read(id, stop=1)
        if not events:
            return False
        check_same_request(ServedOrigin.of(start_of(events)).request_hash, run.request_hash)
        self._active_runs.rename(run, id)
        return True

    async def _take_further(
        self, run: ActiveRun, team: Member[Any], budget: Budget | None, *, resumes_cancelled: bool
    ) -> None:
        while True:
            summary = await summary_of(self._store, run.id)
            has_answers = any(message.question for message in await self._store.read_inbox(run.id))
            events = await self._store.read(run.id)
            if summary is None or not events:
                raise HTTPError(404, "run_not_found", "The run has just been removed.")
            record = RunRecord(events)
            is_answered = has_answers and record.status == "waiting"
            if not (
                is_answered or _can_go_on(record) or (resumes_cancelled and record.status == "cancelled")
            ):
                run.record = record
                return
            if summary.status != "running":
                try:
                    # It keeps its recorded task and values, since a task's defaults and the server's values
                    # may have changed.
                    await self._engine.resume(team, run.id, self._host(run), model=self._model, budget=budget)
                    return
                except StoreError as error:
                    if error.code != "run_busy":
                        raise
            run.mark_stored()
            if self._active_runs.draining.is_set():
                run.task.cancel(StopReason.SUSPENDED)
            await asyncio.sleep(_POLL_INTERVAL)

    @asynccontextmanager
    async def _following(self, run: ActiveRun) -> AsyncIterator[None]:
        """On a cluster, this process only follows the run, and passes a cancellation on to its worker."""
        if not self._engine.is_remote:
            yield
            return
        # Nothing is in flight here, so a server that stops need not wait.
        stop_following = asyncio.create_task(self._suspend_when_draining(run))
        try:
            yield
        except asyncio.CancelledError as cancellation:
            if cancellation.args != (StopReason.SUSPENDED,):
                with suppress(CoterieError):
                    await self._engine.cancel(run.id)
            raise
        finally:
            stop_following.cancel()

    async def _suspend_when_draining(self, run: ActiveRun) -> None:
        await self._active_runs.draining.wait()
        run.task.cancel(StopReason.SUSPENDED)


def check_same_request(first_hash: str, retry_hash: str) -> None:
    if first_hash != retry_hash:
        raise key_reused_error()


def key_reused_error() -> HTTPError:
    message = "This Idempotency-Key, or this message's id, was used for another request."
    return HTTPError(422, "idempotency_key_reused", message)


def _can_go_on(record: RunRecord) -> bool:
    """Return whether a retried request takes its run further, instead of only being told how it stopped."""
    if record.ended is None or record.status in ("running", "failed"):
        return True
    wake_time = record.ended.wake
    return wake_time is not None and wake_time <= time.time()
