"""Caching is used where it pays, against a server that caches as each vendor documents."""

import asyncio

import pytest

from coterie import Agent, Model, batch, run
from tests.support.any_api import answer, refusal

SYSTEM = " ".join(f"w{number}" for number in range(5000))
MIN_TOKENS = 1024
# Each has what a cached token costs beside a plain one.
MODELS = {
    "openai:gpt-6.2-sol": 0.05,
    "openai-chat:gpt-5.6-sol": 0.1,
    "bedrock:openai.gpt-5.6-luna": 0.1,
    "anthropic:claude-sonnet-4-6": 0.1,
    "vertex:claude-sonnet-4-6": 0.1,
    "openrouter:anthropic/claude-sonnet-4.6": 0.1,
}


class Cache:
    """An entry is a beginning that ends at a mark, and exists once the reply that wrote it has begun."""

    def __init__(self):
        self.entries = set()
        self.tokens = 0
        self.paid = 0

    async def answer(self, body, ratio):
        words = (body.get("instructions") or "").split()
        marks = []
        for message in [{"content": body.get("system", [])}, *body.get("messages", body.get("input"))]:
            content = message["content"]
            for part in [{"text": content}] if isinstance(content, str) else content:
                words += part["text"].split()
                if part.keys() & {"cache_control", "prompt_cache_breakpoint"}:
                    marks.append(len(words))
        is_implicit = "gpt" in body.get("model", "") and body.get("prompt_cache_options") != {
            "mode": "explicit"
        }
        if is_implicit or "cache_control" in body:
            marks.append(len(words))
        beginnings = [tuple(words[:mark]) for mark in marks if mark >= MIN_TOKENS]
        cached = max((len(each) for each in beginnings if each in self.entries), default=0)
        written = max(map(len, beginnings), default=0) - cached
        self.tokens += len(words)
        self.paid += len(words) - cached - written + cached * ratio + written * 1.25
        await asyncio.sleep(0.05)
        self.entries.update(beginnings)
        return answer(body, tokens=(len(words), 1), cached=cached, written=written)


def caching(service, ratio=0.1):
    cache = Cache()
    service.says(lambda body: cache.answer(body, ratio))
    return cache


@pytest.mark.parametrize("model", MODELS)
async def test_rows_that_share_a_system_prompt_pay_about_the_price_of_cached_tokens(service, model):
    cache = caching(service, MODELS[model])
    rows = [{"text": f"Row {number}."} for number in range(200)]
    done = await batch(Agent("a", SYSTEM), rows, task="text", model=model, concurrency=100)
    assert len(service.requests) == len(done.rows) == 200
    assert cache.paid / cache.tokens < MODELS[model] + 0.01


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("task", ["Hello.", SYSTEM], ids=["short", "long"])
async def test_a_single_call_with_short_instructions_pays_for_no_write(service, model, task):
    cache = caching(service)
    await run(Agent("a", "Be brief."), task, model=model)
    assert cache.paid == cache.tokens


@pytest.mark.parametrize("model", MODELS)
async def test_cache_false_writes_nothing(service, model):
    cache = caching(service)
    provider, _, name = model.partition(":")
    history = [{"role": "user", "content": SYSTEM}, {"role": "assistant", "content": "Yes."}]
    await run(
        Agent("a", SYSTEM), "Hi.", history=history, model=Model(provider=provider, name=name, cache=False)
    )
    assert cache.paid == cache.tokens


async def test_no_short_mark_comes_before_one_of_an_hour(service):
    hour = {"type": "ephemeral", "ttl": "1h"}
    agent = Agent("a", "Be brief.", tools=[str.upper], settings={"cache_control": hour})
    await run(agent, "Hi.", model="anthropic:claude-sonnet-4-6")
    [body] = service.requests
    assert body["system"][0]["cache_control"] == body["cache_control"] == hour


async def test_a_deployment_shows_by_its_bill_or_its_error_whether_it_takes_breakpoints(service):
    rows = [{"text": "One."}, {"text": "Two."}]
    service.says(lambda body: answer(body, written=5))
    await batch(Agent("a", "Be brief."), rows, task="text", model="azure:prod", concurrency=1)
    assert ["prompt_cache_options" in body for body in service.requests] == [False, True]

    service.says(refusal("Unknown parameter: 'prompt_cache_options'."), answer)
    assert (await run(Agent("a", "Be brief."), "Hi.", model="openai-chat:gpt-6-sol")).output == "Hi."
    assert "prompt_cache" not in str(service.requests[-1])


async def test_the_others_go_on_if_the_first_request_fails(service):
    service.says(refusal("No."), answer)
    rows = [{"text": f"Row {number}."} for number in range(5)]
    done = await batch(Agent("a", SYSTEM), rows, task="text", model="openai:gpt-6-sol")
    assert sorted(row.status for row in done.rows) == ["done"] * 4 + ["failed"]


async def test_runs_that_begin_together_write_their_system_prompt_once(service):
    model = next(iter(MODELS))
    cache = caching(service, MODELS[model])
    await asyncio.gather(*[run(Agent("a", SYSTEM), f"Row {number}.", model=model) for number in range(40)])
    assert cache.paid / cache.tokens < MODELS[model] + 0.05
