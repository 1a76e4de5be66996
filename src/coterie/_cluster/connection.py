"""Reaching the two servers that every host of a cluster needs: the shared store and Temporal."""

from __future__ import annotations

import asyncio
import os
import re
from functools import cache

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter
from temporalio.service import RPCError

from coterie._foundation.environment import dotenv_settings
from coterie._foundation.errors import ConfigError
from coterie._foundation.redaction import register_secret
from coterie._store import Store

CONNECT_TIMEOUT = 5.0  # Seconds for Temporal's first answer.
_MAX_PROBLEM_LENGTH = 300


async def check_store(store: Store) -> None:
    """Raise `ConfigError` if a cluster's hosts cannot share this store, or `StoreError` if it is down."""
    if not store.is_shared:
        raise ConfigError(
            f"A cluster needs a store that every host can reach, and {store.name} is SQLite. Add --store "
            "postgresql://..., or set COTERIE_STORE."
        )
    await store.list_runs(limit=1)


async def connect(address: str) -> Client:
    """Return a client of Temporal. TLS, the API key and the namespace come from Temporal's own settings.

    Raises:
        ConfigError: If the address is malformed, or the server or the namespace cannot be used.
    """
    if not re.fullmatch(r"[\w.\[\]:-]+:\d+", address):
        raise ConfigError("A Temporal address is HOST:PORT, such as localhost:7233.")
    try:
        settings = dotenv_settings("TEMPORAL_") | os.environ
        options = ClientConfig.load_client_connect_config(override_env_vars=settings)
        register_secret(options.get("api_key") or "")
        options["target_host"] = address
        async with asyncio.timeout(CONNECT_TIMEOUT):
            client = await Client.connect(**options, runtime=_quiet_runtime())
            # Connecting does not check that the namespace exists.
            request = DescribeNamespaceRequest(namespace=client.namespace)
            await client.workflow_service.describe_namespace(request)
    except (RuntimeError, RPCError, TimeoutError, ValueError, OSError) as error:
        raise ConfigError(
            f"Cannot use Temporal at {address}: {_describe_problem(error).rstrip('.')}. Check that it is up, "
            "and TEMPORAL_NAMESPACE, TEMPORAL_API_KEY and TEMPORAL_TLS."
        ) from None
    return client


def _describe_problem(error: Exception) -> str:
    """Return why connecting failed. The client's errors are dumps of nested causes, the innermost last."""
    messages: list[str] = re.findall(r'message: "([^"]+)"', str(error))
    if messages:
        return messages[-1]
    return str(error)[:_MAX_PROBLEM_LENGTH] or f"no answer in {CONNECT_TIMEOUT:g} s"


@cache
def _quiet_runtime() -> Runtime:
    """Return a runtime that logs only errors. The default prints a screenful for each retried task."""
    return Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(TelemetryFilter("ERROR", "ERROR"))))
