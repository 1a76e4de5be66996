"""The tools with which a supervisor's lead delegates."""

from __future__ import annotations

import asyncio
from collections import Counter
from typing import TYPE_CHECKING, Any

from coterie._foundation.errors import OutputError
from coterie._foundation.jsonvalue import as_text
from coterie._patterns.pattern import hearing, labelled, outcome, roster, same
from coterie._patterns.routing import one_of
from coterie._team.context import Context
from coterie._team.member import name_of
from coterie._tools import Finish
from coterie._types.function import tool
from coterie._types.prompts import Prompt

if TYPE_CHECKING:
    from coterie._patterns.supervisor import Supervisor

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


class Delegation:
    """One lead's dealings with its members."""

    def __init__(self, team: Supervisor) -> None:
        self._team = team
        self._members = {name_of(each): each for each in team.members}
        self._results: list[tuple[str, Any]] = []
        self._started: dict[tuple[str, str], asyncio.Future[Any]] = {}
        self._asked: Counter[tuple[str, str]] = Counter()
        self._escalated = False

    def tools(self, *, may_forward: bool) -> list[Any]:
        async def delegate(ctx: Context, member: str, task: str) -> Any:
            return await self._delegate(ctx, member, task)

        async def forward(ctx: Context, result: int) -> Finish:
            if self._result(result) is None or not as_text(self._result(result)).strip():
                raise ValueError("that result is empty")
            return Finish(self._result(result))

        async def fetch(ctx: Context, result: int) -> Any:
            return self._result(result)

        delegate.__annotations__ = {"ctx": Context, "member": one_of(*self._members), "task": str}
        described = tool(delegate, description=DELEGATE(roster=roster(self._team.members)))
        tools: list[Any] = [described]
        if may_forward:
            tools.append(tool(forward, description=DESCRIPTIONS["forward"]))
        if self._team.brief:
            tools.append(tool(fetch, description=DESCRIPTIONS["fetch"]))
        return tools

    def _result(self, number: int) -> Any:
        if not 1 <= number <= len(self._results):
            raise LookupError(f"there are {len(self._results)} results so far, and no result {number}")
        return self._results[number - 1][1]

    async def _delegate(self, ctx: Context, name: str, task: str) -> Any:
        key = name, same(task)
        self._asked[key] += 1
        if self._asked[key] > 2:
            return await self._stuck(ctx, name, task)
        if repeated := key in self._started:
            ctx.note(f"The lead asked {name} for the same thing again.", kind="repeat")
        else:
            self._started[key] = asyncio.ensure_future(outcome(ctx, name, self._work(ctx, name, task)))
        if isinstance(result := await self._started[key], Exception):
            self._started.pop(key, None)  # so a second try is a real one
            raise OutputError(f"{name} failed: {result}")
        number, text, summarised = result
        remark = (REPEATED.text if repeated else "") + (SUMMARISED.text if summarised else "")
        return RESULT(number=number, name=name, remark=remark, text=text)

    async def _work(self, ctx: Context, name: str, task: str) -> tuple[int, str, bool]:
        member = self._members[name]
        output = await ctx.run(hearing(ctx, None, member), task, history=())
        shown = await self._team._briefed(ctx, output, member)
        self._results.append((name, output))
        return len(self._results), as_text(shown), shown is not output

    async def _stuck(self, ctx: Context, name: str, task: str) -> Any:
        ctx.note(f"Stopped {LOOP.text}: the lead keeps asking {name} for the same thing.", kind="limit")
        if not self._team.escalate or self._escalated:
            return Finish(reason=LOOP.text)
        self._escalated = True
        question = STUCK(name=name, task=task, results=labelled(self._results))
        advice = as_text(await ctx.run(self._team.escalate, question))
        return f"You were repeating yourself. {name_of(self._team.escalate)} says: {advice}"
