"""Valid JSON is found wherever a reply has it, and nothing is taken for an answer that is not one."""

import json
import random
from typing import Any, Literal

import pytest
from pydantic import BaseModel

from coterie import Agent
from coterie._agent.output import TypedOutput
from coterie._agent.reasoning import answer_in
from coterie._agent.written_calls import is_written_call
from tests.agent.scripted import run_scripted
from tests.support.journals import notes

FENCED_CODE = "Run:\n```python\nprint({1: [2]})\n```"


class Note(BaseModel):
    text: str


class Invoice(BaseModel):
    total: int


@pytest.mark.parametrize(
    ("output", "reply", "value"),
    [
        (Note, f"```json\n{json.dumps({'text': FENCED_CODE})}\n```", Note(text=FENCED_CODE)),
        (Note, f"Here: {json.dumps({'text': FENCED_CODE})}", Note(text=FENCED_CODE)),
        (Note, f'```json\n{{"text": "{FENCED_CODE}"}}\n```', Note(text=FENCED_CODE)),
        (Note, '{"text": "one\ntwo\tthree"}', Note(text="one\ntwo\tthree")),
        (Note, '\ufeff{"text": "a"}', Note(text="a")),
        (Note, '```JSON\r\n{"text": "a"}\r\n```', Note(text="a")),
        (Note, '```json{"text": "a"}```', Note(text="a")),
        (Note, '~~~\n{"text": "a"}\n~~~', Note(text="a")),
        (Note, '```json\n{"text": "a"}', Note(text="a")),
        (Note, '```python\nx = 1\n```\nSo: {"text": "a"}', Note(text="a")),
        (Note, 'Unlike {"text": "b"}, mine is:\n```json\n{"text": "a"}\n```', Note(text="a")),
        (Note, 'Sorry :-[ and { too. {"text": "a"}', Note(text="a")),
        (Note, 'The form is {"text": "}" + str}. Mine: {"text": "a"}', Note(text="a")),
        (Note, json.dumps('{"text": "a"}'), Note(text="a")),
        (list[Note], 'I found these: [{"text": "a"}, {"text": "b"}]', [Note(text="a"), Note(text="b")]),
        (list[str], 'As [1] says, they are ["a", "b"].', ["a", "b"]),
        (list[int], "They are:\n[2, 3]\nSee [1].", [2, 3]),
        (list[int], "Answer: [1, 2, 3]", [1, 2, 3]),
        (list[Invoice], "None found: []", []),
        (Invoice, 'Scores lie in [0, 1). {"total": 1}', Invoice(total=1)),
        (Invoice, 'Given\n```json\n{"id": 4}\n```\nI get {"total": 1} in all.', Invoice(total=1)),
        (str | list[str], 'They are ["a"] or so.', 'They are ["a"] or so.'),
        (str | dict, "In Python, {} is empty.", "In Python, {} is empty."),
        (int, "It is:\n```\n7\n```", 7),
        (Literal["1", "2"], "2", "2"),
        (str | Invoice, 'Here it is: {"total": 5}', Invoice(total=5)),
        (str | Invoice, '{"value": "No invoice."}', "No invoice."),
    ],
)
async def test_valid_json_is_found_at_the_first_try(output, reply, value):
    assert (await run_scripted(Agent("a", output=output), reply)).output == value


@pytest.mark.parametrize(
    "reply",
    ["There is no invoice [1].", "Fill in {name}.", "42", 'Use {"debug": true} as the setting.', FENCED_CODE],
)
async def test_plain_text_is_an_answer_where_the_type_allows_text(reply):
    assert (await run_scripted(Agent("a", output=str | Invoice), reply)).output == reply
    assert notes() == []


@pytest.mark.parametrize(
    ("output", "reply", "reason"),
    [
        (str | Invoice, 'Here it is: {"total": "five"}', "valid integer"),
        (str | Invoice, '{"total": 5', "not JSON"),
        (Invoice, 'Not {"total": 4} but\n```json\n{"total": "five"}\n```', "valid integer"),
        (Invoice, '{"total": 5, "total": 6}', "two different values"),
        (Invoice, '{old: {"total": 5}, total: 6}', "not JSON"),
        (Invoice, '{"note": "}", "old": {"total": 5}, "total": ', "not JSON"),
        (Invoice, '{"total": 5} ' + "[] " * 1000 + '{"total": 6}', "not JSON"),
        (list[Invoice], 'Here: [{"total": 5}, {"total": 6}, {"tot', "not JSON"),
        (list[int], "Sources: [1, 2]", "valid array"),
        (list[str], 'Use row["name"] for that.', "valid array"),
        (list[str], "- [ ] Nothing is done yet.", "valid array"),
    ],
    ids=range(11),
)
def test_what_only_resembles_an_answer_is_refused(output, reply, reason):
    with pytest.raises(ValueError, match=reason):
        TypedOutput(output).read(reply)


PIECES = [
    *"{}[]\":,\\`'\n\r\t 1e-.é\x00\ud83d",
    *("```", "```json\n", "null", "true", '"text"', '"value"', '{"text": ', "\\u00", "9" * 5000, "[" * 2000),
    *("<think>", "</think>", "[THINK]", "<|channel|>final", "<answer>", "<tool_call>", "<function=", "price"),
    *('{"name": "price", "arguments": ', "price(", ")", "Action: ", "to=functions."),
]
PROSE = [
    "Here it is:",
    "As [1] says,",
    "Fill in {name}.",
    ":-[",
    "It's 6\" long.",
    "`x`",
    "\n",
    "See [a](b).",
]


def random_json(rng, depth=3):
    kind = rng.randrange(4 if depth else 2)
    if kind == 0:
        return "".join(rng.choices([piece for piece in PIECES if piece != "\ud83d"], k=rng.randrange(6)))[:80]
    if kind == 1:
        return rng.choice([None, True, rng.randrange(10**20), rng.random()])
    if kind == 2:
        return [random_json(rng, depth - 1) for _ in range(rng.randrange(3))]
    return {f"k{number}": random_json(rng, depth - 1) for number in range(rng.randrange(3))}


def test_any_object_is_read_back_from_any_prose_around_it():
    class Holder(BaseModel):
        held: Any

    rng = random.Random(44)
    typed = TypedOutput(Holder)
    for _ in range(1500):
        held = random_json(rng)
        written = json.dumps({"held": held}, indent=rng.choice([None, 2]), ensure_ascii=rng.random() < 0.5)
        if rng.random() < 0.5:
            written = f"\n```json\n{written}\n```\n"
        reply = " ".join([*rng.choices(PROSE, k=rng.randrange(3)), "So:", written, *rng.choices(PROSE, k=2)])
        reply = rng.choice(["", "<think>{}</think>", "Hm.</think>"]) + reply
        assert typed.read(answer_in(reply, lambda tag: False)).value.held == held, reply


def test_no_reply_raises_anything_but_a_reason_to_ask_again():
    rng = random.Random(45)
    readers = [TypedOutput(output) for output in (Note, list[int], str | Invoice, dict[str, Any])]
    outcomes = set()
    for _ in range(1500):
        reply = "".join(rng.choices(PIECES, k=rng.randrange(1, 12)))
        text = answer_in(reply, lambda tag: rng.random() < 0.5)
        assert text in reply
        outcomes.add(is_written_call(text, ["price"]))
        try:
            rng.choice(readers).read(text)
            outcomes.add("read")
        except ValueError:
            outcomes.add("refused")
    assert outcomes == {True, False, "read", "refused"}
