"""How a call's tokens are counted and priced."""

import pytest

from coterie import Agent, run
from tests.support.model_server import Say

agent = Agent("a")


async def test_cached_and_reasoning_tokens_are_counted_and_priced(server):
    usage = {
        "prompt_tokens": 1000,
        "completion_tokens": 50,
        "prompt_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 100},
        "completion_tokens_details": {"reasoning_tokens": 30},
    }
    price = {"input": 1, "output": 4, "cached": 0.1, "cache_write": 2}
    done = await run(agent, "Go.", model=server.says(Say("hi", usage=usage)).model(price=price))
    assert (done.usage.cached_tokens, done.usage.reasoning_tokens) == (600, 30)
    assert done.usage.cost == pytest.approx((300 + 60 + 200 + 200) / 1e6)


async def test_usage_that_is_not_reported_is_an_estimate_and_not_zero(server):
    done = await run(agent, "Go.", model=server.says(Say("hi", usage=False)).model())
    assert done.usage.estimated
    assert done.usage.input_tokens > 0 < done.usage.output_tokens
