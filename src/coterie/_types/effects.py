"""Effects: everything that team code can ask of the world outside its run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from coterie._types.budget import Limit
from coterie._types.closures import ClosureFingerprint
from coterie._types.events import StepEnded
from coterie._types.function import Function
from coterie._types.model import ModelChoice
from coterie._types.provider import Request
from coterie._types.tool import ApprovalReason

# The kind of failure with which a step ends when a person does not allow it.
REFUSED = "Refused"


@dataclass(slots=True)
class ModelCall:
    """Ask a model."""

    path: str
    model: ModelChoice | None
    """None stands for the run's default model."""
    request: Request
    limits: tuple[Limit, ...]
    """The budgets of the members that the call is made within."""
    can_shrink: bool = False
    """Whether the agent can compact its conversation. If so, a request that nearly overflows is not sent."""


class Outdated(NamedTuple):
    """An earlier result of a tool that cannot simply be reused, and a sentence that says why."""

    outcome: StepEnded
    reason: str


@dataclass(slots=True)
class Step:
    """Call a plain function."""

    path: str
    function: Function
    arguments: Any
    """The arguments as JSON, for the hash and the trace."""
    call: Callable[[], Any] | None
    """The function with its arguments bound. None asks only for the approval of some team code."""
    timeout: float | None
    returns: Any
    """The type that the result is read as."""
    closure: ClosureFingerprint
    untrusted: str = ""
    """The source of any untrusted text that had entered the run when the step was asked for."""
    limits: tuple[Limit, ...] = ()
    """The budgets of the members that the step runs within."""
    is_trial: bool = False
    """Whether the run is one of a comparison's."""
    is_tool: bool = False
    """Whether a model called it, or `tool` marked it."""
    recheck: Callable[[Any], Awaitable[bool]] | None = None
    """Returns whether an earlier run's result, as JSON, may still be used. It can use a step's resources."""
    outdated: Outdated | None = None
    """If this is set, a person must say whether the step is to run again, or to keep that result."""

    @property
    def may_act(self) -> bool:
        """Whether it is a call of a tool that is not safe to repeat."""
        return self.is_tool and self.call is not None and not self.function.idempotent

    @property
    def approval_reason(self) -> ApprovalReason | None:
        return self.function.approval_reason(self.untrusted, is_trial=self.is_trial)


@dataclass(slots=True)
class Timer:
    """Wait for some time."""

    path: str
    delay: float
    deadline: float
    """In seconds since the epoch."""
    is_limit: bool = True
    """Whether it is a time-out, and not a sleep."""
    running: bool = False
    """Whether it counts only the time that the run spends running, as a member's budget does."""


@dataclass(slots=True)
class Ask:
    """Ask a person."""

    path: str
    text: str
    show: Any
    kind: Literal["question", "approval", "repeat"]
    schema: dict[str, Any]
    annotation: Any
    """The type that the answer is read as."""


Effect = ModelCall | Step | Timer | Ask
