"""Effects: everything that team code can ask of the world outside its run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from coterie._foundation.jsonvalue import to_jsonable
from coterie._foundation.redaction import redact_value
from coterie._types.approval import ApprovalReason, approval_reason
from coterie._types.budget import Limit
from coterie._types.closures import ClosureFingerprint
from coterie._types.events import Failure, StepEnded
from coterie._types.function import Function
from coterie._types.model import ModelChoice
from coterie._types.provider import Request
from coterie._types.tool_context import Surroundings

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
    history_size: int = 0
    """The bytes of a chat's history that a summary would replace. One that takes half a budget overflows."""
    holds_text: bool = False
    """Whether the reply's text is kept from the stream, since a check may yet refuse it."""
    is_draft: bool = False
    """Whether its text is streamed as a draft, which its agent or a critic may yet send back."""
    needs_deps: str = ""
    """The name of a tool that the model is offered, and that cannot work without deps."""


class ArgumentReader(Protocol):
    """Reads a tool's arguments from JSON."""

    @property
    def schema(self) -> dict[str, Any]: ...

    def fit_and_bind(self, written: str, tool_name: str) -> tuple[tuple[list[Any], dict[str, Any]], str]:
        """Return the Python values and the JSON that they were read from, or raise what is wrong."""


class Outdated(NamedTuple):
    """An earlier result of a tool that cannot simply be reused, and a sentence that says why."""

    outcome: StepEnded
    reason: str
    number: int = 0
    """After a change of team, its number among all that the run had recorded."""


class Skill(NamedTuple):
    """A skill whose scripts a workspace's commands can run. `version` is a hash of its files."""

    folder: Path
    version: str


@dataclass(slots=True)
class StepFiles:
    """The files of the workspace that a step works on.

    Attributes:
        copy: An object that is the same for all the steps which take turns on these files.
        before: The id of the files that the step begins with.
        skills: The skills that a command can use, by name.
        after: If the step's function changes the files, it sets this to their new id.
        blobs: It then puts here what the store lacks of them, by hash. They are committed with its outcome.
    """

    copy: object
    before: str = ""
    skills: dict[str, Skill] = field(default_factory=dict)
    after: str = ""
    blobs: dict[str, str] = field(default_factory=dict)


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
    reader: ArgumentReader | None = None
    """For a model's call, what read its arguments. It reads an approver's changes too."""
    call_to_approve: Callable[[], Any] | None = None
    """Where `call` is None, the team code with its arguments bound, for its approval function to judge."""
    surroundings: Surroundings | None = None
    """What its `ToolContext` is made from, if it takes one."""
    files: StepFiles | None = None
    """If it is a tool of a workspace, that workspace's files."""
    find_change: Callable[[StepEnded], str | None] | None = None
    """If a built-in step reads the user's files, this returns what has changed since it had an outcome."""

    @property
    def may_act(self) -> bool:
        """Whether it is a call of a tool that is not safe to repeat."""
        return self.is_tool and self.call is not None and not self.function.idempotent

    def check_by_calling(self, change: str) -> None:
        """Have a rerun call this step, which is sync and only reads, to see if its result holds."""
        call = self.call
        assert call

        def find_change(earlier: StepEnded) -> str | None:
            try:
                is_same = redact_value(to_jsonable(call())) == earlier.result
            except Exception as error:
                is_same = earlier.error is not None and Failure.of(error).message == earlier.error.message
            return None if is_same else change

        self.find_change = find_change

    def approval_reason(self) -> ApprovalReason | None:
        """Return why the call needs approval, if it does. This may call the user's approval function."""
        function = self.function
        call = self.call or self.call_to_approve
        assert call
        return approval_reason(
            approval=function.wants_approval(call),
            sensitive=function.sensitive,
            untrusted_source=self.untrusted,
            is_trial=self.is_trial,
        )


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
    shown_value: Any = None
    """The Python value that `show` is the JSON of."""


Effect = ModelCall | Step | Timer | Ask


def tool_needing_deps(effect: Effect) -> str:
    """Return the name of a function that an effect calls or offers, and that needs deps, or else ""."""
    if isinstance(effect, ModelCall):
        return effect.needs_deps
    if isinstance(effect, Step) and effect.function.needs_deps:
        return effect.function.name
    return ""
