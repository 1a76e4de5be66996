"""One call of a tool: as a recorded step, or as a member beneath the calling agent."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic_core import from_json

from coterie._foundation.concurrency import is_being_stopped
from coterie._foundation.errors import CoterieError, TeamError
from coterie._foundation.jsonvalue import encode_json, to_jsonable
from coterie._foundation.plain_values import for_a_model, lost_result_text
from coterie._foundation.references import references_in
from coterie._team.context import Context, frame_of, run_defaults
from coterie._team.frame import result_of
from coterie._team.member import DeclaredMember
from coterie._tools.finish import Finish
from coterie._tools.signature import Arguments, Signature
from coterie._types.events import Failure
from coterie._types.function import Function
from coterie._types.prompts import Prompt, recorded_text

# A plain function gets this many seconds for a call, unless it has a timeout of its own.
DEFAULT_TIMEOUT = 60.0

CUT = Prompt("tool.cut", "\n[Cut: these are only {sizes}.]")
CHANGED = Prompt(
    "tool.changed", "[A person changed these arguments, and the call was made with them: {changes}]\n"
)


class TeamCodeFailed(Exception):
    """A tool that is team code ran out of time, or raised an exception that is not one of Coterie's."""


class Invocation:
    """A model's call of a tool, whose arguments have been read.

    Args:
        ctx: The calling agent's context.
        function: The tool.
        signature: What read the arguments.
        arguments: The values to call the tool with.
        recorded_arguments: Their JSON, by which the call is matched and shown.
    """

    def __init__(
        self,
        ctx: Context,
        function: Function,
        signature: Signature,
        arguments: Arguments,
        recorded_arguments: Any,
    ) -> None:
        self._ctx = ctx
        self._function = function
        self._signature = signature
        self._arguments = arguments
        self._recorded_arguments = recorded_arguments
        self._changes: dict[str, Any] = {}

    async def as_step(self) -> Any:
        """Call a plain function as a step, whose result is recorded."""
        frame = frame_of(self._ctx)
        function = self._function
        work = partial(function.call, *self._arguments.args, **self._arguments.kwargs)
        step = frame.new_step(function, self._recorded_arguments, work)
        step.timeout = function.timeout or DEFAULT_TIMEOUT
        step.is_tool = True
        step.reader = self._signature
        outcome = await frame.run_state.kernel.ordered(frame.perform_step(step))
        self._changes = outcome.changes
        return result_of(outcome, step.path, step.returns, function.body)

    async def as_team_code(self) -> Any:
        """Run an agent, a pattern or a function that takes a `Context`, as a member beneath the agent."""
        frame = frame_of(self._ctx)
        function = self._function
        await self._apply_flags()
        args, kwargs = self._arguments
        time_limit = asyncio.timeout(function.timeout)
        try:
            async with time_limit:
                if isinstance(function.call, DeclaredMember):
                    return await self._ctx.run(function.call, kwargs["task"], history=(), keep_task=True)
                child = frame.child(function.name)
                call = partial(function.call, Context(child), *args, **kwargs)
                work = partial(_tool_work, Context(child), call)
                return await child.enter(function.name, "team", self._recorded_arguments, work)
        except CoterieError:
            raise
        except Exception as error:
            if time_limit.expired():
                raise TeamCodeFailed(f"TimeoutError: no result within {function.timeout} s") from None
            raise TeamCodeFailed(Failure.of(error)) from None

    def describe(self, text: str) -> str:
        """Return a result or an error as the model is shown it."""
        text = _cut_to_limit(self._ctx, self._function, text)
        if self._changes:
            return CHANGED(changes=encode_json(self._changes).decode()) + text
        return text

    async def _apply_flags(self) -> None:
        function = self._function
        args, kwargs = self._arguments
        if isinstance(function.call, DeclaredMember):
            call = partial(function.call, kwargs["task"])
        else:
            call = partial(function.call, *args, **kwargs)
        frame = frame_of(self._ctx)
        self._changes = await frame.apply_flags(function, self._recorded_arguments, call, self._signature)
        if self._changes:
            written = encode_json(self._recorded_arguments | self._changes).decode()
            self._arguments, fitted = self._signature.fit_and_bind(written, function.name)
            self._recorded_arguments = from_json(fitted)


async def _tool_work(ctx: Context, work: Callable[[], Awaitable[Any]]) -> Any:
    """Return the result of a tool that takes a `Context`, in a form that can be recorded."""
    task = asyncio.current_task()
    try:
        result = await work()
    except (Exception, KeyboardInterrupt):
        raise
    except BaseException as error:  # Such as SystemExit, which would otherwise end the whole run.
        if is_being_stopped(task):
            raise
        raise TeamError(str(Failure.of(error))) from None

    if isinstance(result, Finish) or run_defaults(ctx).fails_team_tools_for_results:
        return result
    with suppress(ValueError):
        to_jsonable(result)
        return result
    try:
        return for_a_model(result)
    except Exception as error:
        text = recorded_text(lost_result_text(error))
        ctx.note(text, kind="warning")
        return text


def _cut_to_limit(ctx: Context, function: Function, text: str) -> str:
    """Return as much of a text as the tool's `max_chars` allows. Both the model and the trace see a cut."""
    if len(text) <= function.max_chars:
        return text
    sizes = f"the first {function.max_chars:,} of {len(text):,} characters"
    ctx.note(f"The model sees only {sizes} from {function.name}. Its max_chars sets that.", kind="cut")
    # An attachment is no part of the text, so it is shown wherever its reference stood.
    attachments = [each[0] for each in references_in(text) if each.end() > function.max_chars]
    return "\n".join([text[: function.max_chars] + CUT(sizes=sizes), *dict.fromkeys(attachments)])
