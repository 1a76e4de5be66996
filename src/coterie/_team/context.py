"""`Context`: all that team code can do."""

from __future__ import annotations

import asyncio
import copy
import sys
from collections import abc
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from types import GenericAlias, MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar, get_args, get_origin, overload

from pydantic import PydanticUserError
from typing_extensions import TypeForm

from coterie._foundation.concurrency import gather_fail_fast
from coterie._foundation.errors import (
    ERRORS_BY_KIND,
    BudgetExceeded,
    ConfigError,
    ModelError,
    StepError,
    TeamError,
)
from coterie._foundation.jsonvalue import (
    encode_json,
    from_jsonable,
    strip_titles,
    to_jsonable,
    to_strict_jsonable,
    type_adapter,
)
from coterie._foundation.redaction import redact, redact_value
from coterie._kernel import Call, Place, current_place
from coterie._team.bus import Bus
from coterie._team.member import KINDS_WITH_INBOX, AsyncMember, DeclaredMember, Member, kind_of, name_of
from coterie._team.run_state import RunState
from coterie._team.state import State
from coterie._types.budget import Budget, Limit, format_amount, require_budget
from coterie._types.closures import fingerprint_closure
from coterie._types.effects import Ask, ModelCall, Step, Timer
from coterie._types.events import Carried, Failure, MemberEnded, MemberStarted, Note, Replied, StepEnded
from coterie._types.function import ContextMarker, Function, Unresolved, inspect_function
from coterie._types.messages import History, Message, to_messages, untrusted_source_in
from coterie._types.model import ModelChoice
from coterie._types.provider import Reply, Request

if TYPE_CHECKING:
    from coterie._tools.toolset import Tools

P = ParamSpec("P")
T = TypeVar("T")

_LAZY = (abc.Iterable, abc.Iterator, abc.Generator, abc.AsyncIterable, abc.AsyncIterator, abc.AsyncGenerator)
_NOTED = 2000  # characters

running: ContextVar[Context | None] = ContextVar("coterie_context", default=None)


