"""What holds for the members of every pattern, and for every pattern as a member."""

import asyncio
import json
from functools import partial
from pathlib import Path

import pytest

from coterie import (
    Agent,
    Cascade,
    ConfigError,
    CoterieError,
    Debate,
    Dispatch,
    Graph,
    Human,
    Parallel,
    Pipeline,
    Reflect,
    RoundTable,
    Supervisor,
    Swarm,
    Vote,
    load,
    run,
    tool,
)
from coterie._patterns import PATTERNS
from coterie.testing import ScriptedModel
from tests.patterns.fakes import (
    obliging,
)

a = Agent("a")
b = Agent("b")


@pytest.mark.parametrize(
    ("team", "message"),
    [
        *(
            ({kind: []}, "should not be empty")
            for kind in ("parallel", "supervisor", "dispatch", "swarm", "round_table", "vote")
        ),
        *(
            ({kind: ["a", "a"]}, "two are called 'a'")
            for kind in ("parallel", "supervisor", "dispatch", "swarm", "round_table")
        ),
        ({"debate": ["a"]}, "needs at least 2"),
        ({"debate": {"members": ["a", "b"], "sides": ["for"]}}, "2 members, and 1 sides"),
        ({"vote": {"members": ["a"], "weights": [1, 2]}}, "1 members, and 2 weights"),
        (
            {"graph": {"tasks": {"x": {"member": "a", "needs": "y"}, "y": {"member": "b", "needs": "x"}}}},
            "in a cycle: x > y > x",
        ),
        (
            {"graph": {"tasks": {"one": "a", "x": {"member": "b", "needs": "once"}}}},
            "no task. Did you mean 'one'",
        ),
        ({"swarm": {"members": ["a", "b"], "handoffs": {"a": "c"}}}, "'c' is not a member"),
    ],
)
def test_a_team_that_cannot_work_is_refused_as_it_is_built(team, message):
    Path("t.yaml").write_text(json.dumps({"agents": {"a": "A", "b": "B"}, "team": team}), encoding="utf-8")
    with pytest.raises(ConfigError, match=f"^t.yaml:1: .*{message}"):
        load("t.yaml")


MEMBERS = {
    "cascade": lambda **fields: Cascade(a, b, escalate=Agent("dear"), **fields),
    "pipeline": partial(Pipeline, a),
    "reflect": partial(Reflect, a),
    "parallel": partial(Parallel, a),
    "graph": partial(Graph, {"one": a}),
    "supervisor": partial(Supervisor, a),
    "dispatch": partial(Dispatch, a),
    "swarm": partial(Swarm, a),
    "round_table": partial(RoundTable, a),
    "debate": partial(Debate, a, b),
    "vote": partial(Vote, a),
}


@pytest.mark.parametrize("kind", [*PATTERNS, "human"])
async def test_any_member_is_offered_to_a_lead_by_its_name_description_and_capabilities(kind):
    member = MEMBERS.get(kind, Human)(name="desk", description="Knows tax.", capabilities=["sums", "law"])
    model = ScriptedModel("Done.")
    await run(Supervisor(member), "Go.", model=model)
    assert model.requests[0].tools[0].description.endswith("\n- desk: Knows tax. (can: sums, law)")


async def test_a_member_keeps_its_description_and_capabilities_within_tool_and_in_a_file():
    def look(task):
        """Its docstring."""

    Path("t.yaml").write_text("agents: {lawyer: {description: Sues., capabilities: [law]}}", encoding="utf-8")
    payer = tool(Agent("payer", description="Pays.", capabilities=["pay"]), approval=True)
    model = ScriptedModel("Done.", "Sued.")
    await run(Supervisor(tool(look, description="Looks."), payer, load("t.yaml")), "Go.", model=model)
    assert model.requests[0].tools[0].description.splitlines()[1:] == [
        *["- look: Looks.", "- payer: Pays. (can: pay)", "- lawyer: Sues. (can: law)"]
    ]
    jobs = [{"task": "Sue.", "capability": "law"}]
    assert (await run(Dispatch(payer, load("t.yaml")), jobs, model=model)).output == ["Sued."]


@pytest.mark.parametrize("kind", PATTERNS)
async def test_any_patterns_budget_caps_its_members(kind):
    model = ScriptedModel(obliging)
    with pytest.raises(CoterieError, match=f"The budget of {kind} ran out"):
        await run(MEMBERS[kind](budget="0 calls"), "Go.", model=model)
    assert model.requests == []


async def test_a_team_functions_own_timeout_holds_where_it_is_a_member():
    @tool(timeout=0.01)
    async def slow(ctx, task):
        await asyncio.sleep(30)

    with pytest.raises(CoterieError, match="slow: Team code failed: a time-out ran out"):
        await run(Pipeline(slow), "Go.")
