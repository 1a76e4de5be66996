"""Agents against the strict mock of each API."""

import asyncio
import datetime
import json
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from coterie import (
    Agent,
    ContentFiltered,
    Context,
    ContextOverflow,
    ModelError,
    ModelRefused,
    OutputError,
    Pipeline,
    replay,
    run,
    stream,
)
from tests.support.journals import notes, recorded
from tests.support.model_server import Raw, Say
from tests.support.vendors import Chat, Messages, Responses
from tests.support.vendors.vendor import named


def add(a: int, b: int = 1) -> int:
    return a + b


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(default=9, ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    name: str = Field(min_length=2, pattern="^[A-Z]")


class Home(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    spare: Cat = Field(description="Another.")
    tags: set[str] = Field(min_length=2)
    since: datetime.date | None = None


class Tree(BaseModel):
    children: list["Tree"]


CAT = {"kind": "cat", "lives": 9}
TWO_CALLS = Say("Adding.", [("add", {"a": 1}), ("add", {"a": 2, "b": 2})], thinking="Sum it.")
FORMATS = "response_format", "text", "output_config"


def refusal(status, **error):
    return Raw(json.dumps({"error": error}), status, {"Content-Type": "application/json"})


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


async def test_reasoning_survives_a_pause_a_correction_and_the_last_turn(vendor):
    agent = Agent("a", tools=[add], output=int, max_turns=3)
    vendor.says(TWO_CALLS, Say("six", thinking="Hm."), TWO_CALLS, Say('{"value": 6}', thinking="So."))
    await run(agent, "Add.", model=vendor.model(), budget="1 call", id="r")
    assert (await run(agent, "Add.", budget="9 calls", id="r")).output == 6
    assert vendor.requests[3]["tool_choice"] in ("none", {"type": "none"})


async def test_a_server_that_answers_a_stream_request_with_plain_json_works(vendor):
    def plainly(say):
        return lambda body: vendor._reply(say, body | {"stream": False})

    vendor.says(plainly(TWO_CALLS), plainly(Say("Six.")))
    done = await run(Agent("a", tools=[add]), "Add.", model=vendor.model())
    assert (done.output, done.usage.output_tokens) == ("Six.", vendor.output_tokens)


@pytest.mark.parametrize(
    ("kind", "value", "native"),
    [
        (Home, {"pet": CAT, "spare": CAT, "tags": ["a", "b"], "since": None}, "all"),
        (list[Literal["a", "b"]], {"value": ["a"]}, "all"),
        (Tree, {"value": {"children": []}}, "openai"),
        (dict[str, int], {"value": {"a": 1}}, "none"),
        (tuple[int, str], {"value": [1, "a"]}, "none"),
        (list, {"value": [1]}, "none"),
        (list[list[list[list[list[list[list[list[list[list[list[int]]]]]]]]]]], {"value": []}, "none"),
    ],
    ids=range(7),
)
async def test_a_schema_is_native_where_the_vendors_subset_can_say_it(vendor, kind, value, native):
    await run(Agent("a", output=kind, tools=[add]), "Go.", model=vendor.says(json.dumps(value)).model())
    [body] = vendor.requests
    assert any(name in body for name in FORMATS) == (native == "all" or vendor.api.startswith(native))
    assert "matching this schema" in json.dumps(body)


async def test_a_rule_that_the_subset_drops_is_still_enforced(vendor):
    vendor.says('{"kind": "dog", "name": "R"}', '{"kind": "dog", "name": "Rex"}')
    assert (await run(Agent("a", output=Dog), "Go.", model=vendor.model())).output.name == "Rex"


async def test_a_model_without_native_schemas_is_asked_by_prompt_from_then_on(vendor):
    vendor.says(refusal(400, message="'json_schema' is not supported with this model."), "1", "2")
    assert (await run(Pipeline(*[Agent("a", output=int)] * 2), "Go.", model=vendor.model())).output == 2
    assert [any(name in body for name in FORMATS) for body in vendor.requests] == [True, False, False]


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


async def test_a_refusal_a_filter_and_an_overflow_are_each_their_own_error_and_not_retried(vendor):
    overflow = {
        "openai-chat": "context_length_exceeded",
        "openai-responses": "Your input exceeds the context window",
    }
    cases = [
        (Say(refusal="I will not."), ModelRefused),
        (refusal(400, message="Filtered.", code="content_filter"), ContentFiltered),
        (refusal(400, message=overflow.get(vendor.api, "prompt is too long: 9 > 8")), ContextOverflow),
        (Say("So", finish="model_context_window_exceeded"), ContextOverflow)
        if vendor.api == "anthropic"
        else (Say("So", finish="content_filter"), ContentFiltered),
    ]
    for line, kind in cases:
        with pytest.raises(ModelError) as caught:
            await run(Agent("a"), "Go.", model=vendor.says(line).model())
        assert (type(caught.value), caught.value.run.usage.calls) == (kind, 1)
        with pytest.raises(kind):
            await replay(Agent("a"), "last")


async def test_sampling_settings_are_left_out_with_a_warning_where_they_would_be_rejected(vendor, caplog):
    agent = Agent("a", settings={"temperature": 0})
    await run(Pipeline(agent, agent), "Go.", model=vendor.says("1", "2").model())
    takes_it = vendor.api == "openai-chat"
    assert ("temperature" in vendor.requests[0]) == takes_it
    assert [text for _, text in notes()] == caplog.messages
    assert ["does not take temperature" in text for text in caplog.messages] == [True] * (not takes_it)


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


async def test_tools_on_chat_completions_with_reasoning_point_to_responses():
    with Chat() as server, pytest.raises(ModelError, match="Set its api to openai-responses"):
        await run(Agent("a", tools=[add]), "Go.", model=server.model(name="gpt-6.2-sol"))


async def test_anthropic_caches_the_system_prompt_and_conversations_that_go_on():
    with Messages() as server:
        server.says(lambda body: "ok")
        await run(Agent("a", "Hi."), "Go.", model=server.model())
        await run(Agent("a", "Hi.", tools=[add]), "Go.", model=server.model())
        await run(Agent("a", "Hi.", tools=[add]), "Go.", model=server.model(cache=False))
    marks = [("cache_control" in body["system"][0], "cache_control" in body) for body in server.requests]
    assert marks == [(True, False), (True, True), (False, False)]


async def test_anthropics_paused_turn_is_continued_and_a_failed_schema_is_sent_again():
    with Messages() as server:
        server.says(Say("x", finish="schema_enforcement_failed"), Say("One ", finish="pause_turn"), "two.")
        done = await run(Agent("a"), "Go.", model=server.model())
    assert (done.output, done.usage.calls, server.rejections) == ("One two.", 3, [])


@pytest.mark.parametrize("second", [Chat, Responses, Messages])
async def test_one_models_reasoning_never_reaches_another(vendor, second):
    with second() as other:
        vendor.says(TWO_CALLS, refusal(402, message="No credit."), Say("Six.", thinking="So."))
        other.says(TWO_CALLS)
        done = await run(Agent("a", tools=[add]), "Add.", model=vendor.model(fallback=other.model()))
    assert (done.output, other.rejections) == ("Six.", [])
    assert not {"signature", "encrypted_content"} & set(json.dumps(other.requests).split('"'))
    assert [event.model for event in recorded("last", "reply")][1].endswith(other.name)


async def test_another_agents_thinking_is_left_out_of_a_history_that_it_is_not_bound_to(vendor):
    vendor.says(TWO_CALLS, "Six.", "Yes.")
    await run(Agent("a", "First.", tools=[add]), "Add.", model=vendor.model())
    history = recorded("last", "reply")[1].request.messages
    assert (
        await run(Agent("b", "Second.", tools=[add]), "Sure?", model=vendor.model(), history=history)
    ).output == "Yes."


async def test_a_history_that_was_cut_within_a_tool_exchange_is_made_legal(vendor):
    vendor.says(TWO_CALLS, lambda body: "ok")
    agent = Agent("a", tools=[add])
    await run(agent, "Add.", model=vendor.model())
    asked, called, answered = recorded("last", "reply")[1].request.messages
    for history in (
        [asked, called],
        [answered],
        [called, answered],
        [called, {"role": "assistant", "content": "So."}],
    ):
        assert (await run(agent, "Next.", model=vendor.model(), history=history)).output == "ok"
    assert "interrupted" in json.dumps(vendor.requests[2])


async def test_cancelling_during_a_tool_leaves_the_next_message_legal(vendor):
    began = asyncio.Event()

    async def slow():
        began.set()
        await asyncio.sleep(600)

    agent, model = Agent("a", tools=[slow]), vendor.says(Say(calls=[("slow", {})]), "Fresh.").model()
    running = asyncio.create_task(run(agent, "One.", model=model, chat="c"))
    await began.wait()
    running.cancel()
    await asyncio.wait([running])
    assert (await run(agent, "Two.", chat="c")).output == "Fresh."


async def test_three_speakers_in_one_history_keep_the_roles_in_order(vendor, server):
    async def table(ctx: Context, task):
        said = []
        for name in "abcabc":
            history = [
                {"role": "assistant" if who == name else "user", "content": f"{who}: {text}"}
                for who, text in said
            ]
            said.append((name, await ctx.run(Agent(name), task, history=history)))
        return len(said)

    for mock in (vendor, server):
        assert (await run(table, "Talk.", model=mock.says(lambda body: "Yes.").model())).output == 6
    assert server.rejections == []


def item(text, **fields):
    return {"type": "message", "content": [{"type": "output_text", "text": text}], **fields}


def streamed(done, output):
    finished = [
        {"type": "response.output_item.done", "output_index": index, "item": each} for index, each in done
    ]
    return Raw(named([*finished, {"type": "response.completed", "response": {"output": output}}]))


async def test_responses_items_count_once_and_commentary_is_no_answer():
    aside, answer = item("Let me think.", phase="commentary"), item("42", phase="final_answer")
    call = {"type": "function_call", "call_id": "c", "name": "add", "arguments": '{"a": 1}'}
    with Responses() as server:
        script = (
            streamed([(1, call)], [call]),
            streamed([], [aside]),
            streamed([(0, aside), (0, answer)], [aside, answer]),
        )
        done = await run(Agent("a", tools=[add]), "Go.", model=server.says(*script).model())
    assert (done.output, len(recorded("last", "step_ended"))) == ("42", 1)
