"""Streams of each wire format, and a way to read them with no server."""

import json

from coterie._providers.formats import FORMATS
from coterie._providers.formats.wire_format import TargetModel
from coterie._providers.transport.stream import read_events
from coterie._types.messages import Message
from coterie._types.provider import Request, ToolSchema
from coterie._types.vendors import COMPATIBLE
from tests.support.model_server import delta

TOOLS = tuple(ToolSchema(name, "", {"type": "object", "properties": {}}) for name in ("pay", "look_up"))
QUESTION = Message("user", ("Go.",))


class Chunks:
    """Stands for the body of a response that arrives in these pieces."""

    total_bytes = 0

    def __init__(self, chunks):
        self._chunks = filter(None, chunks)

    async def readany(self):
        return next(self._chunks, b"")


def wire_for(api, *messages, on_text=lambda text: None):
    request = Request("a", "", (QUESTION, *messages), TOOLS, max_tokens=1000)
    return FORMATS[api](TargetModel("m", "m", COMPATIBLE), request, on_text)


async def read_reply(api, chunks, on_text=lambda text: None):
    wire = wire_for(api, on_text=on_text)
    wire.request_body()
    return wire.finish(await read_events(Chunks(chunks), wire.read_event, max_bytes=2**20, idle_timeout=600))


def as_bytes(events, line_end="\n"):
    lines = [f"data: {json.dumps(event, ensure_ascii=False)}{line_end}{line_end}" for event in events]
    return "".join(lines).encode(errors="backslashreplace")


def piece(arguments="", name=None, id=None, index=None):
    """Return a Chat delta with one fragment of a tool call."""
    return delta(tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}])


def chat(*events):
    return [*events, delta("tool_calls")]


def block(index, id="c", name="pay", input=None):
    content = {"type": "tool_use", "id": id, "name": name, "input": input or {}}
    return {"type": "content_block_start", "index": index, "content_block": content}


def block_piece(index, text):
    content = {"type": "input_json_delta", "partial_json": text}
    return {"type": "content_block_delta", "index": index, "delta": content}


def messages(*events):
    return [
        *events,
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
        {"type": "message_stop"},
    ]


def item(arguments, id="c", name="pay"):
    return {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}


def item_done(index, item):
    return {"type": "response.output_item.done", "output_index": index, "item": item}


def item_piece(index, text):
    return {"type": "response.function_call_arguments.delta", "output_index": index, "delta": text}


def responses(*events, listed=()):
    return [*events, {"type": "response.completed", "response": {"status": "completed", "output": listed}}]
