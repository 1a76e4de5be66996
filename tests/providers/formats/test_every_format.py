"""What every wire format does, checked against the strict mock of its API."""

import json

import pytest

from coterie import Agent, OutputError, replay, run, stream
from tests.providers.samples import TWO_CALLS, add
from tests.support.journals import recorded
from tests.support.model_server import Say


async def test_a_tool_loop_streams_echoes_its_reasoning_and_counts_what_was_billed(vendor):
    vendor.says(TWO_CALLS, Say("It is 6.", thinking="Done.", cached=3))
    agent = Agent("a", "Be exact.", tools=[add], examples=[("1+1", "2")])
    events = [event async for event in stream(agent, "Add.", model=vendor.model())]
    done = events[-1].run
    assert [event.text for event in events if event.type == "text"] == ["Adding.", "It", " is", " 6."]
    assert [event.result for event in events if event.type == "step_ended"] in ([2, 4], [4, 2])
    usage = done.usage
    assert (usage.input_tokens, usage.output_tokens, usage.cached_tokens) == (
        vendor.input_tokens,
        vendor.output_tokens,
        3,
    )
    assert ('"signature"' in json.dumps(vendor.requests[1])) == (vendor.api == "anthropic")
    assert ("encrypted_content" in json.dumps(vendor.requests[1])) == (vendor.api == "openai-responses")
    assert (await replay(agent, done.id)).output == "It is 6."


async def test_a_server_that_answers_a_stream_request_with_plain_json_works(vendor):
    def plainly(say):
        return lambda body: vendor._reply(say, body | {"stream": False})

    vendor.says(plainly(TWO_CALLS), plainly(Say("Six.")))
    done = await run(Agent("a", tools=[add]), "Add.", model=vendor.model())
    assert (done.output, done.usage.output_tokens) == ("Six.", vendor.output_tokens)


async def test_a_stream_that_ends_early_is_retried_and_its_call_never_runs(vendor):
    ran = []
    vendor.says(Say("Half", [("lambda", {})], ended=False), "Whole.")
    done = await run(Agent("a", tools=[lambda: ran.append(1)]), "Go.", model=vendor.model())
    assert (done.output, done.usage.calls, ran) == ("Whole.", 2, [])
    assert "ended its stream before" in recorded("last", "abandoned")[0].reason


async def test_a_call_that_the_cap_cuts_never_runs(vendor):
    vendor.says(Say(calls=[("add", {"a": 1, "b": 22222})], finish="length"))
    with pytest.raises(OutputError, match="cut"):
        await run(Agent("a", tools=[add]), "Go.", model=vendor.model())
    assert recorded("last", "step_started") == []


async def test_broken_arguments_and_empty_results_make_a_legal_next_request(vendor):
    vendor.says(Say(calls=[("add", '{"a": '), ("lambda", {})], thinking="Hm."), "Sorry.")
    if vendor.api == "anthropic":  # which sends only whole arguments
        vendor.script[0].calls[0] = ("add", {})
    assert (await run(Agent("a", tools=[add, lambda: ""]), "Go.", model=vendor.model())).output == "Sorry."
