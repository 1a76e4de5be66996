"""The runs of a server: begun by requests, and carried on after answers, timers and restarts."""

from __future__ import annotations

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from hashlib import sha256
from typing import Any

from coterie._batch.api import named_teams
from coterie._batch.state import check_count
from coterie._cluster import cluster_at
from coterie._foundation.errors import ConfigError, CoterieError, Diverged, StoreError
from coterie._foundation.jsonvalue import as_text, digest, encode_json
from coterie._foundation.names import did_you_mean
from coterie._http.guard import HTTPError
from coterie._runtime import DEFAULT_BUDGET, HostOptions, Runner, RunRequest, StopReason
from coterie._server.job import Job, stopping
from coterie._store import Store
from coterie._store.open import StoreName
from coterie._team.member import defaults_of
from coterie._team.task import recorded_task, typed_task
from coterie._types.budget import Budget, require_budget
from coterie._types.events import Event
from coterie._types.messages import History
from coterie._types.model import ModelChoice
from coterie._types.record import RunRecord, start_of
from coterie._types.run import Run

PREFIX = "served-"
LOOK_EVERY, SCAN_EVERY = 0.5, 2.0  # seconds

_log = logging.getLogger("coterie")


class Service:
    runner: Runner
    store: Store

    def __init__(
        self,
        teams: Any,
        budget: Budget | str | None,
        concurrency: int,
        model: ModelChoice | None,
        values: Mapping[str, Any] | None,
        store: StoreName,
        temporal: str | None,
    ) -> None:
        check_count("concurrency", concurrency, 100_000)
        self.teams = named_teams(teams, model, values)
        self.jobs: dict[str, Job] = {}
        self._budget = None if budget is None else require_budget(budget)
        self._concurrency, self._model, self._values = concurrency, model, dict(values or {})
        self._name, self._temporal = store, temporal
        self._wakes: dict[str, float] = {}  # when each paused run can go on by itself
        self._scanned: dict[str, float] = {}  # when each waiting run had last changed
        self._stuck: set[str] = set()
        self._is_open = False

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        runner = Runner(self._name, backend=cluster_at(self._temporal), ignore_recorded_models=True)
        async with runner as self.runner:
            self.store = runner.store
            for team in self.teams.values():
                await runner.check_workers(team)
            self._is_open, watcher = True, asyncio.create_task(self._watch())
            try:
                yield
            finally:
                watcher.cancel()
                await asyncio.gather(self.suspend(), watcher, return_exceptions=True)

    async def suspend(self) -> None:
        self._is_open, tasks = False, [job.task for job in self.jobs.values()]
        for task in tasks:
            task.cancel(StopReason.SUSPENDED)
        await asyncio.gather(*tasks, return_exceptions=True)

    def start(
        self,
        name: str,
        task: Any,
        *,
        history: History = (),
        values: Mapping[str, Any] | None = None,
        budget: str | None = None,
        key: str | None = None,
    ) -> Job:
        """With a `key` that has been seen, it is that run again. Raises `HTTPError`."""
        if name not in self.teams:
            raise HTTPError(
                404, "model_not_found", f"No team is called {name!r:.80}. {did_you_mean(name, self.teams)}"
            )
        id = PREFIX + (sha256(key.encode()).hexdigest()[:24] if key else secrets.token_hex(12))
        try:
            if not as_text(task).strip():
                raise ConfigError("The task is empty.")
            request = RunRequest(
                self.teams[name],
                typed_task(self.teams[name], task),
                model=self._model,
                id=id,
                values={**(values or {}), **self._values},
                history=history,
                budget=self._capped(name, budget),
            )
            said = [(each.role, each.text) for each in request.messages]
            asked = digest(encode_json([name, task, said, values or {}, budget]))
            origin = {"served": name, "title": name, "asked": asked}
        except (ConfigError, ValueError) as error:
            raise HTTPError(400, "invalid_request", str(error)) from None
        if job := self.jobs.get(id):
            if job.origin["asked"] != origin["asked"]:
                raise _conflict()
            return job
        if not self._is_open:
            raise stopping()
        if len(self.jobs) >= self._concurrency:
            raise HTTPError(
                429,
                "too_many_runs",
                f"{len(self.jobs)} runs are under way, which is the limit.",
                {"Retry-After": "1"},
            )
        return self._launch(Job(id, request, origin), is_known=bool(key))

    async def read(self, id: str, start: int = 0) -> list[Event]:
        """Only this server's own runs can be reached."""
        events = await self.store.read(id, stop=1) if id.startswith(PREFIX) else []
        if not events or start_of(events).origin.get("served") not in self.teams:
            raise HTTPError(404, "run_not_found", "There is no such run.")
        return await self.store.read(id, start)

    def _capped(self, name: str, asked: str | None) -> Budget | None:
        """A request may lower a cap or add one, and never raise one."""
        team = self.teams[name]
        own = self._budget or defaults_of(team).budget
        if asked is None:
            return None if own is None else require_budget(own)
        caps = require_budget(own or DEFAULT_BUDGET).model_dump(exclude_none=True)
        for unit, cap in require_budget(asked).model_dump(exclude_none=True).items():
            caps[unit] = min(cap, caps.get(unit, cap))
        return Budget(**caps)

    def _launch(self, job: Job, *, is_known: bool) -> Job:
        self.jobs[job.id] = job
        job.task = asyncio.create_task(self._drive(job, is_known))

        def ended(_: object) -> None:
            del self.jobs[job.id]
            if not (job.run or job.refusal):
                job.refusal = stopping()
            job.begun.set()

        job.task.add_done_callback(ended)
        return job

    async def _drive(self, job: Job, is_known: bool) -> None:
        def listen(event: Event) -> None:
            job.begun.set()
            if event.type == "run_ended":
                job.run = event.run
                if event.status == "waiting":
                    self._scanned[job.id] = event.at
                if event.wake is not None:
                    self._wakes[job.id] = event.wake

        try:
            if is_known and not await self._is_due(job):
                return
            await self.runner.run(job.request, HostOptions(origin=job.origin, on_event=listen))
        except asyncio.CancelledError as stop:
            if self.runner.is_remote and stop.args != (StopReason.SUSPENDED,):  # else its worker would go on
                with suppress(CoterieError):
                    await self.runner.cancel(job.id)
            raise
        except HTTPError as refusal:
            job.refusal = refusal
        except CoterieError as error:
            if not job.run:
                job.refusal = _refusal_for(error)
        if job.run and job.run.status == "failed":
            _log.warning("Run %s failed: %s", job.id, job.run.error)

    async def _is_due(self, job: Job) -> bool:
        """Whether a key's run is to be driven here. If another process has it, this waits for that."""
        while found := await self.store.list_runs(prefix=job.id, limit=1):
            events = await self.store.read(job.id)
            if start_of(events).origin.get("asked") != job.origin["asked"]:
                raise _conflict()
            run, wake = Run(RunRecord(events)), getattr(events[-1], "wake", None)
            if run.status not in ("running", "failed") and (wake is None or wake > time.time()):
                job.run = run
                return False
            if found[0].status != "running":
                # As they were recorded, since a task's defaults and the server's values may differ now.
                job.request.task = recorded_task(job.request.team, start_of(events))
                job.request.values = None
                break
            job.begun.set()
            await asyncio.sleep(LOOK_EVERY)
        return True

    async def _watch(self) -> None:
        scanned = -SCAN_EVERY
        while not self.runner.is_remote:  # which does all this itself
            with suppress(StoreError):  # each request reports a broken store
                if time.monotonic() > scanned + SCAN_EVERY:
                    scanned = time.monotonic()
                    await self._scan()
                answered = [id for id in await self.store.runs_with_answers() if id in self._scanned]
                for id in [*answered, *(id for id, wake in self._wakes.items() if wake <= time.time())]:
                    if id not in self._stuck:
                        await self.go_on(id)
            await asyncio.sleep(LOOK_EVERY)

    async def _scan(self) -> None:
        """For the runs that a stopped server has left, be it this one earlier or another just now."""
        for listing in await self.store.list_runs(prefix=PREFIX, status="running", limit=10**9):
            if listing.status == "crashed":
                self._wakes[listing.id] = 0.0
        waiting = {
            each.id: each.updated
            for each in await self.store.list_runs(prefix=PREFIX, status="waiting", limit=10**9)
        }
        for id, _ in waiting.items() - self._scanned.items():
            for last in (await self.store.read(id))[-1:]:
                if last.type == "run_ended" and last.wake is not None:
                    self._wakes[id] = last.wake
        self._scanned = waiting

    async def go_on(self, id: str) -> Job | None:
        """Continue a run that has paused or crashed, if there is room for it."""
        if self.runner.is_remote or id in self.jobs or len(self.jobs) >= self._concurrency:
            return self.jobs.get(id)
        events, found = await self.store.read(id, stop=1), await self.store.list_runs(prefix=id, limit=1)
        if id in self.jobs or len(self.jobs) >= self._concurrency or not self._is_open:
            return self.jobs.get(id)
        self._wakes.pop(id, None)
        if not events or found[0].status not in ("waiting", "crashed"):
            return None
        started = start_of(events)
        try:
            if (name := started.origin.get("served", "")) not in self.teams:
                raise ConfigError(f"Its team, {name}, is not served here.")
            team = self.teams[name]
            request = RunRequest(team, recorded_task(team, started), model=self._model, id=id)
        except ConfigError as error:
            self._give_up(id, str(error))
            return None
        job = self._launch(Job(id, request, started.origin), is_known=False)

        def ended(_: object) -> None:
            if job.refusal and self._is_open:
                self._give_up(id, job.refusal.message)

        job.task.add_done_callback(ended)
        return job

    def _give_up(self, id: str, why: str) -> None:
        self._stuck.add(id)
        _log.warning("Run %s cannot go on here. `coterie resume` uses its team file as it was. %s", id, why)


def _conflict() -> HTTPError:
    return HTTPError(422, "idempotency_key_reused", "This Idempotency-Key was used for another request.")


def _refusal_for(error: CoterieError) -> HTTPError:
    if isinstance(error, StoreError):
        return HTTPError(503, "store_error", str(error))
    return HTTPError(
        *((409, "team_changed") if isinstance(error, Diverged) else (400, "invalid_request")), str(error)
    )
