"""All that is said to Temporal: a connection, and one small workflow for each run. Only ids pass through."""

from __future__ import annotations

import asyncio
import re
from contextlib import suppress
from datetime import timedelta
from functools import cache

from temporalio import workflow
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.envconfig import ClientConfig
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter
from temporalio.service import RPCError

from coterie._foundation.errors import ConfigError
from coterie._foundation.redaction import register_secret
from coterie._types.events import RunStarted

PATIENCE = 5.0  # seconds for a first answer
HEARTBEAT = timedelta(seconds=6)  # a worker that is silent for so long has lost its runs
SEGMENT = "coterie.segment"
LONGEST_WAIT = 86_400.0  # after which a waiting run is looked at, in case it was cancelled or removed


async def connect(address: str) -> Client:
    """TLS, the API key and the namespace come from Temporal's own variables and profile."""
    if not re.fullmatch(r"[\w.\[\]:-]+:\d+", address):
        raise ConfigError("A Temporal address is HOST:PORT, such as localhost:7233.")
    try:
        options = ClientConfig.load_client_connect_config()
        register_secret(options.get("api_key") or "")
        options["target_host"] = address
        async with asyncio.timeout(PATIENCE):
            client = await Client.connect(**options, runtime=_runtime())
            await client.workflow_service.describe_namespace(
                DescribeNamespaceRequest(namespace=client.namespace)
            )
    except (RuntimeError, RPCError, TimeoutError, ValueError, OSError) as error:
        said = re.findall(r'message: "([^"]+)"', str(error)) or [
            str(error)[:300] or f"no answer in {PATIENCE:g} s"
        ]
        raise ConfigError(
            f"Cannot use Temporal at {address}: {said[-1].rstrip('.')}. Check that it is up, and "
            "TEMPORAL_NAMESPACE, TEMPORAL_API_KEY and TEMPORAL_TLS."
        ) from None
    return client


@cache
def _runtime() -> Runtime:
    """The default one prints a warning of a screen's length for each task that is retried."""
    return Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(TelemetryFilter("ERROR", "ERROR"))))


def queue_of(team: str) -> str:
    return f"coterie.{team}"


async def poke(client: Client, started: RunStarted, team: str) -> None:
    """Have a worker look at a run. It starts the run's workflow if there is none, and is never harmful."""
    id = f"{queue_of(team)}.{started.id}.{started.at}"
    await client.start_workflow(
        Placement.run, started.id, id=id, task_queue=queue_of(team), start_signal="poke"
    )


@workflow.defn(name="coterie.run", sandboxed=False)
class Placement:
    def __init__(self) -> None:
        self._is_poked = False

    @workflow.signal
    def poke(self) -> None:
        self._is_poked = True

    @workflow.run
    async def run(self, id: str) -> None:
        """A segment gives the seconds until the run should be looked at again, or None if it has ended."""
        while not workflow.info().is_continue_as_new_suggested():
            self._is_poked = False
            wait = await workflow.execute_activity(
                SEGMENT,
                id,
                start_to_close_timeout=timedelta(days=365),
                heartbeat_timeout=HEARTBEAT,
                retry_policy=RetryPolicy(timedelta(seconds=0.25), maximum_interval=timedelta(seconds=5)),
            )
            if wait is None and not self._is_poked:
                return
            if wait and not self._is_poked:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._is_poked, timeout=wait)
        workflow.continue_as_new(id)
