import asyncio
import json
from functools import partial
from itertools import product
from pathlib import Path

import pytest

from coterie import (
    Agent,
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
    replay,
    run,
    tool,
)
from coterie._foundation.jsonvalue import digest
from coterie._patterns import PATTERNS
from coterie.testing import ScriptedModel, call
from tests.support.journals import cut_copy, recorded

a, b = Agent("a"), Agent("b")
AROUND = {
    "pipeline": lambda inner: Pipeline(a, inner),
    "reflect": lambda inner: Reflect(inner, Agent("critic"), rounds=1),
    "parallel": lambda inner: Parallel(inner, b, merge=a),
    "graph": lambda inner: Graph({"one": a, "two": {"member": inner, "needs": ["one"]}, "three": b}),
    "supervisor": lambda inner: Supervisor(inner, b),
    "planner": lambda inner: Supervisor(inner, b, plan=True),
    "dispatch": lambda inner: Dispatch(inner),
    "swarm": lambda inner: Swarm(a, inner, handoffs={"a": [inner.name]}),
    "round_table": lambda inner: RoundTable(a, inner, rounds=1),
    "debate": lambda inner: Debate(inner, b, rounds=1, judge=a, pick=True),
    "vote": lambda inner: Vote(inner, b, on="proposals") if inner.name == "leaf" else Vote(inner, b),
}


def obliging(request):
    """Uses whatever it is offered, and depends on nothing but the request."""
    offered = {each.name: each.parameters["properties"] for each in request.tools}

    def first(choice):
        return choice.get("const") or choice["enum"][0]

    if not request.messages[-1].results:
        if "delegate" in offered:
            return call("delegate", member=first(offered["delegate"]["member"]), task="Part.")
        if "handoff" in offered:
            return call("handoff", to=first(offered["handoff"]["to"]))
    schema = request.output
    if schema and "$defs" in schema:
        return [
            {
                "id": "s",
                "member": first(schema["$defs"]["Step"]["properties"]["member"]),
                "task": "{x}",
                "needs": [],
            }
        ]
    if schema:
        return (
            first(schema["properties"]["value"])
            if "value" in schema["properties"]
            else {"feedback": "More.", "approved": False}
        )
    return digest(f"{request.agent} {[message.text for message in request.messages]}".encode())


@pytest.mark.parametrize(("outer", "inner"), list(product(AROUND, repeat=2)))
async def test_every_pattern_nests_in_every_other_and_replays_and_resumes(outer, inner):
    team = AROUND[outer](AROUND[inner](Agent("leaf")).model_copy(update={"name": "inner"}))
    whole = await run(team, "Go.", model=ScriptedModel(obliging), id="r", store="s.db")
    events = recorded("r", store="s.db")
    assert whole.usage_by_agent["leaf"].calls
    assert not [event for event in events if event.type == "note" and "error" in event.kind]
    assert (await replay(team, "r", store="s.db")).output == whole.output
    for rows in (len(events) // 3, 2 * len(events) // 3):
        model = ScriptedModel(obliging)
        resumed = await run(team, "Go.", model=model, id="r", store=cut_copy("s.db", f"{rows}.db", rows))
        assert resumed.output == whole.output
        assert len(model.requests) == sum(event.type == "reply" for event in events[rows:])


def test_the_table_above_has_every_pattern():
    assert set(AROUND) - {"planner"} == set(PATTERNS)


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


@pytest.mark.parametrize("kind", PATTERNS)
async def test_any_patterns_budget_caps_its_members(kind):
    model = ScriptedModel(obliging)
    with pytest.raises(CoterieError, match=f"The budget of {kind} ran out"):
        await run(MEMBERS[kind](budget="0 calls"), "Go.", model=model)
    assert model.requests == []


def dump() -> str:
    return "word " * 100


long = Agent("long", output=str)
PASSING_ON = {
    "pipeline": partial(Pipeline, long, b),
    "reflect": partial(Reflect, b, long, rounds=1),
    "parallel": partial(Parallel, long, merge=b),
    "graph": partial(Graph, {"one": long, "two": {"member": b, "needs": ["one"]}}),
    "supervisor": partial(Supervisor, long),
    "planner": partial(Supervisor, long, plan=True),
    "swarm": partial(Swarm, Agent("user", tools=[dump]), b, handoffs={"user": ["b"]}),
    "round_table": partial(RoundTable, long, b, rounds=1),
    "debate": partial(Debate, long, b, rounds=0, judge=a),
    "vote": partial(Vote, long, b, on="proposals"),
}


@pytest.mark.parametrize("kind", PASSING_ON)
async def test_what_a_pattern_passes_on_is_summarised_with_its_own_brief_prompt(kind):
    async def requests(**fields):
        model = ScriptedModel(
            obliging,
            long=lambda request: obliging(request) if request.output else dump(),
            user=[[call("dump"), call("handoff", to="b")]],
            brief="The gist.",
        )
        await run(PASSING_ON[kind](**fields), "Go.", model=model)
        return model.requests

    whole, short = await requests(), await requests(brief=50, prompts={"brief": "In {words}: {text}"})
    assert ["word word" in str(each[-1].messages) for each in (whole, short)] == [True, False]
    assert "The gist." in str(short[-1].messages)
    assert [each.messages[0].text[:6] for each in short if each.agent == "brief"] == ["In 25:"]


WORDED = {
    "supervisor": partial(Supervisor, a, plan=True),
    "swarm": partial(Swarm, a, b, handoffs={"a": ["b"]}),
    "round_table": partial(RoundTable, a, moderator=b, rounds=1),
    "vote": partial(Vote, a, b, on="proposals"),
    "debate": partial(Debate, a, b, rounds=1, judge=Agent("judge")),
}


@pytest.mark.parametrize(
    ("kind", "prompt", "fields"),
    [
        ("supervisor", "plan", {}),
        ("supervisor", "finish", {}),
        ("swarm", "handed", {}),
        ("round_table", "turn", {}),
        ("round_table", "next", {}),
        ("vote", "ballot", {}),
        ("debate", "side", {"sides": ["for", "against"]}),
        ("debate", "rebut", {"sides": ["for", "against"]}),
        ("debate", "synthesise", {}),
        ("debate", "pick", {"pick": True}),
    ],
)
async def test_each_built_in_prompt_can_be_replaced(kind, prompt, fields):
    wording = "Reworded: {topic}" if kind == "round_table" else "Reworded: {task}"
    model = ScriptedModel(obliging)
    await run(WORDED[kind](prompts={prompt: wording}, **fields), "Go.", model=model)
    assert any("Reworded: Go." in request.messages[-1].text for request in model.requests)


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


async def test_a_handoff_that_is_required_where_none_can_be_made_is_noted():
    await run(Agent("a", must_call=["handoff"]), "Go.", model=ScriptedModel("Passing you on."))
    assert [note.kind for note in recorded("last", "note")] == ["warning"]


async def test_a_team_functions_own_timeout_holds_where_it_is_a_member():
    @tool(timeout=0.01)
    async def slow(ctx, task):
        await asyncio.sleep(30)

    with pytest.raises(CoterieError, match="slow: Team code failed: a time-out ran out"):
        await run(Pipeline(slow), "Go.")
