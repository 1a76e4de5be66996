"""What only OpenAI's Responses format does."""

from coterie import Agent, run
from tests.providers.samples import add
from tests.support.journals import recorded
from tests.support.model_server import Raw
from tests.support.vendors import Responses
from tests.support.vendors.strict_server import named


def message_item(text, **fields):
    return {"type": "message", "content": [{"type": "output_text", "text": text}], **fields}


def response(streamed, final_output):
    """Return a stream that finishes each pair of an index and an item, and then lists `final_output`."""
    events = [
        {"type": "response.output_item.done", "output_index": index, "item": item} for index, item in streamed
    ]
    events.append({"type": "response.completed", "response": {"output": final_output}})
    return Raw(named(events))


async def test_responses_items_count_once_and_commentary_is_no_answer():
    aside = message_item("Let me think.", phase="commentary")
    answer = message_item("42", phase="final_answer")
    call = {"type": "function_call", "call_id": "c", "name": "add", "arguments": '{"a": 1}'}
    with Responses() as server:
        script = (
            response([(1, call)], [call]),
            response([], [aside]),
            response([(0, aside), (0, answer)], [aside, answer]),
        )
        done = await run(Agent("a", tools=[add]), "Go.", model=server.says(*script).model())
    assert (done.output, len(recorded("last", "step_ended"))) == ("42", 1)
