"""What a worker does with a run: it drives the run for as long as the run can go without waiting."""

from __future__ import annotations

import logging
import socket
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from coterie._cluster.versions import predates_team_flag, versions_of
from coterie._cluster.workflow import task_queue_for
from coterie._foundation.errors import ConfigError, CoterieError, StoreError
from coterie._foundation.jsonvalue import encode_json
from coterie._runtime import Drain, Engine, HostOptions, MakeDeps, StopReason
from coterie._team.member import Member
from coterie._types.events import Failure
from coterie._types.record import RunRecord
from coterie._types.run import record_of

BuildFromRecipe = Callable[[Member[Any], Any], Member[Any]]
"""Builds a team, such as a comparison's baseline, from a team that the worker serves and a recipe's steps."""

# A waiting run is looked at again after at most this many seconds, in case it was cancelled or removed.
MAX_DELAY = 86_400.0
# A waiting run that a worker cannot go on with, as during a deploy, is tried again after this many seconds.
_RETRY_DELAY = 30.0
# A run that is missing from the store gets this many attempts, since another worker may have the right store.
_MAX_ATTEMPTS_TO_FIND = 5

_log = logging.getLogger("coterie")


class ActivityAttempt(NamedTuple):
    """One attempt by Temporal to have a worker advance a run."""

    run_id: str
    task_queue: str
    number: int
    """It counts from 1."""
    ticket: float
    """When it began, by the Temporal server's clock. That one clock orders all attempts at a run, so a worker
    that wakes late cannot take the run back."""


class WorkerRuns:
    """Advances the runs that a worker is given. It is used from one event loop only."""

    def __init__(
        self,
        teams: Mapping[str, Member[Any]],
        engine: Engine,
        build_team: BuildFromRecipe,
        make_deps: MakeDeps | None,
    ) -> None:
        self._make_deps = make_deps
        self._teams = teams
        self._versions = {name: versions_of(team) for name, team in teams.items()}
        self._engine = engine
        self._store = engine.store
        self._build_team = build_team
        self._built_teams: dict[tuple[str, bytes], Member[Any]] = {}
        self._draining = Drain(StopReason.HANDED_OVER)

    def drain(self) -> None:
        """Let the calls and steps under way end, and then leave each run for another worker."""
        self._draining.set()

    async def advance(self, attempt: ActivityAttempt) -> float | None:
        """Take a run as far as it can go. It is safe to do this again, on any worker.

        Returns:
            The seconds until the run needs another look, or None if its workflow has nothing more to do.

        Raises:
            StoreError: If the store fails or lacks the run. Temporal then makes another attempt.
        """
        events = await self._store.read(attempt.run_id)
        if not events:
            if attempt.number >= _MAX_ATTEMPTS_TO_FIND:
                return None
            raise StoreError(
                f"It is not in {self._store.name}. It was removed, or submitted to another store."
            )
        record = RunRecord(events)
        if task_queue_for(placed_team_name(record)) != attempt.task_queue:
            return None  # The run has since been submitted under another name, and so has another workflow.
        delay = await self._delay_until_ready(record)
        if delay is None or delay > 0:
            return delay

        try:
            record = await self._resume(record, attempt.ticket)
        except StoreError:
            raise
        except CoterieError as error:
            is_recorded = error.run is not None and error.run.status == "failed"
            if is_recorded:
                return None
            if record.questions:
                await self._postpone(attempt, record, error)
                return _RETRY_DELAY
            await self._refuse(attempt, error)
            return None
        return await self._delay_until_ready(record)

    async def _delay_until_ready(self, record: RunRecord) -> float | None:
        """Return the seconds until a run can continue, or None if only a user can continue it."""
        ended = record.ended
        if ended is None:
            return 0.0
        if ended.status != "waiting":
            return None
        inbox = await self._store.read_inbox(record.id)
        if any(message.question in record.asked for message in inbox):
            return 0.0
        if ended.wake is None:
            return MAX_DELAY
        remaining = max(ended.wake - time.time(), 0.0)
        return min(remaining, MAX_DELAY)

    async def _resume(self, record: RunRecord, ticket: float) -> RunRecord:
        team = self._team_for(record)
        host = HostOptions(ticket=ticket, draining=self._draining, make_deps=self._make_deps)
        return record_of(await self._engine.resume(team, record.id, host))

    def _team_for(self, record: RunRecord) -> Member[Any]:
        """Return a run's team. Raises `ConfigError` if this worker has another version of it."""
        name = placed_team_name(record)
        version = self._versions.get(name, {}).get(record.started.defaults)
        is_same = version == record.placement.get("version")
        if not is_same and predates_team_flag(record, self._teams.get(name)):
            _log.warning(
                "Run %s was submitted before its team had tool(team=True), so only its record is checked "
                "against the team, and not its version.",
                record.id,
            )
        elif not is_same:
            raise ConfigError(
                f"Its team {name!r} differs from the one that was submitted. Give both the same files, "
                "restart the worker, and submit the run again."
            )
        # Each team is built once, because runs share connections to models only if they share the object.
        recipe = record.placement["recipe"]
        key = (name, encode_json(recipe))
        if key not in self._built_teams:
            self._built_teams[key] = self._build_team(self._teams[name], recipe)
        return self._built_teams[key]

    async def _postpone(self, attempt: ActivityAttempt, record: RunRecord, error: CoterieError) -> None:
        """Leave a run waiting, since failing it would withdraw its questions. Its submitter is told why."""
        if not record.config_error:
            _log.warning("Run %s will be tried again: %s", attempt.run_id, error)
            failure = Failure("ConfigError", f"The worker on {socket.gethostname()} will try again. {error}")
            await self._engine.keep_waiting(attempt.run_id, failure, ticket=attempt.ticket)

    async def _refuse(self, attempt: ActivityAttempt, error: CoterieError) -> None:
        """Record a run that could not even begin here as failed, which is how its submitter learns of it."""
        _log.warning("Run %s is refused: %s", attempt.run_id, error)
        failure = Failure("ConfigError", f"The worker on {socket.gethostname()} refused this run. {error}")
        await self._engine.fail(attempt.run_id, failure, ticket=attempt.ticket)


def placed_team_name(record: RunRecord) -> str:
    """Return the name of the team that a run was last submitted to, or "" if it is not on a cluster."""
    name: str = record.placement.get("team", "")
    return name
