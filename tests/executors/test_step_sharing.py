"""The runs on one row of a comparison make each tool call once between them, and no sensitive one unasked."""

import asyncio

import pytest

from coterie import Agent, Pipeline, StepError, run, tool
from coterie._operations.removal import remove_runs
from coterie._runtime import Engine, HostOptions, RunRequest
from coterie.testing import ScriptedModel, call


async def run_arm(team, id, *, trial="row-1", times=1, answers=None):
    def reply(request):
        results = [result.text for message in request.messages for result in message.results]
        return " ".join(results) if len(results) == times else call("refund", order="A-1")

    request = RunRequest(team, "Go.", id=id, model=ScriptedModel(reply), answers=answers)
    async with Engine() as engine:
        return await engine.run(request, HostOptions(trial=trial))


class Shop:
    def __init__(self, *errors, **flags):
        self.refunds = []
        errors = list(errors)

        async def refund(order: str) -> str:
            self.refunds.append(order)
            await asyncio.sleep(0.02)
            if errors:
                raise errors.pop()
            return f"R{len(self.refunds)}"

        self.refund = tool(refund, **flags)
        self.clerk = Agent("clerk", tools=[self.refund])


async def test_arms_that_run_at_once_share_a_call_and_other_rows_do_not():
    shop = Shop()
    runs = await asyncio.gather(*[run_arm(shop.clerk, f"arm-{number}") for number in range(4)])
    assert [run.output for run in runs] == ["R1"] * 4
    assert (await run_arm(shop.clerk, "next", trial="row-2")).output == "R2"


async def test_a_call_that_one_arm_makes_twice_is_made_twice_in_all():
    shop = Shop()
    assert (await run_arm(shop.clerk, "once")).output == "R1"
    assert (await run_arm(shop.clerk, "twice", times=2)).output == "R1 R2"
    assert (await run_arm(shop.clerk, "again", times=2)).output == "R1 R2"
    assert len(shop.refunds) == 2


async def test_a_sensitive_call_is_asked_about_and_one_approval_serves_every_arm():
    shop = Shop(sensitive=True)
    first = await run_arm(shop.clerk, "first")
    second = await run_arm(shop.clerk, "second")
    assert (first.status, second.status, shop.refunds) == ("waiting", "waiting", [])
    assert "This is a comparison" in first.questions[0].text
    assert (await run_arm(shop.clerk, "first", answers={first.questions[0].id: "yes"})).output == "R1"
    assert (await run_arm(shop.clerk, "second")).output == "R1"
    assert shop.refunds == ["A-1"]


async def test_a_sensitive_tool_cannot_be_called_from_within_another_step():
    shop = Shop(sensitive=True)

    async def indirectly(task):
        return await shop.refund(task)

    with pytest.raises(StepError, match="refund needs approval"):
        await run_arm(indirectly, "arm")
    assert shop.refunds == []


async def test_a_run_that_a_step_starts_is_part_of_the_trial():
    shop = Shop(sensitive=True)

    async def delegate(task):
        return (await run(shop.refund, task)).status

    assert (await run_arm(delegate, "arm")).output == "waiting"
    assert shop.refunds == []


async def test_another_arms_call_with_an_unknown_outcome_is_asked_about():
    shop = Shop(ConnectionResetError())
    await run_arm(shop.clerk, "first")
    second = await run_arm(shop.clerk, "second")
    assert [question.kind for question in second.questions] == ["repeat"]
    assert len(shop.refunds) == 1


async def test_another_arms_plain_failure_is_not_shared():
    shop = Shop(ValueError("The till is closed."))
    assert "closed" in (await run_arm(shop.clerk, "first")).output
    assert (await run_arm(shop.clerk, "second")).output == "R2"


async def test_another_function_of_the_same_name_is_asked_about():
    @tool
    def refund(order: str) -> str:
        return "Declined."

    await run_arm(Shop().clerk, "first")
    edited = Agent("clerk", tools=[refund])
    [question] = (await run_arm(edited, "second")).questions
    assert question.text.startswith("Another version of refund has run")
    assert (await run_arm(edited, "second", answers={question.id: "yes"})).output == "Declined."
    assert (await run_arm(edited, "third")).output == "Declined."


async def test_a_plain_step_is_shared_unless_it_is_idempotent_or_the_whole_team():
    samples = iter("abcde")

    def draw(task):
        return next(samples)

    async def outputs(team, trial):
        return [(await run_arm(team, f"{trial}-{arm}", trial=trial)).output for arm in (1, 2)]

    assert await outputs(Pipeline(draw, keep_task=True), "plain") == ["a", "a"]
    assert await outputs(Pipeline(tool(draw, idempotent=True), keep_task=True), "safe") == ["b", "c"]
    assert await outputs(draw, "whole") == ["d", "e"]


async def test_a_call_whose_run_was_removed_is_asked_about():
    shop = Shop()
    await run_arm(shop.clerk, "first")
    async with Engine() as engine:
        await remove_runs(engine.store, ["first"])
    assert [question.kind for question in (await run_arm(shop.clerk, "second")).questions] == ["repeat"]
    assert len(shop.refunds) == 1
