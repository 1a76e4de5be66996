"""A worker's runs: each is driven for as long as it can go without waiting. All of this is on one loop."""

from __future__ import annotations

import asyncio
import logging
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from typing import Any

from coterie._cluster.temporal import LONGEST_WAIT, queue_of
from coterie._cluster.versions import version_of
from coterie._foundation.errors import ConfigError, CoterieError, StoreError
from coterie._providers import ProviderRegistry
from coterie._runtime.casting import make_catalog
from coterie._runtime.control import end_run
from coterie._runtime.order import Order
from coterie._runtime.purse import Purse, SharedPurse
from coterie._runtime.replaying import recorded_task
from coterie._runtime.series import Series
from coterie._runtime.session import conduct
from coterie._store import Store
from coterie._team.member import Member
from coterie._types.events import Event, Failure
from coterie._types.record import RunRecord, start_of
from coterie._types.run import record_of

Maker = Callable[[Member[Any], Any], Member[Any]]  # a comparison's baseline, from a team and a recipe

_TRIES = 5  # to find a worker that has the run's store
_log = logging.getLogger("coterie")


class Segments:
    def __init__(
        self, teams: Mapping[str, Member[Any]], store: Store, made_from: Maker, cleanup: AsyncExitStack
    ) -> None:
        self._made_from = made_from
        self.draining = asyncio.Event()
        self._teams, self._store, self._cleanup = teams, store, cleanup
        self._versions = {name: version_of(team) for name, team in teams.items()}
        self._catalogs: dict[tuple[str, str], ProviderRegistry] = {}
        self._purses: dict[str, SharedPurse] = {}

    async def run(self, id: str, queue: str, ticket: float, attempt: int) -> float | None:
        """Safe to call again, anywhere. Returns the seconds until the run should be looked at, or None."""
        if not (events := await self._store.read(id)):
            if attempt >= _TRIES:
                return None
            raise StoreError(
                f"It is not in {self._store.name}. It was removed, or submitted to another store."
            )
        if (
            queue_of(RunRecord(events).placement.get("team", "")) != queue
        ):  # it has been submitted under another name
            return None
        if (wait := await self._wait(events)) != 0:
            return wait
        try:
            run = await conduct(await self._order(events, ticket))
        except StoreError:
            raise
        except CoterieError as error:
            if not (error.run and error.run.status == "failed"):  # it could not so much as begin
                _log.warning("Run %s is refused: %s", id, error)
                problem = Failure(
                    "ConfigError", f"The worker on {socket.gethostname()} refused this run. {error}"
                )
                await end_run(self._store, id, "failed", problem, ticket)
            return None
        return await self._wait(record_of(run).events)

    async def _wait(self, events: list[Event]) -> float | None:
        last = events[-1]
        if last.type != "run_ended":
            return 0.0
        if last.status != "waiting":
            return None
        asked = {each.id for each in events if each.type == "question"}
        if any(letter.question in asked for letter in await self._store.read_inbox(start_of(events).id)):
            return 0.0
        return LONGEST_WAIT if last.wake is None else min(max(last.wake - time.time(), 0.0), LONGEST_WAIT)

    async def _order(self, events: list[Event], ticket: float) -> Order:
        started, placed = start_of(events), RunRecord(events).placement
        name = placed.get("team", "")
        if self._versions.get(name) != placed.get("version"):
            raise ConfigError(
                f"Its team {name!r} differs from the one that was submitted. Give both the same files, "
                "restart the worker, and submit the run again."
            )
        team = self._made_from(self._teams[name], placed["recipe"])
        if (key := (name, started.default_model)) not in self._catalogs:
            self._catalogs[key] = make_catalog(self._teams[name], started.default_model)
            self._cleanup.push_async_callback(self._catalogs[key].close)
        purse = Purse(None)
        if batch := started.origin.get("batch"):
            purse = shared = self._purses.setdefault(batch, SharedPurse(None, self._store, batch))
            await shared.refresh()
        series = Series(self._store, purse, self._catalogs[key], None, draining=self.draining)
        return Order(team, recorded_task(team, events), id=started.id, series=series, ticket=ticket)
