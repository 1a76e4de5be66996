"""The round table pattern."""

import itertools

import pytest

from coterie import Agent, RoundTable, run
from coterie.testing import ScriptedModel

pytestmark = pytest.mark.usefixtures("every_api")
a = Agent("a", description="Knows A.", capabilities=["sums"])
b = Agent("b")
c = Agent("c")


async def test_speakers_see_a_window_from_their_own_side_without_their_echoed_names():
    numbers = itertools.count(1)
    model = ScriptedModel(lambda request: f"**{request.agent.upper()}:** point {next(numbers)}")
    done = await run(RoundTable(a, b, c, window=3, opening="Begin."), "Tea.", model=model)
    assert done.output[4] == {"round": 2, "turn": 2, "speaker": "b", "text": "point 5"}
    assert model.requests[0].messages[0].text.startswith("host: Begin.")
    seen = [
        (message.role, message.text.partition("\n\nThe topic: Tea.")[0])
        for message in model.requests[4].messages[1:]
    ]
    assert seen == [("assistant", "point 2"), ("user", "c: point 3\n\na: point 4")]


async def test_a_moderator_picks_and_ends_and_a_word_in_the_text_does_not():
    model = ScriptedModel(
        chair=["<think>a or b?</think> B", "b", "nobody"], b=["nobody DONE", "More."], c="In sum."
    )
    team = RoundTable(a, b, moderator=Agent("chair"), summary=c, rounds=9)
    assert (await run(team, "Write DONE when you agree.", model=model)).output == "In sum."
    assert model.requests[-1].messages[0].text.endswith("b: nobody DONE\n\nb: More.")


async def test_in_a_chat_more_rounds_continue_the_same_table():
    team = RoundTable(a, b, rounds=1)
    model = ScriptedModel(lambda request: f"By {request.agent}.")
    await run(team, "Tea.", model=model, chat="c")
    assert (await run(team, "And jam?", model=model, chat="c")).output[0]["round"] == 2
    assert model.requests[2].messages[-1].text.startswith("b: By b.\n\nhost: And jam?\n\nThe topic: Tea.")


async def test_a_table_of_three_suits_a_server_that_insists_on_alternating_roles(server):
    model = server.says(lambda body: f"Point {len(server.requests)}.").model()
    assert len((await run(RoundTable(a, b, c), "Tea.", model=model)).output) == 6
    seen = [
        (each["role"], each["content"].partition("\n\nThe")[0]) for each in server.requests[5]["messages"]
    ]
    assert server.rejections == []
    assert seen == [
        ("user", "a: Point 1.\n\nb: Point 2."),
        ("assistant", "Point 3."),
        ("user", "a: Point 4.\n\nb: Point 5."),
    ]
