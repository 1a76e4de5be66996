"""Effects: all that team code can ask of the world outside its run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .model import ModelChoice, Request


@dataclass(slots=True)
class ModelCall:
    path: str
    model: ModelChoice | None  # None is the run's default
    request: Request


@dataclass(slots=True)
class Step:
    path: str
    name: str
    arguments: Any  # as JSON, for the hash and the trace
    call: Callable[[], Any]
    is_async: bool
    timeout: float | None


@dataclass(slots=True)
class Timer:
    path: str
    delay: float
    deadline: float  # seconds since the epoch


Effect = ModelCall | Step | Timer
