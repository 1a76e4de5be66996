"""Approval by arguments, with changed arguments, across a refreshed token, and after a cancellation."""

import asyncio
from datetime import date
from functools import partial
from typing import Annotated

import pytest
from pydantic import AfterValidator

from coterie import Agent, ConfigError, Context, Diverged, Human, Reflect, StepError, ToolContext, run, tool
from coterie._runtime import Engine
from coterie.testing import ScriptedModel, call
from tests.support.journals import recorded


def known_order(order):
    if not order.startswith("A"):
        raise ValueError("there is no such order")
    return order


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    def refund(order: Annotated[str, AfterValidator(known_order)], dollars: float = 500) -> str:
        paid.append((order, dollars))
        return "Refunded."

    return refund


def desk(refund, model, **flags):
    return partial(run, Agent("clerk", tools=[tool(refund, **flags)]), "Go.", id="r", model=model)


def asks_for(dollars):
    return ScriptedModel(call("refund", order="A1", dollars=dollars), "Done.")


# Approval by arguments


@pytest.mark.parametrize("rule", [lambda dollars: dollars > 100, lambda dollars, **_: dollars > 100])
async def test_only_the_calls_that_the_function_picks_are_asked_about(refund, paid, rule):
    calls = [call("refund", order="A1", dollars="20"), call("refund", order="A2")]
    waiting = await desk(refund, ScriptedModel(calls), approval=rule)()
    assert [question.show for question in waiting.questions] == [{"order": "A2"}]
    assert paid == [("A1", 20)]


@pytest.mark.parametrize("rule", [lambda dollars: dollars / 0, lambda dollars: None])
async def test_a_function_that_gives_no_verdict_fails_the_run_and_the_tool_does_not_act(refund, paid, rule):
    model = asks_for(20)
    with pytest.raises(ConfigError, match="The approval function of refund failed, so it was not called"):
        await desk(refund, model, approval=rule)()
    assert paid == []
    assert (await desk(refund, model, approval=lambda dollars: False)()).output == "Done."


def test_a_function_that_could_never_be_called_is_refused_when_the_agent_is_built(refund):
    async def later(dollars):
        return False

    with pytest.raises(ConfigError, match=r"takes 'dolars', which is not one of its arguments.*dollars"):
        desk(refund, None, approval=lambda dolars: True)
    with pytest.raises(ConfigError, match="is async"):
        desk(refund, None, approval=later)


@pytest.mark.parametrize("relaxed", [False, lambda dollars: dollars > 1000])
async def test_a_refusal_counts_even_if_the_rule_has_been_relaxed_meanwhile(refund, paid, relaxed):
    model = asks_for(500)
    waiting = await desk(refund, model, approval=True)()
    result = await desk(refund, model, approval=relaxed)(answers={waiting.questions[0].id: False})
    assert result.status == "done"
    assert paid == []


async def test_the_function_also_decides_for_a_step_a_direct_call_and_team_code(refund, paid):
    guarded = tool(refund, approval=lambda dollars: dollars > 100)

    def wrapper(dollars):
        return guarded("A1", dollars)

    @tool(approval=lambda dollars: dollars > 100)
    async def team(ctx: Context, dollars):
        return await ctx.step(guarded, "A2", dollars)

    assert (await run(wrapper, 5)).status == (await run(team, 5)).status == "done"
    with pytest.raises(StepError, match="refund needs approval"):
        await run(wrapper, 500)
    assert "May team run" in (await run(team, 500)).questions[0].text
    assert paid == [("A1", 5), ("A2", 5)]


# Changed arguments


