"""The habits of the many servers that speak Chat Completions."""

import pytest

from coterie import Agent, Model, run
from tests.providers.samples import add
from tests.support.model_server import Raw, Say, delta, events


async def last_request_to(server, prefix, *script, **agent_options):
    """Run an agent against the server as if it were this vendor's, and return the last request."""
    model = Model(provider=prefix, name="m", base_url=server.says(*script).url)
    await run(Agent("a", **agent_options), "Go.", model=model)
    return server.requests[-1]


async def test_deepseek_is_sent_no_schema(server):
    assert "response_format" not in await last_request_to(server, "deepseek", "1", output=int)


async def test_deepseek_is_sent_reasoning_content_with_every_tool_call(server):
    body = await last_request_to(server, "deepseek", Say(calls=[("add", {"a": 1})]), "2", tools=[add])
    assert body["messages"][1]["reasoning_content"] == ""


async def test_ollama_is_sent_no_tools_while_they_are_off(server):
    call = Say(calls=[("add", {"a": 1})])
    body = await last_request_to(server, "ollama", call, "2", tools=[add], max_turns=2)
    assert not {"tools", "tool_choice"} & set(body)


async def test_vllm_is_sent_a_schema_that_is_not_strict(server):
    body = await last_request_to(server, "vllm", "1", output=int)
    assert "strict" not in body["response_format"]["json_schema"]


@pytest.mark.parametrize(
    ("prefix", "field"), [("azure", "max_completion_tokens"), ("openrouter", "max_tokens")]
)
async def test_the_cap_on_tokens_goes_in_the_field_that_the_vendor_reads(server, prefix, field):
    body = await last_request_to(server, prefix, "1", max_tokens=5)
    assert body[field] == 5


async def test_calls_without_an_index_keep_their_signatures_and_object_arguments_are_read(server):
    def piece(a, **extra):
        return delta(tool_calls=[{"id": "", "function": {"name": "add", "arguments": {"a": a}}, **extra}])

    signed = {"google": {"thought_signature": "S"}}
    body = await last_request_to(
        server,
        "gemini",
        Raw(events(piece(1, extra_content=signed), piece(2), delta("stop"))),
        "ok",
        tools=[add],
    )
    assert [call.get("extra_content") for call in body["messages"][1]["tool_calls"]] == [signed, None]
    assert [message["content"] for message in body["messages"][2:]] == ["2", "3"]


async def test_openrouters_reasoning_details_go_back_whole(server):
    pieces = [{"text": "Let ", "signature": ""}, {"text": "me."}, {"signature": "S"}]
    chunks = [delta(reasoning_details=[{"type": "reasoning.text", "index": 0, **piece}]) for piece in pieces]
    call = delta(
        "tool_calls",
        tool_calls=[{"index": 0, "id": "c", "function": {"name": "add", "arguments": '{"a":1}'}}],
    )
    body = await last_request_to(server, "openrouter", Raw(events(*chunks, call)), "ok", tools=[add])
    assert body["messages"][1]["reasoning_details"] == [
        {"type": "reasoning.text", "index": 0, "text": "Let me.", "signature": "S"}
    ]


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
