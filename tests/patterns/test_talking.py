"""Supervisor, Swarm and RoundTable."""

import itertools
import json
from typing import Literal

import pytest

from coterie import (
    Agent,
    Context,
    ContextOverflow,
    Human,
    ModelError,
    OutputError,
    Pipeline,
    Reflect,
    RoundTable,
    Supervisor,
    Swarm,
    run,
    tool,
)
from coterie.testing import ScriptedModel, call
from tests.support.journals import notes, recorded
from tests.support.model_server import Say
from tests.support.vendors import Chat, Messages

pytestmark = pytest.mark.usefixtures("every_api")
a, b, c = Agent("a", description="Knows A.", capabilities=["sums"]), Agent("b"), Agent("c")


def add(x: int, y: int) -> int:
    return x + y


def give(member, task="Part."):
    return call("delegate", member=member, task=task)


def results(request):
    return [result.text for result in request.messages[-1].results]


async def test_a_lead_sees_its_members_and_runs_two_delegations_of_one_reply():
    model = ScriptedModel(lead=[[give("a"), give("b")], "Both."], a="A.", b="B.")
    assert (await run(Supervisor(a, b), "Go.", model=model)).output == "Both."
    assert "- a: Knows A. (can: sums)\n- b" in model.requests[0].tools[0].description
    assert sorted(text.partition(", ")[2] for text in results(model.requests[-1])) == [
        "from a:\nA.",
        "from b:\nB.",
    ]
    assert model.requests[1].tools == ()


@pytest.mark.parametrize(
    "asked", ["senior researcher", '"Senior Researcher"', ["Senior Researcher"], "senior_researcher"]
)
async def test_a_name_is_recognised_however_the_model_writes_it(asked):
    model = ScriptedModel(give(asked), "Facts.", "Done.")
    await run(Supervisor(Agent("Senior Researcher\n"), b), "Go.", model=model)
    assert model.requests[0].tools[0].parameters["properties"]["member"]["enum"] == ["Senior Researcher", "b"]
    assert model.requests[1].agent == "Senior Researcher"


async def test_names_that_look_alike_stay_apart_and_are_never_guessed_between():
    members = [Agent(name) for name in ("Tax Desk", "tax-desk", "税务", "法务")]
    model = ScriptedModel(
        lambda request: request.agent, lead=[[give("tax-desk"), give("法务"), give("TAX DESK")], "Done."]
    )
    assert list((await run(Supervisor(*members), "Go.", model=model)).usage_by_agent) == [
        "lead",
        "tax-desk",
        "法务",
    ]
    assert "'Tax Desk', 'tax-desk', '税务' or '法务'" in results(model.requests[-1])[2]


async def test_a_result_is_summarised_for_the_lead_and_fetched_or_forwarded_whole():
    table = "| 1 | 2 |\n" * 40 + "|"
    model = ScriptedModel(
        lead=[give("a"), "", call("fetch", result=1), call("forward", result=1)], a=table, brief="A table."
    )
    done = await run(Supervisor(a, brief=50), "Go.", model=model)
    assert done.output == done.outputs["supervisor/lead/delegate/a"] == table
    assert results(model.requests[3]) == ["Result 1, from a, summarised; `fetch` has all of it:\nA table."]
    assert results(model.requests[-1]) == [table]


async def test_a_lead_that_repeats_itself_for_ever_is_told_once_and_then_stopped():
    model = ScriptedModel(lead=lambda request: give("a"), a="A.")
    with pytest.raises(OutputError, match="stopped by a delegation loop") as caught:
        await run(Supervisor(a), "Go.", model=model)
    assert (len(model.requests), caught.value.run.outputs["supervisor/lead/delegate/a"]) == (5, "A.")
    assert "asked for before" in results(model.requests[3])[0]


async def test_or_a_person_is_asked_and_the_resumed_lead_sends_what_an_unbroken_one_would():
    team, model = (
        Supervisor(a, escalate=Human("boss")),
        ScriptedModel(lead=[give("a")] * 3 + ["Done."], a="A."),
    )
    [question] = (await run(team, "Go.", model=model, id="r")).questions
    assert (
        await run(team, "Go.", model=model, id="r", answers={question.id: "Just answer."})
    ).output == "Done."
    assert results(model.requests[-1]) == ["You were repeating yourself. boss says: Just answer."]
    assert len(model.requests[-1].messages) == 7


def step(id, member, *needs):
    return {"id": id, "member": member, "task": f"Do {id} {{x}}.", "needs": list(needs)}


async def test_a_plan_runs_as_a_graph_is_made_again_after_a_failure_and_is_synthesised():
    plans = [
        [step("x", "a", "y"), step("y", "a", "x")],
        [step("one", "a"), step("two", "b", "one", "two")],
        [step("three", "c", "one")],
    ]
    model = ScriptedModel(
        lead=[*({"value": plan} for plan in plans), "Final."], a="A.", b=ModelError("down"), c="C."
    )
    assert (await run(Supervisor(a, b, c, plan=True), "Go.", model=model)).output == "Final."
    texts = [request.messages[-1].text for request in model.requests]
    assert "in a cycle" in texts[1]
    assert texts[3].endswith("The result of one:\nA.\n\nDo two {x}.")
    assert "Step two failed" in texts[4]
    assert texts[5].endswith("The result of one:\nA.\n\nDo three {x}.")
    assert "The result of three:\nC." in texts[6]


