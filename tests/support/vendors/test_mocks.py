"""The vendors' own SDKs, as clients, vouch for the mocks."""

import json
from dataclasses import dataclass, field

import pytest

from tests.support.model_server import Say
from tests.support.vendors import Chat, Messages, Responses

anthropic = pytest.importorskip("anthropic")
openai = pytest.importorskip("openai")

CALLS = [("add", {"a": 1, "b": 2}), ("add", {"a": 3, "b": 4})]
INT = {"type": "integer"}
HI = {"role": "user", "content": "hi there"}
BOT = {"role": "assistant", "content": "hello"}
CACHE = {"cache_control": {"type": "ephemeral"}}
OLD = {"headers": {"anthropic-version": "2023-06-01"}}

each_vendor = pytest.mark.parametrize("vendor", [Chat, Responses, Messages])
each_way = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@dataclass
class Heard:
    text: str
    calls: list  # of (id, name, arguments as text)
    stop: str
    usage: tuple  # input, cached, output
    echo: list
    refusal: str | None = None
    thinking: list = field(default_factory=list)


class Client:
    """One vendor's SDK, pointed at a mock, and checking each reply against its own types."""

    def __init__(self, mock):
        self.mock, self.vendor = mock, type(mock)
        options = {"api_key": "key", "max_retries": 0, "_strict_response_validation": True}
        if self.vendor is Messages:
            self.sdk = anthropic.Anthropic(base_url=mock.url.removesuffix("/v1"), **options)
        else:
            self.sdk = openai.OpenAI(base_url=mock.url, **options)

    def ask(self, history=(HI,), *, stream=False, headers=None, cap=100, **fields):
        read = {Chat: self._chat, Responses: self._responses, Messages: self._messages}[self.vendor]
        return read(
            list(history), stream, cap, model=self.mock.name, extra_headers=headers, extra_body=fields
        )

    def _chat(self, history, stream, cap, **request):
        api, request = (
            self.sdk.chat.completions,
            request | {"messages": history, "max_completion_tokens": cap},
        )
        if stream:
            with api.stream(**request, stream_options={"include_usage": True}) as events:
                reply = events.until_done().current_completion_snapshot
        else:
            reply = api.create(**request)
        message, usage = reply.choices[0].message, reply.usage
        calls = [(call.id, call.function.name, call.function.arguments) for call in message.tool_calls or ()]
        usage = (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens)
        stop, echo = reply.choices[0].finish_reason, [message.to_dict()]
        return Heard(message.content or "", calls, stop, usage, echo, message.refusal)

    def _responses(self, history, stream, cap, **request):
        request |= {"input": history, "max_output_tokens": cap, "store": False}
        if stream:
            events = list(self.sdk.responses.create(**request, stream=True))
            reply = events[-1].response
            assert [event.item for event in events if event.type.endswith("item.done")] == reply.output
            assert (
                "".join(e.delta for e in events if e.type.endswith("output_text.delta")) == reply.output_text
            )
        else:
            reply = self.sdk.responses.create(**request)
        echo, usage = [item.to_dict() for item in reply.output], reply.usage
        return Heard(
            reply.output_text,
            [(item["call_id"], item["name"], item["arguments"]) for item in echo if "call_id" in item],
            reply.incomplete_details.reason if reply.incomplete_details else reply.status,
            (usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens),
            echo,
            next((part.get("refusal") for item in echo for part in item.get("content", ())), None),
            [part["text"] for item in echo for part in item.get("summary", ())],
        )

    def _messages(self, history, stream, cap, **request):
        request |= {"messages": history, "max_tokens": cap}
        if stream:
            with self.sdk.messages.stream(**request) as events:
                reply = events.get_final_message()
        else:
            reply = self.sdk.messages.create(**request)
        blocks, usage = [block.to_dict(exclude_none=True) for block in reply.content], reply.usage
        cached = usage.cache_read_input_tokens
        return Heard(
            "".join(block.get("text", "") for block in blocks),
            [(block["id"], block["name"], json.dumps(block["input"])) for block in blocks if "id" in block],
            reply.stop_reason,
            (usage.input_tokens + cached, cached, usage.output_tokens),
            [{"role": "assistant", "content": blocks}],
            reply.stop_details and reply.stop_details.explanation,
            [block["thinking"] for block in blocks if "thinking" in block],
        )

    def rejected(self, reason, *history, status=400, **fields):
        with pytest.raises((openai.APIStatusError, anthropic.APIStatusError)) as caught:
            self.ask(*history, **fields)
        error = caught.value.response.json()["error"]
        assert reason in error["message"]
        assert (caught.value.status_code, self.mock.rejections[-1]) == (status, error["message"])
        assert error.keys() == {"type", "message", *(() if self.vendor is Messages else ("param", "code"))}


