"""`Context`: everything that team code can do."""

from __future__ import annotations

import asyncio
import copy
import sys
from collections import abc
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import GenericAlias, MappingProxyType
from typing import Any, Concatenate, ParamSpec, TypeVar, get_args, get_origin, overload

from pydantic import PydanticUserError
from typing_extensions import TypeForm

from coterie._documents.content_parts import with_attachments
from coterie._foundation.concurrency import gather_fail_fast
from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import type_adapter
from coterie._kernel import Call
from coterie._store.defaults import Defaults
from coterie._team.bus import Bus
from coterie._team.frame import Frame
from coterie._team.member import KINDS_WITH_INBOX, AsyncMember, DeclaredMember, Member, kind_of, name_of
from coterie._team.overrides import with_overrides
from coterie._team.state import State
from coterie._team.toolset import Tools
from coterie._types.budget import Budget, overlay_budget, require_budget
from coterie._types.events import Carried
from coterie._types.function import ContextMarker, Function, Unresolved, inspect_function
from coterie._types.history.handed import view_as_handed
from coterie._types.history.views import View
from coterie._types.messages import History, Message, to_messages, untrusted_source_in
from coterie._types.tool_context import ToolContext

P = ParamSpec("P")
T = TypeVar("T")

# A step that returns one of these is run to its end, so its result is a list.
_LAZY_TYPES = (
    abc.Iterable,
    abc.Iterator,
    abc.Generator,
    abc.AsyncIterable,
    abc.AsyncIterator,
    abc.AsyncGenerator,
)


