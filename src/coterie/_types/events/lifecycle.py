"""The events with which a run starts, goes on and ends."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from coterie._documents.attachment import Attachment
from coterie._types.failure import Failure
from coterie._types.messages import Message

if TYPE_CHECKING:
    from coterie._types.run import Run

Status = Literal["running", "done", "failed", "waiting", "out_of_budget", "cancelled"]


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
        owner: The person whose data the run holds, or "".
        account: The name of the account that the run spends from, or "".
        tags: Labels by which the run can be found.
        batch: The name of the batch whose cap the run is under, or "".
        trial: In a comparison, a name that all the runs on one row share. Otherwise it is "".
        id_is_random: Whether Coterie made the id, so that its beginning may stand for it.
        exact_task: The task with its Python types, if its JSON alone would read back as another value.
        may_repeat: Whether the user has allowed this rerun to call again the tools whose data has changed.
        redacted: Those of "task", "values" and "history" from which a secret was removed.
        pydantic: The version of pydantic that wrote the team's schemas, or "" in a run of format 1.
        chat_state: The summaries of `history`, what each member was shown of it, and its unfinished turns.
        may_refuse_input: Whether the team is seen to have `input_checks`, or a plain function as a member.
        message_id: For a chat's turn, the key by which a client marks the retries of its message, or "".
        started_by: The id of the run whose step started this one, or "".
        attachments: The attachments that the task, the values and the history refer to.
        overrides: The fields that the caller changed, by the name of their agent.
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
    owner: str = ""
    account: str = ""
    tags: dict[str, str] = field(default_factory=dict)
    batch: str = ""
    trial: str = ""
    may_repeat: bool = False
    exact_task: Any = None
    id_is_random: bool = False
    team_caps: list[str] = field(default_factory=list)
    redacted: list[str] = field(default_factory=list)
    pydantic: str = ""
    chat_state: dict[str, Any] = field(default_factory=dict)
    may_refuse_input: bool = False
    message_id: str = ""
    started_by: str = ""
    attachments: tuple[Attachment, ...] = ()
    overrides: dict[str, dict[str, Any]] = field(default_factory=dict)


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
        enough_for_account: If its account had no room, caps with which that would have some.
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
    enough_for_account: str | None = None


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
