"""What a running step can use: its run's store and open connections, and its own idempotency key."""

from __future__ import annotations

from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from coterie._foundation.errors import ConfigError
from coterie._store import Store
from coterie._types.events import RunStarted


@dataclass(slots=True)
class StepResources:
    """The resources that a run's steps share. They close when the run ends or pauses."""

    store: Store
    cleanup: AsyncExitStack
    started: RunStarted
    """The first event of the run."""
    opened: dict[object, Any] = field(default_factory=dict)
    """What earlier steps have opened, such as connections to MCP servers, under keys of their choice."""


current_resources: ContextVar[StepResources | None] = ContextVar("coterie_step_resources", default=None)
current_step_key: ContextVar[str | None] = ContextVar("coterie_step_key", default=None)
# This is the `memory_uses` of the running step's outcome.
current_memory_uses: ContextVar[list[dict[str, Any]] | None] = ContextVar("coterie_memory_uses", default=None)


def idempotency_key() -> str:
    """Return a key for the step or tool call that is running.

    Pass it to a service that takes one, and mark the function `idempotent`. If a crash loses the result, the
    function is then simply called again, and the service does not act twice.

    Returns:
        A UUID as text. It is the same each time that this one call is tried, and no other call has it.

    Raises:
        ConfigError: If it is called outside a step or a tool.

    Example:
        ```python
        from coterie import idempotency_key, run_sync, tool


        @tool(idempotent=True)
        def charge(order: str) -> str:
            return f"Charged {order}, with the key {idempotency_key()}."


        print(run_sync(charge, "order 17").output)
        ```
    """
    key = current_step_key.get()
    if not key:
        raise ConfigError("idempotency_key() can only be called within a step or a tool.")
    return key
