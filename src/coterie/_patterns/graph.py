"""A crew of tasks, each of which starts the moment those that it needs are done."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any, Unpack

from pydantic import Field, field_validator

from coterie._foundation.names import did_you_mean
from coterie._foundation.spec import FieldError, Spec
from coterie._foundation.template import fill_template
from coterie._patterns.pattern import Pattern, give_up, hearing, labelled, outcome
from coterie._team.context import Context
from coterie._team.member import AnyMember, CheckScope, Member, Name, PatternFields


class Task(Spec):
    """One task of a graph."""

    member: AnyMember = Field(description="Who does it.")
    description: str = Field(default="", description="What to do; a template.")
    expected_output: str = Field(default="", description="What the result should look like.")
    needs: Sequence[str] = Field(default=(), description="The tasks whose outputs it waits for and reads.")


class Graph(Pattern):
    """Returns the output of the task that no other needs, or those of several by name.

    A task whose member returns None counts as skipped, and so does one whose needs were all skipped.
    """

    _kind = "graph"
    _positional = ("tasks",)

    tasks: dict[str, Task] = Field(min_length=1, description="By name.")
    name: Name = "graph"

    if TYPE_CHECKING:

        def __init__(
            self, tasks: Mapping[str, Mapping[str, Any] | Member[Any]], **common: Unpack[PatternFields]
        ) -> None: ...

    async def __call__(self, ctx: Context, task: Any, /) -> Any:
        results = await self._outcomes(ctx, task)
        failures = list({id(each): each for each in results.values() if isinstance(each, Exception)}.values())
        if failures:
            raise (
                failures[0]
                if len(failures) == 1
                else give_up(ctx, f"{len(failures)} tasks failed.", failures)
            )
        needed = {name for each in self.tasks.values() for name in each.needs}
        ends = {name: result for name, result in results.items() if name not in needed}
        return ends if len(ends) > 1 else next(iter(ends.values()))

    async def _outcomes(self, ctx: Context, task: Any, *, skips: bool = True) -> dict[str, Any]:
        """Each task's output or failure. A failure stops only the tasks that depend on it."""
        passed: dict[str, Any] = {}

        async def do(name: str, job: Task) -> Any:
            for need in job.needs:
                if isinstance(result := await running[need], Exception):
                    return result
            given = {need: passed[need] for need in job.needs if need in passed}
            if job.needs and not given:
                return ctx.note(f"Skipped {name}, since all that it needs was skipped.")
            return await outcome(ctx, name, work(name, job, given))

        async def work(name: str, job: Task, given: dict[str, Any]) -> Any:
            member = hearing(ctx, None, job.member) if job.description else job.member
            values = dict.fromkeys(job.needs, "") | given
            output = await ctx.run(
                member, _assignment(ctx, job, task, given, values), values=values, key=name
            )
            readers = [other.member for other in self.tasks.values() if name in other.needs]
            if readers and (output is not None or not skips):
                passed[name] = await self._briefed(ctx, output, job.member, *readers)
            return output

        running = {name: asyncio.create_task(do(name, job)) for name, job in self.tasks.items()}
        return dict(zip(running, await asyncio.gather(*running.values()), strict=True))

    def _uses(self) -> Iterable[tuple[Member[Any] | None, float]]:
        return [(each.member, 1) for each in self.tasks.values()]

    def _check(self, scope: CheckScope) -> None:
        for job in self.tasks.values():
            self._check_template(
                "tasks", f"{job.description}\n{job.expected_output}", scope.names.union(job.needs)
            )
            scope.check(job.member, *job.needs)

    @field_validator("tasks", mode="plain", json_schema_input_type=dict[str, Task | AnyMember])
    @classmethod
    def _read_tasks(cls, given: Any) -> dict[str, Task]:
        if not given or not isinstance(given, Mapping):
            raise ValueError("should map at least one name to a task.")
        tasks = {}
        for name, job in given.items():
            try:
                tasks[name] = (
                    job
                    if isinstance(job, Task)
                    else Task(**job if isinstance(job, Mapping) else {"member": job})
                )
            except FieldError as error:
                raise ValueError(f"{name}: {error.cause}") from None
        if problem := tangle({name: job.needs for name, job in tasks.items()}):
            raise ValueError(problem)
        return tasks


def tangle(needs: Mapping[str, Sequence[str]]) -> str | None:
    """Why these tasks cannot all be done, if so."""
    for name, wanted in needs.items():
        for need in wanted:
            if need not in needs:
                return f"{name!r} needs {need!r}, which is no task. {did_you_mean(need, needs)}"
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        return f"these need each other in a cycle: {' > '.join(error.args[1])}."
    return None


def _assignment(ctx: Context, job: Task, task: Any, given: dict[str, Any], values: dict[str, Any]) -> Any:
    if not (job.description or job.expected_output):
        return task if not job.needs else given[job.needs[0]] if len(job.needs) == 1 else given
    names = {**ctx.values, **values, "task": ctx.task, "input": task}
    asked = "".join(fill_template(job.description or "{input}", names))
    unread = [
        (f"The result of {name}", output)
        for name, output in given.items()
        if f"{{{name}}}" not in job.description
    ]
    if not job.needs and task != ctx.task and job.description and "{input}" not in job.description:
        unread.append(("The crew's input", task))
    expected = job.expected_output and "".join(
        fill_template(f"Expected output: {job.expected_output}", names)
    )
    return "\n\n".join(filter(None, [labelled(unread), asked, expected]))
