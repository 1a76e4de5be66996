"""The typed events of a run. The journal stores them, and every view of a run is made from them.

Outcomes (`reply`, `step_ended`, `timer`) and `wording` are what replay feeds back to team code.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from coterie._foundation.errors import ERRORS_BY_KIND, stored_kind
from coterie._foundation.jsonvalue import fix_surrogates
from coterie._foundation.redaction import redact
from coterie._foundation.usage import Usage
from coterie._types.messages import Message
from coterie._types.provider import Reply, Request

if TYPE_CHECKING:
    from coterie._types.run import Run

Status = Literal["running", "done", "failed", "waiting", "out_of_budget", "cancelled"]


@dataclass(frozen=True, slots=True)
class Failure:
    """An exception as plain data."""

    kind: str  # the name of its class
    message: str
    traceback: str = ""
    invalid: bool = False  # it was a ValueError or an AssertionError, which is how a check objects

    @classmethod
    def of(cls, error: BaseException, traceback: str = "") -> Failure:
        invalid = isinstance(error, ValueError | AssertionError)
        return cls(
            stored_kind(error), redact(fix_surrogates(str(error))), redact(fix_surrogates(traceback)), invalid
        )

    def __str__(self) -> str:
        if self.kind in ERRORS_BY_KIND:
            return self.message
        return f"{self.kind}: {self.message}" if self.message else self.kind


@dataclass(slots=True)
class RunStarted:
    type: ClassVar[Literal["run_started"]] = "run_started"
    at: float  # seconds since the epoch, in every event
    id: str
    team: str
    task: Any
    default_model: str  # for agents that nothing else gives one
    model: Any = None  # the one that the user asked for
    budget: str | None = None
    budget_given: bool = False  # by the caller, and not by a team file
    values: dict[str, Any] = field(default_factory=dict)
    history: tuple[Message, ...] = ()
    origin: dict[str, Any] = field(default_factory=dict)  # where the team came from, such as its file
    previous: str | None = None  # the run whose history this one goes on from
    carried: dict[str, Any] = field(default_factory=dict)  # by its members, by path
    untrusted: str = ""  # the source of any untrusted text in its history
    reuse: str | None = None  # the run that this is a rerun of
    fork: str | None = None
    placed: dict[str, Any] = field(default_factory=dict)  # what a cluster's worker must have, to run it


@dataclass(slots=True)
class RunResumed:
    type: ClassVar[Literal["run_resumed"]] = "run_resumed"
    at: float
    model: Any = None
    budget: str | None = None
    # The retry mark: these outcomes ended the run, and are void from here on.
    retry: list[str] = field(default_factory=list)
    placed: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class RunEnded:
    type: ClassVar[Literal["run_ended"]] = "run_ended"
    at: float
    status: Status
    output: Any = None
    error: Failure | None = None
    blame: list[str] = field(default_factory=list)  # the paths of the outcomes that made it fail
    needs: str | None = None  # what a paused run lacks, other than answers
    enough: str | None = None  # a budget with which it could go on
    wake: float | None = None  # when a waiting run can go on with no answer
    waited: float = 0.0  # seconds, up to here, in which it did nothing but wait for people
    run: Run[Any] | None = field(default=None, repr=False, compare=False)  # only in a live stream


@dataclass(slots=True)
class Heartbeat:
    """Under a time budget, shows how long a run went on before a crash. It is stored, and not streamed."""

    type: ClassVar[Literal["heartbeat"]] = "heartbeat"
    at: float


@dataclass(slots=True)
class MemberStarted:
    type: ClassVar[Literal["member_started"]] = "member_started"
    at: float
    path: str
    name: str
    kind: str  # "agent", "function", "team" or a pattern's name
    input: Any = None


@dataclass(slots=True)
class MemberEnded:
    type: ClassVar[Literal["member_ended"]] = "member_ended"
    at: float
    path: str
    output: Any = None
    error: Failure | None = None


@dataclass(slots=True)
class Note:
    type: ClassVar[Literal["note"]] = "note"
    at: float
    path: str
    text: str
    kind: str = "info"
    data: dict[str, Any] = field(default_factory=dict)

    @property
    def is_warning(self) -> bool:
        return self.kind not in ("info", "state", "message")


@dataclass(slots=True)
class Untrusted:
    """Untrusted text has entered the run, so from here on its sensitive calls need approval."""

    type: ClassVar[Literal["untrusted"]] = "untrusted"
    at: float
    path: str
    source: str

    @property
    def text(self) -> str:
        return f"Text from {self.source} is untrusted, so any sensitive call now needs approval."


@dataclass(slots=True)
class Carried:
    """What a member keeps for the chat's next turn."""

    type: ClassVar[Literal["carried"]] = "carried"
    at: float
    path: str
    value: Any = None


