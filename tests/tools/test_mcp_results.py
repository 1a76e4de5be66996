"""What a model is shown of an MCP tool's result."""

import base64
import json
import random
import sys

import pytest

from coterie import MCP, Agent, run
from coterie._tools.mcp_results import as_text, is_error, read_result
from coterie.testing import ScriptedModel, call
from tests.conftest import ROOT
from tests.support.documents import pdf, picture, saved

ROWS = {"rows": [1, 2], "more": False}
LONG = "word " * 50
IMAGE = {"type": "image", "mimeType": "image/png", "data": "QUJD" * 60}
IMAGE_NOTE = "[image left out: it is not text]"


def result_of(*blocks, **fields):
    return {"content": [{"type": "text", "text": b} if isinstance(b, str) else b for b in blocks], **fields}


def file_block(media_type, data):
    resource = {"uri": "file:///a", "mimeType": media_type, "blob": base64.b64encode(data).decode()}
    return {"type": "resource", "resource": resource}


@pytest.mark.parametrize(
    ("blocks", "structured", "shown"),
    [
        (["3 rows"], ROWS, '3 rows\n{"rows":[1,2],"more":false}'),
        (["[1, 2]"], ROWS, '[1, 2]\n{"rows":[1,2],"more":false}'),
        (["5"], {"celsius": 5}, '5\n{"celsius":5}'),
        (["15 found"], {"result": 5}, '15 found\n{"result":5}'),
        (["Rome"], {"from": "Rome", "to": "Oslo"}, 'Rome\n{"from":"Rome","to":"Oslo"}'),
        (["1", "2", "3"], {"result": [[1, 2], [3]]}, '1\n2\n3\n{"result":[[1,2],[3]]}'),
        ([LONG], {"text": LONG, "page": 2}, LONG + '\n{"text":"[as above]","page":2}'),
        ([IMAGE], {"png": IMAGE["data"], "width": 9}, IMAGE_NOTE + '\n{"png":"[as above]","width":9}'),
    ],
)
def test_structured_content_that_says_more_follows_the_text(blocks, structured, shown):
    assert read_result(result_of(*blocks, structuredContent=structured)) == shown


@pytest.mark.parametrize(
    ("blocks", "structured"),
    [
        (["Plain."], None),
        (["Done."], {}),
        ([json.dumps(ROWS, indent=2, sort_keys=True)], ROWS),
        (["3 rows", json.dumps(ROWS)], ROWS),
        ([f"Rows:\n```json\n{json.dumps(ROWS)}\n```"], ROWS),
        (["5"], {"result": 5}),
        (["5"], {"result": "5"}),
        (['"2026-01-02"'], {"result": "2026-01-02"}),
        (["a", '{"b": 1}'], {"result": ["a", {"b": 1}]}),
        (["a file's text"], {"content": "a file's text"}),
        ([IMAGE], {"content": [IMAGE]}),
    ],
)
def test_structured_content_that_repeats_the_text_is_not_shown_again(blocks, structured):
    assert read_result(result_of(*blocks, structuredContent=structured)) == read_result(result_of(*blocks))


@pytest.mark.parametrize(
    ("block", "shown"),
    [
        ("Plain {text}.", "Plain {text}."),
        (IMAGE, IMAGE_NOTE),
        ({"type": "audio", "data": "QUJD"}, "[audio left out: it is not text]"),
        ({"type": "resource", "resource": {"uri": "file:///a", "text": "In it."}}, "In it."),
        (file_block("text/csv", "é,1".encode()), "é,1"),
        (file_block("application/ld+json", b"{}"), "{}"),
        (file_block("text/plain", b"\xff"), "[file:///a left out: it is not text]"),
        (file_block("application/pdf", b"%PDF"), "[file:///a left out: it is not text]"),
        ({"type": "resource_link", "uri": "db://1"}, "[A link to db://1]"),
        (
            {"type": "resource_link", "uri": "db://1", "name": "Q3", "description": "Sales"},
            "[A link to db://1: Q3: Sales]",
        ),
        ({"type": "text", "text": {"a": 1}}, '{"a":1}'),
        ({"type": "json", "json": [1]}, '{"type":"json","json":[1]}'),
    ],
)
def test_a_block_is_shown_or_is_said_to_be_left_out(block, shown):
    assert read_result(result_of(block)) == shown


@pytest.mark.parametrize(
    ("result", "value"),
    [
        ({}, ""),
        ({"content": None, "isError": None}, ""),
        ({"content": "Bare."}, "Bare."),
        ({"content": {"type": "text", "text": "One."}}, "One."),
        ({"content": [], "structuredContent": ROWS}, ROWS),
        ({"structuredContent": [0]}, [0]),
        ({"toolResult": 5, "_meta": {}}, {"toolResult": 5}),
    ],
)
def test_a_result_without_a_list_of_blocks_is_read(result, value):
    assert read_result(result) == value
    assert not is_error(result)


def test_no_result_raises():
    chance = random.Random(0)
    names = ["type", "text", "resource", "blob", "data", "uri", "mimeType", "name", "result"]
    leaves = [None, True, 1.5, "", "{", "é", "text", "image", "resource", "resource_link", "text/plain", LONG]

    def value(depth):
        shape = chance.choice(["leaf", "list", "object", "object"]) if depth else "leaf"
        if shape == "list":
            return [value(depth - 1) for _ in range(chance.randrange(3))]
        if shape == "object":
            fields = {name: value(depth - 1) for name in chance.sample(names, chance.randrange(5))}
            return {"type": chance.choice(leaves)} | fields
        return chance.choice(leaves)

    for _ in range(2000):
        as_text(read_result({"content": value(3), "structuredContent": value(2)}))


@pytest.mark.parametrize("inputs", [["text"], ["text", "image"]])
async def test_a_servers_picture_is_shown_to_a_model_that_takes_it_and_any_other_is_told(inputs):
    pytest.importorskip("mcp")
    saved("photo.png", picture())
    server = MCP([sys.executable, str(ROOT / "tests" / "mcp_server.py")], allow=["act"], cwd=".")
    model = ScriptedModel(call("act", how="photograph"), "Done.")
    model.inputs = inputs
    done = await run(Agent("a", tools=[server]), "x", model=model)
    [result] = model.requests[1].messages[-1].results
    if "image" in inputs:
        assert ([each.data for each in result.attachments], done.warnings) == ([picture()], [])
    else:
        assert "cannot be shown to you" in result.text
        assert "takes no pictures" in done.warnings[0].text


def test_an_embedded_pdf_is_an_attachment():
    assert read_result(result_of(file_block("application/pdf", pdf("x")))).startswith(
        "[optional attachment: a #"
    )
