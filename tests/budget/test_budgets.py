import asyncio
import random
from pathlib import Path

import pytest

from coterie import (
    Agent,
    Budget,
    BudgetExceeded,
    ConfigError,
    Context,
    Model,
    ModelError,
    Pipeline,
    Reflect,
    Unfinished,
    load,
    replay,
    run,
)
from coterie._journal.clock import Clock, Stopwatch
from coterie._journal.recording import Recording
from coterie._types.budget import require_budget
from coterie._types.run import record_of
from coterie.testing import ScriptedModel, call
from tests.budget import spending
from tests.support.journals import cut_copy, notes, recorded
from tests.support.model_server import Raw, Say

a = Agent("a", prompt="{input}")
PRICE = {"input": 1.0, "output": 4.0}


def chain(length, agent=a):
    return Pipeline(*[agent] * length)


@pytest.mark.parametrize(
    ("text", "caps"),
    [
        ("$0.50", {"dollars": 0.5}),
        ("0.50 USD", {"dollars": 0.5}),
        ("$1,200.5", {"dollars": 1200.5}),
        ("20,000 tokens,40 calls", {"tokens": 20000, "calls": 40}),
        ("1.5M tokens; 1 call", {"tokens": 1_500_000, "calls": 1}),
        ("$5, 20k tokens, 5min", {"dollars": 5, "tokens": 20000, "seconds": 300}),
        ("$5,100 calls", {"dollars": 5, "calls": 100}),
        ("0.5 s", {"seconds": 0.5}),
        ("5 m", None),
        ("1.5 calls", None),
        ("0,50 usd", None),
        ("1 call, 2 calls", None),
        ("$0", None),
        ("lots", None),
    ],
)
def test_a_budget_is_read_as_people_write_it_or_refused(text, caps):
    if caps is None:
        with pytest.raises(ConfigError, match="budget: "):
            require_budget(text)
    else:
        assert require_budget(text) == require_budget(str(Budget(**caps))) == Budget(**caps)


@pytest.mark.parametrize("mangled", ["bash.50", "-bash.50", "/bin/zsh.50", ".50", "", "0", ", 40 calls"])
def test_a_budget_that_the_shell_has_mangled_is_explained(mangled):
    with pytest.raises(ConfigError, match="your shell has replaced it"):
        require_budget(mangled)


async def test_totals_are_what_the_server_served_for_that_run(server):
    model = server.says(lambda body: "some words here").model(price=PRICE)
    team = Pipeline(
        Agent("one", model=model), Pipeline(Agent("two", model=model), Agent("three", model=model))
    )
    for _ in range(2):
        server.input_tokens = server.output_tokens = 0
        usage = (await run(team, "Go.", budget="$1")).usage
        assert (usage.calls, usage.input_tokens, usage.output_tokens) == (3, server.input_tokens, 9)
        assert usage.cost == pytest.approx((server.input_tokens + 36) / 1e6)


async def test_eight_workers_make_five_calls_and_a_larger_total_buys_the_rest(server):
    async def team(ctx: Context, task):
        return await ctx.map(a, list("abcdefgh"))

    model = server.says(lambda body: Say("ok", delay=0.01)).model()
    paused = await run(team, "Go.", model=model, budget="5 calls", id="r")
    assert (paused.status, len(server.requests), len(paused.outputs)) == ("out_of_budget", 5, 5)
    assert paused.needs == "5 of 5 calls used, and the next call needs one more, at team/a#6/model#1."
    with pytest.raises(Unfinished, match=r"id='r' and a larger total, such as budget='10 calls'"):
        _ = paused.output
    assert (await run(team, "Go.", id="r")).status == "out_of_budget"
    done = await run(team, "Go.", id="r", budget="8 calls")
    assert (done.output, done.usage.calls, len(server.requests)) == (["ok"] * 8, 8, 8)


@pytest.mark.parametrize("max_tokens", [None, 100, 2000])
@pytest.mark.parametrize("unit", spending.CAPS)
async def test_200_agents_use_most_of_a_cap_and_never_more(unit, max_tokens):
    assert 0.8 <= await spending.share_used(unit, random.Random(1), max_tokens=max_tokens) <= 1


@pytest.mark.parametrize("unit", spending.CAPS)
async def test_the_cap_holds_through_failures_retries_and_cancellations(unit):
    assert 0 < await spending.share_used(unit, random.Random(2), max_tokens=100, faults=True) <= 1


