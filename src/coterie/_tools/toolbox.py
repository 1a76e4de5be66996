"""An agent's tools: what a model is told about them, and what happens when it calls one."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

from pydantic_core import from_json

from coterie._foundation.concurrency import gather_fail_fast
from coterie._foundation.errors import (
    BudgetExceeded,
    ConfigError,
    CoterieError,
    OutputError,
    StepError,
    TeamError,
)
from coterie._foundation.jsonvalue import digest, encode_json, to_jsonable
from coterie._team.context import Context, frame_of
from coterie._team.member import DeclaredMember
from coterie._team.toolset import Toolset
from coterie._tools.entries import expand_entries
from coterie._tools.finish import Finish
from coterie._tools.signature import GivenSignature, Signature
from coterie._types.events import Failure
from coterie._types.function import Function, inspect_function
from coterie._types.messages import ToolCall, ToolResult
from coterie._types.prompts import Prompt, recorded_text
from coterie._types.provider import ToolSchema
from coterie._types.tool import Tool

DEFAULT_TIMEOUT = 60.0
CUT = Prompt("tool.cut", "\n[Cut: these are only {sizes}.]")


class _Entry(NamedTuple):
    function: Function
    signature: Signature | GivenSignature
    schema: ToolSchema


class Toolbox:
    """Raises `ConfigError` if a tool cannot be described, or two have one name."""

    def __init__(self, tools: Iterable[Any]) -> None:
        self._entries: dict[str, _Entry] = {}
        self._given = tuple(tools)
        self.undiscovered = [
            each for each in self._given if isinstance(each, Toolset) and each._is_discovered
        ]
        for each in expand_entries(self._given):
            function = inspect_function(each)
            member = each.function if isinstance(each, Tool) else each
            signature = (
                GivenSignature(each.schema)
                if isinstance(each, Tool) and each.schema is not None
                else Signature(
                    inspect_function(_delegate) if isinstance(member, DeclaredMember) else function
                )
            )
            name = provider_safe_name(function.name)
            if name in self._entries:
                raise ConfigError(
                    f"Two tools are both called {name!r}. Rename one with tool(..., name=), or give a set of "
                    "tools a `prefix`."
                )
            own = member.description if isinstance(member, DeclaredMember) else signature.description
            schema = ToolSchema(name, function.description or own, signature.schema)
            self._entries[name] = _Entry(function, signature, schema)
        self.schemas = tuple(entry.schema for entry in self._entries.values())

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    async def discovered(self, ctx: Context) -> Toolbox:
        """With the tools that servers turn out to have."""
        found = await gather_fail_fast([each._discover(ctx) for each in self.undiscovered])
        return Toolbox([*self._given, *(each for tools in found for each in tools)])

    async def answer(self, ctx: Context, calls: list[ToolCall]) -> tuple[list[ToolResult], Finish | None]:
        """Run the calls of one reply at once. Each gets exactly one result, whatever goes wrong with it."""
        answers = await gather_fail_fast([self._answer(ctx, call) for call in calls])
        results = [
            ToolResult(call.id, f"Stopped by {each.reason}." if each.reason else "Done.")
            if isinstance(each, Finish)
            else each
            for call, each in zip(calls, answers, strict=True)
        ]
        finishes = [each for each in answers if isinstance(each, Finish)]
        return results, min(finishes, key=lambda each: each.reason is not None, default=None)

    async def _answer(self, ctx: Context, call: ToolCall) -> ToolResult | Finish:
        entry = self._entries.get(call.name)
        if entry is None:
            real = f"The tools are: {', '.join(self._entries)}."
            return _failed(ctx, call, f"There is no tool called {call.name!r}. {real}")
        arguments = call.arguments.strip() or "{}"
        try:
            args, kwargs = entry.signature.bind(arguments)
        except Exception as error:  # a validator of the user's may raise anything
            return _failed(ctx, call, f"The arguments for {call.name} are not valid: {error}")
        try:
            result = await _call(ctx, entry.function, from_json(arguments), args, kwargs)
        except (StepError, OutputError, TeamError, BudgetExceeded) as error:
            return _failed(ctx, call, _cut(ctx, entry.function, error.message))
        except _Raised as raised:
            return _failed(ctx, call, _cut(ctx, entry.function, str(raised)))
        if isinstance(result, Finish):
            return result
        result = to_jsonable(result)
        text = result if isinstance(result, str) else encode_json(result).decode()
        return ToolResult(call.id, _cut(ctx, entry.function, text))


class _Raised(Exception):
    """An exception of the user's own, from a tool that is team code."""


async def _call(ctx: Context, function: Function, given: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if not function.takes_context:
        call = partial(function.call, *args, **kwargs)
        return await frame_of(ctx).step(function, given, call, timeout=DEFAULT_TIMEOUT)
    await frame_of(ctx).apply_flags(function, given)
    limit = asyncio.timeout(function.timeout)
    try:
        async with limit:
            if isinstance(function.call, DeclaredMember):
                return await ctx.run(function.call, kwargs["task"], history=())
            child = frame_of(ctx).child(function.name)
            return await child.enter(
                function.name, "team", given, partial(function.call, Context(child), *args, **kwargs)
            )
    except CoterieError:
        raise
    except Exception as error:
        timed_out = f"TimeoutError: no result within {function.timeout} s"
        raise _Raised(timed_out if limit.expired() else Failure.of(error)) from None


def _cut(ctx: Context, function: Function, text: str) -> str:
    if len(text) <= function.max_chars:
        return text
    sizes = f"the first {function.max_chars:,} of {len(text):,} characters"
    ctx.note(f"The model sees only {sizes} from {function.name}. Its max_chars sets that.", kind="cut")
    return text[: function.max_chars] + CUT(sizes=sizes)


def _failed(ctx: Context, call: ToolCall, problem: str) -> ToolResult:
    ctx.note(f"The call to {call.name} failed. {problem}", kind="tool_error")
    return ToolResult(call.id, recorded_text(problem), error=True)


def _delegate(task: str) -> None:
    """The signature of an agent or a pattern as a tool."""


def provider_safe_name(name: str) -> str:
    """A name that every provider accepts. One that would lose letters gets a hash, to stay distinct."""
    legal = re.sub(r"[^A-Za-z0-9_-]+", "_", name)
    if name.isascii() and 0 < len(legal) <= 64:
        return legal
    return f"{legal[:50].strip('_') or 'tool'}_{re.sub('[+/]', '', digest(name.encode()))[:8]}"
