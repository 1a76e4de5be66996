"""The small Temporal workflow that each run has. Only ids pass through it, and never a task or a reply.

Temporal stores the names in this file, and replays the workflow's commands against histories that earlier
releases wrote. Changing a name, or the order of the commands, would strand the runs under way.
"""

from __future__ import annotations

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy

from coterie._cluster.heartbeats import heartbeat_timeout
from coterie._types.events import RunStarted

WORKFLOW_NAME = "coterie.run"
ACTIVITY_NAME = "coterie.segment"
WAKE_SIGNAL_NAME = "poke"

_ACTIVITY_TIMEOUT = timedelta(days=365)  # Temporal requires one, but a run's own budget is what limits it.
_RETRY_POLICY = RetryPolicy(initial_interval=timedelta(seconds=0.25), maximum_interval=timedelta(seconds=5))


def task_queue_for(team_name: str) -> str:
    """Return the name of the queue that a team's workers listen to."""
    return f"coterie.{team_name}"


async def wake_workflow(client: Client, started: RunStarted, team_name: str) -> None:
    """Have a worker look at a run, starting the run's workflow if it has none. Doing so twice is harmless."""
    task_queue = task_queue_for(team_name)
    await client.start_workflow(
        RunWorkflow.run,
        started.id,
        id=f"{task_queue}.{started.id}.{started.at}",
        task_queue=task_queue,
        start_signal=WAKE_SIGNAL_NAME,
    )


@workflow.defn(name=WORKFLOW_NAME, sandboxed=False)
class RunWorkflow:
    """Has a worker advance a run, sleeps for as long as the run waits, and repeats until it has ended."""

    def __init__(self) -> None:
        self._is_woken = False

    @workflow.signal(name=WAKE_SIGNAL_NAME)
    def wake(self) -> None:
        self._is_woken = True

    @workflow.run
    async def run(self, id: str) -> None:
        while not workflow.info().is_continue_as_new_suggested():
            self._is_woken = False
            # The activity returns the seconds until the run needs another look, or None if it has ended.
            delay = await workflow.execute_activity(
                ACTIVITY_NAME,
                id,
                start_to_close_timeout=_ACTIVITY_TIMEOUT,
                heartbeat_timeout=heartbeat_timeout(),
                retry_policy=_RETRY_POLICY,
            )
            if self._is_woken:
                continue  # The signal came during the activity, which may have missed the reason for it.
            if delay is None:
                return
            if delay:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._is_woken, timeout=delay)
        workflow.continue_as_new(id)
