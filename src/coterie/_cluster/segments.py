"""A worker's runs: each is driven for as long as it can go without waiting. All of this is on one loop."""

from __future__ import annotations

import asyncio
import logging
import socket
import time
from collections.abc import Callable, Mapping
from typing import Any

from coterie._cluster.temporal import LONGEST_WAIT, queue_of
from coterie._cluster.versions import version_of
from coterie._foundation.errors import ConfigError, CoterieError, StoreError
from coterie._foundation.jsonvalue import encode_json
from coterie._runtime import HostOptions, Runner
from coterie._team.member import Member
from coterie._types.events import Failure
from coterie._types.record import RunRecord
from coterie._types.run import Run, record_of

Maker = Callable[[Member[Any], Any], Member[Any]]  # a comparison's baseline, from a team and a recipe

_TRIES = 5  # to find a worker that has the run's store
_log = logging.getLogger("coterie")


class Segments:
    def __init__(self, teams: Mapping[str, Member[Any]], runner: Runner, made_from: Maker) -> None:
        self._made_from = made_from
        self.draining = asyncio.Event()
        self._teams, self._runner = teams, runner
        self._store = runner.store
        self._versions = {name: version_of(team) for name, team in teams.items()}
        self._made: dict[tuple[str, bytes], Member[Any]] = {}

    async def run(self, id: str, queue: str, ticket: float, attempt: int) -> float | None:
        """Safe to call again, anywhere. Returns the seconds until the run should be looked at, or None."""
        if not (events := await self._store.read(id)):
            if attempt >= _TRIES:
                return None
            raise StoreError(
                f"It is not in {self._store.name}. It was removed, or submitted to another store."
            )
        record = RunRecord(events)
        if queue_of(record.placement.get("team", "")) != queue:  # it has been submitted under another name
            return None
        if (wait := await self._wait(record)) != 0:
            return wait
        try:
            run = await self._resume(record, ticket)
        except StoreError:
            raise
        except CoterieError as error:
            if not (error.run and error.run.status == "failed"):  # it could not so much as begin
                _log.warning("Run %s is refused: %s", id, error)
                problem = Failure(
                    "ConfigError", f"The worker on {socket.gethostname()} refused this run. {error}"
                )
                await self._runner.fail(id, problem, ticket=ticket)
            return None
        return await self._wait(record_of(run))

    async def _wait(self, record: RunRecord) -> float | None:
        last = record.ended
        if last is None:
            return 0.0
        if last.status != "waiting":
            return None
        if any(letter.question in record.asked for letter in await self._store.read_inbox(record.id)):
            return 0.0
        return LONGEST_WAIT if last.wake is None else min(max(last.wake - time.time(), 0.0), LONGEST_WAIT)

    async def _resume(self, record: RunRecord, ticket: float) -> Run[Any]:
        started, placed = record.started, record.placement
        name = placed.get("team", "")
        if self._versions.get(name) != placed.get("version"):
            raise ConfigError(
                f"Its team {name!r} differs from the one that was submitted. Give both the same files, "
                "restart the worker, and submit the run again."
            )
        key = name, encode_json(placed["recipe"])
        if key not in self._made:  # A team keeps its connections only while it stays the same object.
            self._made[key] = self._made_from(self._teams[name], placed["recipe"])
        batch = started.origin.get("batch")
        account = await self._runner.load_account(batch) if batch else None
        host = HostOptions(account=account, ticket=ticket, draining=self.draining)
        return await self._runner.resume(self._made[key], started.id, host)
