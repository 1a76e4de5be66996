"""Chats: each turn is a run, which begins with the history of the turn before it."""

import pytest

from coterie import Agent, ConfigError, Human, ModelError, Pipeline, run
from coterie._types.history.turns import PARTLY_DONE, UNANSWERED
from coterie.testing import ScriptedModel, call
from tests.support.journals import recorded


async def test_a_named_chat_keeps_its_history_its_model_and_its_budget(server):
    team = Pipeline(Agent("a"), Agent("b", prompt="{input}"))
    server.says(lambda body: f"reply {len(server.requests)}")
    await run(team, "Hi.", chat="c", model=server.model(), budget="2 calls")
    await run(team, "Other.", chat="c.1", model=server.model())
    for _ in range(10):
        done = await run(team, "More.", chat="c")
    assert done.id == "c.11"
    assert len(done.history) == 22
    assert [message["content"] for message in server.requests[5]["messages"]] == ["Hi.", "reply 2", "reply 5"]
    assert recorded("c.11")[0].previous == "c.10"
    assert recorded("c.11")[0].budget == "2 calls"


async def test_passing_history_links_the_turns():
    first = await run(Agent("a"), "Hi.", model=ScriptedModel("Hello."))
    await run(Agent("a"), "More.", model=ScriptedModel("Yes."), history=first.history)
    assert recorded()[0].previous == first.id


async def test_the_same_message_continues_an_unfinished_turn_and_another_leaves_it():
    team = Pipeline(Agent("a"), Agent("b"))
    model = ScriptedModel("1", ModelError("down"), "2", ModelError("down"), "3", "4")
    with pytest.raises(ModelError):
        await run(team, "Hi.", chat="c", model=model)
    result = await run(team, "Hi.", chat="c", model=model)
    assert result.id == "c.1"
    with pytest.raises(ModelError):
        await run(team, "Lost.", chat="c", model=model)
    done = await run(team, "Again.", chat="c", model=model)
    assert [message.text for message in done.history] == ["Hi.", "2", "Lost.", UNANSWERED, "Again.", "4"]


async def test_a_turn_can_wait_for_a_person():
    waiting = await run(Human("desk"), "Help.", chat="c")
    [question] = waiting.questions
    result = await run(Human("desk"), "Help.", chat="c", answers={question.id: "Yes?"})
    assert result.output == "Yes?"


async def test_a_turn_takes_no_id_of_its_own():
    with pytest.raises(ConfigError, match="neither id nor history"):
        await run(Human("desk"), "Help.", chat="c", id="x")


async def test_the_next_turn_is_told_if_an_unanswered_one_had_acted():
    def refund() -> str:
        return "Paid."

    model = ScriptedModel(call("refund"), "It may have been paid.")
    await run(Agent("a", tools=[refund]), "Refund it.", chat="c", model=model, budget="1 call")
    await run(Agent("a", tools=[refund]), "Hello?", chat="c", model=model)
    assert model.requests[-1].messages[1].text == PARTLY_DONE
