"""A supervisor that plans first. The plan runs as a graph, and a failure leads to a new plan."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, Field
from typing_extensions import TypedDict

from coterie._agent.agent import Agent
from coterie._foundation.enum_names import as_prompt_text
from coterie._patterns.failures import Shortfall, pattern_error
from coterie._patterns.graph import Graph, GraphRun, check_dependencies
from coterie._patterns.members import copy_for_output, ensure_sees_input, format_roster, format_sections
from coterie._patterns.pattern import Summarise
from coterie._patterns.routing import one_of
from coterie._team.context import Context, run_defaults
from coterie._team.member import Member, name_of
from coterie._types.prompts import Prompt, recorded_text

# The lead may write this many plans, and one more if it has been given advice.
MAX_PLANS = 3
# One plan may have this many steps.
MAX_STEPS = 12

PLAN = """\
The task: {task}

Your team:
{roster}
{so_far}
Plan the fewest steps that will do it. Give each step a short id, a member, that member's task, and under \
"needs" the ids of the earlier steps whose results it must read. The first step has "needs": []. A second \
step that reads a first one called "facts" has "needs": ["facts"]."""
SO_FAR = Prompt(
    "plan.so_far",
    "\nThe last plan went wrong. Plan only what is left; a step may need these finished ones.\n\n{results}\n",
)
STUCK = Prompt("plan.stuck", "Every plan has failed.\n\n{results}\n\nWhat should the lead do?")
FINISH = "The task: {task}\n\n{results}\n\nUsing these results, give the final answer."


class PlanStep(TypedDict):
    """One step, as the lead writes it. `_plan_type` makes the stricter type that the model is sent."""

    id: str
    member: str
    task: str
    needs: list[str]


class Planner:
    """Has a lead plan one task, runs its plans, and has it answer from the results.

    `render` and `summarise` are the supervisor's own, so that its `prompts` and `brief` apply.
    """

    def __init__(
        self,
        members: Sequence[Member[Any]],
        *,
        escalate: Member[Any] | None,
        brief: int | None,
        prompts: Mapping[str, str],
        render: Callable[..., str],
        summarise: Summarise,
    ) -> None:
        self.shortfall = Shortfall()
        self._members = {name_of(member): member for member in members}
        self._escalate = escalate
        self._brief = brief
        self._brief_prompt = {name: text for name, text in prompts.items() if name == "brief"}
        self._render = render
        self._summarise = summarise
        # The results of the finished steps of every plan, and the failures of the last plan, by step id.
        self._results: dict[str, Any] = {}
        self._failures: dict[str, Exception] = {}

    async def run(self, ctx: Context, lead: Agent[Any], task: Any) -> Any:
        """Return the lead's answer once a plan has succeeded. Raises `OutputError` if none does."""
        lead = ensure_sees_input(ctx, lead, includes=task)
        max_plans = MAX_PLANS + 1 if self._escalate else MAX_PLANS
        for failed_plans in range(max_plans):
            progress = self._describe_progress()
            if self._escalate and failed_plans == MAX_PLANS:
                advice = await ctx.run(self._escalate, STUCK(results=progress), keep_task=True)
                progress += f"\n\nAdvice:\n{as_prompt_text(advice)}"

            steps = await self._write_plan(ctx, lead, task, progress)
            await self._follow_plan(ctx, task, steps)
            if not self._failures:
                results = self._format_results(list(self._results))
                return await ctx.run(lead, self._render("finish", task=task, results=results), keep_task=True)
        raise pattern_error(ctx, "Every plan failed.", self._failures.values())

    async def _write_plan(self, ctx: Context, lead: Agent[Any], task: Any, progress: str) -> list[PlanStep]:
        """Ask the lead for a plan, and put it in the trace."""
        roster = format_roster(self._members.values())
        so_far = SO_FAR(results=progress) if self._failures else ""
        request = self._render("plan", task=task, roster=roster, so_far=so_far)
        plan_writer = copy_for_output(lead, _plan_type(self._members, self._results))
        steps: list[PlanStep] = await ctx.run(plan_writer, request, keep_task=True)

        outline = ", ".join(f"{step['id']} by {step['member']}" for step in steps)
        ctx.note(f"The plan: {outline}.", plan=steps)
        return steps

    async def _follow_plan(self, ctx: Context, task: Any, steps: list[PlanStep]) -> None:
        """Run a plan as a graph, and keep its results and failures."""
        assignments = {}
        graph_tasks = {}
        for step in steps:
            # A model's words must never be read as a template, so a step's text is passed as a named value.
            value_name = f"step {step['id']}"
            assignments[value_name] = self._assignment(step)
            graph_tasks[step["id"]] = {
                "member": self._members[step["member"]],
                "description": f"{{{value_name}}}",
                "needs": [need for need in step["needs"] if need not in self._results],
            }
        prompts = {} if run_defaults(ctx).keeps_cut_summaries else self._brief_prompt
        graph = Graph(graph_tasks, brief=self._brief, prompts=prompts)
        outcomes = await _run_graph(ctx, graph, task, assignments)

        self._note_shortfall(steps, outcomes)
        self._failures = {}
        for step_id, outcome in outcomes.items():
            if isinstance(outcome, Exception):
                self._failures[step_id] = outcome
            else:
                self._results[step_id] = await self._summarise(ctx, outcome, graph.tasks[step_id].member)

    def _note_shortfall(self, steps: list[PlanStep], outcomes: dict[str, Any]) -> None:
        # A step whose need failed was never run. Successes go first, since they make good only earlier plans.
        was_run = [
            step
            for step in steps
            if not any(isinstance(outcomes.get(need), Exception) for need in step["needs"])
        ]
        for step in sorted(was_run, key=lambda step: isinstance(outcomes[step["id"]], Exception)):
            self.shortfall.add(step["member"], step["task"], outcomes[step["id"]])

    def _assignment(self, step: PlanStep) -> str:
        """Return a step's task, after the results that it needs from earlier plans."""
        finished_needs = [need for need in step["needs"] if need in self._results]
        parts = [self._format_results(finished_needs), step["task"]]
        return "\n\n".join(part for part in parts if part)

    def _format_results(self, step_ids: list[str]) -> str:
        return format_sections((f"The result of {step_id}", self._results[step_id]) for step_id in step_ids)

    def _describe_progress(self) -> str:
        """Return the results so far and the last plan's failures, as text for a model."""
        sections = [(f"Step {step_id}", result) for step_id, result in self._results.items()]
        for step_id, failure in self._failures.items():
            sections.append((f"Step {step_id} failed", recorded_text(str(failure))))
        return format_sections(sections)


