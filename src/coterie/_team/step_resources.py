"""What a running step can use: its run's store and open connections, and its own idempotency key."""

from __future__ import annotations

from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from coterie._foundation.errors import ConfigError
from coterie._store import Store
from coterie._types.effects import StepFiles
from coterie._types.events import RunStarted
from coterie._types.warnings import RunWarning


@dataclass(slots=True)
class StepResources:
    """The resources that a run's steps share. They close when the run ends or pauses."""

    store: Store
    cleanup: AsyncExitStack
    started: RunStarted
    """The first event of the run."""
    deps: Any = None
    """What the run's caller supplied for its tools. It is never stored or hashed."""
    opened: dict[object, Any] = field(default_factory=dict)
    """What earlier steps have opened, such as connections to MCP servers, under keys of their choice."""


current_resources: ContextVar[StepResources | None] = ContextVar("coterie_step_resources", default=None)
current_step_key: ContextVar[str | None] = ContextVar("coterie_step_key", default=None)


@dataclass(slots=True)
class StepReport:
    """The memories and folders that a running step has read, and the warnings of the runs that it started."""

    memory_uses: list[dict[str, Any]]
    folders: list[str]
    warnings: list[RunWarning] = field(default_factory=list)
    files: StepFiles | None = None


# A step sets the first. A run that the step starts copies it to the second, which its own steps leave alone.
current_step: ContextVar[StepReport | None] = ContextVar("coterie_step", default=None)
enclosing_step: ContextVar[StepReport | None] = ContextVar("coterie_enclosing_step", default=None)
# While it is set, a recall for a prompt adds the id or key of each memory that it shows.
recollected: ContextVar[list[int | str] | None] = ContextVar("coterie_recollected", default=None)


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
