"""A supervisor that plans first: the plan runs as a graph, and a failure leads to a new one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, Field
from typing_extensions import TypedDict

from coterie._agent.agent import Agent
from coterie._foundation.jsonvalue import as_text
from coterie._patterns.graph import Graph, tangle
from coterie._patterns.pattern import give_up, hearing, labelled, roster
from coterie._patterns.routing import one_of, recast
from coterie._team.context import Context
from coterie._team.member import name_of
from coterie._types.prompts import Prompt, recorded_text

if TYPE_CHECKING:
    from coterie._patterns.supervisor import Supervisor

MAX_PLANS, MAX_STEPS = 3, 12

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


async def follow_plans(ctx: Context, team: Supervisor, lead: Agent[Any], task: Any) -> Any:
    members = {name_of(each): each for each in team.members}
    done: dict[str, Any] = {}
    failures: dict[str, Exception] = {}
    lead, advice = hearing(ctx, task, lead), ""
    for number in range(MAX_PLANS + bool(team.escalate)):
        listed = labelled(
            [
                *((f"Step {id}", each) for id, each in done.items()),
                *((f"Step {id} failed", recorded_text(str(each))) for id, each in failures.items()),
            ]
        )
        if number == MAX_PLANS and team.escalate:
            advice = f"\n\nAdvice:\n{as_text(await ctx.run(team.escalate, STUCK(results=listed)))}"
        asked = team._say(
            "plan",
            task=task,
            roster=roster(team.members),
            so_far=SO_FAR(results=listed + advice) if failures else "",
        )
        steps = await ctx.run(recast(lead, output=_plan_type(members, done)), asked)
        ctx.note(
            "The plan: " + ", ".join(f"{step['id']} by {step['member']}" for step in steps) + ".", plan=steps
        )
        # A model's words are values and never templates, so each step's text is passed by name.
        texts = {f"step {step['id']}": _briefing(step, done) for step in steps}
        jobs: dict[str, Any] = {
            step["id"]: {
                "member": members[step["member"]],
                "description": f"{{step {step['id']}}}",
                "needs": [need for need in step["needs"] if need not in done],
            }
            for step in steps
        }
        results = await _run(ctx, Graph(jobs, brief=team.brief), task, texts)
        failures = {id: each for id, each in results.items() if isinstance(each, Exception)}
        for id in [id for id in results if id not in failures]:
            done[id] = await team._briefed(ctx, results[id], jobs[id]["member"])
        if not failures:
            listed = labelled((f"The result of {id}", each) for id, each in done.items())
            return await ctx.run(lead, team._say("finish", task=task, results=listed))
    raise give_up(ctx, "Every plan failed.", failures.values())


def _briefing(step: dict[str, Any], done: dict[str, Any]) -> str:
    """Its task, after what it needs from an earlier plan."""
    earlier = labelled((f"The result of {need}", done[need]) for need in step["needs"] if need in done)
    return "\n\n".join(filter(None, [earlier, step["task"]]))


async def _run(ctx: Context, graph: Graph, task: Any, texts: dict[str, str]) -> dict[str, Any]:
    results: dict[str, Any] = {}

    async def plan(ctx: Context, task: Any) -> list[str]:
        results.update(await graph._outcomes(ctx, ctx.task, skips=False))
        return [id for id, each in results.items() if not isinstance(each, Exception)]

    await ctx.run(plan, task, values=texts, history=())
    return results


def _plan_type(members: dict[str, Any], done: dict[str, Any]) -> Any:
    def workable(steps: list[dict[str, Any]]) -> list[dict[str, Any]]:
        ids = [step["id"] for step in steps]
        for step in steps:  # small models list a step among its own needs, which can mean nothing
            step["needs"] = [need for need in dict.fromkeys(step["needs"]) if need != step["id"]]
        if len({*ids, *done}) < len(ids) + len(done):
            raise ValueError("each step needs an id that no other has, finished ones included")
        if problem := tangle(dict.fromkeys(done, ()) | {step["id"]: step["needs"] for step in steps}):
            raise ValueError(problem)
        return steps

    id = Annotated[str, Field(pattern=r"^[A-Za-z0-9_ .-]+$")]
    kind = TypedDict("Step", {"id": id, "member": one_of(*members), "task": str, "needs": list[str]})  # type: ignore[misc]  # noqa: UP013
    return Annotated[list[kind], Field(min_length=1, max_length=MAX_STEPS), AfterValidator(workable)]
