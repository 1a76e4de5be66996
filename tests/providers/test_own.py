"""A user's provider or wrapper has all that a built-in model has."""

import asyncio
from dataclasses import replace

import pytest

from coterie import Agent, ConfigError, Context, Model, Pipeline, Runner, replay, run, stream
from coterie.providers import Message, ModelError, Provider, Reply, ToolCall, Usage, Wrapper
from coterie.testing import ScriptedModel, forbid_real_calls
from tests.support.any_api import answer, refusal

agent = Agent("a", max_tokens=10)


def said(*parts):
    return Reply(Message("assistant", parts))


class Own(Provider):
    name = "own"
    price = {"input": 1000.0, "output": 2000.0}  # noqa: RUF012

    def __init__(self, *script):
        self.script = list(script)
        self.requests = []

    async def complete(self, request, on_text):
        self.requests.append(request)
        entry = self.script.pop(0) if self.script else (said("Hi."), Usage(input_tokens=100, output_tokens=5))
        if isinstance(entry, Exception):
            raise entry
        return entry


class Loud(Wrapper):
    async def complete(self, request, on_text):
        return await super().complete(replace(request, system=request.system + "LOUD"), on_text)


@pytest.mark.parametrize("wrap", [lambda model: model, Loud, lambda model: Loud(Wrapper(model))])
async def test_it_runs_under_a_budget_and_retries_and_is_resumed_and_replayed(wrap):
    own = Own(ModelError("Busy.", retryable=True, retry_after=0, status=429))
    team = Pipeline(*[agent] * 4)
    paused = await run(team, "Hi.", model=wrap(own), budget="$0.30", id="r")
    assert (paused.status, paused.usage.calls, paused.usage.cost) == ("out_of_budget", 3, pytest.approx(0.22))
    async with Runner() as runner:
        with pytest.raises(ConfigError, match="began on the model 'own'"):
            await runner.resume(team, "r", budget="$1")
        assert (await runner.resume(team, "r", model=wrap(own), budget="$1")).status == "done"
        assert [(row["model"], row["calls"]) for row in await runner.usage()] == [("own", 5)]
    assert (await replay(team, "r")).output == "Hi."
    assert len(own.requests) == 5
    with forbid_real_calls(), pytest.raises(ConfigError, match="forbid_real_calls"):
        await run(agent, "Hi.", model=wrap(own))


async def test_it_calls_tools_and_is_streamed_even_if_it_does_not_stream():
    def add(a: int, b: int) -> int:
        return a + b

    own = Own((said(ToolCall("1", "add", '{"a": 2, "b": 3}')), None))
    events = [event async for event in stream(Agent("a", tools=[add]), "Sum.", model=own)]
    assert own.requests[1].messages[-1].results[0].text == "5"
    assert [event.text for event in events if event.type == "text"] == ["Hi."]
    assert events[-1].run.usage.estimated


async def test_its_own_cost_wins_and_without_any_it_cannot_be_capped_in_dollars():
    own = Own((said("Hi."), Usage(1, 100, 5, cost=0.5)))
    assert (await run(agent, "Hi.", model=own)).usage.cost == 0.5
    own.price = None
    assert (await run(agent, "Hi.", model=own)).usage.cost is None
    with pytest.raises(ConfigError, match="needs the price of own"):
        await run(agent, "Hi.", model=own, budget="$1")


async def test_it_has_a_fallback_and_can_be_one(service):
    own = Own(ModelError("Down."))
    own.fallback = "vllm:m"
    assert (await run(agent, "Hi.", model=own)).warnings
    service.says(refusal("No."))
    done = await run(agent, "Hi.", model=Model(provider="vllm", name="m", fallback=own))
    assert (len(service.requests), len(own.requests)) == (2, 2)
    assert (await replay(agent, done.id)).output == "Hi."


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (KeyError("text"), "Own.complete raised KeyError: 'text'"),
        ("Hi.", "should return Reply"),
        ((said(None), None), "should return Reply"),
        ((said(ToolCall("1", "add", {})), None), "JSON as text"),
        ((said("Hi."), Usage(1, -5, 1)), "should return Reply"),
    ],
)
async def test_a_fault_in_it_fails_the_run_by_name(entry, message):
    with pytest.raises(ModelError, match=message) as raised:
        await run(agent, "Hi.", model=Own(entry))
    assert raised.value.run.status == "failed"


