"""The swarm pattern."""

import itertools
import json
from typing import Literal

import pytest

from coterie import Agent, Context, Human, OutputError, Swarm, run, tool
from coterie.testing import ScriptedModel, call
from tests.patterns.fakes import add, tool_results
from tests.support.journals import notes, recorded
from tests.support.model_server import Say
from tests.support.vendors import Chat, Messages

pytestmark = pytest.mark.usefixtures("every_api")
a = Agent("a", description="Knows A.", capabilities=["sums"])
b = Agent("b")
c = Agent("c")


def handoff(to, note=""):
    return call("handoff", to=to, note=note)


async def test_a_tool_a_handoff_and_a_typed_output_work_together_and_only_the_first_handoff_counts():
    team = Swarm(Agent("a", tools=[add], output=int), Agent("b", tools=[add], output=int), c)
    model = ScriptedModel(
        a=[[handoff("B", "Yours."), call("add", x=3, y=4), handoff("c")]], b=["seven", {"value": 7}]
    )
    done = await run(team, "Go.", model=model)
    assert done.output == 7
    assert done.outputs["swarm/a/handoff#2"] == "Declined: the conversation has just been handed to b."
    assert model.requests[1].messages[0].text.endswith(": 7\na handed it to b. Yours.")


async def test_a_handoff_must_be_made_and_allowed():
    team = Swarm(Agent("a", must_call=["handoff"]), b, c, handoffs={"a": ["b"]})
    model = ScriptedModel(a=["Passing you to b.", handoff("a"), handoff("c"), handoff("b")], b="Here.")
    assert (await run(team, "Go.", model=model)).output == "Here."
    assert model.requests[-1].tools == ()


@pytest.mark.parametrize("target", ["a", "nobody"])
async def test_a_handoff_to_oneself_or_to_nobody_is_answered_with_the_real_names(target):
    model = ScriptedModel(a=[handoff(target), handoff("c")], c="Here.")
    assert (await run(Swarm(a, b, c), "Go.", model=model)).output == "Here."
    [refusal] = model.requests[1].messages[-1].results
    assert refusal.error is True
    assert "'b' or 'c'" in refusal.text


async def test_a_handoff_that_is_required_where_none_can_be_made_is_noted():
    await run(Agent("a", must_call=["handoff"]), "Go.", model=ScriptedModel("Passing you on."))
    assert [note.kind for note in recorded("last", "note")] == ["warning"]


@pytest.mark.parametrize("order", [1, -1], ids=["tool first", "handoff first"])
async def test_each_call_of_a_reply_has_its_one_result_before_the_next_member_starts(order):
    model = ScriptedModel(a=[[call("add", x=3, y=4), handoff("b")][::order]], b="Seven.")
    await run(Swarm(Agent("a", tools=[add]), b), "Go.", model=model)
    ended = [event.path for event in recorded("last", "step_ended", "member_ended", "reply")]
    before = ended[1 : ended.index("swarm/a")]
    assert sorted(before) == ["swarm/a/add#1", "swarm/a/handoff"]
    assert ended[-3] == "swarm/b/model#1"


async def test_an_agent_that_hands_back_in_a_circle_is_told_and_may_still_answer():
    model = ScriptedModel(a=[handoff("b"), handoff("b"), "Mine after all."], b=[handoff("a")])
    assert (await run(Swarm(a, b), "Go.", model=model)).output == "Mine after all."
    assert "and came back" in tool_results(model.requests[-1])[0]


@pytest.mark.parametrize(
    "note", [lambda: "Yours.", map(str, itertools.count()).__next__], ids=["same", "new"]
)
async def test_two_agents_that_hand_off_for_ever_are_stopped_within_eight_calls(note):
    model = ScriptedModel(lambda request: handoff("b" if request.agent == "a" else "a", note()))
    with pytest.raises(OutputError, match="stopped by a handoff loop") as caught:
        await run(Swarm(a, b), "Go.", model=model)
    assert len(model.requests) <= 7
    assert caught.value.run.outputs["swarm/a"]["to"] == "b"


async def test_the_last_hop_escalates():
    model = ScriptedModel(a=[handoff("b")], b=[handoff("c", "Already paid.")])
    [question] = (await run(Swarm(a, b, c, max_hops=1, escalate=Human("boss")), "Go.", model=model)).questions
    assert "a handed it to b." in question.show
    assert "Already paid." in question.show
    assert notes()[-1] == ("limit", "Stopped by max_hops (1).")


async def test_a_router_hands_to_a_person_and_in_a_chat_the_last_member_goes_on():
    team = Swarm(Agent("triage", output=Literal["b", "desk"]), b, Human("desk"))
    model = ScriptedModel(triage=["b", "desk"], b=["1", "2"])
    assert [(await run(team, text, model=model, chat="c")).output for text in ("Hi.", "More.")] == ["1", "2"]
    assert [message.text for message in model.requests[-1].messages] == ["Hi.", "1", "More."]
    assert (await run(team, "Help.", model=model)).questions[0].path == "swarm/desk/ask#1"


async def test_reasoning_stays_behind_at_a_handoff_between_models():
    with Messages() as thinker, Chat() as plain:
        thinker.says(
            Say(calls=[("add", {"x": 1, "y": 1})], thinking="Secret."),
            Say(calls=[("handoff", {"to": "b"})], thinking="Secret."),
        )
        team = Swarm(
            Agent("a", model=thinker.model(), tools=[add]), Agent("b", model=plain.says("Two.").model())
        )
        assert (await run(team, "Go.")).output == "Two."
    assert "Secret" not in json.dumps(plain.requests)
    assert thinker.rejections + plain.rejections == []


async def test_a_run_that_pauses_after_a_handoff_sends_what_an_unbroken_one_would():
    async def asks(ctx: Context) -> str:
        return await ctx.ask("Which order?")

    async def knows(ctx: Context) -> str:
        return "Order 7."

    def script():
        return ScriptedModel(a=[handoff("b")], b=[call("order"), "Refunded."])

    def sent(model):
        return [
            [(each.role, each.text, [result.text for result in each.results]) for each in request.messages]
            for request in model.requests
        ]

    pausing, straight = (
        Swarm(a, Agent("b", tools=[tool(each, name="order", team=True)])) for each in (asks, knows)
    )
    resumed = script()
    unbroken = script()
    [question] = (await run(pausing, "Refund it.", model=resumed, id="r")).questions
    await run(pausing, "Refund it.", model=resumed, id="r", answers={question.id: "Order 7."})
    await run(straight, "Refund it.", model=unbroken)
    assert sent(resumed) == sent(unbroken)
    assert [len(messages) for messages in sent(resumed)] == [1, 1, 3]
