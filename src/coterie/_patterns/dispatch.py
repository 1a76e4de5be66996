"""A pool of workers clearing a list of jobs."""

from __future__ import annotations

import asyncio
import json
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from pydantic import AfterValidator, Field

from coterie._foundation.jsonvalue import to_jsonable
from coterie._foundation.names import did_you_mean
from coterie._patterns.pattern import BadTask, Pattern, capabilities_of, distinct, give_up, outcome, reported
from coterie._patterns.routing import fold
from coterie._team.context import Context
from coterie._team.member import AnyMember, Member, Name, PatternFields, name_of


@dataclass
class _Job:
    task: Any
    priority: float
    able: list[str]  # the members who could do it, and have not failed at it
    result: Any = field(default=None)


class Dispatch(Pattern):
    """Each job goes to an idle member that can do it, and to another if that one fails.

    The task is a list of jobs, or text that holds a JSON list or a job a line. A job may be a mapping of
    `task`, `capability` and `priority`, of which the highest goes first. Results keep the jobs' order.
    """

    _kind = "dispatch"
    _positional = ("*members",)

    members: Annotated[tuple[AnyMember, ...], AfterValidator(distinct)] = Field(
        min_length=1, description="The workers."
    )
    name: Name = "dispatch"

    if TYPE_CHECKING:

        def __init__(self, *members: Member[Any], **common: Unpack[PatternFields]) -> None: ...

    async def __call__(self, ctx: Context, task: Any, /) -> list[Any]:
        jobs = [self._job(ctx, each) for each in _listed(task)]
        queue = sorted(range(len(jobs)), key=lambda number: -jobs[number].priority)
        busy: dict[asyncio.Task[Any], tuple[str, int]] = {}
        try:
            while queue or busy:
                for member in self.members:
                    name = name_of(member)
                    idle = all(name != worker for worker, _ in busy.values())
                    if (
                        idle
                        and (number := next((n for n in queue if name in jobs[n].able), None)) is not None
                    ):
                        queue.remove(number)
                        work = ctx.run(member, jobs[number].task, key=number + 1)
                        busy[asyncio.create_task(outcome(ctx, name, work))] = name, number
                await asyncio.wait(busy, return_when=asyncio.FIRST_COMPLETED)
                for finished in [each for each in busy if each.done()]:
                    name, number = busy.pop(finished)
                    job = jobs[number]
                    job.result = finished.result()
                    job.able.remove(name)
                    if isinstance(job.result, Exception) and job.able:
                        queue.insert(0, number)
        finally:
            for unfinished in busy:
                unfinished.cancel()
        if jobs and all(isinstance(job.result, Exception) for job in jobs):
            raise give_up(ctx, "Every job failed.", [job.result for job in jobs])
        return [reported(job.result) for job in jobs]

    def _job(self, ctx: Context, given: Any) -> _Job:
        data, marks = to_jsonable(given), {"capability", "capabilities", "priority"}
        fields = data if isinstance(data, Mapping) and data.keys() & marks else {"task": given}
        wanted, priority = fields.get("capability"), fields.get("priority") or 0
        if "capabilities" in fields or not isinstance(priority, int | float):
            problem = f"A job has a task, one capability and a number as its priority, unlike {data!r:.100}."
            raise BadTask(problem, path=ctx.path)
        offered = {name_of(each): capabilities_of(each) for each in self.members}
        able = [name for name, has in offered.items() if not wanted or fold(wanted) in map(fold, has)]
        if not able:
            known = dict.fromkeys(each for has in offered.values() for each in has)
            raise BadTask(
                f"No member has the capability {wanted!r}. {did_you_mean(str(wanted), known)}", path=ctx.path
            )
        return _Job(fields["task"] if fields.keys() - marks == {"task"} else given, priority, able)

    def _uses(self) -> Iterable[tuple[Member[Any] | None, float]]:
        return [(each, math.inf) for each in self.members]


def _listed(task: Any) -> list[Any]:
    if not isinstance(task, str):
        return list(task) if isinstance(task, list | tuple) else [task]
    text = (
        fenced[1].strip()
        if (fenced := re.search(r"```(?:json)?\s*([\[{].*?)```", task, re.DOTALL))
        else task.strip()
    )
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if not re.match(r'\[\s*[\]{"\d]|\{\s*"', text):
        return lines
    with suppress(ValueError, RecursionError):
        return _listed(parsed) if isinstance(parsed := json.loads(text), list) else [parsed]
    with suppress(ValueError, RecursionError):
        return [json.loads(line) for line in lines]
    raise BadTask("The jobs begin like JSON, but are neither a JSON list nor one JSON value a line.")