@dataclass(slots=True)
class Worded:
    """A built-in prompt as the run first used it. It is stored, and not streamed."""

    type: ClassVar[Literal["wording"]] = "wording"
    at: float
    path: str  # the prompt's name
    text: str


@dataclass(slots=True)
class Text:
    """A piece of a reply as it streams. It is not stored, and a reader that falls behind misses some."""

    type: ClassVar[Literal["text"]] = "text"
    at: float
    path: str
    agent: str
    text: str


@dataclass(slots=True)
class Replied:
    type: ClassVar[Literal["reply"]] = "reply"
    at: float
    path: str
    hash: str
    model: str
    request: Request
    usage: Usage
    reply: Reply | None = None
    error: Failure | None = None
    reused: bool = False  # then `usage` was paid for by an earlier run


@dataclass(slots=True)
class Reserved:
    """The most that a call can use. It is committed before the request leaves, and charged after a crash."""

    type: ClassVar[Literal["reserved"]] = "reserved"
    at: float
    path: str
    hash: str
    agent: str
    usage: Usage
    model: str = ""


CANCELLED = "The call was cancelled."


@dataclass(slots=True)
class Abandoned:
    """An attempt at a model call that gave team code no outcome, and is paid for all the same."""

    type: ClassVar[Literal["abandoned"]] = "abandoned"
    at: float
    path: str
    hash: str
    agent: str
    usage: Usage
    reason: str
    model: str = ""


@dataclass(slots=True)
class Question:
    """Something that only a person can say. Its `id` is bound to its place and to its exact content."""

    type: ClassVar[Literal["question"]] = "question"
    at: float
    path: str
    hash: str
    id: str
    text: str
    # An "approval" lets a tool run, and a "repeat" lets one run again whose result was lost.
    kind: Literal["question", "approval", "repeat"] = "question"
    show: Any = None
    schema: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Answered:
    type: ClassVar[Literal["answer"]] = "answer"
    at: float
    path: str
    id: str
    value: Any = None
    waited: float = 0.0  # seconds in which the run did nothing but wait for people
    withdrawn: bool = False  # team code stopped waiting, so there is no value


@dataclass(slots=True)
class StepStarted:
    type: ClassVar[Literal["step_started"]] = "step_started"
    at: float
    path: str
    hash: str
    name: str
    key: str  # for idempotency
    arguments: Any = None


@dataclass(slots=True)
class StepEnded:
    """The outcome of a step, or of `ctx.ask`."""

    type: ClassVar[Literal["step_ended"]] = "step_ended"
    at: float
    path: str
    hash: str
    result: Any = None
    error: Failure | None = None
    source: str = ""  # a hash of the function's source
    unsure: bool = False  # it failed in a way that does not tell whether it took effect
    untrusted: str = ""  # the source of any untrusted text that it read, beside what its own flag says
    reused: bool = False


@dataclass(slots=True)
class TimerFired:
    type: ClassVar[Literal["timer"]] = "timer"
    error: ClassVar[None] = None
    at: float
    path: str
    hash: str
    reused: bool = False


Outcome = Replied | StepEnded | TimerFired
Remark = MemberStarted | MemberEnded | Note | Carried | Untrusted | Worded  # what team code says about itself
Progress = Text | Heartbeat | Reserved | Abandoned | Question | Answered | StepStarted
Event = RunStarted | RunResumed | RunEnded | Remark | Progress | Outcome
UNSTREAMED = (Heartbeat.type, Worded.type)
