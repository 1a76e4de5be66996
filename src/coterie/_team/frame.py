"""`Frame`: the private side of a `Context`. It turns what a member asks for into effects on the kernel."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import PydanticUserError

from coterie._foundation.errors import (
    ERRORS_BY_KIND,
    BudgetExceeded,
    ConfigError,
    ModelError,
    StepError,
    TeamError,
)
from coterie._foundation.json_reader import reader_of_twins
from coterie._foundation.json_trees import beginning_of
from coterie._foundation.jsonvalue import (
    encode_json,
    strip_titles,
    to_jsonable,
    to_strict_jsonable,
)
from coterie._foundation.recorded import PlainJson, Recorded, read_result
from coterie._foundation.redaction import redact, redact_value
from coterie._foundation.twin_marks import with_marked_tags
from coterie._foundation.usage import Usage
from coterie._kernel import Call, Place, current_place
from coterie._team.copies import Copies
from coterie._team.overrides import Overrides
from coterie._team.run_state import RunState
from coterie._team.state import State
from coterie._team.toolset import Toolset
from coterie._types.approval import approval_reason
from coterie._types.budget import Budget, Limit, format_amount
from coterie._types.builtin_steps import folder_read_by
from coterie._types.closures import fingerprint_closure
from coterie._types.effects import REFUSED, ArgumentReader, Ask, ModelCall, Step, Timer
from coterie._types.events import (
    Abandoned,
    Carried,
    ChatNote,
    ChatNoteKind,
    Failure,
    MemberEnded,
    MemberStarted,
    Note,
    Replied,
    StepEnded,
    Text,
    ended_by,
)
from coterie._types.function import Function
from coterie._types.messages import Message
from coterie._types.model import ModelChoice
from coterie._types.provider import Reply, Request
from coterie._types.tool_context import Surroundings

T = TypeVar("T")

# A note leaves out a value of more characters than this, or a growing list would be stored at every length.
MAX_NOTED_VALUE = 2000
_NOTE_PREVIEW = 200
_PATH_ATTRIBUTE = "_coterie_path"

current_frame: ContextVar[Frame | None] = ContextVar("coterie_frame", default=None)


class ModelReply(NamedTuple):
    path: str
    reply: Reply


@dataclass(slots=True, eq=False)
class Frame:
    """One member while it runs. A member's frame starts as a copy of its parent's."""

    run_state: RunState
    place: Place
    name: str
    """The member's name. A tool that is team code acts under the name of its agent."""
    values: Mapping[str, Any]
    model: ModelChoice | None
    """The model for agents that have none of their own."""
    limits: tuple[Limit, ...]
    """The budgets of this member and of those that it runs within."""
    history: tuple[Message, ...]
    task: Any
    """The task that this member works within, which it may show to its own members."""
    task_in_prompt: Any
    """What `{task}` stands for in the prompt of an agent or a person. It is the `task` of the caller."""
    copies: Copies
    """The files of the workspaces, as this member sees them."""
    has_own_history: bool = False
    """Whether team code chose `history`, which is otherwise the conversation before the run."""
    view: str = ""
    """Otherwise, the name of the view in which `history` shows that conversation."""
    tools: Sequence[Any] = ()
    failed_members: dict[str, str] = field(default_factory=dict)
    """Why the last call failed, for each agent or pattern that this agent has used as a tool."""
    holds_text: bool = False
    """Whether replies are kept from the stream, since this member is or works for an agent with checks."""
    writes_drafts: bool = False
    """Whether a critic may yet send back what this member and its own members write."""
    overrides: Overrides = field(default_factory=dict)
    has_overridden_members: bool = False
    """Whether this is an agent or a pattern, to whose members `overrides` were applied along with it."""

    @classmethod
    def root(cls, run: RunState) -> Frame:
        """Return the frame that the whole team is run from."""
        return cls(
            run, run.kernel.root, "", run.values, run.model, (), run.history, run.task, run.task, run.copies
        )

    @property
    def path(self) -> str:
        return self.place.path

    def child(self, name: str, key: str | None = None) -> Frame:
        """Return the frame of the next member of this name beneath this one."""
        place = self.place.member(name, key)
        return Frame(
            self.run_state,
            place,
            self.name,
            self.values,
            self.model,
            self.limits,
            self.history,
            task=self.task,
            task_in_prompt=self.task,
            copies=self.copies,
            has_own_history=self.has_own_history,
            view=self.view,
            holds_text=self.holds_text,
            writes_drafts=self.writes_drafts,
            overrides=self.overrides,
        )

    # Running a member.

    def enter(
        self, name: str, kind: str, task: Any, work: Callable[[], Awaitable[T]], caps: Budget | None = None
    ) -> Call[T]:
        """Do a member's work in this frame, and report its start, with its `caps`, and its end."""
        return self.run_state.kernel.ordered(self._do_work(name, kind, task, work, caps))

    async def _do_work(
        self, name: str, kind: str, task: Any, work: Callable[[], Awaitable[T]], caps: Budget | None
    ) -> T:
        run = self.run_state
        given = self.to_json(task, "Its task")
        run.emit(MemberStarted(run.kernel.now, self.path, name, kind, given, str(caps) if caps else None))
        outer_place = current_place.set(self.place)
        outer_frame = current_frame.set(self)
        # The two resets are not in a `finally`, since the garbage collector may close this coroutine from
        # another context, where they would fail.
        try:
            output = await work()
            recorded_output = self.to_json(output, "Its output")
        except (Exception, asyncio.CancelledError) as error:
            vars(error).setdefault(_PATH_ATTRIBUTE, self.path)  # A frozen exception would refuse `setattr`.
            current_place.reset(outer_place)
            current_frame.reset(outer_frame)
            run.emit(MemberEnded(run.kernel.now, self.path, error=Failure.of(error)))
            raise
        current_place.reset(outer_place)
        current_frame.reset(outer_frame)
        run.emit(MemberEnded(run.kernel.now, self.path, with_marked_tags(output, recorded_output)))
        return output

    async def within_budget(self, budget: Budget, work: Callable[[], Awaitable[T]]) -> T:
        """Do a member's work under its own budget. Its model calls carry the caps, and time is kept here."""
        self.limits = (*self.limits, (self.path, budget))
        if budget.seconds is None:
            return await work()
        kernel = self.run_state.kernel
        path = self.place.effect("budget")
        timer = kernel.perform(Timer(path, budget.seconds, kernel.now + budget.seconds, running=True))
        time_limit = asyncio.timeout(None)

        def expire(_: object) -> None:
            if not timer.cancelled():
                time_limit.reschedule(kernel.now)

        try:
            async with time_limit:
                timer.add_done_callback(expire)
                return await work()
        except TimeoutError:
            if not time_limit.expired():
                raise
        finally:
            timer.cancel()
        seconds = format_amount("seconds", budget.seconds)
        raise BudgetExceeded(f"Its budget of {seconds} ran out.", path=self.path, blame=[path])

    # Effects.

    async def call_model(
        self,
        model: ModelChoice | None,
        request: Request,
        *,
        can_shrink: bool,
        history_size: int,
        is_draft: bool,
        needs_deps: str,
    ) -> ModelReply:
        """Make one model call, as `ModelCall` describes. Raises the error that it ended in."""
        path = self.place.effect("model")
        call = ModelCall(path, model or self.model, request, self.limits, can_shrink, history_size)
        call.holds_text = self.holds_text
        call.is_draft = is_draft or self.writes_drafts
        call.needs_deps = needs_deps
        outcome: Replied = await self.run_state.kernel.perform(call)
        if outcome.reply is None:
            assert outcome.error
            self.take_back_text(path, outcome.error.message)
            error_class = ERRORS_BY_KIND.get(outcome.error.kind, ModelError)
            error = error_class(outcome.error.message, path=self.path, blame=[path])
            if isinstance(error, ModelError):
                error.status = outcome.status
            raise error
        self.run_state.web.unread_replies.append(outcome.reply.message)
        return ModelReply(path, outcome.reply)

    def release_text(self, path: str, text: str) -> None:
        """Stream the text of a reply that was held back for its checks."""
        run = self.run_state
        run.emit(Text(run.kernel.now, path, self.name, text, self.writes_drafts))

    def take_back_text(self, path: str, reason: str) -> None:
        """Tell the stream that what was streamed at or beneath a path is not used."""
        run = self.run_state
        run.emit(Abandoned(run.kernel.now, path, "", self.name, Usage(), redact(reason)))

    def step(
        self,
        function: Function,
        arguments: Any,
        call: Callable[[], Any] | None,
        *,
        returns: Any = PlainJson,
        timeout: float | None = None,
        team_variables: Sequence[str] = (),
        recheck: Callable[[Any], Awaitable[bool]] | None = None,
    ) -> Call[Any]:
        """Run `call` as a recorded step of `function`, and return its result as a `returns`.

        `arguments` is the JSON by which the step is matched and shown. `timeout` applies if the function has
        none of its own. `team_variables` names the variables of team code that its closure may hold. `Step`
        explains the rest.
        """
        step = self.new_step(function, arguments, call, team_variables)
        step.returns = returns
        step.timeout = function.timeout or timeout
        step.recheck = recheck
        return self.result_of_step(step)

    def new_step(
        self,
        function: Function,
        arguments: Any,
        call: Callable[[], Any] | None,
        team_variables: Sequence[str] = (),
    ) -> Step:
        """Return the next step of a function in this frame, for `perform_step`."""
        closure = fingerprint_closure(function.call, team_variables)
        step = Step(self.place.effect(function.name), function, arguments, call, None, PlainJson, closure)
        step.is_tool = function.has_flags
        step.limits = self.limits
        if function.tool_context:
            run = self.run_state
            step.surroundings = Surroundings(run.state.for_tools, run.carried.get(self._carry_path(step)))
        return step

    async def perform_step(self, step: Step) -> StepEnded:
        """Return a step's outcome. If it is a tool of a toolset, that has its say."""
        body = step.function.body
        owner = getattr(body, "__self__", None) or getattr(body, "toolset", None)
        if isinstance(owner, Toolset):
            return await owner._perform_step(self, step)
        return await self.perform_effect(step)

    async def perform_effect(self, step: Step) -> StepEnded:
        """Return a step's outcome, having taken in what it has read and written."""
        run = self.run_state
        step.untrusted = run.taint.untrusted
        step.is_trial = run.taint.is_trial
        try:
            outcome: StepEnded = await run.kernel.perform(step)
        except asyncio.CancelledError:
            run.state.for_tools.settle(step.path, [], State(self).set)
            raise
        if not ended_by(outcome, REFUSED):
            run.taint.mark(step.function.name if step.function.untrusted else outcome.untrusted)
        run.attachments.add_stored(outcome.attachments)
        for folder in [folder_read_by(step.function.body), *map(Path, outcome.folders)]:
            if folder:
                run.folders[folder] = None
        if step.surroundings or outcome.writes:
            self._apply_writes(step, outcome)
        for value in outcome.carried:
            run.emit(Carried(run.kernel.now, self._carry_path(step), value))
        return outcome

    def _apply_writes(self, step: Step, outcome: StepEnded) -> None:
        shared = self.run_state.state.for_tools
        lost = [] if outcome.reused else shared.written_meanwhile(outcome.writes)
        shared.settle(step.path, outcome.writes, State(self).set)
        for key in lost:
            text = (
                f"{step.function.name} read {key!r} and wrote it back, over what team code wrote meanwhile."
            )
            self.note(text, "warning", {})

    def result_of_step(self, step: Step) -> Call[Any]:
        """Perform a step, and return its result or raise its failure."""
        return self.run_state.kernel.ordered(self._result_of_step(step))

    async def _result_of_step(self, step: Step) -> Any:
        return result_of(await self.perform_step(step), step.path, step.returns, step.function.body)

    def _carry_path(self, step: Step) -> str:
        """All the calls of one tool by one member carry the same value, so the call's number is left out."""
        return step.path.rpartition("#")[0]

    async def apply_flags(
        self,
        function: Function,
        arguments: Any,
        call: Callable[[], Any],
        reader: ArgumentReader | None = None,
    ) -> dict[str, Any]:
        """Apply the flags of a function that is team code, and return any arguments that an approver changed.

        Team code is no step, so if it may need approval, it gets a step that does nothing else. An approval
        function is called within that step, so that its verdict is recorded. `call` is never made.
        """
        taint = self.run_state.taint
        changes = {}
        reason = approval_reason(
            approval=bool(function.approval),
            sensitive=function.sensitive,
            untrusted_source=taint.untrusted,
            is_trial=taint.is_trial,
        )
        if reason:
            step = self.new_step(function, arguments, None)
            step.reader = reader
            step.call_to_approve = call
            outcome = await self.run_state.kernel.ordered(self.perform_step(step))
            result_of(outcome, step.path, step.returns)
            changes = outcome.changes
        if function.untrusted:
            taint.mark(function.name)
        return changes

    def ask(self, text: str, show: Any, kind: Literal["question", "approval"], output: Any) -> Call[Any]:
        """Ask a person, and return their answer as an `output`."""
        self.run_state.kernel.require_team_code()
        try:
            reader = self.run_state.defaults.json_reader(output)
            schema = strip_titles(reader.json_schema())
        except PydanticUserError:
            raise ConfigError(
                f"An answer cannot be a {output!r}, which has no JSON form.", path=self.path
            ) from None
        shown = self.to_json(show, "What a question shows")
        ask = Ask(self.place.effect("ask"), to_jsonable(str(text)), shown, kind, schema, reader.annotation)
        ask.shown_value = show
        return self.run_state.kernel.ordered(self._perform_ask(ask))

    async def _perform_ask(self, ask: Ask) -> Any:
        return result_of(await self.run_state.kernel.perform(ask), ask.path, ask.annotation)

    # Reporting.

    def note(self, text: str, kind: str, data: dict[str, Any]) -> None:
        kernel = self.run_state.kernel
        kernel.require_team_code()
        path = self.place.effect("note")
        details = self.to_json(data, "A note's data")
        self.run_state.emit(Note(kernel.now, path, redact(to_jsonable(str(text))), kind, details))

    def note_for_chat(self, kind: ChatNoteKind, key: str, value: Any) -> None:
        """Record a JSON value that the chat's later turns depend on."""
        run = self.run_state
        run.emit(ChatNote(run.kernel.now, self.place.effect("(chat)"), kind, key, value))

    def note_value(self, text: str, kind: str, value: Any, data: dict[str, Any]) -> None:
        """Note a JSON value that this member has written or sent."""
        value, is_whole = beginning_of(value, MAX_NOTED_VALUE)
        value = redact_value(value)
        shown = encode_json(value).decode()
        data = {"by": self.name, **data}
        if is_whole and len(shown) <= MAX_NOTED_VALUE:
            data["value"] = value
        if len(shown) > _NOTE_PREVIEW or not is_whole:
            shown = f"{shown[:_NOTE_PREVIEW]}..."
        self.note(f"{text} {shown}", kind, data)

    def to_json(self, value: Any, what: str, *, strict: bool = False) -> Any:
        """Return a value as JSON, or raise a `TeamError` that names `what` it is. `strict` refuses NaN."""
        try:
            return to_strict_jsonable(value) if strict else to_jsonable(value)
        except ValueError as error:
            raise TeamError(f"{what} cannot be recorded as JSON: {error}.", path=self.path) from None


