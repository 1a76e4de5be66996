"""The supervisor pattern, with a lead that delegates and with one that plans."""

import pytest

from coterie import Agent, Human, ModelError, OutputError, Supervisor, run
from coterie.testing import ScriptedModel, call
from tests.patterns.fakes import add, tool_results

pytestmark = pytest.mark.usefixtures("every_api")
a = Agent("a", description="Knows A.", capabilities=["sums"])
b = Agent("b")
c = Agent("c")


def delegate(member, task="Part."):
    return call("delegate", member=member, task=task)


def step(id, member, *needs):
    return {"id": id, "member": member, "task": f"Do {id} {{x}}.", "needs": list(needs)}


async def test_a_lead_sees_its_members_and_runs_two_delegations_of_one_reply():
    model = ScriptedModel(lead=[[delegate("a"), delegate("b")], "Both."], a="A.", b="B.")
    assert (await run(Supervisor(a, b), "Go.", model=model)).output == "Both."
    assert "- a: Knows A. (can: sums)\n- b" in model.requests[0].tools[0].description
    assert sorted(text.partition(", ")[2] for text in tool_results(model.requests[-1])) == [
        "from a:\nA.",
        "from b:\nB.",
    ]
    assert model.requests[1].tools == ()


async def test_a_lead_of_ones_own_has_its_instructions_and_tools_beside_delegation():
    model = ScriptedModel(chief=[[delegate("a"), call("add", x=3, y=4)], "Done."], a="A.")
    team = Supervisor(a, lead=Agent("chief", "Be strict.", tools=[add]))
    assert (await run(team, "Go.", model=model)).output == "Done."
    assert model.requests[0].system == "Be strict."
    assert tool_results(model.requests[-1]) == ["Result 1, from a:\nA.", "7"]


@pytest.mark.parametrize(
    "asked", ["senior researcher", '"Senior Researcher"', ["Senior Researcher"], "senior_researcher"]
)
async def test_a_name_is_recognised_however_the_model_writes_it(asked):
    model = ScriptedModel(delegate(asked), "Facts.", "Done.")
    await run(Supervisor(Agent("Senior Researcher\n"), b), "Go.", model=model)
    assert model.requests[0].tools[0].parameters["properties"]["member"]["enum"] == ["Senior Researcher", "b"]
    assert model.requests[1].agent == "Senior Researcher"


async def test_names_that_look_alike_stay_apart_and_are_never_guessed_between():
    members = [Agent(name) for name in ("Tax Desk", "tax-desk", "税务", "法务")]
    model = ScriptedModel(
        lambda request: request.agent,
        lead=[[delegate("tax-desk"), delegate("法务"), delegate("TAX DESK")], "Done."],
    )
    assert list((await run(Supervisor(*members), "Go.", model=model)).usage_by_agent) == [
        "lead",
        "tax-desk",
        "法务",
    ]
    assert "'Tax Desk', 'tax-desk', '税务' or '法务'" in tool_results(model.requests[-1])[2]


async def test_a_result_is_summarised_for_the_lead_and_fetched_or_forwarded_whole():
    table = "| 1 | 2 |\n" * 40 + "|"
    model = ScriptedModel(
        lead=[delegate("a"), "", call("fetch", result=1), call("forward", result=1)],
        a=table,
        brief="A table.",
    )
    done = await run(Supervisor(a, brief=50), "Go.", model=model)
    assert done.output == done.outputs["supervisor/lead/delegate/a"] == table
    assert tool_results(model.requests[3]) == [
        "Result 1, from a, summarised; `fetch` has all of it:\nA table."
    ]
    assert tool_results(model.requests[-1]) == [table]


async def test_a_failed_delegation_is_an_error_result():
    model = ScriptedModel(lead=[delegate("a"), "Sorry."], a=ModelError("down"))
    await run(Supervisor(a, on_error="collect"), "Go.", model=model)
    assert model.requests[-1].messages[-1].results[0].error


async def test_a_workers_answer_outlives_a_lead_that_says_only_done_or_nothing():
    table = "| tea | 3 |\n| jam | 4 |"
    path = "supervisor/lead/delegate/a"
    done = await run(Supervisor(a), "Go.", model=ScriptedModel(lead=[delegate("a"), "done"], a=table))
    assert done.output == "done"
    assert done.outputs[path] == table
    with pytest.raises(OutputError, match="it is empty") as caught:
        await run(
            Supervisor(a), "Go.", model=ScriptedModel(lead=[delegate("a"), lambda request: ""], a=table)
        )
    assert caught.value.run.status == "failed"
    assert caught.value.run.outputs[path] == table


async def test_a_lead_that_repeats_itself_for_ever_is_told_once_and_then_stopped():
    model = ScriptedModel(lead=lambda request: delegate("a"), a="A.")
    with pytest.raises(OutputError, match="stopped by a delegation loop") as caught:
        await run(Supervisor(a), "Go.", model=model)
    assert len(model.requests) == 5
    assert caught.value.run.outputs["supervisor/lead/delegate/a"] == "A."
    assert "asked for before" in tool_results(model.requests[3])[0]


async def test_a_person_advises_a_looping_lead_and_the_resumed_lead_sends_what_an_unbroken_one_would():
    team = Supervisor(a, escalate=Human("boss"))
    model = ScriptedModel(lead=[delegate("a")] * 3 + ["Done."], a="A.")
    [question] = (await run(team, "Go.", model=model, id="r")).questions
    done = await run(team, "Go.", model=model, id="r", answers={question.id: "Just answer."})
    assert done.output == "Done."
    assert tool_results(model.requests[-1]) == ["You were repeating yourself. boss says: Just answer."]
    assert len(model.requests[-1].messages) == 7


async def test_tasks_that_differ_in_a_sign_are_no_repeat_and_nothing_empty_is_forwarded():
    lead = [
        delegate("a", "12 - 3"),
        delegate("a", "12 * 3"),
        delegate("lambda"),
        call("forward", result=3),
        "Done.",
    ]
    model = ScriptedModel(lead=lead, a=["9", "36"])
    done = await run(Supervisor(a, lambda task: ""), "Go.", model=model)
    assert done.output == "Done."
    assert done.usage_by_agent["a"].calls == 2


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


async def test_a_plan_goes_on_past_a_step_with_no_result_and_escalates_when_all_plans_fail():
    plans = [*[{"value": [step("x", "b")]}] * 3, {"value": [step("one", "lambda"), step("two", "a", "one")]}]
    model = ScriptedModel(lead=[*plans, "Final."], a="A.", b=lambda request: ModelError("down"), c="Avoid b.")
    done = await run(Supervisor(a, b, lambda task: None, plan=True, escalate=c), "Go.", model=model)
    assert done.output == "Final."
    assert done.usage_by_agent["a"].calls == 1
    assert "Advice:\nAvoid b." in model.requests[-3].messages[0].text