@pytest.mark.parametrize("answer", [{"dollars": 50}, '{"dollars": 50}'])
async def test_an_approver_may_change_arguments_and_the_model_is_told(refund, paid, answer):
    model = asks_for(500)
    go = desk(refund, model, approval=True)
    [question] = (await go()).questions
    assert question.schema["arguments"]["properties"].keys() == {"order", "dollars"}
    for _ in range(2):
        assert (await go(answers={question.id: answer})).output == "Done."
    assert paid == [("A1", 50)]
    assert '{"dollars":50}]\nRefunded.' in model.requests[-1].messages[-1].results[0].text
    assert recorded("r", "step_started")[0].arguments == {"order": "A1", "dollars": 50}
    for other in (True, {"dollars": 60}):
        with pytest.raises(ConfigError, match="already been answered, and differently"):
            await go(answers={question.id: other})


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        ({"dolars": 50}, "has no argument 'dolars'.*dollars"),
        ({"dollars": "lots"}, "'lots' cannot be the dollars"),
        ({"order": "B7"}, "there is no such order"),
        ({"approved": False}, "has no argument 'approved'"),
        ({}, "does not answer"),
    ],
)
async def test_changes_that_do_not_validate_are_refused_with_nothing_changed(refund, paid, answer, problem):
    go = desk(refund, asks_for(500), approval=True)
    [question] = (await go()).questions
    before = recorded("r")
    with pytest.raises(ConfigError, match=problem):
        await go(answers={question.id: answer})
    assert recorded("r") == before
    assert paid == []


async def test_a_step_takes_changes_by_name_and_keeps_its_other_values():
    @tool(approval=True)
    def book(day, until: date, *, seats: int):
        return f"{day:%d %b} to {until:%d %b}, {seats}"

    async def team(ctx: Context, task):
        return await ctx.step(book, date(2027, 1, 2), date(2027, 1, 3), seats=4)

    [question] = (await run(team, "Go.", id="r")).questions
    result = await run(team, "Go.", id="r", answers={question.id: {"until": "2027-02-05"}})
    assert result.output == "02 Jan to 05 Feb, 4"


async def test_a_tool_that_is_team_code_takes_changes_too():
    @tool(team=True, approval=True)
    async def delegate(ctx: Context, dollars: int):
        return dollars

    model = ScriptedModel(call("delegate", dollars=500), "Done.")
    go = desk(delegate, model)
    result = await go(answers={(await go()).questions[0].id: {"dollars": 5}})
    assert result.outputs["clerk/delegate#2"] == 5


async def test_a_call_that_was_cut_off_is_tried_again_with_the_changed_arguments(paid):
    began = asyncio.Event()

    async def refund(order: str, dollars: float):
        paid.append(dollars)
        if len(paid) == 1:
            began.set()
            await asyncio.Future()

    go = desk(refund, asks_for(500), approval=True)
    running = asyncio.create_task(go(answers={(await go()).questions[0].id: {"dollars": 50}}))
    await began.wait()
    running.cancel()
    await asyncio.wait([running])
    [question] = (await go()).questions
    assert (question.kind, question.show["dollars"]) == ("repeat", 50)
    await go(answers={question.id: True})
    assert paid == [50, 50]


async def test_a_person_who_reviews_a_draft_has_no_arguments_to_change():
    go = partial(run, Reflect(Agent("a"), Human("boss")), "Go.", id="r", model=ScriptedModel("Draft."))
    with pytest.raises(ConfigError, match="does not answer"):
        await go(answers={(await go()).questions[0].id: {"text": "Mine."}})


# What an approval depends on


def closing_over(token, paid):
    def refund(order: str, dollars: float):
        paid.append(token)

    return refund


def binding(token, paid):
    def refund(order: str, dollars: float, token: str):
        paid.append(token)

    return partial(refund, token=token)


@pytest.mark.parametrize("make_tool", [closing_over, binding])
async def test_a_refreshed_token_leaves_an_approval_standing(make_tool, paid):
    model = asks_for(500)
    waiting = await desk(make_tool("old", paid), model, approval=True)()
    result = await desk(make_tool("new", paid), model, approval=True)(answers={waiting.questions[0].id: True})
    assert (result.status, paid) == ("done", ["new"])


async def test_an_approval_does_not_cover_other_values_than_were_shown(refund, paid):
    model = ScriptedModel(call("refund", order="A1"), "Done.")
    [shown] = (await desk(partial(refund, dollars=5), model, approval=True)()).questions
    result = await desk(partial(refund, dollars=900), model, approval=True)(answers={shown.id: True})
    assert result.questions[0].show["and"] == {"dollars": 900}
    assert paid == []


# A run that was given up


