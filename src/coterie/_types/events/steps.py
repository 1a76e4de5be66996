"""The events of questions, steps and timers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from coterie._documents.attachment import Attachment
from coterie._types.failure import Failure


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
        schema: The JSON Schema that the answer must fit. For an approval, `schema["arguments"]` is that of
            the arguments which the approver may change, if there are any.
        variant: For a question about a step, a hash that tells its function from others of its name.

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
    variant: str = ""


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
        withdrawn: Whether the run stopped waiting, so that there is no value.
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
        identity: A hash by which a retry of the same call is recognised, at any path.
        idempotent: Whether the function is safe to repeat.
        changes: The arguments that an approver changed, by name. `arguments` has them too.
        variant: A hash that tells the function from others of its name.
        asked_identity: If there are any, the `identity` of the call as it was asked for.
    """

    type: ClassVar[Literal["step_started"]] = "step_started"
    at: float
    path: str
    hash: str
    name: str
    key: str
    arguments: Any = None
    identity: str = ""
    idempotent: bool = False
    changes: dict[str, Any] = field(default_factory=dict)
    asked_identity: str = ""
    variant: str = ""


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
        changes: The arguments that an approver changed, by name.
        reads: A hash of each thing that it read through its `ToolContext`.
        writes: Its writes to the shared state, in order, each with a "key" and a "value".
        carried: A list of the one value that it keeps for the chat's later turns, or an empty list.
        price: What the call cost the run that made it, if its tool has a price.
        replaces: After a change of team, the number of a recorded call in whose place a person let it run.
        attachments: The attachments that its result, its writes and what it carries refer to.
        folders: The folders that a function of the user's read through `Files`. Citations may name their
            files.
        files: If it changed a workspace, the id of the files as it left them, or else "".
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
    changes: dict[str, Any] = field(default_factory=dict)
    reads: dict[str, str] = field(default_factory=dict)
    writes: list[dict[str, Any]] = field(default_factory=list)
    carried: list[Any] = field(default_factory=list)
    price: float = 0.0
    replaces: int = 0
    attachments: tuple[Attachment, ...] = ()
    folders: list[str] = field(default_factory=list)
    files: str = ""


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
