"""An agent's tools: what a model is told about them, and what happens when it calls one."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from pydantic_core import from_json

from coterie._documents.attachment import by_shown_name, shown_attachments
from coterie._foundation.concurrency import gather_fail_fast
from coterie._foundation.errors import (
    BudgetExceeded,
    ConfigError,
    CoterieError,
    InputRefused,
    OutputError,
    StepError,
    TeamCodeMisused,
    TeamError,
    message_of,
)
from coterie._foundation.json_trees import is_plain_json
from coterie._foundation.jsonvalue import digest, encode_json, to_jsonable
from coterie._foundation.references import current_attachments, references_in
from coterie._store.defaults import CURRENT_DEFAULTS, Defaults
from coterie._team.context import Context, frame_of, run_defaults
from coterie._team.member import DeclaredMember
from coterie._team.outages import is_outage
from coterie._team.toolset import Toolset
from coterie._tools.entries import expand_entries
from coterie._tools.finish import Finish
from coterie._tools.invocation import Invocation, TeamCodeFailed
from coterie._tools.signature import Arguments, FunctionSignature, ServerSignature, Signature
from coterie._types.builtin_steps import as_builtin, folder_read_by
from coterie._types.function import Function, inspect_function
from coterie._types.messages import ToolCall, ToolResult
from coterie._types.prompts import recorded_text
from coterie._types.provider import ToolSchema
from coterie._types.tool import Tool

# Every provider accepts a tool's name of this length. A name that has to be changed keeps its start, and
# ends in a hash.
_MAX_NAME_LENGTH = 64
_NAME_START_LENGTH = 50
_NAME_HASH_LENGTH = 8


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
        needs_deps: The name of a tool that cannot work without deps, or "".
        folders: The folders that its tools of `Files` read.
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
        functions = [offered.function for offered in self._tools.values()]
        self.needs_deps = next((function.name for function in functions if function.needs_deps), "")
        self.folders = list(filter(None, (folder_read_by(function.body) for function in functions)))
        self._present_names = _present_names(self._tools)
        self.undiscovered = [
            entry for entry in self._entries if isinstance(entry, Toolset) and entry._is_discovered
        ]

    def __contains__(self, name: str) -> bool:
        return name in self._tools

    def present_name(self, name: str) -> str:
        """Return a tool's name, given that or a former one, as a recorded reply may have."""
        return self._present_names.get(name, name)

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
        offered = self._tools.get(self.present_name(call.name))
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
        invocation = Invocation(ctx, function, offered.signature, arguments, recorded_arguments)
        try:
            result = await (invocation.as_team_code() if function.takes_context else invocation.as_step())
        except (StepError, OutputError, InputRefused, TeamError, BudgetExceeded) as error:
            if not run_defaults(ctx).goes_on_without_members:
                # An outage ends the agent, whether it strikes a lone agent or one within a pattern.
                # So does a run that the tool began and that has paused, as for want of money.
                if is_outage(error) or (isinstance(error, StepError) and error.kind == "Unfinished"):
                    raise
                if isinstance(function.call, DeclaredMember):
                    frame_of(ctx).failed_members[function.name] = error.message
            kind = "warning" if _is_for_the_programmer(error, function) else "tool_error"
            return _report_failure(ctx, call, invocation.describe(error.message), kind)
        except TeamCodeFailed as error:
            return _report_failure(ctx, call, invocation.describe(str(error)))

        frame_of(ctx).failed_members.pop(function.name, None)
        if isinstance(result, Finish):
            return result
        return ToolResult(call.id, invocation.describe(_result_as_text(result)))

    def _read_arguments(self, offered: _OfferedTool, call: ToolCall) -> tuple[Arguments, Any]:
        """Return the values to call a tool with, and the JSON that they were read from."""
        written = call.arguments.strip() or "{}"
        if self._defaults.reads_arguments_strictly:
            return offered.signature.bind(written), from_json(written)
        arguments, fitted = offered.signature.fit_and_bind(written, call.name)
        if _holds_attachment([arguments.args, arguments.kwargs]):
            # The step must be known by the file's content, since another file may come under the same name.
            shown = by_shown_name(shown_attachments.get()())
            references = {name: str(attachment) for name, attachment in shown.items()}
            return arguments, _with_texts_replaced(from_json(fitted), references)
        return arguments, from_json(fitted)


def warn_of_failed_members(ctx: Context) -> None:
    """Warn of each member that an agent used as a tool, and that gave it no answer in the end."""
    for name, problem in frame_of(ctx).failed_members.items():
        ctx.note(f"It went on without {name}: {problem}", kind="member_failed")


def _holds_attachment(value: Any) -> bool:
    table = current_attachments.get()
    if not table:
        return False
    with suppress(ValueError):
        return any(references_in(to_jsonable(value)))
    return True


def _with_texts_replaced(value: Any, replacements: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_texts_replaced(item, replacements) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_texts_replaced(item, replacements) for item in value]
    return replacements.get(value, value)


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


def _present_names(tools: Mapping[str, _OfferedTool]) -> dict[str, str]:
    """Return the name that each renamed tool has now, by each of its former names."""
    names: dict[str, str] = {}
    for name, offered in tools.items():
        for former in map(provider_safe_name, offered.function.was):
            if former in tools or former in names:
                raise ConfigError(f"{name} says that it was {former!r}, but another tool has that name too.")
            names[former] = name
    return names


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


# Telling the model what came of a call


def _result_as_text(result: Any) -> str:
    """Return a text as it is, and any other result as JSON."""
    value = result if type(result) in (list, dict) and is_plain_json(result) else to_jsonable(result)
    if isinstance(value, str):
        return value
    return encode_json(value).decode()


def _report_failure(ctx: Context, call: ToolCall, problem: str, kind: str = "tool_error") -> ToolResult:
    """Note a failed call in the trace, and return the result that tells the model of it."""
    ctx.note(f"The call to {call.name} failed. {problem}", kind=kind)
    return ToolResult(call.id, recorded_text(problem), error=True)


def _is_for_the_programmer(error: CoterieError, function: Function) -> bool:
    """Return whether a tool failed by a mistake in its code, which the run must then warn of."""
    if isinstance(error, StepError):
        return error.kind in ("ConfigError", "TeamError") and not as_builtin(function.body)
    return isinstance(error, TeamCodeMisused)


def _choose_finish(finishes: list[Finish]) -> Finish | None:
    """Return the `Finish` that counts. One that supplies the output beats one that asks for a last turn."""
    for finish in finishes:
        if finish.reason is None:
            return finish
    return finishes[0] if finishes else None
