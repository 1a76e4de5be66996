"""The runs of a server: begun by requests, and carried on after answers, timers and restarts."""

from __future__ import annotations

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any

from ..batching.api import named_teams
from ..batching.book import check_count
from ..budget import Budget, checked_budget
from ..errors import ConfigError, CoterieError, Diverged, StoreError, nearest
from ..events import Event
from ..jsonvalue import as_text, plain
from ..messages import History
from ..model import ModelChoice
from ..record import Run, start_of, summarise
from ..runtime.casting import make_catalog
from ..runtime.ledger import DEFAULT
from ..runtime.opening import default_model
from ..runtime.order import Order
from ..runtime.replaying import recorded_task, typed_task
from ..runtime.series import Purse, Series
from ..runtime.session import SUSPEND, conduct
from ..store import Store, open_store
from ..store.opening import StoreName
from ..teamfile import TeamFile
from .guard import Refusal

PREFIX = "served-"
LOOK_EVERY = 0.5  # seconds

_log = logging.getLogger("coterie")


@dataclass(slots=True)
class Job:
    """A run that this process is driving. It goes on whether or not its client stays."""

    id: str
    order: Order
    task: asyncio.Task[None] = field(init=False)
    begun: asyncio.Event = field(default_factory=asyncio.Event)
    run: Run[Any] | None = None
    refusal: Refusal | None = None

    async def recorded(self) -> None:
        """Wait until its run is in the store. Raises `Refusal` if it never will be."""
        await self.begun.wait()
        if self.refusal:
            raise self.refusal

    async def ended(self) -> None:
        await asyncio.wait([self.task])

    async def result(self) -> Run[Any]:
        await self.ended()
        if self.refusal or not self.run:
            raise self.refusal or _stopping()
        return self.run


def _stopping() -> Refusal:
    return Refusal(503, "stopping", "The server is stopping. Its runs go on when it starts again.")


