"""Each call that a model makes is read once, however a server streams it, and goes back in a legal form."""

import json
import re

import pytest

from coterie import Agent, run
from coterie._types.messages import Message, ToolCall, ToolResult
from tests.providers.formats.streams import (
    as_bytes,
    block,
    block_piece,
    chat,
    item,
    item_done,
    item_piece,
    messages,
    piece,
    read_reply,
    responses,
    wire_for,
)
from tests.providers.samples import add
from tests.support.model_server import Raw, Say, delta, events

ONE = '{"n": 1}'
TWO = '{"n": 2}'
HEAD = {"name": "pay", "id": "c", "index": 0}
THINKING = {
    "type": "content_block_start",
    "index": 0,
    "content_block": {"type": "thinking", "thinking": "Hm"},
}
WHOLE_MESSAGE = {"tool_calls": [{"id": "c", "function": {"name": "pay", "arguments": ONE}}]}


def each_form(**forms):
    return pytest.mark.parametrize("stream", forms.values(), ids=forms)


def api_of(stream):
    return {None: "openai-chat", "message_stop": "anthropic"}.get(stream[-1].get("type"), "openai-responses")


async def message_in(stream):
    return (await read_reply(api_of(stream), [as_bytes(stream)])).message


async def calls_in(stream):
    return [(call.name, call.arguments) for call in (await message_in(stream)).calls]


@each_form(
    ordinary=chat(piece(**HEAD), piece('{"n"', index=0), piece(": 1}", index=0)),
    repeated=chat(piece(ONE, **HEAD), piece(ONE, **HEAD)),
    repeated_with_other_spacing=chat(piece(ONE, **HEAD), piece('{"n":1}', **HEAD)),
    repeated_at_another_index=chat(piece(ONE, **HEAD), piece(ONE, "pay", "c", 1)),
    repeated_without_an_index=chat(piece(ONE, "pay", "c"), piece(ONE, "pay", "c")),
    repeated_without_its_id=chat(piece(ONE, **HEAD), piece(ONE, "pay", index=0)),
    repeated_after_its_pieces=chat(piece('{"n"', **HEAD), piece(": 1}", index=0), piece(ONE, index=0)),
    repeated_as_a_message=chat(piece(ONE, **HEAD), {"choices": [{"message": WHOLE_MESSAGE}]}),
    repeated_in_the_old_field=chat(
        delta(function_call={"name": "pay", "arguments": ONE}), piece(ONE, **HEAD)
    ),
    only_in_the_old_field=chat(delta(function_call={"name": "pay"}), delta(function_call={"arguments": ONE})),
    closed_by_its_name=chat(piece(ONE, **HEAD), piece(**HEAD)),
    closed_by_an_empty_entry=chat(piece(ONE, **HEAD), piece(index=1)),
    empty_first=chat(piece("{}", **HEAD), piece(ONE, **HEAD)),
    empty_first_then_pieces=chat(piece("{}", **HEAD), piece('{"n"', index=0), piece(": 1}", index=0)),
    empty_last=chat(piece(ONE, **HEAD), piece("{}", index=0)),
    cumulative=chat(piece("{", **HEAD), piece('{"n"', index=0), piece(ONE, index=0)),
    cumulative_with_names=chat(piece("{}", **HEAD), piece('{"n"', **HEAD), piece(ONE, **HEAD)),
    no_index=chat(piece(name="pay", id="c"), piece('{"n"'), piece(": 1}")),
    index_only_at_first=chat(piece(**HEAD), piece(ONE)),
    no_index_or_id=chat(piece('{"n"', "pay"), piece(": 1}", "pay")),
    a_new_index_for_each_piece=chat(piece(**HEAD), piece('{"n"', index=1), piece(": 1}", index=2)),
    a_new_id_for_each_piece=chat(piece('{"n"', **HEAD), piece(": 1}", "pay", "d", 0)),
    an_id_only_at_first=chat(piece("", "pay", "c"), piece('{"n"', "pay"), piece(": 1}", "pay")),
    repeated_with_an_id_only_at_first=chat(piece(ONE, "pay", "c"), piece(ONE, "pay")),
    announced_under_another_id=chat(
        piece(**HEAD), piece('{"n"', "pay", "d", 0), piece(": 1}", "pay", "e", 0)
    ),
    cumulative_with_new_ids=chat(piece("{", **HEAD), piece('{"n"', "pay", "d", 0), piece(ONE, "pay", "e", 0)),
    closed_under_a_new_id=chat(piece('{"n"', **HEAD), piece(": 1}", "pay", "d", 0), piece("", "pay", "e", 0)),
    closed_by_a_new_id_alone=chat(piece(ONE, **HEAD), piece(id="d", index=0)),
    empty_first_then_no_id=chat(piece("{}", "pay", "c"), piece(ONE, "pay")),
    empty_first_with_no_marks=chat(piece("{}", "pay"), piece(ONE, "pay")),
    empty_first_then_a_new_id=chat(piece("{}", **HEAD), piece(ONE, "pay", "d", 0)),
    empty_first_then_a_new_id_alone=chat(piece("{}", "pay", "c"), piece(ONE, id="d")),
    name_in_pieces=chat(piece(name="pa", id="c", index=0), piece(name="y", index=0), piece(ONE, index=0)),
    name_last=chat(piece(ONE, id="c", index=0), piece(name="pay", index=0)),
    block_repeated=messages(block(0), block_piece(0, ONE), block(0), block_piece(0, ONE)),
    block_repeated_at_another_index=messages(block(0, input={"n": 1}), block(1), block_piece(1, ONE)),
    block_with_input_and_pieces=messages(block(0, input={"n": 1}), block_piece(0, ONE)),
    block_empty_first=messages(block(0), block_piece(0, "{}"), block_piece(0, ONE)),
    block_cumulative=messages(block(0), block_piece(0, '{"n"'), block_piece(0, ONE)),
    item_repeated=responses(item_done(0, item(ONE)), item_done(0, item(ONE)), listed=[item(ONE)]),
    item_listed_with_a_new_id=responses(item_done(0, item(ONE)), listed=[item(ONE, id="d")]),
    item_listed_twice=responses(listed=[item(ONE), item(ONE)]),
    item_empty_first=responses(item_done(0, item("{}")), item_done(0, item(ONE))),
    item_empty_until_listed=responses(item_done(0, item("{}")), listed=[item(ONE)]),
    item_only_in_pieces=responses(item_piece(0, '{"n"'), item_piece(0, ONE), item_done(0, item(""))),
    item_doubled_within=responses(item_done(0, item(ONE + ONE))),
)
async def test_one_call_is_read_once(stream):
    assert await calls_in(stream) == [("pay", ONE)]


