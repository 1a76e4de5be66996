"""The tools with which a supervisor's lead delegates: `delegate`, `forward` and `fetch`."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from coterie._foundation.enum_names import as_prompt_text
from coterie._foundation.errors import OutputError
from coterie._foundation.jsonvalue import as_text
from coterie._foundation.names import fold_name
from coterie._patterns.failures import Shortfall, catch_failure
from coterie._patterns.members import ensure_sees_input, format_roster, format_sections
from coterie._patterns.pattern import Summarise
from coterie._patterns.routing import one_of
from coterie._team.context import Context
from coterie._team.member import Member, name_of
from coterie._tools import Finish
from coterie._tools.finish import put_before
from coterie._types.prompts import Prompt
from coterie._types.tool import tool

# A lead that gives one member the same task more often than this is in a loop.
MAX_SAME_REQUESTS = 2

DELEGATE = Prompt(
    "supervisor.delegate",
    "Give a member a task, with all that they need to know, and get their result.\n{roster}",
)
RESULT = Prompt("supervisor.result", "Result {number}, from {name}{remark}:\n{text}")
REPEATED = Prompt("supervisor.repeated", ", which you asked for before, so this is the earlier result")
SUMMARISED = Prompt("supervisor.summarised", ", summarised; `fetch` has all of it")
STUCK = Prompt(
    "supervisor.stuck", "The lead keeps asking {name} for this: {task}\n\n{results}\n\nWhat should it do?"
)
LOOP = Prompt("supervisor.loop", "a delegation loop")

# What a model is told about these two tools. Stored runs hold hashes of the texts, so they are fixed.
DESCRIPTIONS = {
    "forward": "Finish, with the result of this number as the final answer, word for word.",
    "fetch": "Read the whole of a result that was summarised.",
}


class _Request(NamedTuple):
    """What makes two delegations the same: the member, and the task apart from its case and spacing."""

    member_name: str
    folded_task: str


class _Result(NamedTuple):
    """A member's answer to a delegation."""

    number: int  # The lead refers to a result by this, which counts from 1.
    member_name: str
    output: Any
    shown: str  # The lead sees this text, which is the output or a summary of it.
    is_summarised: bool


class _Forward(Finish):
    """Ends a lead's work with a member's result, after whatever the lead wrote in the same reply."""

    def _output_with(self, ctx: Context, text_beside: str) -> Any:
        return put_before(ctx, [text_beside], self.output)


class Delegation:
    """Carries out one lead's delegations, keeps their results, and stops a lead that repeats itself."""

    def __init__(
        self, members: Sequence[Member[Any]], *, escalate: Member[Any] | None, summarise: Summarise
    ) -> None:
        self.shortfall = Shortfall()
        self._members = {name_of(member): member for member in members}
        self._escalate = escalate
        self._summarise = summarise
        self._results: list[_Result] = []
        self._times_asked: Counter[_Request] = Counter()
        # A repeated request waits for the work of the first, which may still be running.
        self._work: dict[_Request, asyncio.Future[_Result | Exception]] = {}
        self._has_escalated = False

    def tools(self, names: Collection[str]) -> list[Any]:
        """Return `delegate`, and whichever of `forward` and `fetch` are among `names`."""

        # A model is sent the names and parameters of these functions, and stored runs hold hashes of them.
        async def delegate(ctx: Context, member: str, task: str) -> Any:
            return await self._delegate(ctx, member, task)

        async def forward(ctx: Context, result: int) -> Finish:
            output = self._output_of(result)
            if output is None or not as_text(output).strip():
                raise ValueError("that result is empty")
            return _Forward(output)

        async def fetch(ctx: Context, result: int) -> Any:
            return self._output_of(result)

        # The members' names are known only at run time, so the type of `member` is set here.
        delegate.__annotations__ = {"ctx": Context, "member": one_of(*self._members), "task": str}

        roster = format_roster(self._members.values())
        tools: list[Any] = [tool(delegate, description=DELEGATE(roster=roster), team=True)]
        if "forward" in names:
            tools.append(tool(forward, description=DESCRIPTIONS["forward"], team=True))
        if "fetch" in names:
            tools.append(tool(fetch, description=DESCRIPTIONS["fetch"], team=True))
        return tools

    async def _delegate(self, ctx: Context, name: str, task: str) -> str | Finish:
        """Give a member a task, and return what the lead is told. A repeat gets the earlier result."""
        request = _Request(name, fold_name(task, separators=""))
        self._times_asked[request] += 1
        if self._times_asked[request] > MAX_SAME_REQUESTS:
            return await self._break_loop(ctx, name, task)

        is_repeat = request in self._work
        if is_repeat:
            ctx.note(f"The lead asked {name} for the same thing again.", kind="repeat")
        else:
            work = catch_failure(ctx, name, self._run_member(ctx, name, task))
            self._work[request] = asyncio.ensure_future(work)

        result = await self._work[request]
        if not is_repeat:
            self.shortfall.add(name, task, result)
        if isinstance(result, Exception):
            # The failure is forgotten, so that a second try runs the member again.
            self._work.pop(request, None)
            raise OutputError(f"{name} failed: {result}")

        remark = ""
        if is_repeat:
            remark += REPEATED.text
        if result.is_summarised:
            remark += SUMMARISED.text
        return RESULT(number=result.number, name=name, remark=remark, text=result.shown)

    async def _run_member(self, ctx: Context, name: str, task: str) -> _Result:
        member = self._members[name]
        output = await ctx.run(ensure_sees_input(ctx, member), task, history=(), keep_task=True)
        shown = await self._summarise(ctx, output, member)
        number = len(self._results) + 1
        result = _Result(number, name, output, as_prompt_text(shown), is_summarised=shown is not output)
        self._results.append(result)
        return result

    async def _break_loop(self, ctx: Context, name: str, task: str) -> str | Finish:
        """Return advice from `escalate` the first time. Otherwise make the lead finish."""
        text = f"Stopped {LOOP.text}: the lead keeps asking {name} for the same thing."
        if not self._escalate or self._has_escalated:
            ctx.note(text, kind="limit")
            return Finish(reason=LOOP.text)
        # With advice the lead's work goes on, so nothing has been cut short.
        ctx.note(text, kind="repeat")
        self._has_escalated = True
        results = format_sections((result.member_name, result.output) for result in self._results)
        advice = await ctx.run(self._escalate, STUCK(name=name, task=task, results=results), keep_task=True)
        return f"You were repeating yourself. {name_of(self._escalate)} says: {as_prompt_text(advice)}"

    def _output_of(self, number: int) -> Any:
        if not 1 <= number <= len(self._results):
            raise LookupError(f"there are {len(self._results)} results so far, and no result {number}")
        return self._results[number - 1].output
