"""Any pattern can be a member of any other."""

from itertools import product

import pytest

from coterie import (
    Agent,
    Cascade,
    Debate,
    Dispatch,
    Graph,
    Parallel,
    Pipeline,
    Reflect,
    RoundTable,
    Supervisor,
    Swarm,
    Vote,
    replay,
    run,
)
from coterie._patterns import PATTERNS
from coterie.testing import ScriptedModel
from tests.patterns.fakes import obliging
from tests.support.journals import cut_copy, recorded

a = Agent("a")
b = Agent("b")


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
    "cascade": lambda inner: Cascade(inner, b, escalate=a),
}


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
