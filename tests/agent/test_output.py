"""Reading an agent's answer, as text or as a type, out of a model's reply."""

import json
import uuid
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from coterie import Agent
from tests.agent.scripted import Verdict, run_scripted
from tests.support.journals import notes

pytestmark = pytest.mark.usefixtures("every_api")


@pytest.mark.parametrize(
    "reply",
    [
        '```json\n{"ship": true}\n```',
        'Here you are: {"ship": true}. Anything else?',
        'Given [1] and {braces}, I say {"ship": true}',
        '{"ship": false} or not?</think>So: {"ship": true}',
    ],
)
async def test_json_is_dug_out_of_a_reply_and_that_is_noted(reply):
    result = await run_scripted(Agent("a", output=Verdict), reply)
    assert result.output == Verdict(ship=True)
    assert [kind for kind, _ in notes()] == ["fallback"]


@pytest.mark.parametrize("reply", ["<think>A or B?</think> C", '"C"', '{"value": "C"}', "```\nC\n```"])
async def test_a_choice_is_read_without_the_reasoning(reply):
    result = await run_scripted(Agent("a", output=Literal["A", "B", "C"]), reply)
    assert result.output == "C"


async def test_a_citation_is_not_taken_for_a_list():
    result = await run_scripted(Agent("a", output=list[int]), "Not in source [1].", "```json\n[7]\n```")
    assert result.output == [7]


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("I would ship it.", "not JSON"),
        ('{"ship": "perhaps"}', "ship: Input should be a valid boolean"),
        ('{"ship": true} or {"ship": false}', "several different answers"),
        ('{"old": {"ship": true}, "ship": fals', "not JSON"),
        ("[" * 100_000, "not JSON"),
    ],
    ids=range(5),
)
async def test_invalid_typed_output_is_asked_for_again_with_the_reason(reply, reason):
    output, requests = await run_scripted(Agent("a", output=Verdict), reply, {"ship": False})
    assert output == Verdict(ship=False)
    assert reason in requests[1].messages[-1].text


@pytest.mark.parametrize(
    ("output_type", "reply", "value"),
    [
        (int, {"value": 0}, 0),
        (bool, "false", False),
        (list[Verdict], {"value": [{"ship": True}]}, [Verdict(ship=True)]),
        (dict[str, int], {"value": {"a": 1}}, {"a": 1}),
        (int | None, {"value": None}, None),
    ],
)
async def test_any_type_can_be_an_output_behind_an_object_schema(output_type, reply, value):
    output, [request] = await run_scripted(Agent("a", output=output_type), reply)
    assert output == value
    assert type(output) is type(value)
    assert request.output["required"] == ["value"]


async def test_the_schema_is_described_where_the_user_puts_it():
    _, [usual] = await run_scripted(Agent("a", output=Verdict), {"ship": True})
    _, _, schema = usual.system.partition("\n")
    assert list(json.loads(schema)["properties"]) == ["ship", "title"]

    _, [placed] = await run_scripted(
        Agent("a", output=Verdict, prompt="{task} Form: {schema}"), {"ship": True}
    )
    assert placed.system == ""
    assert placed.messages[0].text == "Go. Form: " + schema


async def test_typed_examples_are_shown_as_the_json_that_is_wanted():
    _, [request] = await run_scripted(Agent("a", output=Literal["x", "y"], examples=[("one", "x")]), "y")
    assert request.messages[1].text == '{"value":"x"}'


async def test_an_output_with_a_fresh_default_replays_as_it_was():
    class Ticket(BaseModel):
        title: str
        id: uuid.UUID = Field(default_factory=uuid.uuid4)

    agent = Agent("a", output=Ticket)
    first, _ = await run_scripted(agent, {"title": "x"}, id="r")
    result = await run_scripted(agent, id="r")
    assert result.output == first