@each_form(
    one_id=chat(piece(ONE, **HEAD), piece(TWO, "pay", "c", 1)),
    one_id_and_index=chat(piece(ONE, **HEAD), piece(**HEAD), piece(TWO, index=0)),
    one_index=chat(piece(ONE, **HEAD), piece(TWO, "pay", "d", 0)),
    no_marks=chat(piece(ONE, "pay"), piece(TWO, "pay")),
    each_announced_under_another_id=chat(
        piece(**HEAD), piece(ONE, "pay", "d", 0), piece("", "pay", "e", 0), piece(TWO, "pay", "f", 0)
    ),
    both_repeated=chat(*[piece(ONE, **HEAD), piece(TWO, "pay", "d", 0)] * 2),
    interleaved=chat(piece(**HEAD), piece("", "pay", "d", 1), piece(ONE, index=0), piece(TWO, index=1)),
    interleaved_by_id=chat(
        piece("", "pay", "c"), piece("", "pay", "d"), piece(ONE, id="c"), piece(TWO, id="d")
    ),
    names_after_ids=chat(piece(ONE, **HEAD), piece(id="d", index=1), piece(TWO, "pay", index=1)),
    blocks_with_one_id=messages(THINKING, block(1), block_piece(1, ONE), block(2), block_piece(2, TWO)),
    blocks_with_one_index=messages(block(0), block_piece(0, ONE), block(0, "d"), block_piece(0, TWO)),
    items_with_one_id=responses(item_done(0, item(ONE)), item_done(1, item(TWO))),
    items_of_which_one_is_streamed=responses(item_done(0, item(ONE)), listed=[item(ONE), item(TWO)]),
)
async def test_calls_that_differ_in_their_arguments_stay_two_and_go_back_with_two_ids(stream):
    message = await message_in(stream)
    assert [call.arguments for call in message.calls] == [ONE, TWO]
    results = Message("user", tuple(ToolResult(call.id, "ok") for call in message.calls))
    body = json.dumps(wire_for(api_of(stream), message, results).request_body())
    assert [body.count(f'"{call.id}"') for call in message.calls] == [2, 2]


@each_form(
    two_ids=chat(piece(ONE, **HEAD), piece(ONE, "pay", "d", 1)),
    two_ids_at_one_index=chat(piece(ONE, **HEAD), piece(ONE, "pay", "d", 0)),
    two_indexes=chat(piece(ONE, "pay", index=0), piece(ONE, "pay", index=1)),
    no_marks=chat(piece(ONE, "pay"), piece(ONE, "pay")),
    blocks=messages(block(0), block_piece(0, ONE), block(1, "d"), block_piece(1, ONE)),
    items=responses(item_done(0, item(ONE)), listed=[item(ONE), item(ONE, "d")]),
)
async def test_a_model_may_make_the_same_call_twice(stream):
    assert await calls_in(stream) == [("pay", ONE)] * 2


