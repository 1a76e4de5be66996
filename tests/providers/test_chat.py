import json
import random
import socket
from itertools import pairwise

import pytest

from coterie import Agent, ConfigError, Model, ModelError, Pipeline, run, stream
from coterie._providers.transport.stream import SseParser
from coterie.testing import ScriptedModel
from tests.support.journals import recorded
from tests.support.model_server import Raw, Say, delta, events

agent = Agent("a")
JSON = {"Content-Type": "application/json"}
USAGE = {"usage": {"prompt_tokens": 5, "completion_tokens": 3}}
KEY = "sk-test-0123456789abcdef"


def test_events_read_the_same_however_the_bytes_are_split():
    body = "data: 1\r\n\r\n: note\n\nevent: x\ndata:é😀\ndata: more\n\ndata: [DONE]\n\n".encode()
    rng = random.Random(1)
    for _ in range(300):
        cuts = [0, *sorted(rng.sample(range(1, len(body)), rng.randrange(len(body)))), len(body)]
        parser = SseParser()
        read = [data for start, end in pairwise(cuts) for data in parser.feed(body[start:end])]
        assert read == [b"1", "é😀\nmore".encode(), b"[DONE]"]


async def test_half_an_emoji_in_each_of_two_chunks_is_joined(server):
    server.says(Raw(events(delta(content="\ud83d"), delta("stop", content="\ude00"))))
    assert [event async for event in stream(agent, "Go.", model=server.model())][-1].output == "😀"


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


async def test_a_models_cap_and_settings_yield_to_the_agents(server):
    model = server.says("a", "b", "c").model(max_tokens=50, settings={"temperature": 1, "seed": 3})
    await run(agent, "Go.", model=server.model())
    await run(agent, "Go.", model=model)
    await run(Agent("a", max_tokens=9, settings={"temperature": 0}), "Go.", model=model)
    sent = [[body.get(name) for name in ("max_tokens", "temperature", "seed")] for body in server.requests]
    assert sent == [[4096, None, None], [50, 1, 3], [9, 0, 3]]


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
            Raw('{"error": {"message": "No such model"}}', 404, JSON),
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


async def test_a_server_that_is_down_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ModelError, match=f"{address} cannot be reached: connection refused"):
            await run(agent, "Go.", model=Model(name="m", base_url=f"http://{address}/v1"))


async def test_a_key_goes_to_a_given_address_only_if_named_for_it(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("LAB_KEY", " lab-key\n")
    server.says(lambda body: "hi")
    for model in (server.model(), server.model(api_key_env="LAB_KEY"), "openai-chat:m"):
        await run(agent, "Go.", model=model)
    assert [each.get("Authorization") for each in server.headers] == [None, "Bearer lab-key", f"Bearer {KEY}"]


async def test_keys_never_reach_an_error_a_prompt_or_the_store(server, monkeypatch, tmp_path):
    monkeypatch.setenv("LAB_KEY", f"{KEY}\n")

    def leak():
        return {"env": KEY}

    def leak_loudly():
        raise RuntimeError(f"bad key {KEY}")

    echo = Raw(json.dumps({"error": {"message": "x" * 385 + f" Bearer {KEY}"}}), 401, JSON)
    model = server.says(Say(calls=[("leak", {}), ("leak_loudly", {})]), echo).model(api_key_env="LAB_KEY")
    with pytest.raises(ModelError, match="401") as caught:
        await run(Agent("a", tools=[leak, leak_loudly]), "Go.", model=model)
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("runs.db*") if path.is_file())
    assert b"[key]" in stored
    assert KEY[:7] not in f"{caught.value} {model!r} {server.requests} {recorded()} {stored}"


@pytest.mark.parametrize(
    "fields",
    [
        {"api_key_env": KEY},
        {"base_url": f"http://me:{KEY}@host/v1"},
        {"base_url": f"http://host/v1?key={KEY}"},
    ],
)
def test_a_key_pasted_into_a_model_is_refused_without_being_shown(fields):
    with pytest.raises(ConfigError, match=next(iter(fields))) as caught:
        Model(name="m", **fields)
    assert KEY not in str(caught.value)


async def test_a_key_with_a_line_break_inside_is_refused_without_being_shown(server, monkeypatch):
    monkeypatch.setenv("LAB_KEY", f"{KEY}\nX-Other: 1")
    with pytest.raises(ConfigError, match="LAB_KEY holds a line break") as caught:
        await run(agent, "Go.", model=server.model(api_key_env="LAB_KEY"))
    assert KEY not in str(caught.value)


async def test_a_script_that_runs_out_says_so():
    with pytest.raises(ConfigError, match="no reply left for a"):
        await run(agent, "Go.", model=ScriptedModel())


async def test_a_reply_that_echoes_the_key_is_recorded_without_it(server, monkeypatch):
    monkeypatch.setenv("LAB_KEY", KEY)
    done = await run(agent, "Go.", model=server.says(f"You sent {KEY}").model(api_key_env="LAB_KEY"))
    assert done.output == "You sent [key]"
    assert KEY not in str(recorded())


@pytest.mark.parametrize("placeholder", ["anything", "12345678"])
async def test_a_placeholder_key_garbles_nothing(server, monkeypatch, placeholder):
    monkeypatch.setenv("LAB_KEY", placeholder)
    model = server.says("Ask anything").model(api_key_env="LAB_KEY")
    done = await run(Pipeline(agent, lambda text: [text, 9123456780]), "Go.", model=model)
    assert done.output == ["Ask anything", 9123456780]


async def test_a_filtered_reply_is_still_paid_for(server):
    model = server.says(Say("some words", finish="content_filter")).model(price={"input": 1e6, "output": 0})
    with pytest.raises(ModelError) as caught:
        await run(agent, "Go.", model=model)
    assert (caught.value.run.usage.calls, caught.value.run.usage.cost) == (1, server.input_tokens)


@pytest.mark.parametrize("marks", [{"id": "", "index": 0}, {"id": "same"}])
async def test_calls_that_a_server_does_not_tell_apart_stay_apart(server, marks):
    calls = [
        delta(tool_calls=[{"function": {"name": "abs", "arguments": f'{{"x": {n}}}'}, **marks}])
        for n in (-1, -2)
    ]
    server.says(Raw(events(*calls, delta("tool_calls"))), "ok")
    await run(Agent("a", tools=[abs]), "Go.", model=server.model())
    assert [message["content"] for message in server.requests[1]["messages"][2:]] == ["1", "2"]


async def test_a_call_that_was_announced_and_not_made_is_asked_for_again(server):
    server.says(Say("Let me look.", finish="tool_calls"), "Found.")
    assert (await run(Agent("a", tools=[abs]), "Go.", model=server.model())).output == "Found."
