"""A call reserves by its settings, and is settled by its reply."""

import genai_prices
import pytest
from genai_prices.data import providers

from coterie import Agent, ConfigError, Model, Usage, run
from coterie._budget.estimate import NO_OVERRUN, CallEstimate, Counted
from coterie._providers.billing import Billing
from coterie._providers.remote import RemoteProvider
from coterie._providers.transport.http import ConnectionPool
from coterie._types.vendors import VENDORS
from tests.support.any_api import answer
from tests.support.journals import recorded

HOSTED = {vendor.prices: prefix for prefix, vendor in VENDORS.items() if vendor.prices}


def listed(provider_id, name, context=None, **counts):
    usage = genai_prices.Usage(**counts)
    return float(
        genai_prices.calc_price(usage, name, provider_id=provider_id, price_context=context).total_price
    )


@pytest.mark.parametrize(
    "provider", [each for each in providers if each.id in HOSTED], ids=lambda each: each.id
)
def test_every_listed_tier_lifetime_and_region_is_settled_at_its_price_and_within_its_reservation(provider):
    compared = 0
    for entry in provider.models:
        # Bedrock's regional prices are under a name with no prefix.
        name = entry.id.removeprefix("regional.")
        if provider.find_model(name, all_providers=providers) is not entry:
            continue
        model = RemoteProvider(Model(provider=HOSTED[provider.id], name=name), ConnectionPool())
        billing = model._billing
        variants = [variant.when for variant in entry.price_variants or ()]
        tiers = [{}, *(when for when in variants if when.keys() <= {"service_tier", "speed"})]
        prices = entry.prices[-1].prices if isinstance(entry.prices, list) else entry.prices
        lifetimes = [0, 3000] if prices.cache_write_1h_mtok else [0]
        for tier in tiers:
            for for_an_hour in lifetimes:
                for size in (9000, 300_000):
                    counts = {"input_tokens": size, "output_tokens": 700, "cache_read_tokens": 2000}
                    counts |= {"cache_write_tokens": 3000, "cache_write_1h_tokens": for_an_hour}
                    bill = listed(provider.id, name, tier, **counts)
                    if not bill:
                        continue
                    settings = tier | ({"cache_control": {"ttl": "1h"}} if for_an_hour else {})
                    used = Usage(1, size, 700, cached_tokens=2000, cache_write_tokens=3000)
                    reported = tier | {"long_write_tokens": for_an_hour}
                    assert billing.settle(used, settings, reported) == pytest.approx(bill, rel=1e-9), name
                    call = CallEstimate(
                        model, "", (), Counted(True, True, True), size, 700, 0, settings=settings
                    )
                    assert call.worst_case(NO_OVERRUN, 700).usage(700).cost >= bill - 1e-12, name
                    compared += 1
    assert compared >= len(provider.models) / 2


TOKENS = {"input_tokens": 1000, "output_tokens": 500}
GPT = listed("openai", "gpt-5.6-sol", **TOKENS)
OPUS = listed("anthropic", "claude-opus-5-5", **TOKENS)
HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
HALF_DAY = {"cache_write_tokens": 1000, "cache_write_tokens_details": {"ttl_12h_tokens": 1000}}
CALLS = {
    "priority": ("openai:gpt-5.6-sol", {"service_tier": "priority"}, {"service_tier": "priority"}, 2 * GPT),
    "on chat": ("openai-chat:gpt-5.6-sol", {"service_tier": "fast"}, {"service_tier": "priority"}, 2 * GPT),
    "downgraded": ("openai:gpt-5.6-sol", {"service_tier": "priority"}, {"service_tier": "default"}, GPT),
    "flex": ("openai:gpt-5.6-sol", {"service_tier": "flex"}, {"service_tier": "flex"}, GPT / 2),
    "flex refused": ("openai:gpt-5.6-sol", {"service_tier": "flex"}, {"service_tier": "default"}, GPT),
    "twelve hours": (
        "openai:gpt-5.6-sol",
        {"prompt_cache_options": {"ttl": "12h"}},
        {"usage": {"input_tokens_details": HALF_DAY}},
        GPT + 1000 * 5e-6,
    ),
    "fast": ("anthropic:claude-opus-5-5", {"speed": "fast"}, {"usage": {"speed": "fast"}}, 2 * OPUS),
    "US only": ("anthropic:claude-opus-5-5", {"inference_geo": "us"}, {}, 1.1 * OPUS),
    "prepaid": ("anthropic:claude-opus-5-5", {}, {"usage": {"service_tier": "priority"}}, OPUS),
    "an hour": ("anthropic:claude-opus-5-5", HOUR, {"written": 1000}, OPUS + 1000 * 4e-6),
    "Bedrock's region": ("bedrock:anthropic.claude-opus-5-5", {}, {}, 1.1 * OPUS),
    "Bedrock's globe": ("bedrock:global.anthropic.claude-opus-5-5", {}, {}, OPUS),
    "Vertex's globe": ("vertex:claude-opus-5-5", {}, {}, OPUS),
    "Vertex's region": (
        Model(provider="vertex", name="claude-opus-5-5", region="us-east5"),
        {},
        {},
        1.1 * OPUS,
    ),
}


