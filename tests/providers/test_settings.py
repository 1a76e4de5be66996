"""How a model's and an agent's settings reach the server."""

import json

import pytest

from coterie import Agent, ConfigError, Pipeline, run
from tests.support.journals import notes, recorded
from tests.support.vendors import Chat, Messages, Responses

agent = Agent("a")


async def test_a_models_cap_and_settings_yield_to_the_agents(server):
    model = server.says("a", "b", "c").model(max_tokens=50, settings={"temperature": 1, "seed": 3})
    await run(agent, "Go.", model=server.model())
    await run(agent, "Go.", model=model)
    await run(Agent("a", max_tokens=9, settings={"temperature": 0}), "Go.", model=model)
    sent = [[body.get(name) for name in ("max_tokens", "temperature", "seed")] for body in server.requests]
    assert sent == [[4096, None, None], [50, 1, 3], [9, 0, 3]]


async def test_sampling_settings_are_left_out_with_a_warning_where_they_would_be_rejected(vendor, caplog):
    agent = Agent("a", settings={"temperature": 0})
    await run(Pipeline(agent, agent), "Go.", model=vendor.says("1", "2").model())
    takes_it = vendor.api == "openai-chat"
    assert ("temperature" in vendor.requests[0]) == takes_it
    assert [text for _, text in notes()] == caplog.messages
    warned = ["does not take temperature" in text for text in caplog.messages]
    assert warned == ([] if takes_it else [True])


@pytest.mark.parametrize(
    ("mock", "name", "settings", "sent"),
    [
        (Chat, "o3", {"top_p": 1}, {"max_completion_tokens": 16}),
        (Chat, "gpt-6-luna", {"reasoning_effort": "none", "temperature": 0}, {"temperature": 0}),
        (
            Responses,
            "gpt-6-sol",
            {"reasoning_effort": "low"},
            {"reasoning": {"effort": "low"}, "store": False},
        ),
        (Messages, "claude-opus-5-6", {"reasoning_effort": "low"}, {"output_config": {"effort": "low"}}),
        (Messages, "claude-opus-5-6", {"stop": "END"}, {"stop_sequences": ["END"]}),
    ],
)
async def test_settings_are_put_in_each_apis_terms(mock, name, settings, sent):
    with mock() as server:
        await run(
            Agent("a", settings=settings, max_tokens=16), "Go.", model=server.says("ok").model(name=name)
        )
    assert server.requests[0].items() >= sent.items()


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"temperature": "0.5", "top_p": " 1e-1"}, {"temperature": 0.5, "top_p": 0.1}),
        ({"seed": "7", "top_k": "40.0"}, {"seed": 7, "top_k": 40}),
        ({"logprobs": "false", "store": "True"}, {"logprobs": False, "store": True}),
        ({"logit_bias": {"50256": "-100"}}, {"logit_bias": {"50256": -100}}),
        (
            {"reasoning": {"max_tokens": "99", "effort": "low"}},
            {"reasoning": {"max_tokens": 99, "effort": "low"}},
        ),
        (
            {"chat_template_kwargs": {"enable_thinking": "no"}},
            {"chat_template_kwargs": {"enable_thinking": False}},
        ),
        ({"user": "7", "stop": "1", "metadata": {"seed": "7"}, "temperature": 1}, None),
    ],
)
async def test_numbers_and_booleans_that_were_given_as_text_go_out_in_their_types(server, given, sent):
    await run(Agent("a", settings=given), "Go.", model=server.says("ok").model())
    assert json.dumps({name: server.requests[0][name] for name in given}) == json.dumps(sent or given)
    assert recorded("last", "reply")[0].request.settings == given


async def test_a_models_own_settings_are_converted_on_the_responses_api():
    with Responses() as server:
        await run(agent, "Go.", model=server.says("ok").model(name="gpt-4o", settings={"temperature": "0.5"}))
    assert server.requests[0]["temperature"] == 0.5


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"temperature": "0,5"}, "temperature should be a number, such as 0.5, and is the text '0,5'"),
        ({"top_p": "nan"}, "top_p should be a number"),
        ({"top_p": ""}, "top_p should be a number"),
        ({"seed": "1.5"}, "seed should be a whole number"),
        ({"thinking": {"budget_tokens": "8k"}}, "budget_tokens should be a whole number"),
        ({"logit_bias": {"15": "-1,5"}}, "logit_bias should be numbers"),
    ],
)
async def test_a_mistyped_number_is_refused_before_any_call(settings, complaint, server):
    model = server.model(settings=settings)
    for choice in (model, server.model(fallback=model)):
        with pytest.raises(ConfigError, match=complaint):
            await run(agent, "Go.", model=choice)
    assert server.requests == []


async def test_a_mistyped_number_in_an_agent_or_its_model_is_refused_before_any_call(server):
    settings = {"temperature": "0,5"}
    for member in (Agent("a", settings=settings), Agent("a", model=server.model(settings=settings))):
        with pytest.raises(ConfigError, match="temperature should be a number"):
            await run(member, "Go.", model=server.says("ok").model())
    assert server.requests == []


async def test_a_word_that_may_mean_something_to_the_vendor_is_sent(server):
    settings = {"thinking": {"enabled": "auto", "budget_tokens": "dynamic"}, "store": "session"}
    await run(Agent("a", settings=settings), "Go.", model=server.says("ok").model())
    assert {name: server.requests[0][name] for name in settings} == settings


async def test_parallel_tool_calls_is_not_sent_without_tools(vendor):
    await run(agent, "Go.", model=vendor.says("ok").model(settings={"parallel_tool_calls": False}))


async def test_parallel_tool_calls_is_put_in_anthropics_terms():
    with Messages() as server:
        model = server.says("ok").model(settings={"parallel_tool_calls": "false"})
        await run(Agent("a", tools=[abs]), "Go.", model=model)
    assert server.requests[0]["tool_choice"] == {"type": "auto", "disable_parallel_tool_use": True}