def hand(to, note=""):
    return call("handoff", to=to, note=note)


async def test_a_tool_a_handoff_and_a_typed_output_work_together_and_only_the_first_handoff_counts():
    team = Swarm(Agent("a", tools=[add], output=int), Agent("b", tools=[add], output=int), c)
    model = ScriptedModel(
        a=[[hand("B", "Yours."), call("add", x=3, y=4), hand("c")]], b=["seven", {"value": 7}]
    )
    done = await run(team, "Go.", model=model)
    assert (done.output, done.outputs["swarm/a/handoff#2"]) == (
        7,
        "Declined: the conversation has just been handed to b.",
    )
    assert model.requests[1].messages[0].text.endswith(": 7\na handed it to b. Yours.")


async def test_a_handoff_must_be_made_and_allowed():
    team = Swarm(Agent("a", must_call=["handoff"]), b, c, handoffs={"a": ["b"]})
    model = ScriptedModel(a=["Passing you to b.", hand("a"), hand("c"), hand("b")], b="Here.")
    assert (await run(team, "Go.", model=model)).output == "Here."
    assert model.requests[-1].tools == ()


@pytest.mark.parametrize(
    "note", [lambda: "Yours.", map(str, itertools.count()).__next__], ids=["same", "new"]
)
async def test_two_agents_that_hand_off_for_ever_are_stopped_within_eight_calls(note):
    model = ScriptedModel(lambda request: hand("b" if request.agent == "a" else "a", note()))
    with pytest.raises(OutputError, match="stopped by a handoff loop") as caught:
        await run(Swarm(a, b), "Go.", model=model)
    assert len(model.requests) <= 7
    assert caught.value.run.outputs["swarm/a"]["to"] == "b"


async def test_the_last_hop_escalates():
    model = ScriptedModel(a=[hand("b")], b=[hand("c", "Already paid.")])
    [question] = (await run(Swarm(a, b, c, max_hops=1, escalate=Human("boss")), "Go.", model=model)).questions
    assert "a handed it to b." in question.show
    assert "Already paid." in question.show
    assert notes()[-1] == ("limit", "Stopped by max_hops (1).")


async def test_a_router_hands_to_a_person_and_in_a_chat_the_last_member_goes_on():
    team, model = (
        Swarm(Agent("triage", output=Literal["b", "desk"]), b, Human("desk")),
        ScriptedModel(triage=["b", "desk"], b=["1", "2"]),
    )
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
    assert ("Secret" in json.dumps(plain.requests), thinker.rejections + plain.rejections) == (False, [])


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
    team, model = RoundTable(a, b, rounds=1), ScriptedModel(lambda request: f"By {request.agent}.")
    await run(team, "Tea.", model=model, chat="c")
    assert (await run(team, "And jam?", model=model, chat="c")).output[0]["round"] == 2
    assert model.requests[2].messages[-1].text.startswith("b: By b.\n\nhost: And jam?\n\nThe topic: Tea.")


async def test_leaving_an_inner_loop_does_not_end_the_outer_ones():
    verdicts = itertools.cycle(["No."] * 4 + [True])
    inner = Reflect(a, lambda draft: next(verdicts), rounds=9)
    done = await run(
        Pipeline(Reflect(inner, lambda draft: "Again.", rounds=4), b),
        "Go.",
        model=ScriptedModel(lambda r: "ok"),
    )
    assert {name: used.calls for name, used in done.usage_by_agent.items()} == {"a": 25, "b": 1}


async def test_a_history_that_overflows_is_compacted_keeping_the_task():
    model = ScriptedModel(
        a=[call("add", x=1, y=2), ContextOverflow("Too long."), "Three."], compact="It added to 3."
    )
    assert (await run(Agent("a", tools=[add]), "Add them.", model=model)).output == "Three."
    assert "Result: 3" in model.requests[2].messages[0].text
    [message] = model.requests[3].messages
    assert (message.text[:9], message.text[-14:]) == ("Add them.", "It added to 3.")


async def test_and_so_is_one_that_nears_a_known_window_without_being_sent(server):
    history = [{"role": "user", "content": "old " * 1000}, {"role": "assistant", "content": "Yes."}]
    await run(a, "New.", model=server.says(lambda body: "Short.").model(context_window=1200), history=history)
    assert max(len(json.dumps(body["messages"])) for body in server.requests) < 2500
    assert server.requests[-1]["messages"][0]["content"].startswith("New.")
    assert recorded("last", "note")[0].kind == "limit"


