"""Another model takes over when one fails."""

import json

import pytest

from coterie import Agent, ConfigError, ModelRefused, load, run
from tests.providers.weather import busy
from tests.support.journals import notes
from tests.support.model_server import Raw, Server, delta, events

agent = Agent("a")


async def test_a_fallback_takes_over_with_its_own_settings_and_price(server):
    with Server() as other:
        spare = other.says("From the spare.").model(name="spare", price={"input": 0, "output": 1e6})
        model = server.says(lambda body: busy(500)).model(fallback=spare, settings={"seed": 1})
        done = await run(agent, "Go.", model=model, id="r")
        assert (done.output, done.usage.calls, done.usage.cost) == ("From the spare.", 4, 3)
        assert "seed" not in other.requests[0]
        assert notes() == [("warning", "openai-chat:mock failed, so openai-chat:spare is used in its place.")]
        assert (await run(agent, "Go.", id="r")).output == done.output


async def test_a_fallback_does_not_take_over_from_a_model_that_refuses(server):
    with Server() as other:
        server.says(Raw(events(delta("stop", refusal="No."))))
        model = server.model(fallback=other.says("From the spare.").model(name="spare"))
        with pytest.raises(ModelRefused):
            await run(agent, "Go.", model=model)
        assert other.requests == []


async def test_a_fallback_is_checked_before_any_call(server, tmp_path):
    price = {"input": 1, "output": 1}
    without_a_key = server.model(fallback="anthropic:x", price=price)
    with pytest.raises(ConfigError, match="ANTHROPIC_API_KEY is not set"):
        await run(agent, "Go.", model=without_a_key)

    without_a_price = server.model(fallback=server.model(name="u"), price=price)
    with pytest.raises(ConfigError, match="needs the price"):
        await run(agent, "Go.", model=without_a_price, budget="$1")

    models = {"a": {"name": "a", "fallback": "b"}, "b": {"name": "b", "fallback": "a"}}
    (tmp_path / "t.yaml").write_text(json.dumps({"models": models, "agents": {"x": "Hi"}}), encoding="utf-8")
    with pytest.raises(ConfigError, match=r"t\.yaml:1: these fallbacks are circular.*a > b > a"):
        load("t.yaml")
    assert server.requests == []


async def test_a_model_that_is_turned_away_does_not_hold_up_its_fallback_at_the_same_address(server):
    server.says(lambda body: busy(**{"Retry-After": "100"}) if body["model"] == "mock" else "Cheap.")
    model = server.model(retries=0, fallback=server.model(name="cheap"))
    assert (await run(agent, "Go.", model=model)).output == "Cheap."
