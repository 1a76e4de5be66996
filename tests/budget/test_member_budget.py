"""A member's budget: running out of it is an error, which the member's parent may handle."""

import pytest

from coterie import Agent, BudgetExceeded, Context, Pipeline, Reflect, replay, run
from coterie.testing import ScriptedModel, call
from tests.budget.samples import a, chain


async def test_a_members_budget_is_an_error_that_its_parent_may_catch():
    async def team(ctx: Context, task):
        try:
            await ctx.run(Pipeline(a, chain(3)), task, budget="2 calls")
        except BudgetExceeded as error:
            return [str(error), await ctx.run(chain(2), task, budget="2 calls")]

    model = ScriptedModel(lambda request: "ok")
    done = await run(team, "Go.", model=model)
    assert "The budget of team/pipeline ran out" in done.output[0]
    replayed = await replay(team, done.id)
    assert replayed.output == done.output
    result = await run(team, "Go.", model=model, reuse=done.id)
    assert result.output == done.output
    assert len(model.requests) == 4


async def test_any_member_has_a_budget_field_that_holds_across_resumes():
    model = ScriptedModel(lambda request: "Add more.")
    team = Reflect(a, Agent("critic", output=str), rounds=9, budget="3 calls")
    result = await run(team, "Go.", model=model, budget="2 calls", id="r")
    assert result.status == "out_of_budget"
    with pytest.raises(BudgetExceeded):
        await run(team, "Go.", model=model, budget="50 calls", id="r")
    assert len(model.requests) == 3


async def test_a_delegate_that_runs_out_is_reported_to_its_lead():
    model = ScriptedModel(lead=[call("aide", task="Go."), "Alone."])
    lead = Agent("lead", tools=[Agent("aide", budget="0 calls")])
    result = await run(lead, "Go.", model=model)
    assert result.output == "Alone."
    assert "ran out" in model.requests[1].messages[-1].results[0].text