async def test_tasks_that_differ_in_a_sign_are_no_repeat_and_nothing_empty_is_forwarded():
    lead = [give("a", "12 - 3"), give("a", "12 * 3"), give("lambda"), call("forward", result=3), "Done."]
    model = ScriptedModel(lead=lead, a=["9", "36"])
    done = await run(Supervisor(a, lambda task: ""), "Go.", model=model)
    assert (done.output, done.usage_by_agent["a"].calls) == ("Done.", 2)


async def test_a_failed_delegation_is_an_error_result():
    model = ScriptedModel(lead=[give("a"), "Sorry."], a=ModelError("down"))
    await run(Supervisor(a), "Go.", model=model)
    assert model.requests[-1].messages[-1].results[0].error


async def test_a_plan_goes_on_past_a_step_with_no_result_and_escalates_when_all_plans_fail():
    plans = [*[{"value": [step("x", "b")]}] * 3, {"value": [step("one", "lambda"), step("two", "a", "one")]}]
    model = ScriptedModel(lead=[*plans, "Final."], a="A.", b=lambda request: ModelError("down"), c="Avoid b.")
    done = await run(Supervisor(a, b, lambda task: None, plan=True, escalate=c), "Go.", model=model)
    assert (done.output, done.usage_by_agent["a"].calls) == ("Final.", 1)
    assert "Advice:\nAvoid b." in model.requests[-3].messages[0].text


async def test_a_lead_of_ones_own_has_its_instructions_and_tools_beside_delegation():
    model = ScriptedModel(chief=[[give("a"), call("add", x=3, y=4)], "Done."], a="A.")
    team = Supervisor(a, lead=Agent("chief", "Be strict.", tools=[add]))
    assert (await run(team, "Go.", model=model)).output == "Done."
    assert model.requests[0].system == "Be strict."
    assert results(model.requests[-1]) == ["Result 1, from a:\nA.", "7"]


async def test_a_workers_answer_outlives_a_lead_that_says_only_done_or_nothing():
    table, path = "| tea | 3 |\n| jam | 4 |", "supervisor/lead/delegate/a"
    done = await run(Supervisor(a), "Go.", model=ScriptedModel(lead=[give("a"), "done"], a=table))
    assert (done.output, done.outputs[path]) == ("done", table)
    with pytest.raises(OutputError, match="it is empty") as caught:
        await run(Supervisor(a), "Go.", model=ScriptedModel(lead=[give("a"), lambda request: ""], a=table))
    assert (caught.value.run.status, caught.value.run.outputs[path]) == ("failed", table)


@pytest.mark.parametrize("target", ["a", "nobody"])
async def test_a_handoff_to_oneself_or_to_nobody_is_answered_with_the_real_names(target):
    model = ScriptedModel(a=[hand(target), hand("c")], c="Here.")
    assert (await run(Swarm(a, b, c), "Go.", model=model)).output == "Here."
    [refusal] = model.requests[1].messages[-1].results
    assert (refusal.error, "'b' or 'c'" in refusal.text) == (True, True)


@pytest.mark.parametrize("order", [1, -1], ids=["tool first", "handoff first"])
async def test_each_call_of_a_reply_has_its_one_result_before_the_next_member_starts(order):
    model = ScriptedModel(a=[[call("add", x=3, y=4), hand("b")][::order]], b="Seven.")
    await run(Swarm(Agent("a", tools=[add]), b), "Go.", model=model)
    ended = [event.path for event in recorded("last", "step_ended", "member_ended", "reply")]
    before = ended[1 : ended.index("swarm/a")]
    assert (sorted(before), ended[-3]) == (["swarm/a/add#1", "swarm/a/handoff"], "swarm/b/model#1")


async def test_an_agent_that_hands_back_in_a_circle_is_told_and_may_still_answer():
    model = ScriptedModel(a=[hand("b"), hand("b"), "Mine after all."], b=[hand("a")])
    assert (await run(Swarm(a, b), "Go.", model=model)).output == "Mine after all."
    assert "and came back" in results(model.requests[-1])[0]


async def test_a_run_that_pauses_after_a_handoff_sends_what_an_unbroken_one_would():
    async def asks(ctx: Context) -> str:
        return await ctx.ask("Which order?")

    async def knows(ctx: Context) -> str:
        return "Order 7."

    def script():
        return ScriptedModel(a=[hand("b")], b=[call("order"), "Refunded."])

    def sent(model):
        return [
            [(each.role, each.text, [result.text for result in each.results]) for each in request.messages]
            for request in model.requests
        ]

    pausing, straight = (Swarm(a, Agent("b", tools=[tool(each, name="order")])) for each in (asks, knows))
    resumed, unbroken = script(), script()
    [question] = (await run(pausing, "Refund it.", model=resumed, id="r")).questions
    await run(pausing, "Refund it.", model=resumed, id="r", answers={question.id: "Order 7."})
    await run(straight, "Refund it.", model=unbroken)
    assert sent(resumed) == sent(unbroken)
    assert [len(messages) for messages in sent(resumed)] == [1, 1, 3]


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