@pytest.mark.parametrize(("name", "value"), [("name", ""), ("price", {"input": 1})])
async def test_a_wrong_attribute_is_refused_before_any_call(name, value):
    own = Own()
    setattr(own, name, value)
    with pytest.raises(ConfigError, match=f"Own.*{name}"):
        await run(agent, "Hi.", model=own)


async def test_a_wrapper_has_its_models_name_price_and_settings_and_covers_its_fallback(service):
    settings = {"service_tier": "priority"}
    model = Model(provider="openai", name="gpt-5.5", settings=settings, fallback="anthropic:claude-opus-5-5")
    plain = await run(agent, "Hi.", model=model)
    wrapped = await run(agent, "Hi.", model=Loud(model), budget="$1")
    assert wrapped.usage.cost == plain.usage.cost > 0
    assert (await replay(agent, wrapped.id)).output == "Hi."
    assert (await run(agent, "Hi.", model=Loud(model), reuse=plain.id)).usage.calls == 0

    service.says(refusal("No."), answer)
    await run(agent, "Hi.", model=Loud(model))
    assert service.requests[-1]["system"][0]["text"] == "LOUD"


async def test_one_wrapper_serves_many_calls_at_once_and_works_outside_a_run():
    script = ScriptedModel(lambda request: request.system)
    wrapper = Loud(script)

    async def team(ctx: Context, task: str) -> list[str]:
        return await asyncio.gather(*(ctx.run(agent, task) for _ in range(3)))

    with forbid_real_calls():
        assert (await run(team, "Hi.", model=wrapper)).output == ["LOUD"] * 3
    reply, _ = await wrapper.complete(script.requests[0], lambda text: None)
    assert reply.message.text == "LOUDLOUD"


class Twice(Wrapper):
    async def complete(self, request, on_text):
        await super().complete(request, lambda piece: None)
        return await super().complete(request, on_text)


async def test_each_call_of_a_wrapper_is_counted_even_if_it_fails_or_leaves_one_out():
    paid = (said("Hi."), Usage(input_tokens=100, output_tokens=5))
    own = Own(paid, ModelError("Busy.", retryable=True, retry_after="0", status=429))
    done = await run(agent, "Hi.", model=Twice(own))
    assert (done.usage.calls, done.usage.cost) == (4, pytest.approx(0.33))


async def test_a_wrapper_whose_second_call_always_fails_stops_at_the_cap():
    paid = (said("Hi."), Usage(input_tokens=100, output_tokens=5))
    own = Own(*[part for _ in range(8) for part in (paid, ModelError("Busy.", retryable=True, status=429))])
    stopped = await run(agent, "Hi.", model=Twice(own), budget="$0.25")
    assert (stopped.status, len(own.requests)) == ("out_of_budget", 4)
    assert stopped.usage.cost == pytest.approx(0.22)


async def test_a_wrappers_call_of_unknown_cost_counts_as_a_whole_reply():
    own = Own((said("Hi."), Usage(input_tokens=100, output_tokens=5)), (said("Hi."), None))
    usage = (await run(agent, "Hi.", model=Twice(own))).usage
    assert (usage.input_tokens, usage.output_tokens, usage.estimated) == (200, 15, True)


@pytest.mark.parametrize("wrap", [lambda model: model, Loud])
async def test_a_wrappers_price_gives_way_to_a_reported_cost_and_to_a_fallbacks_price(service, wrap):
    class Cheap(Wrapper):
        price = {"input": 1.0, "output": 1.0}  # noqa: RUF012

    spare = Model(name="spare", base_url=service.url, price={"input": 100, "output": 100})
    model = Cheap(
        wrap(Model(name="m", base_url=service.url, price={"input": 9, "output": 9}, fallback=spare))
    )
    service.says(answer, lambda body: answer(body, usage={"cost": 0.5}), refusal("Gone.", 404), answer)
    costs = [(await run(agent, "Hi.", model=model)).usage.cost for _ in range(3)]
    assert costs == pytest.approx([12e-6, 0.5, 12e-4])


async def test_a_provider_that_is_down_is_passed_over_by_later_runs():
    own = Own(*[ModelError("Down.", retryable=True, status=503) for _ in range(9)])
    own.fallback = ScriptedModel(*["Spare."] * 3)
    assert [(await run(agent, "Hi.", model=own)).output for _ in range(3)] == ["Spare."] * 3
    assert len(own.requests) == 3
