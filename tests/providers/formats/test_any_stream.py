"""However a stream is split it gives the same reply, and however it is mangled it raises only our errors."""

import copy
import json
import random
from itertools import pairwise

import pytest

from coterie import ModelError
from coterie._foundation.jsonvalue import encode_json
from coterie._types.messages import Message, ToolResult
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
from tests.support.model_server import delta

TEXT = "    return 'é😀'\n\ndata: [DONE]\n"
ARGUMENTS = ['{"n": {"n": {}}, "s": "{} {\\"n\\": 1}"}', '{"n": [{}, {}, 11, 11], "é": "😀"}']
ODD_VALUES = [None, True, 0, -1, 1.5, 10**30, float("inf"), "", "x", "\ud83d", "{", [], [None], [[]], {}]
ODD_VALUES += [{"type": "error"}, [{"type": "text"}], "tool_use", "function_call", "message", "text"]
ODD_BYTES = [b"\n", b"\r", b"\n\n", b"\x00", b"\xff", b"data:", b"event: error\n", b"[" * 3000, b"9" * 5000]
USAGE = {"prompt_tokens": 5, "input_tokens": 5, "completion_tokens": 2, "output_tokens": 2}


def split(rng, whole):
    count = rng.choice([0, 1, 3, len(whole) // 8, min(len(whole) - 1, 60)])
    cuts = [0, *sorted(rng.sample(range(1, len(whole)), count)), len(whole)]
    return [whole[start:end] for start, end in pairwise(cuts)]


def split_arguments(rng, arguments):
    """Return the pieces of some arguments, in the manner of one server or another."""
    pieces = split(rng, arguments)
    cumulative = ["".join(pieces[: end + 1]) for end in range(len(pieces))]
    return rng.choice([pieces, pieces, cumulative, ["{}", *pieces], [*pieces, arguments]])


def chat_stream(rng):
    events = [delta(reasoning_details=[{"type": "reasoning.text", "text": "Hm"}], reasoning_content="Hm")]
    events += [delta(content=text) for text in split(rng, TEXT)]
    repeated = rng.choice(
        [["index"], ["id"], [], ["index", "id"], ["index", "id", "name"], ["index", "name"]]
    )
    for index, arguments in enumerate(ARGUMENTS):
        head = {"name": "pay", "id": f"c{index}", "index": index}
        events.append(piece(**head))
        marks = {name: head[name] for name in repeated}
        events += [piece(text, **marks) for text in split_arguments(rng, arguments)]
    return [*chat(*events), {"choices": [], "usage": USAGE}]


def anthropic_stream(rng):
    events = [
        {"type": "message_start", "message": {"usage": USAGE}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": "Hm"}},
        {"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": ""}},
    ]
    for text in split(rng, TEXT):
        events.append(
            {"type": "content_block_delta", "index": 1, "delta": {"type": "text_delta", "text": text}}
        )
    for index, arguments in enumerate(ARGUMENTS):
        events.append(block(index + 2, f"c{index}"))
        events += [block_piece(index + 2, text) for text in split_arguments(rng, arguments)]
    return messages(*events)


def responses_stream(rng):
    items = [
        {"type": "reasoning", "encrypted_content": "Hm"},
        {"type": "message", "content": [{"type": "output_text", "text": TEXT}]},
    ]
    events = [{"type": "response.output_text.delta", "delta": text} for text in split(rng, TEXT)]
    events += [item_done(index, each) for index, each in enumerate(items)]
    for index, arguments in enumerate(ARGUMENTS):
        items.append(item(arguments, f"c{index}"))
        events += [item_piece(index + 2, text) for text in split_arguments(rng, arguments)]
        events.append(item_done(index + 2, item(rng.choice([arguments, ""]), f"c{index}")))
    return responses(*events, listed=rng.choice([items, []]))


STREAMS = {"openai-chat": chat_stream, "anthropic": anthropic_stream, "openai-responses": responses_stream}
each_api = pytest.mark.parametrize("api", STREAMS)


@each_api
async def test_any_split_of_the_deltas_and_the_bytes_gives_the_same_reply_with_its_indent(api):
    rng = random.Random(1)
    for _ in range(200):
        start = rng.choice([b"", b"\xef\xbb\xbf", b": waiting\n\n", b"\r\n"])
        body = start + as_bytes(STREAMS[api](rng), line_end=rng.choice(["\n", "\r\n", "\r"]))
        shown = []
        reply = await read_reply(api, split(rng, body), shown.append)
        assert reply.message.text == "".join(shown) == TEXT
        assert [(call.id, call.arguments) for call in reply.message.calls] == [
            ("c0", ARGUMENTS[0]),
            ("c1", ARGUMENTS[1]),
        ]


def places_in(value):
    """Yield each container within a value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


def mangle_events(rng, events):
    events = json.loads(json.dumps(events))
    for _ in range(rng.randint(1, 3)):
        container, key = rng.choice(list(places_in(events)))
        action = rng.random()
        if action < 0.7:
            container[key] = copy.deepcopy(rng.choice(ODD_VALUES))
        elif action < 0.85:
            del container[key]
        else:
            events.insert(rng.randrange(len(events)), rng.choice(events))
    return as_bytes(events)


def mangle_bytes(rng, events):
    body = as_bytes(events)
    start = rng.randrange(len(body))
    return body[:start] + rng.choice(ODD_BYTES) + body[start + rng.choice([0, 1, 20, len(body)]) :]


async def check_mangled(api, rng):
    body = rng.choice([mangle_events, mangle_events, mangle_bytes])(rng, STREAMS[api](rng))
    try:
        message = (await read_reply(api, split(rng, body))).message
    except ModelError as error:
        encode_json(error.message)
        return
    results = Message("user", ("Go on.", *(ToolResult(call.id, "ok") for call in message.calls)))
    encode_json([message.parts, wire_for(api, message, results).request_body()])


@each_api
async def test_a_mangled_stream_is_a_model_error_or_a_reply_that_can_be_stored_and_sent_back(api):
    rng = random.Random(2)
    for _ in range(400):
        await check_mangled(api, rng)