class Service:
    store: Store

    def __init__(
        self,
        teams: Any,
        budget: Budget | str | None,
        concurrency: int,
        model: ModelChoice | None,
        values: Mapping[str, Any] | None,
        store: StoreName,
    ) -> None:
        check_count("concurrency", concurrency, 100_000)
        self.teams = named_teams(teams, model, values)
        self.jobs: dict[str, Job] = {}
        self._budget = None if budget is None else checked_budget(budget)
        self._concurrency, self._model, self._values, self._name = (
            concurrency,
            model,
            dict(values or {}),
            store,
        )
        self._series: dict[str, Series] = {}
        self._wakes: dict[str, float] = {}  # when each paused run can go on by itself
        self._stuck: set[str] = set()
        self._is_open = False

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        async with open_store(self._name) as self.store, AsyncExitStack() as cleanup:
            for name, team in self.teams.items():
                catalog = make_catalog(team, default_model())
                cleanup.push_async_callback(catalog.close)
                self._series[name] = Series(self.store, Purse(None), catalog, default_model())
            self._is_open, watcher = True, asyncio.create_task(self._watch())
            try:
                yield
            finally:
                watcher.cancel()
                await asyncio.gather(self.suspend(), watcher, return_exceptions=True)

    async def suspend(self) -> None:
        self._is_open, tasks = False, [job.task for job in self.jobs.values()]
        for task in tasks:
            task.cancel(SUSPEND)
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
        """With a `key` that has been seen, it is that run again. Raises `Refusal`."""
        if name not in self.teams:
            raise Refusal(
                404, "model_not_found", f"No team is called {name!r:.80}. {nearest(name, self.teams)}"
            )
        id = PREFIX + (sha256(key.encode()).hexdigest()[:24] if key else secrets.token_hex(12))
        try:
            if not as_text(task).strip():
                raise ConfigError("The task is empty.")
            order = self._order(
                name, typed_task(self.teams[name], task), id, {**(values or {}), **self._values}
            )
            order = replace(order, history=history, budget=self._capped(name, budget))
        except (ConfigError, ValueError) as error:
            raise Refusal(400, "invalid_request", str(error)) from None
        if job := self.jobs.get(id):
            if _asked(job.order) != _asked(order):
                raise _conflict()
            return job
        if not self._is_open:
            raise _stopping()
        if len(self.jobs) >= self._concurrency:
            raise Refusal(
                429,
                "too_many_runs",
                f"{len(self.jobs)} runs are under way, which is the limit.",
                {"Retry-After": "1"},
            )
        return self._launch(order, is_known=bool(key))

    async def read(self, id: str, start: int = 0) -> list[Event]:
        """Only this server's own runs can be reached."""
        events = await self.store.read(id, stop=1) if id.startswith(PREFIX) else []
        if not events or start_of(events).origin.get("served") not in self.teams:
            raise Refusal(404, "run_not_found", "There is no such run.")
        return await self.store.read(id, start)

    def _order(self, name: str, task: Any, id: str, values: Mapping[str, Any] | None) -> Order:
        origin, series = {"served": name, "title": name}, self._series[name]
        return Order(self.teams[name], task, self._model, id=id, values=values, origin=origin, series=series)

    def _capped(self, name: str, asked: str | None) -> Budget | None:
        """A request may lower a cap or add one, and never raise one."""
        team = self.teams[name]
        own = self._budget or (team.budget if isinstance(team, TeamFile) else None)
        if asked is None:
            return None if own is None else checked_budget(own)
        caps = checked_budget(own or DEFAULT).model_dump(exclude_none=True)
        for unit, cap in checked_budget(asked).model_dump(exclude_none=True).items():
            caps[unit] = min(cap, caps.get(unit, cap))
        return Budget(**caps)

    def _launch(self, order: Order, *, is_known: bool) -> Job:
        job = self.jobs[str(order.id)] = Job(str(order.id), order)
        job.task = asyncio.create_task(self._drive(job, is_known))

        def ended(_: object) -> None:
            del self.jobs[job.id]
            if not (job.run or job.refusal):
                job.refusal = _stopping()
            job.begun.set()

        job.task.add_done_callback(ended)
        return job

    async def _drive(self, job: Job, is_known: bool) -> None:
        def listen(event: Event) -> None:
            job.begun.set()
            if event.type == "run_ended":
                job.run = event.run
                if event.wake is not None:
                    self._wakes[job.id] = event.wake

        try:
            if is_known and (events := await self.store.read(job.id)):
                run = summarise(events)
                if _asked(job.order) != (run._started.origin.get("served"), *_asked_of(run)):
                    raise _conflict()
                if run.status not in ("running", "failed"):
                    job.run = run
                    return
            await conduct(job.order, listen)
        except Refusal as refusal:
            job.refusal = refusal
        except CoterieError as error:
            if not job.run:
                job.refusal = _refusal_for(error)
        if job.run and job.run.status == "failed":
            _log.warning("Run %s failed: %s", job.id, job.run.error)

    async def _watch(self) -> None:
        for status in ("running", "waiting"):
            for listing in await self.store.runs(prefix=PREFIX, status=status, limit=10**9):
                last = (await self.store.read(listing.id))[-1:] if status == "waiting" else []
                wake = (
                    getattr(last[0], "wake", None) if last else 0.0 if listing.status == "crashed" else None
                )
                if wake is not None:
                    self._wakes[listing.id] = wake
        while True:
            with suppress(StoreError):  # each request reports a broken store
                answered = [id for id in await self.store.answered() if id.startswith(PREFIX)]
                for id in [*answered, *(id for id, wake in self._wakes.items() if wake <= time.time())]:
                    if id not in self._stuck:
                        await self.go_on(id)
            await asyncio.sleep(LOOK_EVERY)

    async def go_on(self, id: str) -> Job | None:
        """Continue a run that has paused or crashed, if there is room for it."""
        if id in self.jobs or len(self.jobs) >= self._concurrency:
            return self.jobs.get(id)
        events, found = await self.store.read(id, stop=1), await self.store.runs(prefix=id, limit=1)
        if id in self.jobs or len(self.jobs) >= self._concurrency or not self._is_open:
            return self.jobs.get(id)
        self._wakes.pop(id, None)
        if not events or found[0].status not in ("waiting", "crashed"):
            return None
        started = start_of(events)
        try:
            if (name := started.origin.get("served", "")) not in self.teams:
                raise ConfigError(f"Its team, {name}, is not served here.")
            order = self._order(name, recorded_task(self.teams[name], events), id, started.values)
        except ConfigError as error:
            self._give_up(id, str(error))
            return None
        job = self._launch(replace(order, history=started.history), is_known=False)

        def ended(_: object) -> None:
            if job.refusal and self._is_open:
                self._give_up(id, job.refusal.message)

        job.task.add_done_callback(ended)
        return job

    def _give_up(self, id: str, why: str) -> None:
        self._stuck.add(id)
        _log.warning("Run %s cannot go on here. `coterie resume` uses its team file as it was. %s", id, why)


def _conflict() -> Refusal:
    return Refusal(422, "idempotency_key_reused", "This Idempotency-Key was used for another request.")


def _asked(order: Order) -> tuple[Any, ...]:
    said = [(each.role, each.text) for each in order.turns]
    return order.origin["served"], plain(order.task), plain(dict(order.values or {})), said


def _asked_of(run: Run[Any]) -> tuple[Any, ...]:
    return run._started.task, run._started.values, [(each.role, each.text) for each in run._started.history]


def _refusal_for(error: CoterieError) -> Refusal:
    if isinstance(error, StoreError):
        return Refusal(503, "store_error", str(error))
    return Refusal(
        *((409, "team_changed") if isinstance(error, Diverged) else (400, "invalid_request")), str(error)
    )