def path_of_error(error: BaseException) -> str | None:
    """Return the path of the innermost member that an exception came out of."""
    return vars(error).get(_PATH_ATTRIBUTE)


def unless_misconfigured(outcome: StepEnded) -> StepEnded:
    """Fail the run if a built-in tool lacks something that no model can supply. A resume tries it again."""
    if outcome.error and outcome.error.kind in ("ConfigError", "StoreError"):
        raise ConfigError(outcome.error.message, path=outcome.path, blame=[outcome.path])
    return outcome


def result_of(outcome: StepEnded, path: str, annotation: Any, function: Any = None) -> Any:
    """Return a step's result as an `annotation`, or raise its failure."""
    if outcome.error:
        if ended_by(outcome, "BudgetExceeded"):  # The step's price or embeddings met a member's cap.
            raise BudgetExceeded(outcome.error.message, path=path, blame=[path])
        error = StepError(str(outcome.error), path=path, blame=[path])
        error.kind = outcome.error.kind
        error.invalid = outcome.error.invalid
        if outcome.error.traceback:
            error.add_note(outcome.error.traceback)
        raise error
    try:
        result = read_result(Recorded(outcome.result, outcome.exact), annotation, function)
    except ValueError as problem:
        message = f"The result does not fit the function's return annotation: {problem}."
        raise StepError(message, path=path, blame=[path]) from None
    reader = reader_of_twins(annotation) if outcome.exact else None
    return reader.mark(result) if reader else result
