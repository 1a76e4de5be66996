"""The process that `coterie worker` runs: it listens for runs, passes on answers, and drains when stopped."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import Worker

from coterie._cluster.activity import RunActivity
from coterie._cluster.connection import check_store, connect
from coterie._cluster.heartbeats import MIN_INTERVAL, heartbeat_timeout
from coterie._cluster.worker_runs import BuildFromRecipe, placed_team_name
from coterie._cluster.workflow import RunWorkflow, task_queue_for, wake_workflow
from coterie._foundation.blocking import DRAIN_TIMEOUT, on_signal
from coterie._foundation.errors import StoreError
from coterie._runtime import MakeDeps
from coterie._store import Store, open_store
from coterie._store.open import StoreName
from coterie._team.member import Member
from coterie._types.record import RunRecord

_ANSWER_POLL_INTERVAL = 0.5


async def run_worker(
    teams: Mapping[str, Member[Any]],
    build_team: BuildFromRecipe,
    address: str,
    store: StoreName,
    slots: int,
    announce: Callable[[str], None],
    make_deps: MakeDeps | None = None,
) -> None:
    """Do the runs of these teams until SIGTERM or Ctrl-C, and then hand the unfinished ones over.

    The calls and steps under way have `DRAIN_TIMEOUT` to end, unless a second signal comes.

    Args:
        teams: The teams to serve, by name.
        build_team: Builds a comparison's baseline or judge from one of the teams.
        address: The HOST:PORT of Temporal.
        store: The cluster's shared store.
        slots: The most runs of each team at once.
        announce: Shows the user a line about what the worker is doing.
        make_deps: Builds the `deps` of each run, in place of a team file's function.
    """
    heartbeat_timeout()  # A mistake in its setting is reported now, and not by each run.
    async with open_store(store, create=False) as shared_store:
        await check_store(shared_store)
        client = await connect(address)
        run_activity = RunActivity()
        await run_activity.open(teams, build_team, store, make_deps)

        stopping = asyncio.Event()

        def stop() -> None:
            run_activity.drain()
            if stopping.is_set():
                run_activity.stop_now()
            stopping.set()

        on_signal(signal.SIGTERM, stop)
        on_signal(signal.SIGINT, stop)
        workers = [_make_temporal_worker(client, name, run_activity, slots) for name in teams]
        async with asyncio.TaskGroup() as tasks:
            for worker in workers:
                tasks.create_task(worker.run())
            answer_relay = tasks.create_task(_wake_answered_runs(client, shared_store, teams))
            announce(f"Working for {', '.join(teams)}, with {slots:,} slots each.")
            await stopping.wait()

            announce(
                "Draining: calls in flight will end, and their runs will go to other workers. "
                "Press Ctrl-C again to stop now."
            )
            answer_relay.cancel()
            await asyncio.gather(*(worker.shutdown() for worker in workers))
        await run_activity.close()


def _make_temporal_worker(client: Client, team_name: str, run_activity: RunActivity, slots: int) -> Worker:
    """Return the listener for one team's task queue."""
    return Worker(
        client,
        task_queue=task_queue_for(team_name),
        workflows=[RunWorkflow],
        activities=[run_activity.advance],
        max_concurrent_activities=slots,
        max_cached_workflows=0,  # A cache would tie a run to one worker, even to a dead one.
        max_heartbeat_throttle_interval=timedelta(seconds=MIN_INTERVAL),
        graceful_shutdown_timeout=timedelta(seconds=DRAIN_TIMEOUT),
    )


async def _wake_answered_runs(client: Client, store: Store, team_names: Collection[str]) -> None:
    """Wake the workflow of each run that gets an answer, until cancelled.

    Whoever answers only writes to the store, and so needs no access to Temporal.
    """
    handled: dict[str, int] = {}  # The number of the newest answer that was dealt with, by the run's id.
    while True:
        with suppress(StoreError, RPCError):
            newest_answers = await store.runs_with_answers()
            handled = {id: number for id, number in handled.items() if id in newest_answers}
            for id, number in newest_answers.items():
                if handled.get(id) != number:
                    await _wake_if_served(client, store, id, team_names)
                    handled[id] = number
        await asyncio.sleep(_ANSWER_POLL_INTERVAL)


async def _wake_if_served(client: Client, store: Store, id: str, team_names: Collection[str]) -> None:
    events = await store.read(id)
    if not events:
        return  # The run has just been removed.
    record = RunRecord(events)
    team_name = placed_team_name(record)
    if team_name in team_names:
        await wake_workflow(client, record.started, team_name)
