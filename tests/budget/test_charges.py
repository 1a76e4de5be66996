"""What a call is charged: what its server reports, or else what was reserved for it."""

import pytest

from coterie import Agent, Model, ModelError, Pipeline, run
from tests.budget.samples import PRICE, a, chain
from tests.support.journals import cut_copy, notes, recorded
from tests.support.model_server import Raw, Say


async def test_totals_are_what_the_server_served_for_that_run(server):
    model = server.says(lambda body: "some words here").model(price=PRICE)
    team = Pipeline(
        Agent("one", model=model), Pipeline(Agent("two", model=model), Agent("three", model=model))
    )
    for _ in range(2):
        server.input_tokens = server.output_tokens = 0
        result = await run(team, "Go.", budget="$1")
        usage = result.usage
        assert usage.calls == 3
        assert usage.input_tokens == server.input_tokens
        assert usage.output_tokens == 9
        assert usage.cost == pytest.approx((server.input_tokens + 36) / 1e6)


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
    result = await run(a, "Go.", model=Model(name="gpt-4o-mini", base_url=server.url))
    assert result.usage.cost is None


async def test_a_reply_without_usage_is_charged_its_reservation_as_an_estimate(server):
    model = server.says(Say("ok", usage=False)).model(price={"input": 0, "output": 1e3})
    result = await run(Agent("a", max_tokens=50), "Go.", model=model, budget="$1")
    usage = result.usage
    assert usage.cost == pytest.approx(0.05)
    assert usage.estimated is True


async def test_a_failed_request_counts_as_a_call_and_a_broken_one_as_its_reservation(server):
    model = server.says(Raw("Down.", 503, {}), Say("half", ended=False)).model(retries=0)
    for tokens in (0, 50):
        with pytest.raises(ModelError) as caught:
            await run(Agent("a", max_tokens=50), "Go.", model=model, budget="1000 tokens")
        assert caught.value.run.usage.calls == 1
        assert caught.value.run.usage.output_tokens == tokens


async def test_a_call_that_was_in_flight_at_a_crash_is_charged_its_reservation(server):
    model = server.says(lambda body: "ok").model()
    await run(Agent("a", max_tokens=100), "Go.", model=model, budget="1000 tokens", id="r", store="s.db")
    events = recorded("r", store="s.db")
    rows = [event.type for event in events].index("reserved") + 1
    done = await run(Agent("a", max_tokens=100), "Go.", id="r", store=cut_copy("s.db", "cut.db", rows))
    assert done.usage.calls == 2
    assert done.usage.output_tokens == 101
    assert done.usage.estimated is True


async def test_a_server_that_bills_past_the_reservation_is_noted_and_allowed_for(server):
    model = server.says(lambda body: Say("ok", usage={"prompt_tokens": 1000})).model()
    for _ in range(2):  # The second time is a resume, which must remember the overrun.
        done = await run(
            chain(5, Agent("a", max_tokens=16)), "Go.", model=model, id="r", budget="2500 tokens"
        )
        assert done.status == "out_of_budget"
        assert server.input_tokens == 2000
    assert "billed more than was reserved" in notes()[0][1]
