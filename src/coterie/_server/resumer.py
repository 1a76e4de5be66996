"""Continuing a server's runs in the background, after an answer, a timer, a crash or a restart."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from coterie._foundation.errors import ConfigError, StoreError
from coterie._runtime import MAKE_DEPS_RETRY, Engine
from coterie._server.active_runs import MAKE_DEPS_FAILED, ActiveRun, ActiveRuns
from coterie._server.driving import Driving
from coterie._server.origin import RUN_ID_PREFIX, ServedOrigin
from coterie._store import RunSummary, Store
from coterie._store.open import summary_of
from coterie._team.member import Member
from coterie._team.task import recorded_task
from coterie._types.events import RunEnded, RunStarted
from coterie._types.record import start_of

_POLL_INTERVAL = 0.5  # Seconds between looks for answers and for timers that have run out.
_SCAN_INTERVAL = 2.0  # Seconds between scans of the store for runs that a server has left.
_AT_ONCE = 0.0  # A wake time that has always passed.

_log = logging.getLogger("coterie")


class PausedRuns:
    """Keeps track of the served runs that have paused or crashed, and of when each can continue."""

    def __init__(self, owner: str | None) -> None:
        self._owner = owner
        self._wake_times: dict[str, float] = {}
        """When each run can continue without an answer, by its id."""
        self._waiting_since: dict[str, float] = {}
        """When each waiting run was last written to. A scan reads a run again only if this has changed."""
        self._given_up: set[str] = set()
        self._not_served: set[str] = set()
        self._postponed_until: dict[str, float] = {}

    def note_stop(self, id: str, ended: RunEnded) -> None:
        """Take note of a run that has just stopped in this process, so that it need not wait for a scan."""
        if ended.status == "waiting":
            self._waiting_since[id] = ended.at
        if ended.wake is not None:
            self._wake_times[id] = ended.wake

    async def scan(self, store: Store) -> None:
        """Find the runs that a server has left, whether this one before a restart or another just now."""
        for run in await self._list(store, "crashed"):
            self._wake_times[run.id] = _AT_ONCE

        waiting = await self._list(store, "waiting")
        changed = [run for run in waiting if self._waiting_since.get(run.id) != run.updated]
        waiting_since = {run.id: run.updated for run in waiting}
        for run in changed:
            try:
                wake_time = await _read_wake_time(store, run.id)
            except StoreError:
                # The next scan reads it again. One damaged run must not hold up the others.
                del waiting_since[run.id]
                continue
            if wake_time is not None:
                self._wake_times[run.id] = wake_time
        self._waiting_since = waiting_since

    async def _list(self, store: Store, status: str) -> list[RunSummary]:
        """Return the runs that a server may have begun. A chat's turn does not show that by its id."""
        runs = await store.list_runs(prefix=RUN_ID_PREFIX, status=status, owner=self._owner)
        turns = await store.list_runs(only_turns=True, status=status, owner=self._owner)
        return [run for run in runs + turns if run.id not in self._not_served]

    def ignore(self, id: str) -> None:
        """Leave a run alone from now on, since no server began it."""
        self._not_served.add(id)
        self._waiting_since.pop(id, None)

    async def ready(self, store: Store) -> list[str]:
        """Return the ids of the runs that have been answered, or whose time has come."""
        answered = [id for id in await store.runs_with_answers() if id in self._waiting_since]
        now = time.time()
        woken = [id for id, wake_time in self._wake_times.items() if wake_time <= now]
        self._postponed_until = {id: until for id, until in self._postponed_until.items() if until > now}
        return [id for id in answered + woken if id not in self._postponed_until]

    def postpone(self, id: str) -> None:
        """Try a run again after a while, since what kept it from going on may pass."""
        self._postponed_until[id] = time.time() + MAKE_DEPS_RETRY
        self._wake_times[id] = self._postponed_until[id]

    def clear_wake_time(self, id: str) -> None:
        self._wake_times.pop(id, None)

    def give_up(self, id: str, reason: str) -> None:
        """Stop trying to continue a run in the background, and log why."""
        self._given_up.add(id)
        _log.warning(
            "Run %s cannot go on here. `coterie resume` uses its team file as it was. %s", id, reason
        )

    def has_given_up(self, id: str) -> bool:
        return id in self._given_up


