"""What chat front ends send, and the fields of a request that are met or refused."""

import json

import pytest
from pydantic import BaseModel

from coterie import Agent
from coterie.testing import ScriptedModel
from tests.server.clients import COMPLETIONS, chat, content_of, in_process
from tests.server.support_desk import data_of
from tests.support.journals import recorded

HISTORY = (
    "\n### Chat History:\n<chat_history>\nUSER: Where is my teapot?\nASSISTANT: In Leeds.\n</chat_history>"
)


class Count(BaseModel):
    units: int


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}


@pytest.mark.parametrize(
    ("task", "reply"),
    [
        ("Generate a concise, 3-5 word title with an emoji.", {"title": "Where is my teapot?"}),
        ("Generate 1-3 broad tags for the themes.", {"tags": []}),
        ("Suggest 3-5 relevant follow-up questions or prompts.", {"follow_ups": []}),
    ],
)
async def test_open_webuis_own_requests_run_no_team(task, reply):
    async with in_process(Agent("a"), model=ScriptedModel()) as client:
        body = chat(f"### Task:\n{task}{HISTORY}", "a")
        assert json.loads(content_of(await client.post(COMPLETIONS, json=body))) == reply
        chunks = list(
            data_of((await client.post(COMPLETIONS, json=body | {"stream": True})).text.splitlines())
        )
        assert json.loads(chunks[1]["choices"][0]["delta"]["content"]) == reply


async def test_any_other_task_with_that_heading_runs_the_team():
    async with in_process(Agent("a"), model=ScriptedModel("Yes.")) as client:
        body = chat(f"### Task:\nRespond to the user query using the provided context.{HISTORY}", "a")
        assert content_of(await client.post(COMPLETIONS, json=body)) == "Yes."


async def test_pictures_and_tool_messages_in_the_history_do_not_stop_a_chat():
    picture = [{"type": "text", "text": "Look."}, {"type": "image_url", "image_url": {"url": "data:,PIXELS"}}]
    messages = [
        {"role": "user", "content": picture},
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": "1", "type": "function", "function": {}}],
        },
        {"role": "tool", "tool_call_id": "1", "content": "It is sunny."},
        {"role": "user", "content": "And now?"},
    ]
    model = ScriptedModel("Yes.")
    async with in_process(Agent("a"), model=model) as client:
        later = await client.post(COMPLETIONS, json={"model": "a", "messages": messages})
        now = await client.post(COMPLETIONS, json={"model": "a", "messages": messages[:1]})
    shown = model.requests[0].messages[0].text
    assert ("which you cannot see: image_url" in shown, "It is sunny." in shown, "PIXELS" in shown) == (
        True,
        True,
        False,
    )
    assert recorded(later.json()["id"])[0].untrusted
    assert now.status_code == 400


@pytest.mark.parametrize(
    ("team", "fields"),
    [
        ("text", {"tool_choice": "required"}),
        ("text", {"tool_choice": {"type": "function", "function": {"name": "f"}}}),
        ("text", {"function_call": {"name": "f"}}),
        ("text", {"logprobs": True}),
        ("text", {"modalities": ["text", "audio"]}),
        ("text", {"response_format": {"type": "json_object"}}),
        ("typed", {"response_format": schema_format({"type": 3})}),
        ("typed", {"response_format": schema_format({"type": "string", "pattern": "a+"})}),
    ],
)
async def test_a_field_that_cannot_be_met_is_refused_before_any_call(team, fields):
    teams = [Agent("text"), Agent("typed", output=Count)]
    async with in_process(teams, model=ScriptedModel()) as client:
        error = (await client.post(COMPLETIONS, json=chat("x", team, **fields))).json()["error"]
    assert error["code"] == "unsupported_parameter"
    assert error["message"].startswith(next(iter(fields)))


async def test_a_typed_answer_is_checked_against_the_format_that_was_asked_for():
    async with in_process(
        Agent("a", output=Count), model=ScriptedModel(lambda request: '{"units": 3}')
    ) as client:
        for wanted in ({"type": "json_object"}, schema_format(Count.model_json_schema())):
            response = await client.post(
                COMPLETIONS, json=chat("x", "a", response_format=wanted, tool_choice="auto")
            )
            assert json.loads(content_of(response)) == {"units": 3}
        other = chat("x", "a", response_format=schema_format({"required": ["name"]}))
        assert (await client.post(COMPLETIONS, json=other)).json()["error"]["code"] == "invalid_output"
        assert "units" not in (await client.post(COMPLETIONS, json=other | {"stream": True})).text


DOUBLING = {f"d{level}": {"allOf": [{"$ref": f"#/$defs/d{level + 1}"}] * 2} for level in range(60)} | {
    "d60": {}
}


@pytest.mark.parametrize(
    ("schema", "problem"),
    [
        ({"$defs": DOUBLING, "$ref": "#/$defs/d0"}, "too long"),
        ({"required": ["units"], "$ref": "#/required"}, "no schema"),
        ({"$ref": "elsewhere.json"}, "no schema"),
    ],
)
async def test_a_schema_that_cannot_be_checked_gets_an_error(schema, problem):
    async with in_process(Agent("a", output=Count), model=ScriptedModel('{"units": 3}')) as client:
        response = await client.post(COMPLETIONS, json=chat("x", "a", response_format=schema_format(schema)))
    assert (problem in response.text, response.headers["x-should-retry"]) == (True, "false")
