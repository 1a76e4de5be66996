"""`prompts`, which replaces a pattern's built-in wording."""

from functools import partial

import pytest

from coterie import Agent, Debate, RoundTable, Supervisor, Swarm, Vote, run
from coterie.testing import ScriptedModel
from tests.patterns.fakes import obliging

a = Agent("a")
b = Agent("b")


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