@pytest.mark.parametrize("unit", ["calls", "usd"])
def test_the_cap_holds_through_kills(unit, tmp_path):
    assert 0 < spending.share_used_with_kills(unit, random.Random(3), tmp_path) <= 1


async def test_a_call_that_was_in_flight_at_a_crash_is_charged_its_reservation(server):
    model = server.says(lambda body: "ok").model()
    await run(Agent("a", max_tokens=100), "Go.", model=model, budget="1000 tokens", id="r", store="s.db")
    events = recorded("r", store="s.db")
    rows = [event.type for event in events].index("reserved") + 1
    done = await run(Agent("a", max_tokens=100), "Go.", id="r", store=cut_copy("s.db", "cut.db", rows))
    assert (done.usage.calls, done.usage.output_tokens, done.usage.estimated) == (2, 101, True)


async def test_a_reply_cut_to_fit_the_budget_pauses_the_run_and_is_asked_for_in_full_later(server):
    model = server.says(lambda body: " ".join(["word"] * 300)).model()
    agent = Agent("a", on_length="keep")
    paused = await run(agent, "Go.", model=model, budget="200 tokens", id="r")
    assert (paused.status, paused.usage.output_tokens) == ("out_of_budget", server.requests[0]["max_tokens"])
    assert server.input_tokens + server.output_tokens <= 200
    done = await run(agent, "Go.", id="r", budget=record_of(paused).suggested_budget)
    assert (len(done.output.split()), server.requests[1]["max_tokens"]) == (300, 4096)
    assert (await replay(agent, "r")).output == done.output


async def test_without_a_budget_a_run_pauses_after_500_calls():
    async def team(ctx: Context, task):
        return len(await ctx.map(a, range(501)))

    model = ScriptedModel(lambda request: "ok")
    assert (await run(team, "Go.", model=model, id="r")).status == "out_of_budget"
    assert len(model.requests) == 500
    assert (await run(team, "Go.", model=model, id="r", budget="1 h")).output == 501


async def test_raising_one_cap_keeps_the_others():
    model = ScriptedModel(lambda request: "ok")
    await run(chain(5), "Go.", model=model, budget="1 call, 1 h", id="r")
    assert (await run(chain(5), "Go.", model=model, budget="2 h", id="r")).usage.calls == 1


async def test_a_dollar_cap_on_an_unpriced_model_is_refused_before_any_call(server):
    priced, unknown = Agent("p", model=server.model(price=PRICE)), Agent("u", model=server.model())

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


async def test_a_reply_without_usage_is_charged_its_reservation_as_an_estimate(server):
    model = server.says(Say("ok", usage=False)).model(price={"input": 0, "output": 1e3})
    usage = (await run(Agent("a", max_tokens=50), "Go.", model=model, budget="$1")).usage
    assert (usage.cost, usage.estimated) == (pytest.approx(0.05), True)


async def test_list_prices_cover_cached_and_reasoning_tokens(server):
    usage = {
        "prompt_tokens": 100,
        "completion_tokens": 1000,
        "prompt_tokens_details": {"cached_tokens": 40},
        "completion_tokens_details": {"reasoning_tokens": 900},
    }
    server.says(Say("ok", usage=usage), "ok")
    done = await run(a, "Go.", model="openai-chat:gpt-4o-mini", budget="$1")
    assert done.usage.cost == pytest.approx((60 * 0.15 + 40 * 0.075 + 1000 * 0.6) / 1e6)
    assert (await run(a, "Go.", model=Model(name="gpt-4o-mini", base_url=server.url))).usage.cost is None


async def test_a_server_that_bills_past_the_reservation_is_noted_and_allowed_for(server):
    model = server.says(lambda body: Say("ok", usage={"prompt_tokens": 1000})).model()
    for _ in range(2):  # a resume must not forget
        done = await run(
            chain(5, Agent("a", max_tokens=16)), "Go.", model=model, id="r", budget="2500 tokens"
        )
        assert (done.status, server.input_tokens) == ("out_of_budget", 2000)
    assert "billed more tokens than were reserved" in notes()[0][1]


async def test_a_failed_request_counts_as_a_call_and_a_broken_one_as_its_reservation(server):
    model = server.says(Raw("Down.", 503, {}), Say("half", ended=False)).model(retries=0)
    for tokens in (0, 50):
        with pytest.raises(ModelError) as caught:
            await run(Agent("a", max_tokens=50), "Go.", model=model, budget="1000 tokens")
        assert (caught.value.run.usage.calls, caught.value.run.usage.output_tokens) == (1, tokens)


