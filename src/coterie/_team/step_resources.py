"""What a run lends to its steps: its store, and connections that last until it stops."""

from __future__ import annotations

from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from coterie._store import Store


@dataclass(slots=True)
class StepResources:
    store: Store
    cleanup: AsyncExitStack
    opened: dict[object, Any] = field(default_factory=dict)


current_resources: ContextVar[StepResources | None] = ContextVar("coterie_premises", default=None)
current_step_key: ContextVar[str | None] = ContextVar("coterie_step_key", default=None)