@pytest.fixture(scope="module")
def clients():
    with Chat() as chat, Responses() as responses, Messages() as messages:
        clients = {type(mock): Client(mock) for mock in (chat, responses, messages)}
        yield clients
        for client in clients.values():
            client.sdk.close()


@pytest.fixture
def client(clients, vendor):
    clients[vendor].mock.says(lambda body: "fine").key = None
    return clients[vendor]


def shape(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def nested(levels):
    return shape(a=nested(levels - 1)) if levels else INT


def tool(vendor, schema=None, name="add", strict=True):
    function = {"name": name, "strict": strict}
    function["input_schema" if vendor is Messages else "parameters"] = schema or shape(a=INT, b=INT)
    if vendor is Messages:
        return function
    return {"type": "function"} | ({"function": function} if vendor is Chat else function)


def output(vendor, schema):
    format = {"name": "out", "schema": schema, "strict": True}
    return {
        Chat: {"response_format": {"type": "json_schema", "json_schema": format}},
        Responses: {"text": {"format": {"type": "json_schema"} | format}},
        Messages: {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
    }[vendor]


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def text(words):
    return {"type": "text", "text": words}


def call(vendor, id="c1", name="add", arguments=None):
    if vendor is Messages:
        return BOT | {"content": [{"type": "tool_use", "id": id, "name": name, "input": arguments or {}}]}
    function = {"name": name, "arguments": arguments or "{}"}
    if vendor is Chat:
        return {"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]}
    return {"type": "function_call", "call_id": id} | function


def result(vendor, id="c1", **fields):
    return {
        Chat: {"role": "tool", "tool_call_id": id, "content": "3"},
        Responses: {"type": "function_call_output", "call_id": id, "output": "3"},
        Messages: user({"type": "tool_result", "tool_use_id": id, "content": "3"} | fields),
    }[vendor]


def tool_turn(client, stream=False, **fields):
    client.mock.says(Say("Adding.", CALLS, thinking="two sums"), lambda body: "3 and 7")
    heard = client.ask(stream=stream, **fields)
    return [HI, *heard.echo, *(result(client.vendor, id) for id, _, _ in heard.calls)]


@each_vendor
@each_way
def test_the_sdk_reads_text_and_the_usage_that_the_mock_billed(client, stream):
    mock = client.mock.says(Say("one two three four", cached=2))
    mock.input_tokens = mock.output_tokens = 0
    heard = client.ask(stream=stream)
    assert (heard.text, heard.usage) == ("one two three four", (3, 2, 4))
    assert (mock.input_tokens, mock.output_tokens) == (3, 4)


@each_vendor
@each_way
def test_the_sdk_reads_reasoning_and_parallel_calls(client, vendor, stream):
    client.mock.says(Say(calls=CALLS, thinking="two sums"))
    heard = client.ask(stream=stream, **({"reasoning": {"summary": "auto"}} if vendor is Responses else {}))
    assert [(name, json.loads(arguments)) for _, name, arguments in heard.calls] == CALLS
    assert heard.stop == {Chat: "tool_calls", Responses: "completed", Messages: "tool_use"}[vendor]
    assert (heard.thinking, heard.usage[2]) == (([], 2) if vendor is Chat else (["two sums"], 4))


@each_vendor
@each_way
def test_the_sdk_reads_refusals_and_filtered_replies(client, vendor, stream):
    client.mock.says(Say(refusal="I will not."), Say("So", finish="content_filter"))
    assert client.ask(stream=stream).refusal == "I will not."
    assert client.ask(stream=stream).stop == ("refusal" if vendor is Messages else "content_filter")


@each_vendor
@each_way
def test_a_reply_is_cut_at_the_cap_or_within_a_call(client, vendor, stream):
    client.mock.says(" ".join("a" * 20), Say(calls=CALLS, finish="length"))
    capped, cut = client.ask(stream=stream, cap=16), client.ask(stream=stream)
    stop = {Chat: "length", Responses: "max_output_tokens", Messages: "max_tokens"}[vendor]
    assert (capped.text, capped.stop, cut.stop) == (" ".join("a" * 16), stop, stop)
    assert [arguments == json.dumps(CALLS[i][1]) for i, (_, _, arguments) in enumerate(cut.calls)] == [
        True,
        False,
    ]


@each_vendor
@each_way
def test_a_tool_round_trip_with_reasoning_echoed_is_accepted(client, vendor, stream):
    tools = [tool(vendor)]
    assert client.ask(tool_turn(client, stream, tools=tools), stream=stream, tools=tools).text == "3 and 7"


@pytest.mark.parametrize("vendor", [Responses])
def test_the_sdk_accumulates_a_responses_stream(client):
    client.mock.says(Say("Adding them.", CALLS, thinking="two sums"))
    with client.sdk.responses.stream(model=client.mock.name, input="hi") as events:
        kinds = [item.type for item in events.get_final_response().output]
    assert kinds == ["reasoning", "message", "function_call", "function_call"]


@each_vendor
def test_a_stream_can_end_early_and_cleanly(client, vendor):
    client.mock.says(Say("one two", ended=False))
    request, api = {"messages": [HI], "max_tokens": 20}, client.sdk
    if vendor is Responses:
        request, api = {"input": "hi"}, api.responses
    else:
        api = api.messages if vendor is Messages else api.chat.completions
    seen = json.dumps(
        [event.to_dict() for event in api.create(model=client.mock.name, stream=True, **request)]
    )
    assert " two" in seen
    assert not any(ending in seen for ending in ('"stop"', "response.completed", "message_delta"))


@each_vendor
def test_only_the_right_key_gets_in(client):
    client.mock.key = "key"
    assert client.ask().text == "fine"
    client.mock.key = "another"
    client.rejected("key", status=401)


def rules():
    """(vendor, part of the reason, request fields)"""
    for v in (Chat, Responses, Messages):
        yield v, "colour", {"colour": "red"}
        yield v, "model", {"model": None}
        yield v, "pattern", {"tools": [tool(v, name="files.read")]}
        yield v, "root", {"tools": [tool(v, INT, strict=False)]}
        yield v, "top level", {"tools": [tool(v, shape() | {"anyOf": [shape()]}, strict=False)]}
        yield v, "JSON Schema type", {"tools": [tool(v, shape(a={"type": "int"}), strict=False)]}
        yield v, "role", {"history": [HI, {"role": "robot", "content": "beep"}]}
        yield v, "c1", {"history": [HI, call(v), HI]}
        yield v, "c1", {"history": [HI, call(v)]}
        yield v, "tool", {"history": [HI, BOT, result(v)]}
        yield v, "tool_choice", {"tools": [tool(v)], "tool_choice": "any"}
    for v in (Chat, Responses):
        effort = "reasoning_effort" if v is Chat else "reasoning"
        none, low = ("none", "low") if v is Chat else ({"effort": "none"}, {"effort": "low"})
        chosen = {"function": {"name": "sub"}} if v is Chat else {"name": "sub"}
        yield v, "too long", {"tools": [tool(v, name="a" * 65)]}
        yield v, "too long", {"history": [HI, call(v, "c" * 65), result(v, "c" * 65)]}
        yield v, "empty", {"history": [HI, call(v, ""), result(v, "")]}
        yield v, "pattern", {"history": [HI, call(v, name="a b"), result(v)]}
        yield v, "must be a string", {"history": [HI, call(v, arguments={"a": 1}), result(v)]}
        yield v, "Missing", {"tools": [tool(Responses if v is Chat else Chat)]}
        yield v, "not found", {"tools": [tool(v)], "tool_choice": {"type": "function"} | chosen}
        yield v, "'tools'", {"tool_choice": "required"}
        yield v, "'temperature'", {"model": "gpt-5.5", "temperature": 0.2}
        yield v, "'top_p'", {"model": "gpt-5.4", "top_p": 0.5, effort: low}
        yield v, "0 to 2", {"model": "gpt-4o", "temperature": 3}
        yield v, "'none'", {"model": "gpt-6-astra", effort: none}
        yield v, "effort", {"model": "gpt-4o", effort: low}
        yield v, "integer", {"cap": 0 if v is Chat else 15}
    for reason, fields in [
        ("empty array", {"history": []}),
        ("expected a string", {"history": [HI, BOT | {"content": None}, HI]}),
        ("tool_calls': empty", {"history": [HI, BOT | {"tool_calls": []}, HI]}),
        ("name", {"history": [HI | {"name": "Ada L"}]}),
        ("'max_tokens'", {"model": "o3", "max_tokens": 9, "cap": None}),
        ("together", {"max_tokens": 9}),
        ("presence_penalty", {"model": "o3", "presence_penalty": 1}),
        ("/v1/responses", {"model": "gpt-5.6-sol", "tools": [tool(Chat)]}),
        ("v1/responses", {"model": "gpt-5.5-pro", "status": 404}),
        ("'stop'", {"model": "gpt-6-luna", "stop": "x"}),
        ("at most 4", {"stop": list("abcde")}),
        ("128", {"tools": [tool(Chat, name=f"t{n}") for n in range(129)]}),
        ("parallel_tool_calls", {"parallel_tool_calls": False}),
        ("stream_options", {"stream_options": {"include_usage": True}}),
        ("word 'json'", {"response_format": {"type": "json_object"}}),
    ]:
        yield Chat, reason, fields
    for reason, fields in [
        ("'input'", {"history": []}),
        ("include_usage", {"stream_options": {"include_usage": True}}),
        ("'text'", {"history": [user(text("hi"))]}),
        ("'input_text'", {"history": [HI, BOT | {"content": [{"type": "input_text", "text": "a"}]}, HI]}),
        ("tool_calls", {"history": [HI, BOT | {"tool_calls": []}]}),
        ("begin 'fc'", {"history": [HI, call(Responses) | {"id": "call_1"}, result(Responses)]}),
        ("Duplicate", {"history": [HI, BOT | {"id": "msg_1"}, BOT | {"id": "msg_1"}]}),
        ("`store`", {"history": [{"type": "item_reference", "id": "msg_1"}], "status": 404}),
        ("Previous response", {"previous_response_id": "resp_1"}),
    ]:
        yield Responses, reason, fields
    v, haiku = Messages, {"model": "claude-haiku-4-5"}
    budget = {"thinking": {"type": "enabled", "budget_tokens": 1024}, "cap": 2000}
    forced = {"tools": [tool(v)], "tool_choice": {"type": "any"}}
    for reason, fields in [
        ("header is required", {"headers": {"anthropic-version": anthropic.omit}}),
        ("not valid", {"headers": {"anthropic-version": "2025-01-01"}}),
        ("max_tokens: Field required", {"max_tokens": None}),
        ("API version", haiku | {"temperature": 0.5}),
        ("this model", OLD | {"top_k": 5}),
        ("set to 1", OLD | haiku | budget | {"temperature": 0.5}),
        ("at least one", {"history": []}),
        ("first message", {"history": [BOT, HI]}),
        ("top-level", {"history": [{"role": "system", "content": "Be brief."}, HI]}),
        ("prefill", {"history": [HI, BOT]}),
        ("non-empty content", {"history": [HI, BOT | {"content": []}, HI]}),
        ("must be non-empty", {"history": [user(text(""))]}),
        ("must be non-empty", {"system": [text("")]}),
        ("non-whitespace", {"history": [user(text(" \n"))]}),
        ("non-whitespace", {"stop_sequences": ["\n"]}),
        ("before any other", {"history": [HI, call(v), HI, result(v)]}),
        ("pattern", {"history": [HI, call(v, "add:0"), result(v, "add:0")]}),
        ("ids must be unique", {"history": [HI, call(v), result(v), call(v), result(v)]}),
        ("an object", {"history": [HI, call(v, arguments="{}"), result(v)]}),
        ("is_error", {"history": [HI, call(v), result(v, content="", is_error=True)]}),
        ("cache_control", {"history": [user(*[text("a") | CACHE] * 5)]}),
        ("names must be unique", {"tools": [tool(v)] * 2}),
        ("pattern", {"tools": [tool(v, shape(**{"a b": INT}))]}),
        ("tool_choice", forced),
        ("forces", haiku | budget | forced),
        ("enabled is not", budget),
        ("less than", haiku | budget | {"cap": 1024}),
        ("disabled is not", {"thinking": {"type": "disabled"}}),
        ("adaptive is not", haiku | {"thinking": {"type": "adaptive"}}),
        ("block_binding", {"thinking": {"type": "adaptive", "block_binding": {}}}),
        ("effort", {"output_config": {"effort": "none"}}),
        ("strict tools", {"tools": [tool(v, name=f"t{n}") for n in range(21)]}),
    ]:
        yield v, reason, fields


def schemas():
    """(vendor, part of the reason, a schema that is illegal when strict)"""
    defined = {"$defs": {"A": INT}}
    for v in (Chat, Responses, Messages):
        yield v, "additionalProperties", shape(a={"type": "object"})
        yield v, "oneOf", shape(a={"oneOf": [INT]})
        yield v, "uniqueItems", shape(a={"type": "array", "items": INT, "uniqueItems": True})
        yield v, "patternProperties", shape() | {"patternProperties": {}}
        yield v, "'type' key", shape(a={"type": "array", "items": {}})
        yield v, "format", shape(a={"type": "string", "format": "path"})
        yield v, "not defined", shape(a={"$ref": "#/$defs/B"}) | defined
    for v in (Chat, Responses):
        yield v, "'required'", shape(a=INT) | {"required": []}
        yield v, "default", shape(a=INT | {"default": 1})
        yield v, "missing items", shape(a={"type": "array"})
        yield v, "$ref", shape(a={"$ref": "#/$defs/A", "description": "A."}) | defined
        yield v, "lookaround", shape(a={"type": "string", "pattern": "(?!a)"})
        yield v, "10 levels", nested(11)
        yield v, "5000", shape(**{f"p{n}": INT for n in range(5001)})
        yield v, "1000", shape(a=INT | {"enum": list(range(1001))})
    yield Messages, "recursive", shape(a={"$ref": "#/$defs/A"}) | {"$defs": {"A": shape(a={"$ref": "#"})}}
    yield Messages, "minItems", shape(a={"type": "array", "items": INT, "minItems": 2})
    yield Messages, "minimum", shape(a=INT | {"minimum": 0})
    yield Messages, "x-order", shape(a=INT | {"x-order": 1})
    yield Messages, "optional", shape(**{f"p{n}": INT for n in range(25)}) | {"required": []}
    yield Messages, "union", shape(**{f"p{n}": {"type": ["integer", "null"]} for n in range(17)})


@pytest.mark.parametrize(("vendor", "reason", "fields"), list(rules()))
def test_an_illegal_request_gets_the_vendors_error(client, reason, fields):
    client.rejected(reason, **fields)


@pytest.mark.parametrize(("vendor", "reason", "schema"), list(schemas()))
def test_a_strict_schema_keeps_to_the_vendors_subset(client, vendor, reason, schema):
    client.rejected(reason, tools=[tool(vendor, schema)])
    client.rejected(reason, **output(vendor, schema))


@pytest.mark.parametrize(
    ("vendor", "fields"),
    [
        (Chat, {"history": [BOT, HI, HI, {"role": "system", "content": ""}, BOT], "temperature": 0}),
        (Chat, {"model": "gpt-6-luna", "reasoning_effort": "none", "tools": [tool(Chat)], "top_p": 0.5}),
        (Chat, output(Chat, nested(10))),
        (Responses, output(Responses, shape(default={"anyOf": [{"$ref": "#"}, {"type": "null"}]}))),
        (Responses, {"tools": [tool(Responses, shape(a=INT | {"default": 1}), strict=False)]}),
        (Messages, {"history": [HI, HI, call(Messages), result(Messages), HI]}),
        (Messages, OLD | {"model": "claude-haiku-4-5", "history": [HI, BOT], "temperature": 0}),
        (Messages, {"model": "claude-haiku-5-5", "tools": [tool(Messages)], "tool_choice": {"type": "any"}}),
        (Messages, output(Messages, shape(minimum=INT | {"default": 1}) | {"required": []})),
    ],
)
def test_what_the_vendor_allows_is_accepted(client, fields):
    assert client.ask(**fields).text == "fine"


@pytest.mark.parametrize("vendor", [Responses])
def test_responses_takes_reasoning_back_only_whole_and_for_its_model(client):
    _, reasoning, *rest = history = tool_turn(client)
    client.rejected("could not be verified", history, model="gpt-5.5")
    client.rejected("could not be verified", [HI, reasoning | {"encrypted_content": "gAAAA"}, *rest])
    client.rejected("`store`", [HI, reasoning | {"encrypted_content": None}, *rest], status=404)
    client.rejected("required 'reasoning' item", [HI, *rest])
    client.rejected("required following item", [HI, reasoning, HI])


@pytest.mark.parametrize("vendor", [Responses])
def test_responses_finds_what_it_was_told_to_store(client):
    _, reasoning, *rest = tool_turn(client, store=True)
    assert client.ask([HI, {"type": "item_reference", "id": reasoning["id"]}, *rest]).text == "3 and 7"


@pytest.mark.parametrize("vendor", [Messages])
def test_thinking_is_bound_to_all_that_came_before_it(client):
    history = tool_turn(client)
    edited = [user(text("bye")), *history[1:]]
    client.rejected("different conversation", edited)
    client.rejected("different conversation", history, system="Be brief.")
    client.rejected("different conversation", history, tools=[tool(Messages)])
    client.rejected("different model", history, model="claude-opus-5-6")
    assert client.ask([user(text(HI["content"]) | CACHE), *history[1:]]).text
    thinking = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    beta = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
    assert client.ask(edited, thinking=thinking, headers=beta).text


@pytest.mark.parametrize("vendor", [Messages])
def test_a_tool_turn_keeps_its_thinking_until_it_is_over_or_edited(client):
    _, turn, *results = tool_turn(client)
    thought, *rest = turn["content"]
    changed = turn | {"content": [thought | {"thinking": "one sum"}, *rest]}
    client.rejected("cannot be modified", [HI, changed, *results])
    dropped = [HI, turn | {"content": rest}, *results]
    client.rejected("must start with", dropped)
    assert client.ask([*dropped, BOT, HI]).text
    assert client.ask(dropped, system="Be brief.").text


@pytest.mark.parametrize("vendor", [Messages])
def test_only_a_paused_turn_may_come_last(client):
    client.mock.says(*[Say("Looking.", thinking="hm", finish="pause_turn")] * 2, "Found.")
    history = [HI]
    for _ in range(3):
        history += client.ask(history).echo
    client.rejected("prefill", history)
