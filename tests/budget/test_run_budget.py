"""A run's own budget: the run pauses at it, and goes on with a larger one."""

from pathlib import Path

import pytest

from coterie import (
    Agent,
    Budget,
    BudgetExceeded,
    ConfigError,
    Context,
    Pipeline,
    Unfinished,
    load,
    replay,
    run,
)
from coterie._types.run import record_of
from coterie.testing import ScriptedModel
from tests.budget.samples import PRICE, a, chain
from tests.support.model_server import Say


async def test_eight_workers_make_five_calls_and_a_larger_total_buys_the_rest(server):
    async def team(ctx: Context, task):
        return await ctx.map(a, list("abcdefgh"))

    model = server.says(lambda body: Say("ok", delay=0.01)).model()
    paused = await run(team, "Go.", model=model, budget="5 calls", id="r")
    assert paused.status == "out_of_budget"
    assert len(server.requests) == 5
    assert len(paused.outputs) == 5
    assert paused.needs == "5 of 5 calls used, and the next call needs one more, at team/a#6/model#1."
    with pytest.raises(Unfinished, match=r"id='r' and a larger total, such as budget='10 calls'"):
        _ = paused.output
    result = await run(team, "Go.", id="r")
    assert result.status == "out_of_budget"
    done = await run(team, "Go.", id="r", budget="8 calls")
    assert done.output == ["ok"] * 8
    assert done.usage.calls == 8
    assert len(server.requests) == 8


async def test_a_reply_cut_to_fit_the_budget_pauses_the_run_and_is_asked_for_in_full_later(server):
    model = server.says(lambda body: " ".join(["word"] * 300)).model()
    agent = Agent("a", on_length="keep")
    paused = await run(agent, "Go.", model=model, budget="200 tokens", id="r")
    assert paused.status == "out_of_budget"
    assert paused.usage.output_tokens == server.requests[0]["max_tokens"]
    assert server.input_tokens + server.output_tokens <= 200
    done = await run(agent, "Go.", id="r", budget=record_of(paused).suggested_budget)
    assert len(done.output.split()) == 300
    assert server.requests[1]["max_tokens"] == 4096
    replayed = await replay(agent, "r")
    assert replayed.output == done.output


async def test_without_a_budget_a_run_pauses_after_500_calls():
    async def team(ctx: Context, task):
        return len(await ctx.map(a, range(501)))

    model = ScriptedModel(lambda request: "ok")
    result = await run(team, "Go.", model=model, id="r")
    assert result.status == "out_of_budget"
    assert len(model.requests) == 500
    result = await run(team, "Go.", model=model, id="r", budget="1 h")
    assert result.output == 501


async def test_raising_one_cap_keeps_the_others():
    model = ScriptedModel(lambda request: "ok")
    await run(chain(5), "Go.", model=model, budget="1 call, 1 h", id="r")
    result = await run(chain(5), "Go.", model=model, budget="2 h", id="r")
    assert result.usage.calls == 1


@pytest.mark.parametrize("caps", [{"calls": 2}, {"tokens": 2500}, {"dollars": 0.0025}], ids=str)
async def test_a_budget_object_caps_a_run_as_its_text_does(server, caps):
    model = server.says(lambda body: Say("ok", usage={"prompt_tokens": 1000})).model(price=PRICE)
    done = await run(chain(5, Agent("a", max_tokens=16)), "Go.", model=model, budget=Budget(**caps))
    assert done.status == "out_of_budget"
    assert len(server.requests) == 2


async def test_a_dollar_cap_on_an_unpriced_model_is_refused_before_any_call(server):
    priced = Agent("p", model=server.model(price=PRICE))
    unknown = Agent("u", model=server.model())

    async def hidden(ctx: Context, task):
        return await ctx.run(unknown, task)

    for team, budget in [
        (Pipeline(priced, unknown), "$1"),
        (Pipeline(priced, unknown, budget="$1"), None),
        (hidden, "$1"),
    ]:
        with pytest.raises(ConfigError, match="needs the price of openai-chat:mock"):
            await run(team, "Go.", budget=budget)
    assert server.requests == []


async def test_a_team_files_budget_is_the_runs_unless_it_is_nested_or_replaced():
    Path("t.yaml").write_text("budget: 1 call\nagents: {a: Hi}\nteam: {pipeline: [a, a]}", encoding="utf-8")
    model = ScriptedModel(lambda request: "ok")
    result = await run(load("t.yaml"), "Go.", model=model)
    assert result.status == "out_of_budget"
    result = await run(load("t.yaml"), "Go.", model=model, budget="2 calls")
    assert result.status == "done"
    with pytest.raises(BudgetExceeded):
        await run(Pipeline(load("t.yaml")), "Go.", model=model)
