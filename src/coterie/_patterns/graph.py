"""The graph pattern: named tasks, each of which starts the moment that those it needs are done."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any

from pydantic import Field, ValidationInfo, field_validator

from coterie._agent.agent import Agent
from coterie._agent.output import OutputField
from coterie._foundation.names import did_you_mean
from coterie._foundation.spec import FieldError, Spec
from coterie._foundation.template import fill_template, placeholders
from coterie._patterns.failures import catch_failure, pattern_error
from coterie._patterns.members import ensure_sees_input, format_sections
from coterie._patterns.narrowing import NarrowedChat, is_function, must_say_keep_task
from coterie._patterns.pattern import MemberUse, Pattern, reads_summaries
from coterie._store.defaults import Defaults
from coterie._team.context import Context, with_task
from coterie._team.member import AnyMember, CheckScope, Member, Name
from coterie._tools.entries import ToolEntry
from coterie._types.budget import Budget
from coterie._types.history.views import View


class Task(Spec):
    """One task of a graph."""

    member: AnyMember = Field(description="Who does it.")
    description: str = Field(default="", description="What to do; a template.")
    expected_output: str = Field(default="", description="What the result should look like.")
    needs: Sequence[str] = Field(default=(), description="The tasks whose outputs it waits for and reads.")
    output: OutputField[Any] = Field(
        default=None, description="The type of its result, in place of its agent's."
    )
    tools: Sequence[ToolEntry] = Field(
        default=(), description="Tools that its agent has for it, beside its own."
    )
    checks: Sequence[AnyMember] = Field(
        default=(), description="Checks of its result, after its agent's own."
    )


class Graph(Pattern):
    """Runs named tasks, each as soon as the tasks that it needs are done.

    A task whose member returns None counts as skipped, and so does one whose needs were all skipped. After a
    failure, the tasks that do not depend on it finish, and then the graph fails.

    Args:
        tasks: The tasks by name. Each is a member, or a mapping with a `member` and any of `needs` (the
            names of the tasks that it waits for and reads), `description` (a template that says what to do)
            and `expected_output` (what the result should look like). An agent's task may also have `output`,
            `tools` and `checks`, which hold for that task alone.
        sequential: Whether a task that does not give its `needs` needs all the tasks before it.
        keep_task: Whether later tasks are shown the graph's own task. With False, they have instead the
            result of the tasks that need no other, by name if there are several. A graph in which those are
            all plain functions must say which.
        name: Its name in paths and in prompts.
        description: What other members are told about it.
        capabilities: What it can do, for patterns that choose among members.
        budget: Caps on each use of it, such as "10 calls".
        brief: Summarise an output for the tasks that need it if it is over this many tokens.
        prompts: A replacement for the built-in prompt `brief`, under that name.

    Returns:
        When it is run, the output of the task that no other needs, or a dict by name if there are several.

    Raises:
        ConfigError: If a task is invalid, needs one that does not exist, or is part of a cycle. Before
            it runs, if it must say `keep_task` and does not.
        OutputError: When it is run, if several tasks fail. If only one does, its own error is raised.

    Example:
        ```python
        from coterie import Agent, Graph, run_sync

        crew = Graph(
            {
                "facts": Agent("analyst", "List the key facts."),
                "risks": Agent("sceptic", "List what could go wrong."),
                "article": {
                    "member": Agent("writer"),
                    "needs": ["facts", "risks"],
                    "description": "Write the opening of an article about: {task}",
                },
            }
        )
        print(run_sync(crew, "Urban beekeeping").output)
        ```
    """

    _kind = "graph"
    _positional = ("tasks",)

    sequential: bool = Field(default=False, description="A task with no `needs` needs all those before it.")
    tasks: dict[str, Task] = Field(min_length=1, description="By name.")
    keep_task: bool | None = Field(
        default=None, description="Whether tasks after the opening functions are shown the original task."
    )
    name: Name = "graph"

    async def __call__(self, ctx: Context, task: Any, /) -> Any:
        if self.keep_task is False:
            outcomes = await self._run_on_new_task(ctx, task)
        else:
            outcomes = await GraphRun(ctx, self, task).run_all()

        failures = _distinct_failures(outcomes.values())
        if len(failures) == 1:
            raise failures[0]
        if failures:
            raise pattern_error(ctx, f"{len(failures)} tasks failed.", failures)

        needed = {need for graph_task in self.tasks.values() for need in graph_task.needs}
        return _one_or_all({name: output for name, output in outcomes.items() if name not in needed})

    async def _run_on_new_task(self, ctx: Context, task: Any) -> dict[str, Any]:
        """Run the opening tasks, and then the others with that result as their task. Return all outcomes."""
        run = GraphRun(ctx, self, task)
        outcomes = await run.run_tasks(self._opening)
        # Without the whole of its task, nothing that follows can be run.
        if _distinct_failures(outcomes.values()):
            return outcomes
        new_task = _one_or_all(outcomes)
        chat = NarrowedChat(ctx, new_task)
        opening_members = [self.tasks[name].member for name in self._opening]
        view = await chat.view(opening_members, partial(self._narrow, ctx))
        run.change_task(with_task(ctx, new_task, view))
        outcomes = await run.run_all()

        if not _distinct_failures(outcomes.values()):
            # A closing function may put back what an opening one removed, so its output is not noted.
            answers = [outcomes[name] for name, each in self.tasks.items() if not is_function(each.member)]
            chat.note_answer(answers[-1] if answers else new_task)
        return outcomes

    async def _narrow(self, ctx: Context, task: Any) -> Any:
        """Return what the opening tasks make of an earlier message."""
        run = GraphRun(with_task(ctx, task, View("", ())), self, task)
        outcomes = await run.run_tasks(self._opening)
        for failure in _distinct_failures(outcomes.values()):
            raise failure
        return _one_or_all(outcomes)

    @property
    def _opening(self) -> list[str]:
        """The names of the tasks that need no other."""
        return [name for name, task in self.tasks.items() if not task.needs]

    def _check_settings(self, defaults: Defaults) -> None:
        super()._check_settings(defaults)
        if self.keep_task is not None or defaults.shows_task_to_all:
            return
        needed = {need for task in self.tasks.values() for need in task.needs}
        opening_members = [self.tasks[name].member for name in self._opening if name in needed]
        functions = [member for member in opening_members if is_function(member)]
        has_only_functions = all(is_function(task.member) for task in self.tasks.values())
        if functions and not has_only_functions:
            raise self._field_error("keep_task", must_say_keep_task(functions[0]))

    def _why_brief_is_useless(self) -> str | None:
        for name in self.tasks:
            readers = [task.member for task in self.tasks.values() if name in task.needs]
            if readers and all(map(reads_summaries, readers)):
                return None
        return "no task's output is read by agents alone"

    def _uses(self) -> Iterable[MemberUse]:
        return [MemberUse(task.member, 1) for task in self.tasks.values()]

    def _check(self, scope: CheckScope) -> None:
        for task in self.tasks.values():
            templates = f"{task.description}\n{task.expected_output}"
            self._check_template("tasks", templates, scope.names.union(task.needs))
            scope.check(task.member, *task.needs)

    @field_validator("tasks", mode="plain", json_schema_input_type=dict[str, Task | AnyMember])
    @classmethod
    def _validate_tasks(cls, definitions: Any, info: ValidationInfo) -> dict[str, Task]:
        if not definitions or not isinstance(definitions, Mapping):
            raise ValueError("should map at least one name to a task.")
        tasks: dict[str, Task] = {}
        for name, definition in definitions.items():
            try:
                task = _with_own_agent(name, _to_task(definition))
            except FieldError as error:
                raise ValueError(f"{name}: {error.cause}") from None
            if info.data.get("sequential") and "needs" not in task.model_fields_set:
                task = task.model_copy(update={"needs": tuple(tasks)})
            tasks[name] = task
        check_dependencies({name: task.needs for name, task in tasks.items()})
        return tasks

    if TYPE_CHECKING:

        def __init__(
            self,
            tasks: Mapping[str, Mapping[str, Any] | Member[Any]],
            *,
            sequential: bool = False,
            keep_task: bool | None = None,
            name: str = "graph",
            description: str = "",
            capabilities: Sequence[str] = (),
            budget: Budget | str | None = None,
            brief: int | None = None,
            prompts: dict[str, str] = ...,
        ) -> None: ...


class GraphRun:
    """One run of a graph's tasks. With `none_skips` off, None is passed on like any other output."""

    def __init__(self, ctx: Context, graph: Graph, graph_input: Any, *, none_skips: bool = True) -> None:
        self._ctx = ctx
        self._graph = graph
        self._graph_input = graph_input
        self._none_skips = none_skips
        self._running: dict[str, asyncio.Task[Any]] = {}
        # What each finished task passes to those that need it. A skipped task has no entry.
        self._passed_on: dict[str, Any] = {}

    async def run_all(self) -> dict[str, Any]:
        """Return each task's output or failure, by name. A failure stops only the tasks that depend on it."""
        return await self.run_tasks(list(self._graph.tasks))

    async def run_tasks(self, names: Sequence[str]) -> dict[str, Any]:
        """Start those of these tasks that have not been run, and return the outcomes of all of them."""
        for name in names:
            if name not in self._running:
                self._running[name] = asyncio.create_task(self._run_when_ready(name, self._graph.tasks[name]))
        outcomes = await asyncio.gather(*(self._running[name] for name in names))
        return dict(zip(names, outcomes, strict=True))

    def change_task(self, ctx: Context) -> None:
        """Run the remaining tasks in this context, with its task as the graph's input."""
        self._ctx = ctx
        self._graph_input = ctx.task

    async def _run_when_ready(self, name: str, task: Task) -> Any:
        """Wait for a task's needs, and then run it, skip it, or take on the failure of a need."""
        for need in task.needs:
            outcome = await self._running[need]
            if isinstance(outcome, Exception):
                return outcome
        inputs = {need: self._passed_on[need] for need in task.needs if need in self._passed_on}
        if task.needs and not inputs:
            self._ctx.note(f"Skipped {name}, since all that it needs was skipped.")
            return None
        return await catch_failure(self._ctx, name, self._run_task(name, task, inputs))

    async def _run_task(self, name: str, task: Task, inputs: dict[str, Any]) -> Any:
        """Run a task's member on the outputs of its needs, and keep its own for the tasks that need it."""
        member = task.member
        if task.description:
            member = ensure_sees_input(self._ctx, member)
        # The placeholder of a need that was skipped is filled with empty text.
        values = dict.fromkeys(task.needs, "") | inputs
        if task.description or task.expected_output:
            assignment = self._written_assignment(task, inputs, values)
        else:
            assignment = self._bare_assignment(task, inputs)
        output = await self._ctx.run(member, assignment, values=values, key=name, keep_task=True)

        readers = [other.member for other in self._graph.tasks.values() if name in other.needs]
        skipped = output is None and self._none_skips
        if readers and not skipped:
            passed_on = await self._graph._summarise_if_long(self._ctx, output, task.member, *readers)
            self._passed_on[name] = passed_on
        return output

    def _bare_assignment(self, task: Task, inputs: dict[str, Any]) -> Any:
        """Return the graph's input, the output of the one need, or the outputs of several by name."""
        if not task.needs:
            return self._graph_input
        if len(task.needs) == 1:
            return inputs[task.needs[0]]
        return inputs

    def _written_assignment(self, task: Task, inputs: dict[str, Any], values: dict[str, Any]) -> str:
        """Return the filled description and expected output, after any material that they do not quote."""
        available = {**self._ctx.values, **values, "task": self._ctx.task, "input": self._graph_input}
        request = "".join(fill_template(task.description or "{input}", available))

        quoted = placeholders(task.description)
        material = []
        for need, output in inputs.items():
            if need not in quoted:
                material.append((f"The result of {need}", output))
        quotes_input = not task.description or "input" in quoted
        if not task.needs and self._graph_input != self._ctx.task and not quotes_input:
            material.append(("The crew's input", self._graph_input))

        parts = [format_sections(material), request]
        if task.expected_output:
            parts.append("".join(fill_template(f"Expected output: {task.expected_output}", available)))
        return "\n\n".join(part for part in parts if part)