class Context(ContextMarker):
    """A member's handle on its run. A team function gets one as its first argument.

    Team code is run again from the top whenever a run is continued, so it must decide the same way each time.
    Clocks, randomness, files, the network and the order of a `set` belong in `step`.

    Example:
        ```python
        from coterie import Agent, Context, run_sync

        writer = Agent("writer", "Write two sentences.")
        editor = Agent("editor", "Shorten the text.")


        async def publish(ctx: Context, topic: str) -> str:
            draft = await ctx.run(writer, topic)
            return await ctx.run(editor, draft)


        print(run_sync(publish, "Tides").output)
        ```
    """

    __slots__ = ("_frame",)

    def __init__(self, frame: Frame) -> None:
        self._frame = frame

    @property
    def task(self) -> Any:
        """The task of this member's team: the run's, or else the part of it that this team was handed."""
        return self._frame.task

    @property
    def values(self) -> Mapping[str, Any]:
        """The named values that this member can read, such as the outputs of earlier stages."""
        return MappingProxyType(self._frame.values)

    @property
    def history(self) -> tuple[Message, ...]:
        """The conversation before this task."""
        return self._frame.history

    @history.setter
    def history(self, history: tuple[Message, ...]) -> None:
        self._frame.history = history
        self._frame.has_own_history = True

    @property
    def tools(self) -> Sequence[Tools]:
        """The extra tools that this member was given by `run`."""
        return self._frame.tools

    @tools.setter
    def tools(self, tools: Sequence[Tools]) -> None:
        self._frame.tools = tools

    @property
    def path(self) -> str:
        """Where this member stands in the run, such as "pipeline/writer#2"."""
        return self._frame.path

    @property
    def state(self) -> State:
        """The values that every member of the run can read, write and wait for."""
        return State(self._frame)

    @property
    def bus(self) -> Bus:
        """Messages to and from the run's other members."""
        return Bus(self._frame)

    @property
    def carried(self) -> Any:
        """What the member at this path passed to `carry` in an earlier turn of the chat, or None."""
        return copy.deepcopy(self._frame.run_state.carried.get(self.path))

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
        keep_task: bool = False,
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
        keep_task: bool = False,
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
        keep_task: bool = False,
    ) -> Coroutine[Any, Any, Any]:
        """Run a member on a task.

        Args:
            member: An agent, a pattern, a team function or a plain function.
            task: What it is to do: text, or any value that JSON can hold.
            values: More named values for it, and for its own members, to read.
            history: The conversation that it sees, in place of this member's.
            tools: Tools to add to an agent's own.
            budget: Caps on this one use of it.
            key: A label that gives it a path which does not depend on how many members ran before it.
            keep_task: Show it `ctx.task` too. By default an agent is shown only what it is handed, unless its
                prompt has `{task}`, and a pattern or a team function takes what it is handed as its task.

        Returns:
            An awaitable of the member's output.

        Raises:
            BudgetExceeded: If it passes `budget`, or a budget of its own.
            Exception: Whatever else the member raises.

        Example:
            ```python
            from coterie import Agent, Context, run_sync

            translator = Agent("translator", prompt="Translate into {language}: {input}")


            async def to_french(ctx: Context, text: str) -> str:
                return await ctx.run(translator, text, values={"language": "French"}, budget="3 calls")


            print(run_sync(to_french, "Good morning.").output)
            ```
        """
        run = self._frame.run_state
        run.kernel.require_team_code()
        if self._frame.overrides and not self._frame.has_overridden_members:
            member, tools = with_overrides((member, tools), self._frame.overrides, run.agent_names)
        name = name_of(member)
        kind = kind_of(member)
        if isinstance(member, DeclaredMember) and not run.defaults.sends_pictures_as_text:
            task = with_attachments(task)
        frame = self._frame.child(name, None if key is None else str(key))
        frame.name = name
        frame.tools = tools
        frame.has_overridden_members = isinstance(member, DeclaredMember)
        if kind in KINDS_WITH_INBOX:
            run.mailboxes.add_member(name)
        if values:
            frame.values = {**frame.values, **values}
        if not keep_task and not run.defaults.shows_task_to_all:
            frame.task = task
            if not frame.has_own_history:
                view = View(frame.view, frame.history)
                frame.view, frame.history = view_as_handed(view, run.chat, self.path, name)
        if history is not None:
            frame.history = to_messages(history, run.message_cache)
            frame.has_own_history = True
            run.taint.mark(untrusted_source_in(frame.history))
        work: Callable[[], Awaitable[Any]] = partial(invoke, member, Context(frame), task)
        caps = own_budget(member)
        if budget is not None:
            given = require_budget(budget)
            work = partial(frame.within_budget, given, work)
            caps = overlay_budget(caps, given)
        return frame.enter(name, kind, task, work, caps)

    @overload
    async def map(
        self,
        member: AsyncMember[T],
        tasks: Iterable[Any],
        *,
        limit: int | None = None,
        keep_task: bool = False,
    ) -> list[T]: ...
    @overload
    async def map(
        self, member: Member[T], tasks: Iterable[Any], *, limit: int | None = None, keep_task: bool = False
    ) -> list[T]: ...
    def map(
        self, member: Member[Any], tasks: Iterable[Any], *, limit: int | None = None, keep_task: bool = False
    ) -> Any:
        """Run a member on each of several tasks at once.

        Args:
            member: An agent, a pattern, a team function or a plain function.
            tasks: The tasks.
            limit: The most that run at the same time. By default all do.
            keep_task: Show it `ctx.task` beside each of the tasks, as in `run`.

        Returns:
            An awaitable of the outputs, in the order of the tasks.

        Raises:
            ConfigError: If `tasks` is one string, or `limit` is under 1.
            Exception: The first failure of the member, which cancels the other tasks.

        Example:
            ```python
            from coterie import Agent, Context, run_sync


            async def define_all(ctx: Context, words: list[str]) -> list[str]:
                return await ctx.map(Agent("dictionary", "Define the word."), words, limit=2)


            print(run_sync(define_all, ["ebb", "neap", "slack"]).output)
            ```
        """
        if limit is not None and limit < 1:
            raise ConfigError(f"limit must be at least 1, not {limit}.", path=self.path)
        if isinstance(tasks, str):
            raise ConfigError("ctx.map takes a list of tasks, not one string.", path=self.path)
        # The map is numbered before its tasks. Stored runs depend on that order.
        number = self._frame.run_state.kernel.next_number()
        calls = [self.run(member, task, keep_task=keep_task) for task in tasks]
        return Call(number, gather_fail_fast(calls, limit))

    @overload
    def step(
        self,
        function: Callable[Concatenate[ToolContext[Any], P], Awaitable[T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def step(
        self, function: Callable[Concatenate[ToolContext[Any], P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def step(
        self, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def step(
        self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]: ...
    def step(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        """Call a plain function once, outside team code, and record its result. It may do any I/O.

        When the run is continued, the recorded result is returned and the function is not called again.

        Args:
            function: A sync or async function that takes no `Context`. It may take a `ToolContext`.
            *args: Its arguments, which JSON must be able to hold. It gets copies of them.
            **kwargs: Its keyword arguments, likewise.

        Returns:
            An awaitable of its result. That is a copy with the same types, on the first run and on replay.

        Raises:
            StepError: If the function raises or times out, or a person does not allow it.
            ConfigError: If the function takes a `Context`, or returns a type that JSON cannot hold.

        Example:
            ```python
            import random

            from coterie import Context, run_sync


            async def roll(ctx: Context, sides: int) -> int:
                return await ctx.step(random.randint, 1, sides)


            print(run_sync(roll, 6).output)
            ```
        """
        frame = self._frame
        frame.run_state.kernel.require_team_code()
        inspected = inspect_function(function)
        if inspected.takes_context:
            raise ConfigError(f"{inspected.name} is team code, so call it with ctx.run.", path=self.path)
        returns = _result_type(inspected)
        arguments = frame.to_json([*args, kwargs] if kwargs else args, f"An argument of {inspected.name}")
        # A step that changed team code's own objects would not change them on replay.
        args, kwargs = copy.deepcopy((args, kwargs))
        call = partial(inspected.call, *args, **kwargs)
        callers_variables = sys._getframe(1).f_code.co_cellvars
        return frame.step(inspected, arguments, call, returns=returns, team_variables=callers_variables)

    @overload
    def ask(self, text: str, *, show: Any = None) -> Coroutine[Any, Any, str]: ...
    @overload
    def ask(self, text: str, *, show: Any = None, output: TypeForm[T]) -> Coroutine[Any, Any, T]: ...
    def ask(self, text: str, *, show: Any = None, output: Any = str) -> Coroutine[Any, Any, Any]:
        """Ask a person.

        The run's other work goes on meanwhile. Once none can, the run is "waiting", and its process may end.

        Args:
            text: The question.
            show: A value that the person is shown beside it, such as a draft.
            output: The type of the answer. Typed text such as `3` is converted to it.

        Returns:
            An awaitable of the answer. An answer of the wrong type is rejected, and the question stays open.

        Raises:
            ConfigError: If `output` has no JSON form.

        Example:
            ```python
            from coterie import Context, run_sync


            async def order(ctx: Context, item: str) -> int:
                return await ctx.ask("How many?", show=item, output=int)


            waiting = run_sync(order, "buoys", answers={})
            done = run_sync(order, "buoys", id=waiting.id, answers={waiting.questions[0].id: 3})
            print(done.output)
            ```
        """
        return self._frame.ask(text, show, "question", output)

    def carry(self, value: Any) -> None:
        """Keep a value for the chat's later turns, where the member at this path reads it as `carried`.

        Args:
            value: Anything that JSON can hold.

        Raises:
            TeamError: If JSON cannot hold it.

        Example:
            ```python
            from coterie import Context, run_sync


            async def count_turns(ctx: Context, message: str) -> int:
                turns = (ctx.carried or 0) + 1
                ctx.carry(turns)
                return turns


            run_sync(count_turns, "Hello.", chat="ada")
            print(run_sync(count_turns, "Again.", chat="ada").output)
            ```
        """
        run = self._frame.run_state
        run.kernel.require_team_code()
        run.emit(Carried(run.kernel.now, self.path, self._frame.to_json(value, "What is carried")))

    def note(self, text: str, /, *, kind: str = "info", **data: Any) -> None:
        """Put a remark in the run's trace.

        Args:
            text: The remark.
            kind: Any kind but "info" marks something that went wrong or nearly did. Traces show those first.
            **data: Values to store with it, which JSON must be able to hold.

        Raises:
            TeamError: If JSON cannot hold the data.

        Example:
            ```python
            from coterie import Context, run_sync


            async def count_words(ctx: Context, text: str) -> int:
                ctx.note("Counting words.", characters=len(text))
                return len(text.split())


            print(run_sync(count_words, "The tide is high.").output)
            ```
        """
        self._frame.note(text, kind, data)


def frame_of(ctx: Context) -> Frame:
    """Return the private frame behind a `Context`."""
    return ctx._frame


def run_defaults(ctx: Context) -> Defaults:
    """Return the defaults that a member's run began with."""
    return ctx._frame.run_state.defaults


def with_task(ctx: Context, task: Any, view: View) -> Context:
    """Return a context of the same member, whose own members are shown another task and history."""
    return Context(replace(ctx._frame, task=task, view=view.name, history=view.messages))


def own_budget(member: Member[Any]) -> Budget | None:
    if isinstance(member, DeclaredMember) and isinstance(member.budget, Budget):
        return member.budget
    return None


def invoke(member: Member[Any], ctx: Context, task: Any) -> Awaitable[Any]:
    """Do a member's work in a context that has been made for it."""
    if isinstance(member, DeclaredMember):
        member._check_settings(run_defaults(ctx))
        if isinstance(member.budget, Budget):
            return frame_of(ctx).within_budget(member.budget, partial(member, ctx, task))
        return member(ctx, task)
    function = inspect_function(member)
    if function.takes_context:
        return _call_team_function(function, ctx, task)
    plain_function: Callable[..., Awaitable[Any]] = member
    return ctx.step(plain_function, task)


async def _call_team_function(function: Function, ctx: Context, task: Any) -> Any:
    frame = frame_of(ctx)
    if function.approval or function.sensitive or function.untrusted:
        arguments = frame.to_json([task], "Its task")
        await frame.apply_flags(function, arguments, partial(function.call, task))
    async with asyncio.timeout(function.timeout):
        if isinstance(function.call, DeclaredMember):  # It is an agent or a pattern that `tool` gave flags.
            return await invoke(function.call, ctx, task)
        return await function.call(ctx, task)


def _result_type(function: Function) -> Any:
    """Return the type that a step's result is read as. It is checked first, so no side effect is wasted."""
    returns = function.returns
    if isinstance(returns, Unresolved):
        raise ConfigError(
            f"The return annotation of {function.name}, {returns.text}, cannot be found at run time, and "
            "its result is decoded by it. Define or import it at the top of the module."
        )
    if (get_origin(returns) or returns) in _LAZY_TYPES:
        returns = GenericAlias(list, get_args(returns)[:1] or Any)
    if returns not in (str, Any):
        try:
            type_adapter(returns)
        except PydanticUserError:
            raise ConfigError(
                f"{function.name} returns {returns!r}, which cannot be recorded as JSON."
            ) from None
    return returns
