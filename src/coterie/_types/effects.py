"""Effects: all that team code can ask of the world outside its run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from coterie._types.budget import Limit
from coterie._types.closures import ClosureFingerprint
from coterie._types.function import Function
from coterie._types.model import ModelChoice
from coterie._types.provider import Request


@dataclass(slots=True)
class ModelCall:
    path: str
    model: ModelChoice | None  # None is the run's default
    request: Request
    limits: tuple[Limit, ...]  # of the members around it
    can_shrink: bool = False  # so a request near the model's window should be refused, and not sent


@dataclass(slots=True)
class Step:
    path: str
    function: Function
    arguments: Any  # as JSON, for the hash and the trace
    call: Callable[[], Any] | None  # None asks only for the approval of a function that is team code
    timeout: float | None
    returns: Any
    bound: ClosureFingerprint
    untrusted: str = ""  # the source of any untrusted text that had entered the run by then


@dataclass(slots=True)
class Timer:
    path: str
    delay: float
    deadline: float  # seconds since the epoch
    is_limit: bool = True  # a time-out, and not a sleep
    running: bool = False  # counts only the time that the run spends running


@dataclass(slots=True)
class Ask:
    path: str
    text: str
    show: Any
    kind: Literal["question", "approval", "repeat"]
    schema: dict[str, Any]
    annotation: Any


Effect = ModelCall | Step | Timer | Ask