async def test_a_call_with_no_arguments_is_kept_beside_others_with_its_id():
    stream = chat(piece("{}", **HEAD), piece(ONE, "pay", "c", 1), piece("", "look_up", "c", 1))
    assert await calls_in(stream) == [("pay", "{}"), ("pay", ONE), ("look_up", "{}")]


@each_form(
    two_indexes=chat(piece("{}", **HEAD), piece(ONE, "pay", "d", 1)),
    two_ids_and_no_index=chat(piece("{}", "pay", "c"), piece(ONE, "pay", "d")),
)
async def test_a_call_with_no_arguments_is_kept_if_it_is_marked_as_its_own(stream):
    assert await calls_in(stream) == [("pay", "{}"), ("pay", ONE)]


@pytest.mark.parametrize(("first", "count"), [("", 1), ("{}", 2)])
async def test_calls_with_no_arguments_at_one_index_are_counted_by_their_objects(first, count):
    assert await calls_in(chat(piece(first, **HEAD), piece("{}", "pay", "d", 0))) == [("pay", "{}")] * count


async def test_an_inner_object_that_comes_under_a_new_id_is_not_a_call():
    stream = chat(piece('{"n": ', **HEAD), piece(TWO, "pay", "d", 0), piece("}", "pay", "e", 0))
    assert await calls_in(stream) == [("pay", '{"n": {"n": 2}}')]


async def test_arguments_that_can_be_read_in_two_ways_are_left_for_the_model_to_mend():
    assert await calls_in(chat(piece(ONE, **HEAD), piece(TWO, index=0))) == [("pay", ONE + TWO)]


async def test_a_piece_that_only_looks_like_all_before_it_is_added():
    stream = chat(piece('{"n": ', **HEAD), piece(ONE, **HEAD), piece("}", **HEAD))
    assert await calls_in(stream) == [("pay", '{"n": {"n": 1}}')]


async def test_a_tool_does_not_run_with_its_defaults_because_empty_arguments_came_first(server):
    paid = []

    def pay(n: int = 100):
        paid.append(n)

    server.says(Raw(events(*chat(piece("{}", **HEAD), piece(ONE, **HEAD), piece(ONE, **HEAD)))), "Paid.")
    await run(Agent("a", tools=[pay]), "Go.", model=server.model())
    assert paid == [1]


async def test_cumulative_pieces_do_not_count_as_a_reply_that_passes_its_cap(server):
    arguments = json.dumps({"text": "word " * 20})
    pieces = [piece(arguments[:end], "note", "c", 0) for end in [*range(5, 110, 5), None]]
    server.says(Raw(events(*chat(*pieces))), "Noted.")
    agent = Agent("a", tools=[tool_named("note")], max_tokens=50)
    assert (await run(agent, "Go.", model=server.model(), budget="9000 tokens")).output == "Noted."


def tool_named(name):
    def function(text: str) -> str:
        return text

    function.__name__ = name
    return function


INVENTED = ["functions.look up", "add<|channel|>commentary", "查找", "x" * 200, "add\n", " "]


async def test_an_invented_tool_gets_an_error_and_goes_back_under_a_legal_name(vendor):
    vendor.says(Say(calls=[(name, {"a": 1}) for name in [*INVENTED, "add"]], thinking="Hm."), "Sorry.")
    assert (await run(Agent("a", tools=[add]), "Go.", model=vendor.model())).output == "Sorry."
    sent = json.dumps(vendor.requests[1].get("messages") or vendor.requests[1]["input"])
    names = re.findall(r'"name": "(.*?)"', sent)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
    assert [name == "add" for name in names] == [False] * len(INVENTED) + [True]
    assert "There is no tool called 'functions.look up'" in sent


async def test_an_invented_name_in_another_models_history_is_made_legal(vendor):
    history = [
        Message("user", ("Go.",)),
        Message("assistant", (ToolCall("1", "functions.look up", "{}"), ToolCall("2", "", "{}"))),
        Message("user", (ToolResult("1", "No.", error=True), ToolResult("2", "No.", error=True))),
    ]
    await run(Agent("a", tools=[add]), "Next.", model=vendor.says("ok").model(), history=history)
    assert '"functions_look_up"' in json.dumps(vendor.requests[0])


@pytest.mark.parametrize("api", ["openai-chat", "openai-responses", "anthropic"])
def test_arguments_with_a_raw_line_break_go_back_whole(api):
    call = Message("assistant", (ToolCall("c", "pay", '{"note": "one\ntwo"}'),))
    body = wire_for(api, call, Message("user", (ToolResult("c", "ok"),))).request_body()
    assert re.search(r"one\\+ntwo", json.dumps(body))