class Resumer:
    """Continues paused runs. On a cluster it does nothing, since the workers see to that themselves."""

    def __init__(
        self,
        engine: Engine,
        teams: Mapping[str, Member[Any]],
        driving: Driving,
        active_runs: ActiveRuns,
        paused_runs: PausedRuns,
    ) -> None:
        self._engine = engine
        self._store = engine.store
        self._teams = teams
        self._driving = driving
        self._active_runs = active_runs
        self._paused_runs = paused_runs

    async def watch(self) -> None:
        """Continue each run as it becomes ready, until cancelled."""
        if self._engine.is_remote:
            return
        next_scan = 0.0
        while True:
            with suppress(StoreError):  # A broken store is reported to each client, so it needs no log here.
                if time.monotonic() > next_scan:
                    next_scan = time.monotonic() + _SCAN_INTERVAL
                    await self._paused_runs.scan(self._store)
                for id in await self._paused_runs.ready(self._store):
                    if not self._paused_runs.has_given_up(id):
                        await self._resume_or_give_up(id)
            await asyncio.sleep(_POLL_INTERVAL)

    async def _resume_or_give_up(self, id: str) -> None:
        try:
            await self.resume(id)
        except StoreError:
            pass  # It is tried again at the next look, and the other runs need not wait for it.
        except Exception as error:
            # Reading a run's task runs the team's own validators. Whatever they raise, the watch goes on.
            self._paused_runs.give_up(id, f"{type(error).__name__}: {error}")

    async def resume(self, id: str) -> ActiveRun | None:
        """Continue a run that has paused or crashed, if there is room for it.

        Returns:
            The run, if this process is driving it now or already was. Otherwise None.
        """
        if not self._can_launch(id):
            return self._active_runs.get(id)
        first_events = await self._store.read(id, stop=1)
        summary = await summary_of(self._store, id)
        if not self._can_launch(id):  # A request may have taken the run, or the last place, in the meantime.
            return self._active_runs.get(id)

        self._paused_runs.clear_wake_time(id)
        if not first_events or summary is None or summary.status not in ("waiting", "crashed"):
            return None
        started = start_of(first_events)
        if ServedOrigin.of(started).team_name is None:
            self._paused_runs.ignore(id)
            return None
        try:
            team = self._team_for(started)
        except ConfigError as error:
            self._paused_runs.give_up(id, str(error))
            return None
        return self._launch(team, started)

    def _can_launch(self, id: str) -> bool:
        if self._engine.is_remote or id in self._active_runs:
            return False
        return self._active_runs.is_accepting and not self._active_runs.is_full

    def _team_for(self, started: RunStarted) -> Member[Any]:
        """Return a run's team. Raises `ConfigError` if it is not served, or cannot take the run's task."""
        name = ServedOrigin.of(started).team_name or ""
        if name not in self._teams:
            raise ConfigError(f"Its team, {name}, is not served here.")
        team = self._teams[name]
        recorded_task(team, started)  # Only its check is wanted, since `Engine.resume` reads the task again.
        return team

    def _launch(self, team: Member[Any], started: RunStarted) -> ActiveRun:
        def give_up_on_error(task: asyncio.Task[None]) -> None:
            # While the server stops, an error only means that the run was interrupted.
            if run.error and run.error.code == MAKE_DEPS_FAILED:
                self._paused_runs.postpone(run.id)
            elif run.error and self._active_runs.is_accepting:
                self._paused_runs.give_up(run.id, run.error.message)

        drive = partial(self._driving.resume, team=team)
        # The only request that can wait for a continued run is one that has the run's key.
        run = self._active_runs.launch(started.id, ServedOrigin.of(started), drive, has_key=True)
        run.task.add_done_callback(give_up_on_error)
        return run


async def _read_wake_time(store: Store, id: str) -> float | None:
    """Return when a waiting run can continue without an answer, or None if it cannot."""
    events = await store.read(id)
    if not events:
        return None
    last_event = events[-1]
    return last_event.wake if last_event.type == "run_ended" else None
