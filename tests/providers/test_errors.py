"""What each failure of a server is called, and what it is charged."""

import pytest

from coterie import (
    Agent,
    ConfigError,
    ContentFiltered,
    ContextOverflow,
    ModelError,
    ModelRefused,
    replay,
    run,
)
from coterie.testing import ScriptedModel
from tests.providers.samples import JSON_HEADERS, add, error_response
from tests.support.model_server import Raw, Say, delta, events
from tests.support.vendors import Chat

agent = Agent("a")
USAGE = {"usage": {"prompt_tokens": 5, "completion_tokens": 3}}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (Say("half an", ended=False), "ended its stream before the reply was complete"),
        (Raw(events(delta(content="half"), done=False), drop=True), "broke off its reply"),
        (
            Raw(events(delta(content="half"), {"error": {"message": "Overloaded"}})),
            "reported an error: Overloaded",
        ),
        (Raw(events(delta("stop", refusal="I will not."))), "refused: I will not"),
        (Say("some", finish="content_filter"), "content filter"),
        (Say("The steps are", finish="abort"), "stopped its reply with the reason 'abort'"),
        (
            Raw('{"error": {"message": "No such model"}}', 404, JSON_HEADERS),
            "404: No such model. Check the model's name",
        ),
        (Raw("<html><title>Bad Gateway</title></html>", 502, {}), r"502: an HTML page \(Bad Gateway\)"),
        (Raw("<!doctype html>", 200, {}), "not a model's reply: an HTML page"),
        (Raw("data: [1]\n\n"), "not a model's reply"),
        (Raw("", 307, {"Location": "/elsewhere"}), "answered 307, pointing to '/elsewhere'"),
        (Raw(events(delta(content="The answer is") | USAGE)), "ended its stream before"),
        (
            Raw(events(delta(content="So") | USAGE, {"object": "error", "message": "Oh", "code": 400})),
            "error: Oh",
        ),
        (Raw('error: {"code": 400, "message": "Oh"}\n\n'), "reported an error: Oh"),
        (Raw('event: error\ndata: {"code": 402, "message": "Oh"}\n\n'), "out of credit"),
        (Raw("invalid api key"), "not a model's reply: invalid api key"),
        (Raw('{"error": {"message": "Oh"}, "echo": "insufficient_quota"}', 500), "Gave up after 8"),
    ],
)
async def test_a_reply_that_is_not_whole_is_an_error_that_names_the_cause(server, line, message):
    with pytest.raises(ModelError, match=f"^a: openai-chat:mock at 127.0.0.1:\\d+ .*{message}"):
        await run(agent, "Go.", model=server.says(lambda body: line).model())


@pytest.mark.parametrize("body", ["<html><title>Log in</title>", '{"status": "ok"}', "Hello there."])
async def test_a_response_that_is_not_a_reply_is_reported_as_such(vendor, body):
    with pytest.raises(ModelError, match=f"{vendor.name} at 127.0.0.1.* is not a model's reply"):
        await run(agent, "Go.", model=vendor.says(Raw(body, headers={})).model())


async def test_a_refusal_a_filter_and_an_overflow_are_each_their_own_error_and_not_retried(vendor):
    overflow = {
        "openai-chat": "context_length_exceeded",
        "openai-responses": "Your input exceeds the context window",
    }
    cases = [
        (Say(refusal="I will not."), ModelRefused),
        (error_response(400, message="Filtered.", code="content_filter"), ContentFiltered),
        (error_response(400, message=overflow.get(vendor.api, "prompt is too long: 9 > 8")), ContextOverflow),
    ]
    if vendor.api == "anthropic":
        cases.append((Say("So", finish="model_context_window_exceeded"), ContextOverflow))
    else:
        cases.append((Say("So", finish="content_filter"), ContentFiltered))
    for line, kind in cases:
        with pytest.raises(ModelError) as caught:
            await run(Agent("a"), "Go.", model=vendor.says(line).model())
        assert (type(caught.value), caught.value.run.usage.calls) == (kind, 1)
        with pytest.raises(kind):
            await replay(Agent("a"), "last")


async def test_a_filtered_reply_is_still_paid_for(server):
    model = server.says(Say("some words", finish="content_filter")).model(price={"input": 1e6, "output": 0})
    with pytest.raises(ModelError) as caught:
        await run(agent, "Go.", model=model)
    assert (caught.value.run.usage.calls, caught.value.run.usage.cost) == (1, server.input_tokens)


async def test_tools_on_chat_completions_with_reasoning_point_to_responses():
    with Chat() as server, pytest.raises(ModelError, match="Set its api to openai-responses"):
        await run(Agent("a", tools=[add]), "Go.", model=server.model(name="gpt-6.2-sol"))


async def test_a_script_that_runs_out_says_so():
    with pytest.raises(ConfigError, match="no reply left for a"):
        await run(agent, "Go.", model=ScriptedModel())