def check_dependencies(needs_by_task: Mapping[str, Sequence[str]]) -> None:
    """Raise ValueError if a task needs one that does not exist, or tasks need each other in a cycle."""
    for name, needs in needs_by_task.items():
        for need in needs:
            if need not in needs_by_task:
                hint = did_you_mean(need, needs_by_task)
                raise ValueError(f"{name!r} needs {need!r}, which is no task. {hint}")
    try:
        TopologicalSorter(needs_by_task).prepare()
    except CycleError as error:
        cycle = " > ".join(error.args[1])
        raise ValueError(f"these need each other in a cycle: {cycle}.") from None


def _to_task(definition: Any) -> Task:
    if isinstance(definition, Task):
        return definition
    if isinstance(definition, Mapping):
        return Task(**definition)
    return Task(member=definition)


def _with_own_agent(name: str, task: Task) -> Task:
    """Return a task whose `output`, `tools` and `checks` have been moved to a copy of its agent."""
    if task.output is None and not task.tools and not task.checks:
        return task
    agent = task.member
    if not isinstance(agent, Agent):
        raise ValueError(
            f"{name}: only an agent's task takes output, tools or checks. Give them to an agent in it."
        )
    fields = {field: value for field, value in agent if field in agent.model_fields_set}
    fields["tools"] = [*agent.tools, *(each for each in task.tools if each not in agent.tools)]
    fields["checks"] = [*agent.checks, *task.checks]
    if task.output is not None:
        fields["output"] = task.output
    return task.model_copy(update={"member": Agent(**fields), "output": None, "tools": (), "checks": ()})


def _one_or_all(outputs: dict[str, Any]) -> Any:
    """Return the only output, or several by name."""
    if len(outputs) == 1:
        [output] = outputs.values()
        return output
    return outputs


def _distinct_failures(outcomes: Iterable[Any]) -> list[Exception]:
    """Return each failure once, although it is also the outcome of every task that depended on it."""
    failures = {id(outcome): outcome for outcome in outcomes if isinstance(outcome, Exception)}
    return list(failures.values())
