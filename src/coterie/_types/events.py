"""The events of a run. The journal stores them, `stream` yields them, and every view is made from them.

A replay feeds the outcomes (`Replied`, `StepEnded` and `TimerFired`) and `Worded` back to team code. Stored
runs hold each event's `type` and the names of its fields, and leave out a field that has its default, so none
of those may change.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from coterie._foundation.errors import ERRORS_BY_KIND, stored_kind
from coterie._foundation.jsonvalue import fix_surrogates
from coterie._foundation.redaction import redact_error
from coterie._foundation.usage import Usage
from coterie._types.messages import Message
from coterie._types.provider import Reply, Request

if TYPE_CHECKING:
    from coterie._types.run import Run

Status = Literal["running", "done", "failed", "waiting", "out_of_budget", "cancelled"]


@dataclass(frozen=True, slots=True)
class Failure:
    """An exception as plain data, which can be stored.

    Attributes:
        kind: The name of the exception's class.
        message: Its message, without any API key.
        traceback: Its traceback without any API key, or "" if none was kept.
        invalid: Whether it was a ValueError or an AssertionError, which is how a check rejects an answer.
    """

    kind: str
    message: str
    traceback: str = ""
    invalid: bool = False

    @classmethod
    def of(cls, error: BaseException, traceback: str = "") -> Failure:
        """Return an exception as data that is safe to store."""
        return cls(
            kind=stored_kind(error),
            message=redact_error(fix_surrogates(str(error))),
            traceback=redact_error(fix_surrogates(traceback)),
            invalid=isinstance(error, ValueError | AssertionError),
        )

    def __str__(self) -> str:
        if self.kind in ERRORS_BY_KIND:  # Coterie's own messages are clear without their class.
            return self.message
        if not self.message:
            return self.kind
        return f"{self.kind}: {self.message}"


@dataclass(slots=True)
class RunStarted:
    """A run has begun. This is its first event, and holds all that it was given.

    Attributes:
        type: Always "run_started".
        at: When it happened, in seconds since the epoch.
        id: The run's name in its store.
        team: The name of the team.
        task: The task, as a JSON value.
        default_model: The model for agents that nothing else gives one.
        model: The model that the user asked for, if any.
        budget: The run's caps, written as in "$0.50, 40 calls", or None.
        budget_given: Whether the caller gave a budget.
        team_caps: The kinds of cap in `budget` that came from the team file all the same, such as "dollars".
        values: The values for the placeholders in the team's prompts.
        history: The conversation before this turn.
        origin: Where the team came from, such as its file.
        previous: The id of the run whose history this one continues, if any.
        carried: What members kept from the previous turn, by path.
        untrusted: The source of any untrusted text in the history, or "".
        reuse: The id of the run that this is a rerun of, if any.
        fork: The path at which a rerun stops reusing that run's outcomes, if any.
        placed: What a cluster's worker must have in order to take the run.
        defaults: The number of the set of defaults that the run keeps. It is 1 for a run of format 1.
        account: The name of the budget that the run shares with others, such as its batch's, or "".
        trial: In a comparison, a name that all the runs on one row share. Otherwise it is "".
        id_is_random: Whether Coterie made the id, so that its beginning may stand for it.
        exact_task: The task with its Python types, if its JSON alone would read back as another value.
        may_repeat: Whether the user has allowed this rerun to call again the tools whose data has changed.
        redacted: Those of "task", "values" and "history" from which a secret was removed.
    """

    type: ClassVar[Literal["run_started"]] = "run_started"
    at: float
    id: str
    team: str
    task: Any
    default_model: str
    model: Any = None
    budget: str | None = None
    budget_given: bool = False
    values: dict[str, Any] = field(default_factory=dict)
    history: tuple[Message, ...] = ()
    origin: dict[str, Any] = field(default_factory=dict)
    previous: str | None = None
    carried: dict[str, Any] = field(default_factory=dict)
    untrusted: str = ""
    reuse: str | None = None
    fork: str | None = None
    placed: dict[str, Any] = field(default_factory=dict)
    defaults: int = 1
    account: str = ""
    trial: str = ""
    may_repeat: bool = False
    exact_task: Any = None
    id_is_random: bool = False
    team_caps: list[str] = field(default_factory=list)
    redacted: list[str] = field(default_factory=list)


@dataclass(slots=True)
class RunResumed:
    """A run that had paused, failed or crashed is going on.

    Attributes:
        type: Always "run_resumed".
        at: When it happened, in seconds since the epoch.
        model: The model that the user asked for, from here on.
        budget: The run's caps, from here on.
        retry: The paths of the outcomes that ended the run. They are void from here on, so they are tried
            again.
        placed: What a cluster's worker must have in order to take the run.
    """

    type: ClassVar[Literal["run_resumed"]] = "run_resumed"
    at: float
    model: Any = None
    budget: str | None = None
    retry: list[str] = field(default_factory=list)
    placed: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class RunEnded:
    """A run has finished, failed, paused or been cancelled. If it is resumed, more events follow.

    Attributes:
        type: Always "run_ended".
        at: When it happened, in seconds since the epoch.
        status: How it ended, as in `Run.status`.
        output: The team's answer as a JSON value, if the run is done.
        error: Why it failed, if it did.
        blame: The paths of the outcomes that made it fail.
        needs: What a paused run lacks, other than answers.
        enough: A budget with which a run that is out of budget could go on.
        wake: When a waiting run can go on without an answer, in seconds since the epoch.
        waited: The seconds, up to here, in which the run did nothing but wait for people.
        run: The `Run`. It is not stored, so only an event from a live stream has it.
    """

    type: ClassVar[Literal["run_ended"]] = "run_ended"
    at: float
    status: Status
    output: Any = None
    error: Failure | None = None
    blame: list[str] = field(default_factory=list)
    needs: str | None = None
    enough: str | None = None
    wake: float | None = None
    waited: float = 0.0
    run: Run[Any] | None = field(default=None, repr=False, compare=False)


@dataclass(slots=True)
class Heartbeat:
    """A run with a time budget is still alive.

    After a crash, this shows how long the run went on. It is stored, and not streamed.

    Attributes:
        type: Always "heartbeat".
        at: When it happened, in seconds since the epoch.
    """

    type: ClassVar[Literal["heartbeat"]] = "heartbeat"
    at: float


@dataclass(slots=True)
class MemberStarted:
    """An agent, a function or a pattern has begun its work.

    Attributes:
        type: Always "member_started".
        at: When it happened, in seconds since the epoch.
        path: The member's path in the run.
        name: The member's name.
        kind: "agent", "function", "team", or the name of a pattern.
        input: What the member was given, as a JSON value.
    """

    type: ClassVar[Literal["member_started"]] = "member_started"
    at: float
    path: str
    name: str
    kind: str
    input: Any = None


@dataclass(slots=True)
class MemberEnded:
    """A member has returned or failed.

    Attributes:
        type: Always "member_ended".
        at: When it happened, in seconds since the epoch.
        path: The member's path in the run.
        output: What it returned, as a JSON value.
        error: Why it failed, or None if it did not.
    """

    type: ClassVar[Literal["member_ended"]] = "member_ended"
    at: float
    path: str
    output: Any = None
    error: Failure | None = None


@dataclass(slots=True)
class Note:
    """Team code or Coterie has something to tell the reader of the trace.

    Attributes:
        type: Always "note".
        at: When it happened, in seconds since the epoch.
        path: The note's own path, under that of the member that it concerns.
        text: What happened, in words.
        kind: What sort of note it is. "info" is an ordinary one, "state" a write to the shared state, and
            "message" a message between members. Any other kind, such as "retry" or "cut", tells of trouble.
        data: Details for programs to read, as JSON values.
    """

    type: ClassVar[Literal["note"]] = "note"
    at: float
    path: str
    text: str
    kind: str = "info"
    data: dict[str, Any] = field(default_factory=dict)

    @property
    def is_warning(self) -> bool:
        """Whether the note tells of something that did not go as planned."""
        return self.kind not in ("info", "state", "message")


@dataclass(slots=True)
class Untrusted:
    """Untrusted text has entered the run, so from here on its sensitive calls need approval.

    Attributes:
        type: Always "untrusted".
        at: When it happened, in seconds since the epoch.
        path: Where in the run the text entered.
        source: Where the text came from, such as the name of a tool.
    """

    type: ClassVar[Literal["untrusted"]] = "untrusted"
    at: float
    path: str
    source: str

    @property
    def text(self) -> str:
        """A sentence that tells a person what this means."""
        return f"Text from {self.source} is untrusted, so any sensitive call now needs approval."


@dataclass(slots=True)
class Carried:
    """A member has kept a value for the chat's next turn.

    Attributes:
        type: Always "carried".
        at: When it happened, in seconds since the epoch.
        path: The member's path in the run.
        value: What it keeps, as a JSON value.
    """

    type: ClassVar[Literal["carried"]] = "carried"
    at: float
    path: str
    value: Any = None


@dataclass(slots=True)
class Worded:
    """A run has used a built-in prompt for the first time.

    The run keeps this wording, even if a later version of Coterie changes it. It is stored, and not streamed.

    Attributes:
        type: Always "wording".
        at: When it happened, in seconds since the epoch.
        path: The name of the prompt.
        text: Its wording.
    """

    type: ClassVar[Literal["wording"]] = "wording"
    at: float
    path: str
    text: str


@dataclass(slots=True)
class Text:
    """A piece of a reply has arrived.

    It is streamed, and not stored. A reader that falls behind misses some pieces.

    Attributes:
        type: Always "text".
        at: When it happened, in seconds since the epoch.
        path: The path of the model call.
        agent: The name of the agent that is speaking.
        text: The new piece of text.
    """

    type: ClassVar[Literal["text"]] = "text"
    at: float
    path: str
    agent: str
    text: str


@dataclass(slots=True)
class Replied:
    """A model call has ended, with a reply or an error.

    Attributes:
        type: Always "reply".
        at: When it happened, in seconds since the epoch.
        path: The path of the model call.
        hash: A hash of the request, by which a replay or a rerun recognises the call.
        model: The label of the model.
        request: What the model was asked.
        usage: What the call used.
        reply: What the model answered, or None if the call failed.
        error: Why the call failed, or None if it did not.
        reused: Whether the reply was taken from an earlier run or try, which paid for `usage`.
    """

    type: ClassVar[Literal["reply"]] = "reply"
    at: float
    path: str
    hash: str
    model: str
    request: Request
    usage: Usage
    reply: Reply | None = None
    error: Failure | None = None
    reused: bool = False


@dataclass(slots=True)
class Reserved:
    """A budget has set aside the most that a model call can use.

    This is committed before the request leaves, so that the call can be charged after a crash.

    Attributes:
        type: Always "reserved".
        at: When it happened, in seconds since the epoch.
        path: The path of the model call.
        hash: A hash of the request.
        agent: The name of the agent that calls.
        usage: The most that the call can use.
        model: The label of the model.
    """

    type: ClassVar[Literal["reserved"]] = "reserved"
    at: float
    path: str
    hash: str
    agent: str
    usage: Usage
    model: str = ""


# This is the `reason` of an `Abandoned` call that was cancelled.
CANCELLED = "The call was cancelled."


@dataclass(slots=True)
class Abandoned:
    """An attempt at a model call gave team code no outcome, and is charged all the same.

    Attributes:
        type: Always "abandoned".
        at: When it happened, in seconds since the epoch.
        path: The path of the model call.
        hash: A hash of the request.
        agent: The name of the agent that called.
        usage: What the attempt is charged.
        reason: Why it gave no outcome, as a sentence.
        model: The label of the model.
    """

    type: ClassVar[Literal["abandoned"]] = "abandoned"
    at: float
    path: str
    hash: str
    agent: str
    usage: Usage
    reason: str
    model: str = ""


@dataclass(slots=True)
class Embedded:
    """A hosted model has turned texts into vectors for a step, such as a recall from memory.

    Attributes:
        type: Always "embedded".
        at: When it happened, in seconds since the epoch.
        path: The path of the request, under that of the step.
        hash: A hash of the request.
        agent: The name under which it is charged.
        usage: What the request used.
        model: The label of the model.
    """

    type: ClassVar[Literal["embedded"]] = "embedded"
    at: float
    path: str
    hash: str
    agent: str
    usage: Usage
    model: str = ""


@dataclass(slots=True)
class Question:
    """A run needs an answer from a person. `run.questions` holds those that are still open.

    Attributes:
        type: Always "question".
        at: When it happened, in seconds since the epoch.
        path: Where in the run it was asked.
        hash: A hash of what is asked.
        id: The key for its answer in `answers=`. It is bound to the question's path and exact content, so an
            answer cannot be taken for that of another question.
        text: The question.
        kind: "question" for one that team code asks, "approval" for leave to run a tool, or "repeat" for
            leave to run one again whose result was lost.
        show: A value to show beside the question, such as a draft or a tool's arguments.
        schema: The JSON Schema that the answer must fit.

    Example:
        ```python
        from coterie import Context, run_sync


        async def greet(ctx: Context, task: str) -> str:
            name = await ctx.ask("What is your name?")
            return f"Hello, {name}."


        run = run_sync(greet, "Say hello.")
        question = run.questions[0]
        run = run_sync(greet, "Say hello.", id=run.id, answers={question.id: "Ada"})
        assert run.output == "Hello, Ada."
        ```
    """

    type: ClassVar[Literal["question"]] = "question"
    at: float
    path: str
    hash: str
    id: str
    text: str
    kind: Literal["question", "approval", "repeat"] = "question"
    show: Any = None
    schema: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Answered:
    """A question has been answered or withdrawn.

    Attributes:
        type: Always "answer".
        at: When it happened, in seconds since the epoch.
        path: The path of the question.
        id: The id of the question.
        value: The answer, as a JSON value.
        waited: The seconds in which the run did nothing but wait for people.
        withdrawn: Whether team code stopped waiting, so that there is no value.
    """

    type: ClassVar[Literal["answer"]] = "answer"
    at: float
    path: str
    id: str
    value: Any = None
    waited: float = 0.0
    withdrawn: bool = False


@dataclass(slots=True)
class StepStarted:
    """A tool or another plain function is about to run.

    Attributes:
        type: Always "step_started".
        at: When it happened, in seconds since the epoch.
        path: The path of the step.
        hash: A hash of the call, by which a replay or a rerun recognises it.
        name: The name of the function.
        key: What `idempotency_key()` returns within the step.
        arguments: Its arguments, as JSON values.
        closure: A hash of the values that are bound into the function, or "" if there are none.
        idempotent: Whether the function is safe to repeat.
    """

    type: ClassVar[Literal["step_started"]] = "step_started"
    at: float
    path: str
    hash: str
    name: str
    key: str
    arguments: Any = None
    closure: str = ""
    idempotent: bool = False


@dataclass(slots=True)
class StepEnded:
    """A step has returned or failed, or `ctx.ask` has its answer.

    Attributes:
        type: Always "step_ended".
        at: When it happened, in seconds since the epoch.
        path: The path of the step.
        hash: A hash of the call, by which a replay or a rerun recognises it.
        result: What it returned, as a JSON value.
        error: Why it failed, or None if it did not.
        source: A hash of the function's source code.
        unsure: Whether it failed in a way that does not tell if it took effect.
        untrusted: The source of any untrusted text that it read, apart from what its own `untrusted` flag
            says, or "".
        reused: Whether the outcome was taken from an earlier run or try.
        depends_on: Hashes of the code, values and files that the step reached.
        exact: The result with its Python types, if its JSON alone would read back as another value.
        acted: The function's name if it has run and is not idempotent, or else "".
        settles: The path and the hash of each earlier try at the same call, whose outcome was not known.
        shared_from: In a comparison, the run and the path at which the call was made for this one too, or "".
        memory_uses: The ids and keys of the memories that a plain function read or forgot, with their scopes.
    """

    type: ClassVar[Literal["step_ended"]] = "step_ended"
    at: float
    path: str
    hash: str
    result: Any = None
    error: Failure | None = None
    source: str = ""
    unsure: bool = False
    untrusted: str = ""
    reused: bool = False
    depends_on: dict[str, Any] = field(default_factory=dict)
    exact: Any = None
    acted: str = ""
    settles: list[list[str]] = field(default_factory=list)
    shared_from: str = ""
    memory_uses: list[dict[str, Any]] = field(default_factory=list)


def ended_by(outcome: StepEnded, kind: str) -> bool:
    """Return whether Coterie failed a step in this way. A user's exception of that name has a traceback."""
    return outcome.error is not None and outcome.error.kind == kind and not outcome.error.traceback


@dataclass(slots=True)
class TimerFired:
    """A wait in team code has ended.

    Attributes:
        type: Always "timer".
        at: When it happened, in seconds since the epoch.
        path: The path of the timer.
        hash: A hash by which a replay or a rerun recognises the timer.
        reused: Whether the outcome was taken from an earlier run or try.
        error: Always None. It is here so that every outcome has an `error`.
    """

    type: ClassVar[Literal["timer"]] = "timer"
    error: ClassVar[None] = None
    at: float
    path: str
    hash: str
    reused: bool = False


# An outcome is the result of something that team code awaited.
Outcome = Replied | StepEnded | TimerFired

# A remark is what team code says about itself.
Remark = MemberStarted | MemberEnded | Note | Carried | Untrusted | Worded

# These tell of work that has no outcome yet.
Progress = Text | Heartbeat | Reserved | Abandoned | Embedded | Question | Answered | StepStarted

Event = RunStarted | RunResumed | RunEnded | Remark | Progress | Outcome
"""Any event of a run. Tell them apart by `event.type`, which also narrows the class for a type checker."""

# Events of these types are stored, but `stream` does not yield them.
UNSTREAMED = (Heartbeat.type, Worded.type)
