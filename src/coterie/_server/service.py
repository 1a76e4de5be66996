"""`Service`: what every protocol uses to start runs for its requests, and to read them."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from coterie._cluster import backend_for
from coterie._foundation.counts import check_count
from coterie._foundation.errors import ConfigError, CoterieError
from coterie._foundation.jsonvalue import as_text, digest, encode_json
from coterie._foundation.names import did_you_mean
from coterie._http.guard import HTTPError
from coterie._runtime import (
    DEFAULT_BUDGET,
    Engine,
    HostOptions,
    Labels,
    MakeDeps,
    RunRequest,
    StopReason,
    check_make_deps,
    named_teams,
)
from coterie._server.active_runs import ActiveRun, ActiveRuns
from coterie._server.origin import RUN_ID_PREFIX, ServedOrigin, make_run_id
from coterie._server.resumer import PausedRuns, Resumer
from coterie._store import Store
from coterie._store.open import StoreName, summary_of
from coterie._team.member import Member, defaults_of
from coterie._team.task import typed_task
from coterie._types.budget import Budget, overlay_budget, require_budget
from coterie._types.events import Event, RunStarted
from coterie._types.labels import check_labels
from coterie._types.messages import History
from coterie._types.model import ModelChoice
from coterie._types.record import RunRecord, start_of

MAX_CONCURRENCY = 100_000
_POLL_INTERVAL = 0.5  # Seconds between looks at a run that another process is driving.


class Service:
    """The teams of a server, and their runs. The options are those of `create_app`."""

    # These are set while the service is open.
    engine: Engine
    store: Store
    resumer: Resumer

    def __init__(
        self,
        teams: Member[Any] | Sequence[Member[Any]] | Mapping[str, Member[Any]],
        *,
        budget: Budget | str | None,
        concurrency: int,
        model: ModelChoice | None,
        values: Mapping[str, Any] | None,
        store: StoreName,
        temporal: str | None,
        labels: Labels,
        make_deps: MakeDeps | None,
    ) -> None:
        check_labels(*labels)
        check_make_deps(make_deps)
        check_count("concurrency", concurrency, MAX_CONCURRENCY)
        self.teams = named_teams(teams, model, values)
        self._budget = None if budget is None else require_budget(budget)
        self._model = model
        self._values = dict(values or {})
        self._labels = labels
        self._make_deps = make_deps
        self._store_name = store
        self._temporal_address = temporal
        self._paused_runs = PausedRuns(labels.owner)
        self.active_runs = ActiveRuns(concurrency, on_stop=self._paused_runs.note_stop)

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Open the store, accept runs and continue paused ones. On exit, suspend the runs under way."""
        backend = backend_for(self._temporal_address)
        async with Engine(self._store_name, backend=backend, ignore_recorded_models=True) as engine:
            await engine.check_options(self._labels.account)
            for team in self.teams.values():
                await engine.check_workers(team)
            self.engine = engine
            self.store = engine.store
            self.resumer = Resumer(
                engine, self.teams, self._model, self.active_runs, self._paused_runs, self._make_deps
            )
            self.active_runs.open()
            watcher = asyncio.create_task(self.resumer.watch())
            try:
                yield
            finally:
                watcher.cancel()
                await asyncio.gather(self.active_runs.suspend(), watcher, return_exceptions=True)

    # Starting runs.

    def start(
        self,
        team_name: str,
        task: Any,
        *,
        history: History = (),
        values: Mapping[str, Any] | None = None,
        budget: str | None = None,
        idempotency_key: str | None = None,
    ) -> ActiveRun:
        """Start a run in the background. For an idempotency key that has been seen, return that key's run.

        Raises:
            HTTPError: If the request is invalid, or the server cannot take another run now.
        """
        if team_name not in self.teams:
            message = f"No team is called {team_name!r:.80}. {did_you_mean(team_name, self.teams)}"
            raise HTTPError(404, "model_not_found", message)
        team = self.teams[team_name]
        values = values or {}
        id = make_run_id(idempotency_key, self._labels.owner)
        try:
            if not as_text(task).strip():
                raise ConfigError("The task is empty.")
            request = RunRequest(
                team,
                typed_task(team, task),
                model=self._model,
                id=id,
                values={**values, **self._values},
                history=history,
                budget=self._budget_for(team, budget),
                owner=self._labels.owner,
                account=self._labels.account,
                tags=self._labels.tags,
            )
            # This hash is stored. It covers only what the client sent, since the server's options may change.
            turns = [(message.role, message.text) for message in request.messages]
            request_hash = digest(encode_json([team_name, task, turns, values, budget]))
        except (ConfigError, ValueError) as error:
            raise HTTPError(400, "invalid_request", str(error)) from None

        run = self.active_runs.get(id)
        if run:
            _check_same_request(run.request_hash, request_hash)
            return run
        origin = ServedOrigin(team_name, request_hash)
        has_key = bool(idempotency_key)
        drive = partial(self._drive, request=request, origin=origin, has_key=has_key)
        return self.active_runs.launch(id, request_hash, drive, has_key=has_key)

    def _budget_for(self, team: Member[Any], requested: str | None) -> Budget | None:
        """Return the budget of a run. A request may lower a cap or add one, but never raise one."""
        allowed = overlay_budget(defaults_of(team).budget, self._budget)
        if requested is None:
            return allowed
        caps = (allowed or DEFAULT_BUDGET).model_dump(exclude_none=True)
        for unit, cap in require_budget(requested).model_dump(exclude_none=True).items():
            caps[unit] = min(cap, caps.get(unit, cap))
        return Budget(**caps)

    async def _drive(self, run: ActiveRun, request: RunRequest, origin: ServedOrigin, has_key: bool) -> None:
        """Start a request's run. If its key already has one, continue that run or only read it."""
        host = HostOptions(
            origin=origin.to_json(),
            listener=run.on_event,
            draining=self.active_runs.draining,
            make_deps=self._make_deps,
        )
        # Nothing is in flight here while the run is only followed, so a server that stops need not wait.
        stop_following = None
        if self.engine.is_remote:
            stop_following = asyncio.create_task(self._suspend_when_draining(run))
        try:
            earlier = await self._wait_for_earlier_run(run) if has_key else None
            if earlier is None:
                await self.engine.run(request, host)
            elif _should_continue(earlier):
                # It keeps its recorded task and values, since a task's defaults and the server's values may
                # have changed.
                await self.engine.resume(request.team, run.id, host, model=self._model, budget=request.budget)
            else:
                run.record = earlier
        except asyncio.CancelledError as cancellation:
            is_suspended = cancellation.args == (StopReason.SUSPENDED,)
            if self.engine.is_remote and not is_suspended:
                # Cancelling the task only stops following the run, so its worker has to be told.
                with suppress(CoterieError):
                    await self.engine.cancel(run.id)
            raise
        finally:
            if stop_following:
                stop_following.cancel()

    async def _suspend_when_draining(self, run: ActiveRun) -> None:
        await self.active_runs.draining.wait()
        run.task.cancel(StopReason.SUSPENDED)

    async def _wait_for_earlier_run(self, run: ActiveRun) -> RunRecord | None:
        """Return the stored run of an idempotency key once no other process is driving it, or None.

        Raises:
            HTTPError: If the key was used for another request.
        """
        while True:
            summary = await summary_of(self.store, run.id)
            if summary is None:
                return None
            events = await self.store.read(run.id)
            if not events:
                return None  # The run has just been removed.
            record = RunRecord(events)
            _check_same_request(ServedOrigin.of(record.started).request_hash, run.request_hash)
            if summary.status != "running" or not _should_continue(record):
                return record
            run.mark_stored()
            if self.active_runs.draining.is_set():
                run.task.cancel(StopReason.SUSPENDED)
            await asyncio.sleep(_POLL_INTERVAL)

    # Reading runs. A client can reach only the runs that a server began for one of these teams.

    async def read_run(self, id: str) -> RunRecord:
        """Return the record of a run. Raises `HTTPError` if a client may not reach it."""
        return RunRecord(await self._read_served_events(id))

    async def check_run(self, id: str) -> None:
        """Raise `HTTPError` unless a client may reach this run."""
        await self._read_served_events(id, stop=1)

    async def _read_served_events(self, id: str, stop: int | None = None) -> list[Event]:
        if id.startswith(RUN_ID_PREFIX):
            events = await self.store.read(id, stop=stop)
            if events and self._is_served(start_of(events)):
                return events
        raise HTTPError(404, "run_not_found", "There is no such run.")

    def _is_served(self, started: RunStarted) -> bool:
        is_own = self._labels.owner in (None, started.owner)
        return is_own and ServedOrigin.of(started).team_name in self.teams


def _check_same_request(first_hash: str, retry_hash: str) -> None:
    if first_hash != retry_hash:
        raise HTTPError(422, "idempotency_key_reused", "This Idempotency-Key was used for another request.")


def _should_continue(record: RunRecord) -> bool:
    """Return whether a retried request takes its run further, instead of only being told how it stopped."""
    if record.ended is None or record.status in ("running", "failed"):
        return True
    wake_time = record.ended.wake
    return wake_time is not None and wake_time <= time.time()