async def _run_graph(ctx: Context, graph: Graph, task: Any, values: dict[str, str]) -> dict[str, Any]:
    """Run a plan's graph as a member called "plan", and return each step's output or failure."""
    # A member's output must be JSON, which a failure is not, so the outcomes come back through this dict.
    outcomes: dict[str, Any] = {}

    # The name of this function is part of the path of every step.
    async def plan(ctx: Context, task: Any) -> list[str]:
        outcomes.update(await GraphRun(ctx, graph, ctx.task, none_skips=False).run_all())
        return [step_id for step_id, outcome in outcomes.items() if not isinstance(outcome, Exception)]

    await ctx.run(plan, task, values=values, history=(), keep_task=True)
    return outcomes


def _plan_type(member_names: Collection[str], finished_ids: Collection[str]) -> Any:
    """Return the type of a plan that these members can carry out, after the steps that have finished."""

    def validate_plan(steps: list[PlanStep]) -> list[PlanStep]:
        for step in steps:
            # Small models list a step among its own needs, which can mean nothing.
            step["needs"] = [need for need in dict.fromkeys(step["needs"]) if need != step["id"]]

        needs_by_id: dict[str, list[str]] = {step_id: [] for step_id in finished_ids}
        for step in steps:
            if step["id"] in needs_by_id:
                raise ValueError("each step needs an id that no other has, finished ones included")
            needs_by_id[step["id"]] = step["needs"]
        check_dependencies(needs_by_id)
        return steps

    id_type = Annotated[str, Field(pattern=r"^[A-Za-z0-9_ .-]+$")]
    fields = {"id": id_type, "member": one_of(*member_names), "task": str, "needs": list[str]}
    # The name "Step" is in the schema that a model is sent, of which stored runs hold a hash.
    step_type = TypedDict("Step", fields)  # type: ignore[misc]
    return Annotated[
        list[step_type], Field(min_length=1, max_length=MAX_STEPS), AfterValidator(validate_plan)
    ]
