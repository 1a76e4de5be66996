"""What a run lends to its steps: its store, and connections that last until it stops."""

from __future__ import annotations

from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .store import Store


@dataclass(slots=True)
class Premises:
    store: Store
    cleanup: AsyncExitStack
    opened: dict[object, Any] = field(default_factory=dict)


premises: ContextVar[Premises | None] = ContextVar("coterie_premises", default=None)
step_key: ContextVar[str | None] = ContextVar("coterie_step_key", default=None)
