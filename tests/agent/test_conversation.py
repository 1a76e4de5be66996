"""An agent whose conversation outgrows its model's context window."""

import json

import pytest

from coterie import Agent, ContextOverflow, run
from coterie.testing import ScriptedModel, call
from tests.agent.scripted import add
from tests.support.journals import recorded

pytestmark = pytest.mark.usefixtures("every_api")


async def test_a_history_that_overflows_is_compacted_keeping_the_task():
    script = [call("add", a=1, b=2), ContextOverflow("Too long."), "Three."]
    model = ScriptedModel(a=script, compact="It added to 3.")
    result = await run(Agent("a", tools=[add]), "Add them.", model=model)
    assert result.output == "Three."
    assert "Result: 3" in model.requests[2].messages[0].text
    [message] = model.requests[3].messages
    assert message.text.startswith("Add them.")
    assert message.text.endswith("It added to 3.")


async def test_a_history_that_nears_a_known_window_is_compacted_without_being_sent(server):
    history = [{"role": "user", "content": "old " * 1000}, {"role": "assistant", "content": "Yes."}]
    model = server.says(lambda body: "Short.").model(context_window=1200)
    await run(Agent("a"), "New.", model=model, history=history)
    assert max(len(json.dumps(body["messages"])) for body in server.requests) < 2500
    sent = [message["content"] for message in server.requests[-1]["messages"]]
    assert sent == ["A summary of the conversation so far:\nShort.", "(Understood.)", "New."]
    assert recorded("last", "note")[0].kind == "summary"