@pytest.mark.parametrize("case", CALLS)
async def test_a_call_is_charged_what_its_reply_says_and_no_more_than_was_reserved(service, case):
    model, settings, reply, bill = CALLS[case]
    service.says(lambda body: answer(body, tokens=(1000, 500), **reply))
    agent = Agent("a", settings=settings, max_tokens=500)
    done = await run(agent, "x" * 896, model=model, budget="$1")
    assert done.usage.cost == pytest.approx(bill)
    [reserved] = recorded("last", "reserved")
    assert reserved.usage.input_tokens == 1000
    assert reserved.usage.cost >= bill - 1e-12
    assert not done.warnings


@pytest.mark.parametrize(
    ("model", "usage", "cost"),
    [
        ("openrouter:openai/gpt-4o", {"cost": 0.02}, 0.02),
        ("openrouter:not/listed", {"cost": 0.02}, 0.02),
        ("openrouter:openai/gpt-4o", {"cost": 0, "is_byok": False}, 0),
        (
            "openrouter:a/b",
            {"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}},
            2.1,
        ),
        ("xai:grok-4.7", {"cost_in_usd_ticks": 250_000_000}, 0.025),
        (Model(provider="vllm", name="m", price={"input": 1e5, "output": 0}), {"cost": 0.5}, 0.5),
        *[
            (Model(provider="vllm", name="m", price={"input": 1e5, "output": 0}), {"cost": odd}, 1)
            for odd in (0, -1, "5", True)
        ],
    ],
)
async def test_a_services_own_cost_wins(service, model, usage, cost):
    service.says(lambda body: answer(body, usage=usage))
    assert (await run(Agent("a"), "Hi.", model=model)).usage.cost == pytest.approx(cost)


async def test_a_fee_that_tokens_do_not_explain_is_reserved_by_later_calls(service):
    service.says(lambda body: answer(body, usage={"cost": 0.4}))
    agent = Agent("a", model="openrouter:openai/gpt-4o")
    first = await run(agent, "Hi.", budget="$1")
    assert "billed more than was reserved" in first.warnings[0].text
    assert (await run(agent, "Hi.", budget="$0.30")).status == "out_of_budget"
    assert len(service.requests) == 1


def test_an_accounts_own_tier_is_reserved_once_a_reply_has_shown_it():
    billing = Billing(Model(provider="openai", name="gpt-5.6-sol"))
    usage = Usage(1, 1000, 500)
    assert billing.settle(usage, {}, {"service_tier": "priority"}) == billing.at_most(usage, {}) == 2 * GPT
    assert (
        Billing(Model(provider="openai", name="gpt-5.6-sol")).at_most(usage, {}) == 2 * GPT
    )  # A later run's.


async def test_a_dearer_tier_with_no_listed_price_cannot_be_capped_in_dollars(service):
    agent = Agent("a", model="openai:gpt-3.5-turbo", settings={"service_tier": "ultrafast"})
    with pytest.raises(ConfigError, match="at that service_tier or speed"):
        await run(agent, "Hi.", budget="$1")
    assert not service.requests
    assert (await run(agent, "Hi.")).usage.cost is None
