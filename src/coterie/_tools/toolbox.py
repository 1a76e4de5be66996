"""An agent's tools: what a model is told about them, and what happens when it calls one."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from pydantic_core import from_json

from coterie._foundation.concurrency import gather_fail_fast, is_being_stopped
from coterie._foundation.errors import (
    BudgetExceeded,
    ConfigError,
    CoterieError,
    OutputError,
    StepError,
    TeamError,
    message_of,
)
from coterie._foundation.jsonvalue import digest, encode_json, to_jsonable
from coterie._foundation.plain_values import for_a_model, lost_result_text
from coterie._store.defaults import CURRENT_DEFAULTS, Defaults
from coterie._team.context import Context, frame_of, run_defaults
from coterie._team.member import DeclaredMember
from coterie._team.outages import is_outage
from coterie._team.toolset import Toolset
from coterie._tools.entries import expand_entries
from coterie._tools.finish import Finish
from coterie._tools.signature import Arguments, FunctionSignature, ServerSignature, Signature
from coterie._types.events import Failure
from coterie._types.function import Function, inspect_function
from coterie._types.messages import ToolCall, ToolResult
from coterie._types.prompts import Prompt, recorded_text
from coterie._types.provider import ToolSchema
from coterie._types.tool import Tool

# A plain function gets this many seconds for a call, unless it has a timeout of its own.
DEFAULT_TIMEOUT = 60.0

# Every provider accepts a tool's name of this length. A name that has to be changed keeps its start, and
# ends in a hash.
_MAX_NAME_LENGTH = 64
_NAME_START_LENGTH = 50
_NAME_HASH_LENGTH = 8

CUT = Prompt("tool.cut", "\n[Cut: these are only {sizes}.]")


class ToolAnswers(NamedTuple):
    """What came of the tool calls in one reply."""

    results: list[ToolResult]
    """One result for each call, in the order of the calls."""
    finish: Finish | None
    """How the agent is to end, if one of the tools asked for that."""


class _OfferedTool(NamedTuple):
    """One tool: the function to call, the check of its arguments, and what a model is told about it."""

    function: Function
    signature: Signature
    schema: ToolSchema


class Toolbox:
    """The tools of one agent, under the names by which its model calls them.

    Args:
        entries: The entries of the agent's `tools`.
        defaults: The run's defaults, which decide how tools are described and arguments are read.

    Attributes:
        schemas: What the model is told about each tool.
        undiscovered: The toolsets, such as MCP servers, whose tools only `discovered` can find out.

    Raises:
        ConfigError: If a tool cannot be described, or two have one name.
    """

    def __init__(self, entries: Iterable[Any], *, defaults: Defaults = CURRENT_DEFAULTS) -> None:
        self._defaults = defaults
        self._entries = tuple(entries)
        self._tools: dict[str, _OfferedTool] = {}
        for tool in expand_entries(self._entries):
            offered = _describe_tool(tool, defaults=defaults)
            name = offered.schema.name
            if name in self._tools:
                raise ConfigError(
                    f"Two tools are both called {name!r}. Rename one with tool(..., name=), or give a set of "
                    "tools a `prefix`."
                )
            self._tools[name] = offered
        self.schemas = tuple(offered.schema for offered in self._tools.values())
        self.undiscovered = [
            entry for entry in self._entries if isinstance(entry, Toolset) and entry._is_discovered
        ]

    def __contains__(self, name: str) -> bool:
        return name in self._tools

    async def discovered(self, ctx: Context) -> Toolbox:
        """Ask the servers for their tools, and return a toolbox that has those too."""
        tool_lists = await gather_fail_fast([toolset._discover(ctx) for toolset in self.undiscovered])
        return Toolbox(chain(self._entries, *tool_lists), defaults=self._defaults)

    async def answer(self, ctx: Context, calls: list[ToolCall], *, in_order: bool = False) -> ToolAnswers:
        """Run the calls of one reply. Each gets exactly one result, whatever goes wrong with it.

        They run at once, or with `in_order` each when the one before it has ended.
        """
        if in_order and not self._defaults.runs_all_calls_at_once:
            outcomes = [await self._answer_call(ctx, call) for call in calls]
        else:
            outcomes = await gather_fail_fast([self._answer_call(ctx, call) for call in calls])
        results = []
        finishes = []
        for call, outcome in zip(calls, outcomes, strict=True):
            if isinstance(outcome, Finish):
                finishes.append(outcome)
                text = f"Stopped by {outcome.reason}." if outcome.reason else "Done."
                results.append(ToolResult(call.id, text))
            else:
                results.append(outcome)
        return ToolAnswers(results, _choose_finish(finishes))

    async def _answer_call(self, ctx: Context, call: ToolCall) -> ToolResult | Finish:
        """Run one call. A failure that the model may be able to work around becomes the call's result."""
        offered = self._tools.get(call.name)
        if offered is None:
            names = ", ".join(self._tools)
            return _report_failure(
                ctx, call, f"There is no tool called {call.name!r}. The tools are: {names}."
            )

        try:
            arguments, recorded_arguments = self._read_arguments(offered, call)
        except Exception as error:  # A validator of the user's may raise anything.
            problem = f"The arguments for {call.name} are not valid: {message_of(error)}"
            return _report_failure(ctx, call, problem)

        function = offered.function
        call_tool = _call_as_team_code if function.takes_context else _call_as_step
        try:
            result = await call_tool(ctx, function, arguments, recorded_arguments)
        except (StepError, OutputError, TeamError, BudgetExceeded) as error:
            if not run_defaults(ctx).goes_on_without_members:
                # An outage ends the agent, whether it strikes a lone agent or one within a pattern.
                if is_outage(error):
                    raise
                if isinstance(function.call, DeclaredMember):
                    frame_of(ctx).failed_members[function.name] = error.message
            return _report_failure(ctx, call, _cut_to_limit(ctx, function, error.message))
        except _TeamCodeFailed as error:
            return _report_failure(ctx, call, _cut_to_limit(ctx, function, str(error)))

        frame_of(ctx).failed_members.pop(function.name, None)
        if isinstance(result, Finish):
            return result
        return ToolResult(call.id, _cut_to_limit(ctx, function, _result_as_text(result)))

    def _read_arguments(self, offered: _OfferedTool, call: ToolCall) -> tuple[Arguments, Any]:
        """Return the values to call a tool with, and the JSON that they were read from."""
        written = call.arguments.strip() or "{}"
        if self._defaults.reads_arguments_strictly:
            return offered.signature.bind(written), from_json(written)
        arguments, fitted = offered.signature.fit_and_bind(written, call.name)
        return arguments, from_json(fitted)


