"""A member whose conversation outgrows its model's context window."""

import json

import pytest

from coterie import Agent, ContextOverflow, run
from coterie.testing import ScriptedModel, call
from tests.patterns.fakes import add
from tests.support.journals import recorded

pytestmark = pytest.mark.usefixtures("every_api")
a = Agent("a", description="Knows A.", capabilities=["sums"])


async def test_a_history_that_overflows_is_compacted_keeping_the_task():
    model = ScriptedModel(
        a=[call("add", x=1, y=2), ContextOverflow("Too long."), "Three."], compact="It added to 3."
    )
    assert (await run(Agent("a", tools=[add]), "Add them.", model=model)).output == "Three."
    assert "Result: 3" in model.requests[2].messages[0].text
    [message] = model.requests[3].messages
    assert message.text[:9] == "Add them."
    assert message.text[-14:] == "It added to 3."


async def test_a_history_that_nears_a_known_window_is_compacted_without_being_sent(server):
    history = [{"role": "user", "content": "old " * 1000}, {"role": "assistant", "content": "Yes."}]
    await run(a, "New.", model=server.says(lambda body: "Short.").model(context_window=1200), history=history)
    assert max(len(json.dumps(body["messages"])) for body in server.requests) < 2500
    assert server.requests[-1]["messages"][0]["content"].startswith("New.")
    assert recorded("last", "note")[0].kind == "limit"
