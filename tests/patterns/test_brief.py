"""`brief`, which summarises what passes between the members of any pattern."""

from functools import partial

import pytest

from coterie import (
    Agent,
    Debate,
    Graph,
    Parallel,
    Pipeline,
    Reflect,
    RoundTable,
    Supervisor,
    Swarm,
    Vote,
    run,
)
from coterie.testing import ScriptedModel, call
from tests.patterns.fakes import obliging

a = Agent("a")
b = Agent("b")


LONG = "word " * 100


@pytest.mark.parametrize(
    "make",
    [
        lambda long, reader, **brief: Pipeline(long, reader, **brief),
        lambda long, reader, **brief: Parallel(long, merge=reader, **brief),
        lambda long, reader, **brief: Graph({"x": long, "y": {"member": reader, "needs": ["x"]}}, **brief),
        lambda long, reader, **brief: Reflect(reader, long, rounds=1, **brief),
    ],
    ids=range(4),
)
@pytest.mark.parametrize("brief", [None, 50])
async def test_brief_summarises_what_passes_on_and_the_trace_keeps_it_all(make, brief):
    model = ScriptedModel(long=[LONG], brief="The gist.", reader=lambda request: "ok")
    done = await run(make(Agent("long", output=str), Agent("reader"), brief=brief), "Go.", model=model)
    seen = model.requests[-1].messages[0].text
    assert ("The gist." in seen) == bool(brief)
    assert ("word word" in seen) == (not brief)
    assert LONG.strip() in done.outputs.values()


async def test_brief_uses_the_teams_own_model_and_leaves_a_functions_input_whole():
    model = ScriptedModel(long=[LONG], brief="The gist.", reader=LONG)
    team = Pipeline(Pipeline(Agent("long", model=model)), Agent("reader", model=model), len, brief=20)
    assert (await run(team, "Go.")).output == len(LONG) - 1
    assert len(model.requests) == 3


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

    whole = await requests()
    short = await requests(brief=50, prompts={"brief": "In {words}: {text}"})
    assert ["word word" in str(each[-1].messages) for each in (whole, short)] == [True, False]
    assert "The gist." in str(short[-1].messages)
    assert [each.messages[0].text[:6] for each in short if each.agent == "brief"] == ["In 25:"]
