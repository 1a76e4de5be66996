"""Timers, and budgets in seconds."""

import asyncio

import pytest

from coterie import Agent, BudgetExceeded, Context, Pipeline, run
from coterie._journal.clock import Clock, Stopwatch
from coterie._journal.recording import Recording
from coterie.testing import ScriptedModel
from tests.support.journals import cut_copy, recorded

a = Agent("a", prompt="{input}")


async def never_reply(request):
    await asyncio.sleep(600)


async def test_a_long_sleep_holds_no_process_and_ends_by_the_wall_clock(later):
    async def team(ctx: Context, task):
        await asyncio.sleep(3600)
        return "awake"

    for _ in range(2):
        waiting = await run(team, "x", id="r")
        assert waiting.status == "waiting"
        assert waiting.needs.startswith("A timer is due at")
        later(minutes=31)
    result = await run(team, "x", id="r")
    assert result.output == "awake"


async def test_a_time_budget_stops_the_call_in_flight_and_goes_on_with_more():
    model = ScriptedModel("one", never_reply, "two")
    paused = await run(Pipeline(a, a), "Go.", model=model, budget="0.5 s", id="r")
    assert paused.status == "out_of_budget"
    assert paused.needs == "All of its 0.5 s is used."
    result = await run(Pipeline(a, a), "Go.", model=model, id="r")
    assert result.status == "out_of_budget"
    result = await run(Pipeline(a, a), "Go.", model=model, id="r", budget="1 h")
    assert result.output == "two"
    assert len(model.requests) == 3


async def test_a_members_time_budget_raises():
    with pytest.raises(BudgetExceeded, match=r"a: Its budget of 0\.01 s ran out"):
        await run(Agent("a", budget="0.01 s"), "Go.", model=ScriptedModel(never_reply))


async def test_time_spent_waiting_is_not_counted(later):
    async def asks(ctx: Context, task):
        return await ctx.run(a, await ctx.ask("Well?"))

    team = Pipeline(asks, budget="1 min")
    model = ScriptedModel("ok")
    waiting = await run(team, "Go.", model=model, budget="1 min", id="r")
    [question] = waiting.questions
    later(days=3)
    result = await run(team, "Go.", model=model, id="r", answers={question.id: "Yes."})
    assert result.output == "ok"


async def test_time_spent_in_a_call_before_a_crash_is_counted():
    await run(a, "Go.", model=ScriptedModel(never_reply), budget="1 s", id="r", store="s.db")
    types = [event.type for event in recorded("r", store="s.db")]
    events = recorded("r", store=cut_copy("s.db", "cut.db", types.index("abandoned")))
    assert events[-1].type == "heartbeat"
    assert Stopwatch(Clock(), Recording(events).laps).elapsed() >= 0.1