class Context(ContextMarker):
    """A member's handle on its run. A team function gets one as its first argument.

    Team code is run again on replay, so it must decide the same way each time: clocks, randomness, files,
    the network and the order of a `set` belong in `step`.
    """

    __slots__ = ("_limits", "_model", "_name", "_place", "_shared", "_values", "history", "tools")

    def __init__(self, shared: RunState, place: Place, history: tuple[Message, ...]) -> None:
        self._shared = shared
        self._place = place
        self._name = ""  # of its member, as which a tool that is team code acts too
        self._values = shared.values
        self._model = shared.model
        self._limits: tuple[Limit, ...] = ()
        self.history = history
        """The conversation before this task."""
        self.tools: Sequence[Tools] = ()
        """The extra tools that this member was given."""

    @property
    def task(self) -> Any:
        """The task of the whole team."""
        return self._shared.task

    @property
    def values(self) -> Mapping[str, Any]:
        """The named material that this member can read, such as earlier stages."""
        return MappingProxyType(self._values)

    @property
    def path(self) -> str:
        """Where this member stands in the run, such as "pipeline/writer#2"."""
        return self._place.path

    @property
    def state(self) -> State:
        """Values that every member of the run can read, write and wait for."""
        return State(self)

    @property
    def bus(self) -> Bus:
        """Messages to and from the run's other members."""
        return Bus(self)

    @overload
    def run(
        self,
        member: AsyncMember[T],
        task: Any,
        *,
        values: Mapping[str, Any] | None = None,
        history: History | None = None,
        tools: Sequence[Tools] = (),
        budget: Budget | str | None = None,
        key: str | int | None = None,
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def run(
        self,
        member: Member[T],
        task: Any,
        *,
        values: Mapping[str, Any] | None = None,
        history: History | None = None,
        tools: Sequence[Tools] = (),
        budget: Budget | str | None = None,
        key: str | int | None = None,
    ) -> Coroutine[Any, Any, T]: ...
    def run(
        self,
        member: Member[Any],
        task: Any,
        *,
        values: Mapping[str, Any] | None = None,
        history: History | None = None,
        tools: Sequence[Tools] = (),
        budget: Budget | str | None = None,
        key: str | int | None = None,
    ) -> Coroutine[Any, Any, Any]:
        """Run a member on a task and return its output. Raises whatever the member raises.

        `values` adds to the named material that it and its own members can read. `history` replaces the
        conversation so far. `tools` are added to an agent's own. `budget` caps this call, which raises
        `BudgetExceeded` past it. `key` gives it a path that does not depend on how many came before.
        """
        self._shared.kernel.require_team_code()
        name, kind = name_of(member), kind_of(member)
        child = self._child(name, None if key is None else str(key))
        child.tools, child._name = tools, name
        if kind in KINDS_WITH_INBOX:
            self._shared.post.members[name] = None
        if values:
            child._values = {**self._values, **values}
        if history is not None:
            child.history = to_messages(history, self._shared.said)
            self._shared.trust.admit(untrusted_source_in(child.history))
        work: Callable[[], Awaitable[Any]] = partial(invoke, member, child, task)
        if budget is not None:
            work = partial(within, child, require_budget(budget), work)
        return child._enter(name, kind, task, work)

    @overload
    async def map(
        self,
        member: AsyncMember[T],
        tasks: Iterable[Any],
        *,
        limit: int | None = None,
    ) -> list[T]: ...
    @overload
    async def map(self, member: Member[T], tasks: Iterable[Any], *, limit: int | None = None) -> list[T]: ...
    def map(self, member: Member[Any], tasks: Iterable[Any], *, limit: int | None = None) -> Any:
        """Run a member on each task, at most `limit` at once, and return the outputs in order.

        The first failure cancels the rest and is raised.
        """
        if limit is not None and limit < 1:
            raise ConfigError(f"limit must be at least 1, not {limit}.", path=self.path)
        if isinstance(tasks, str):
            raise ConfigError("ctx.map takes a list of tasks, not one string.", path=self.path)
        return Call(
            self._shared.kernel.number(), gather_fail_fast([self.run(member, task) for task in tasks], limit)
        )

    @overload
    def step(
        self, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def step(
        self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]: ...
    def step(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        """Call a plain function once, outside of team code, and record its result. It may do any I/O.

        It gets copies of the arguments. Its result passes through JSON and is decoded by its return
        annotation. Raises `StepError` if it fails.
        """
        self._shared.kernel.require_team_code()
        described = inspect_function(function)
        if described.takes_context:
            raise ConfigError(f"{described.name} is team code, so call it with ctx.run.", path=self.path)
        returns = _return_type(described)
        arguments = self._json([*args, kwargs] if kwargs else args, f"An argument of {described.name}")
        # A step that changed team code's own objects would not do so on replay.
        args, kwargs = copy.deepcopy((args, kwargs))
        return self._step(
            described,
            arguments,
            partial(described.call, *args, **kwargs),
            returns=returns,
            team_variables=sys._getframe(1).f_code.co_cellvars,
        )

    @overload
    def ask(self, text: str, *, show: Any = None) -> Coroutine[Any, Any, str]: ...
    @overload
    def ask(self, text: str, *, show: Any = None, output: TypeForm[T]) -> Coroutine[Any, Any, T]: ...
    def ask(self, text: str, *, show: Any = None, output: Any = str) -> Coroutine[Any, Any, Any]:
        """Ask a person, showing them `show`, and return their answer as an `output`.

        Other tasks go on meanwhile. Once nothing else can, the run is "waiting" and its process may end.
        """
        return self._ask(text, show, "question", output)

    @property
    def carried(self) -> Any:
        """What the member at this path passed to `carry` in an earlier turn of the chat, or None."""
        return copy.deepcopy(self._shared.carried.get(self.path))

    def carry(self, value: Any) -> None:
        """Keep a JSON value for the member at this path in the chat's later turns."""
        self._shared.kernel.require_team_code()
        self._shared.emit(Carried(self._shared.kernel.now, self.path, self._json(value, "What is carried")))

    def note(self, text: str, /, *, kind: str = "info", **data: Any) -> None:
        """Put a remark in the trace. Any `kind` but "info" marks something that went wrong or nearly did."""
        self._shared.kernel.require_team_code()
        path, details = self._place.effect("note"), self._json(data, "A note's data")
        self._shared.emit(Note(self._shared.kernel.now, path, redact(to_jsonable(str(text))), kind, details))

    def _report(self, kind: str, text: str, value: Any, /, **data: Any) -> None:
        """A note on a value. A long one is left out, or a growing list would be stored at every length."""
        shown = encode_json(value := redact_value(value)).decode()
        if len(shown) <= _NOTED:
            data["value"] = value
        self.note(f"{text} {shown[:200]}{'...' * (len(shown) > 200)}", kind=kind, by=self._name, **data)

    def _child(self, name: str, key: str | None = None) -> Context:
        child = Context(self._shared, self._place.member(name, key), self.history)
        child._values, child._model, child._limits = self._values, self._model, self._limits
        child._name = self._name
        return child

    def _enter(self, name: str, kind: str, task: Any, work: Callable[[], Awaitable[T]]) -> Call[T]:
        return Call(self._shared.kernel.number(), self._work(name, kind, task, work))

    async def _work(self, name: str, kind: str, task: Any, work: Callable[[], Awaitable[T]]) -> T:
        kernel, emit, path = self._shared.kernel, self._shared.emit, self._place.path
        emit(MemberStarted(kernel.now, path, name, kind, self._json(task, "Its task")))
        outer, caller = current_place.set(self._place), running.set(self)
        try:
            output = await work()
            recorded = self._json(output, "Its output")
        except (Exception, asyncio.CancelledError) as error:
            if not hasattr(error, "_coterie_path"):
                error._coterie_path = path  # type: ignore[union-attr]
            current_place.reset(outer)
            running.reset(caller)
            emit(MemberEnded(kernel.now, path, error=Failure.of(error)))
            raise
        # Not in `finally`: the garbage collector may close this coroutine from any other context.
        current_place.reset(outer)
        running.reset(caller)
        emit(MemberEnded(kernel.now, path, recorded))
        return output

    def _json(self, value: Any, what: str, *, strict: bool = False) -> Any:
        try:
            return to_strict_jsonable(value) if strict else to_jsonable(value)
        except ValueError as error:
            raise TeamError(f"{what} cannot be recorded as JSON: {error}.", path=self.path) from None

    def _ask(self, text: str, show: Any, kind: Literal["question", "approval"], output: Any) -> Call[Any]:
        self._shared.kernel.require_team_code()
        try:
            schema = strip_titles(type_adapter(output).json_schema())
        except PydanticUserError:
            raise ConfigError(
                f"An answer cannot be a {output!r}, which has no JSON form.", path=self.path
            ) from None
        shown = self._json(show, "What a question shows")
        question = Ask(self._place.effect("ask"), to_jsonable(str(text)), shown, kind, schema, output)
        return Call(self._shared.kernel.number(), self._finish_step(question, output))

    async def _approve(self, function: Function, arguments: Any) -> None:
        """Team code is no step, so one that needs approval gets a step that does nothing else."""
        trust = self._shared.trust
        if function.needs_approval(trust.untrusted):
            await self._step(function, arguments, None)
        if function.untrusted:
            trust.admit(function.name)

    async def _ask_model(
        self, model: ModelChoice | None, request: Request, can_shrink: bool
    ) -> tuple[str, Reply]:
        """One model call: its path and its reply."""
        path = self._place.effect("model")
        call = ModelCall(path, model or self._model, request, self._limits, can_shrink)
        outcome: Replied = await self._shared.kernel.perform(call)
        if outcome.reply is None:
            assert outcome.error
            kind = ERRORS_BY_KIND.get(outcome.error.kind, ModelError)
            raise kind(outcome.error.message, path=self.path, blame=[path])
        return path, outcome.reply

    def _step(
        self,
        function: Function,
        arguments: Any,
        call: Callable[[], Any] | None,
        *,
        returns: Any = Any,
        timeout: float | None = None,
        team_variables: Sequence[str] = (),
    ) -> Call[Any]:
        path = self._place.effect(function.name)
        step = Step(
            path,
            function,
            arguments,
            call,
            function.timeout or timeout,
            returns,
            fingerprint_closure(function.call, team_variables),
        )
        return Call(self._shared.kernel.number(), self._finish_step(step, returns))

    async def _finish_step(self, step: Step | Ask, returns: Any) -> Any:
        trust = self._shared.trust
        if isinstance(step, Step):
            step.untrusted = trust.untrusted
        outcome: StepEnded = await self._shared.kernel.perform(step)
        refused = outcome.error and outcome.error.kind == "Refused" and not outcome.error.traceback
        if isinstance(step, Step) and not refused:
            trust.admit(step.function.name if step.function.untrusted else outcome.untrusted)
        if outcome.error:
            error = StepError(str(outcome.error), path=step.path, blame=[step.path])
            error.kind, error.invalid = outcome.error.kind, outcome.error.invalid
            if outcome.error.traceback:
                error.add_note(outcome.error.traceback)
            raise error
        try:
            return from_jsonable(outcome.result, returns)
        except ValueError as problem:
            message = f"The result does not fit the function's return annotation: {problem}."
            raise StepError(message, path=step.path, blame=[step.path]) from None


def invoke(member: Member[Any], ctx: Context, task: Any) -> Awaitable[Any]:
    """Do a member's work in a context that has been made for it."""
    if isinstance(member, DeclaredMember):
        if isinstance(member.budget, Budget):
            return within(ctx, member.budget, partial(member, ctx, task))
        return member(ctx, task)
    function = inspect_function(member)
    call: Callable[..., Awaitable[Any]] = member
    return _team_function(function, ctx, task) if function.takes_context else ctx.step(call, task)


async def _team_function(function: Function, ctx: Context, task: Any) -> Any:
    if function.approval or function.sensitive or function.untrusted:
        await ctx._approve(function, ctx._json([task], "Its task"))
    async with asyncio.timeout(function.timeout):
        if isinstance(function.call, DeclaredMember):
            return await invoke(function.call, ctx, task)
        return await function.call(ctx, task)


async def within(ctx: Context, budget: Budget, work: Callable[[], Awaitable[T]]) -> T:
    """Do a member's work under its own budget. Model calls carry the caps; time is kept here."""
    ctx._limits = (*ctx._limits, (ctx.path, budget))
    if budget.seconds is None:
        return await work()
    kernel, path = ctx._shared.kernel, ctx._place.effect("budget")
    alarm = kernel.perform(Timer(path, budget.seconds, kernel.now + budget.seconds, running=True))
    try:
        async with asyncio.timeout(None) as limit:
            alarm.add_done_callback(lambda _: None if alarm.cancelled() else limit.reschedule(kernel.now))
            return await work()
    except TimeoutError:
        if not limit.expired():
            raise
    finally:
        alarm.cancel()
    raise BudgetExceeded(
        f"Its budget of {format_amount('seconds', budget.seconds)} ran out.", path=ctx.path, blame=[path]
    )


def _return_type(function: Function) -> Any:
    """Checked before the function runs, so that its side effects are not wasted."""
    returns = function.returns
    if isinstance(returns, Unresolved):
        raise ConfigError(
            f"The return annotation of {function.name}, {returns.text}, cannot be found at run time, and "
            "its result is decoded by it. Define or import it at the top of the module."
        )
    if (get_origin(returns) or returns) in _LAZY:  # it is run to its end
        returns = GenericAlias(list, get_args(returns)[:1] or Any)
    try:
        if returns not in (str, Any):
            type_adapter(returns)
    except PydanticUserError:
        raise ConfigError(f"{function.name} returns {returns!r}, which cannot be recorded as JSON.") from None
    return returns