async def test_cancelling_withdraws_questions_and_an_explicit_resume_asks_again(refund, paid):
    go = desk(refund, asks_for(500), approval=True)
    [old] = (await go()).questions
    async with Engine() as engine:
        await engine.answer("r", old, True)
        await engine.cancel("r")
    before = recorded("r")
    with pytest.raises(ConfigError, match=f"{old.id} was withdrawn.*run r was cancelled"):
        await go(answers={old.id: True})
    assert recorded("r") == before

    [new] = (await go()).questions
    with pytest.raises(ConfigError, match="was withdrawn"):
        await go(answers={old.id: True})
    assert paid == []
    assert (await go(answers={new.id: True})).output == "Done."
    assert paid == [("A1", 500)]


# Team code, partials, and changes that outlive their question


def paying_team(paid, approval):
    @tool(team=True, approval=approval)
    async def refund(ctx: Context, order: str, dollars: int):
        await ctx.step(paid.append, dollars)

    return refund


async def test_team_code_keeps_the_verdict_that_its_function_gave_when_it_was_called(paid):
    limit = [100]
    calls = [call("refund", order="A1", dollars=dollars) for dollars in (50, 500)]
    go = desk(paying_team(paid, lambda dollars: dollars > limit[0]), ScriptedModel(*calls, "Done."))
    [question] = (await go()).questions
    limit[0] = 10
    assert (await go()).questions == [question]
    limit[0] = 1000
    assert (await go(answers={question.id: False})).output == "Done."
    assert paid == [50]


async def test_a_refusal_is_not_dropped_because_team_code_has_lost_its_approval(paid):
    model = asks_for(500)
    [question] = (await desk(paying_team(paid, True), model)()).questions
    with pytest.raises(Diverged, match="no longer asks for that approval"):
        await desk(paying_team(paid, False), model)(answers={question.id: False})
    assert paid == []


async def test_the_function_sees_what_a_partial_fixes_and_a_default_hides_no_typo(refund, paid):
    model = ScriptedModel(call("refund", order="A1"))
    go = desk(partial(refund, dollars=999), model, approval=lambda dollars=0, limit=100: dollars > limit)
    assert ((await go()).status, paid) == ("waiting", [])
    with pytest.raises(ConfigError, match="takes 'dollar'"):
        desk(refund, model, approval=lambda dollar=0, **_: dollar > 100)


@pytest.mark.parametrize("second_request", [500, 400])
async def test_a_changed_call_that_timed_out_is_known_when_the_model_tries_again(paid, second_request):
    async def refund(order: str, dollars: float):
        paid.append(dollars)
        raise TimeoutError

    calls = [call("refund", order="A1", dollars=dollars) for dollars in (500, second_request)]
    go = desk(refund, ScriptedModel(*calls), approval=True)
    result = await go()
    while result.questions[0].kind == "approval":
        result = await go(answers={result.questions[0].id: {"dollars": 50}})
    assert (result.questions[0].show["dollars"], paid) == (50, [50])
    assert (await go()).questions == result.questions


async def test_a_rerun_asks_about_the_call_as_it_was_made(paid):
    def team_with(rate):
        @tool(approval=True)
        def refund(call: ToolContext, dollars: int):
            paid.append(dollars * call.state["rate"])

        async def team(ctx: Context, task):
            ctx.state["rate"] = rate
            await ctx.step(refund, 500)

        return team

    [question] = (await run(team_with(1), "Go.", id="r")).questions
    await run(team_with(1), "Go.", id="r", answers={question.id: {"dollars": 50}})
    [again] = (await run(team_with(2), "Go.", id="again", reuse="r")).questions
    await run(team_with(2), "Go.", id="again", answers={again.id: True})
    assert (again.show, paid) == ({"dollars": 50}, [50, 100])


async def test_changes_are_checked_against_a_servers_whole_schema():
    served = tool(lambda **arguments: arguments, name="refund", approval=True)
    served.schema = {"type": "object", "properties": {"order": {"type": "string", "maxLength": 2}}}
    go = partial(
        run, Agent("a", tools=[served]), "Go.", id="r", model=ScriptedModel(call("refund", order="A1"))
    )
    with pytest.raises(ConfigError, match="is too long") as raised:
        await go(answers={(await go()).questions[0].id: {"order": "A123"}})
    assert raised.value.code == "bad_answer"