def warn_of_failed_members(ctx: Context) -> None:
    """Warn of each member that an agent used as a tool, and that gave it no answer in the end."""
    for name, problem in frame_of(ctx).failed_members.items():
        ctx.note(f"It went on without {name}: {problem}", kind="member_failed")


# Describing a tool to a model


def _describe_tool(tool: Callable[..., Any], *, defaults: Defaults) -> _OfferedTool:
    """Return a function or a member, with its signature and the schema that a model is sent."""
    function = inspect_function(tool)
    unwrapped = tool.function if isinstance(tool, Tool) else tool

    signature: Signature
    if isinstance(tool, Tool) and tool.schema is not None:
        signature = ServerSignature(tool.schema)
    elif isinstance(unwrapped, DeclaredMember):
        signature = FunctionSignature(inspect_function(_member_signature), defaults=defaults)
    else:
        signature = FunctionSignature(function, defaults=defaults)

    if function.description:
        description = function.description
    elif isinstance(unwrapped, DeclaredMember):
        description = unwrapped.description
    else:
        description = signature.description

    schema = ToolSchema(provider_safe_name(function.name), description, signature.schema)
    return _OfferedTool(function, signature, schema)


def _member_signature(task: str) -> None:
    """Gives its parameters to every agent or pattern that is used as a tool. It is never called."""


def provider_safe_name(name: str) -> str:
    """Return a name that every provider accepts. One that would lose letters gets a hash to tell it by."""
    safe_name = re.sub(r"[^A-Za-z0-9_-]+", "_", name)
    if name.isascii() and 0 < len(safe_name) <= _MAX_NAME_LENGTH:
        return safe_name
    start = safe_name[:_NAME_START_LENGTH].strip("_") or "tool"
    name_hash = re.sub("[+/]", "", digest(name.encode()))
    return f"{start}_{name_hash[:_NAME_HASH_LENGTH]}"


# Calling a tool. `recorded_arguments` is the JSON of its arguments, by which the call is matched and shown.


class _TeamCodeFailed(Exception):
    """A tool that is team code ran out of time, or raised an exception that is not one of Coterie's."""


async def _call_as_step(
    ctx: Context, function: Function, arguments: Arguments, recorded_arguments: Any
) -> Any:
    """Call a plain function as a step, whose result is recorded."""
    work = partial(function.call, *arguments.args, **arguments.kwargs)
    return await frame_of(ctx).step(function, recorded_arguments, work, timeout=DEFAULT_TIMEOUT, is_tool=True)


async def _call_as_team_code(
    ctx: Context, function: Function, arguments: Arguments, recorded_arguments: Any
) -> Any:
    """Run an agent, a pattern or a function that takes a `Context`, as a member beneath the calling agent."""
    frame = frame_of(ctx)
    await frame.apply_flags(function, recorded_arguments)
    time_limit = asyncio.timeout(function.timeout)
    try:
        async with time_limit:
            if isinstance(function.call, DeclaredMember):
                return await ctx.run(function.call, arguments.kwargs["task"], history=(), keep_task=True)
            child = frame.child(function.name)
            call = partial(function.call, Context(child), *arguments.args, **arguments.kwargs)
            work = partial(_tool_work, Context(child), call)
            return await child.enter(function.name, "team", recorded_arguments, work)
    except CoterieError:
        raise
    except Exception as error:
        if time_limit.expired():
            raise _TeamCodeFailed(f"TimeoutError: no result within {function.timeout} s") from None
        raise _TeamCodeFailed(Failure.of(error)) from None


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


# Telling the model what came of a call


def _result_as_text(result: Any) -> str:
    """Return a text as it is, and any other result as JSON."""
    value = to_jsonable(result)
    if isinstance(value, str):
        return value
    return encode_json(value).decode()


def _cut_to_limit(ctx: Context, function: Function, text: str) -> str:
    """Return as much of a text as the tool's `max_chars` allows. Both the model and the trace see a cut."""
    if len(text) <= function.max_chars:
        return text
    sizes = f"the first {function.max_chars:,} of {len(text):,} characters"
    ctx.note(f"The model sees only {sizes} from {function.name}. Its max_chars sets that.", kind="cut")
    return text[: function.max_chars] + CUT(sizes=sizes)


def _report_failure(ctx: Context, call: ToolCall, problem: str) -> ToolResult:
    """Note a failed call in the trace, and return the result that tells the model of it."""
    ctx.note(f"The call to {call.name} failed. {problem}", kind="tool_error")
    return ToolResult(call.id, recorded_text(problem), error=True)


def _choose_finish(finishes: list[Finish]) -> Finish | None:
    """Return the `Finish` that counts. One that supplies the output beats one that asks for a last turn."""
    for finish in finishes:
        if finish.reason is None:
            return finish
    return finishes[0] if finishes else None