async def test_a_members_budget_is_an_error_that_its_parent_may_catch():
    async def team(ctx: Context, task):
        try:
            await ctx.run(Pipeline(a, chain(3)), task, budget="2 calls")
        except BudgetExceeded as error:
            return [str(error), await ctx.run(chain(2), task, budget="2 calls")]

    model = ScriptedModel(lambda request: "ok")
    done = await run(team, "Go.", model=model)
    assert "The budget of team/pipeline ran out" in done.output[0]
    assert (await replay(team, done.id)).output == done.output
    assert (await run(team, "Go.", model=model, reuse=done.id)).output == done.output
    assert len(model.requests) == 4


async def test_any_member_has_a_budget_field_that_holds_across_resumes():
    model = ScriptedModel(lambda request: "Add more.")
    team = Reflect(a, Agent("critic", output=str), rounds=9, budget="3 calls")
    assert (await run(team, "Go.", model=model, budget="2 calls", id="r")).status == "out_of_budget"
    with pytest.raises(BudgetExceeded):
        await run(team, "Go.", model=model, budget="50 calls", id="r")
    assert len(model.requests) == 3


async def test_a_delegate_that_runs_out_is_reported_to_its_lead():
    model = ScriptedModel(lead=[call("aide", task="Go."), "Alone."])
    assert (
        await run(Agent("lead", tools=[Agent("aide", budget="0 calls")]), "Go.", model=model)
    ).output == "Alone."
    assert "ran out" in model.requests[1].messages[-1].results[0].text


async def test_a_team_files_budget_is_the_runs_unless_it_is_nested_or_replaced():
    Path("t.yaml").write_text("budget: 1 call\nagents: {a: Hi}\nteam: {pipeline: [a, a]}", encoding="utf-8")
    model = ScriptedModel(lambda request: "ok")
    assert (await run(load("t.yaml"), "Go.", model=model)).status == "out_of_budget"
    assert (await run(load("t.yaml"), "Go.", model=model, budget="2 calls")).status == "done"
    with pytest.raises(BudgetExceeded):
        await run(Pipeline(load("t.yaml")), "Go.", model=model)


async def forever(request):
    await asyncio.sleep(600)


async def test_a_time_budget_stops_the_call_in_flight_and_goes_on_with_more():
    model = ScriptedModel("one", forever, "two")
    paused = await run(chain(2), "Go.", model=model, budget="0.5 s", id="r")
    assert (paused.status, paused.needs) == ("out_of_budget", "All of its 0.5 s is used.")
    assert (await run(chain(2), "Go.", model=model, id="r")).status == "out_of_budget"
    assert (await run(chain(2), "Go.", model=model, id="r", budget="1 h")).output == "two"
    assert len(model.requests) == 3


async def test_a_members_time_budget_raises():
    with pytest.raises(BudgetExceeded, match=r"a: Its budget of 0\.01 s ran out"):
        await run(Agent("a", budget="0.01 s"), "Go.", model=ScriptedModel(forever))


async def test_time_spent_waiting_is_not_counted(later):
    async def asks(ctx: Context, task):
        return await ctx.run(a, await ctx.ask("Well?"))

    team, model = Pipeline(asks, budget="1 min"), ScriptedModel("ok")
    [question] = (await run(team, "Go.", model=model, budget="1 min", id="r")).questions
    later(days=3)
    assert (await run(team, "Go.", model=model, id="r", answers={question.id: "Yes."})).output == "ok"


async def test_time_spent_in_a_call_before_a_crash_is_counted():
    await run(a, "Go.", model=ScriptedModel(forever), budget="1 s", id="r", store="s.db")
    types = [event.type for event in recorded("r", store="s.db")]
    events = recorded("r", store=cut_copy("s.db", "cut.db", types.index("abandoned")))
    assert events[-1].type == "heartbeat"
    assert Stopwatch(Clock(), Recording(events).laps).elapsed() >= 0.1


async def test_agents_with_tools_use_most_of_a_cap_too():
    assert 0.8 <= await spending.share_used("tokens", random.Random(1), tools=[spending.look]) <= 1


@pytest.mark.parametrize("caps", [{"calls": 2}, {"tokens": 2500}, {"dollars": 0.0025}], ids=str)
async def test_a_budget_object_caps_a_run_as_its_text_does(server, caps):
    model = server.says(lambda body: Say("ok", usage={"prompt_tokens": 1000})).model(price=PRICE)
    done = await run(chain(5, Agent("a", max_tokens=16)), "Go.", model=model, budget=Budget(**caps))
    assert (done.status, len(server.requests)) == ("out_of_budget", 2)
