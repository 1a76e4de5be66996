"""A file reaches its model, or the user hears that it did not, by whichever route it is given."""

from pathlib import Path

import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from pydantic import BaseModel

from coterie import Agent, Attachment, Citation, ConfigError, Files, Pipeline, batch, compare, run, tool
from coterie._documents.task_files import load_for_task, with_files
from coterie.testing import ScriptedModel, call
from tests.support.documents import data_url, pdf, photo, picture, saved, word

PART = {"type": "image_url", "image_url": {"url": data_url(picture())}}


def pictures_in(request):
    results = [result for message in request.messages for result in message.results]
    holders = [*request.messages, *results]
    return [each.data for holder in holders for each in getattr(holder, "attachments", ())]


async def test_a_content_part_is_a_picture_in_a_result_a_value_and_a_cell():
    def look():
        return [{"type": "text", "text": "Here."}, PART]

    model = ScriptedModel(call("look"), "a", "b", "c")
    await run(Agent("a", tools=[look]), "x", model=model)
    await run(Agent("a", "Compare with {logo}."), "x", values={"logo": PART}, model=model)
    await batch(Agent("a"), [{"p": PART}], task="Describe {p}", model=model)
    assert [pictures_in(request) for request in model.requests[1:]] == [[picture()]] * 3


async def test_data_that_only_names_a_file_stays_data():
    model = ScriptedModel("ok")
    await run(Agent("a"), {"event": {"type": "file", "file": {"file_id": "F1"}}}, model=model)
    assert "F1" in model.requests[0].messages[0].text


async def test_a_path_is_refused_in_a_model_and_warned_of_in_a_value_or_a_cell(caplog):
    class Job(BaseModel):
        scan: Path

    path = Path(saved("a.png", picture()))
    model = ScriptedModel(lambda request: "ok")
    with pytest.raises(ConfigError, match="would see only that name"):
        await run(Agent("a"), Job(scan=path), model=model)
    await run(Agent("a", "See {scan}."), "x", values={"scan": path}, model=model)
    assert "{scan} as a name" in caplog.text
    await batch(Agent("a"), [{"p": path}], task="Describe {p}", model=model)
    assert "pass --attach p" in caplog.text


async def test_a_bare_reference_in_instructions_is_refused():
    model = ScriptedModel("ok")
    with pytest.raises(ConfigError, match=r"only the name of photo\.png"):
        await run(Agent("a", f"Compare with {photo()}"), "x", model=model)
    assert not model.requests


async def test_a_result_that_is_cut_keeps_its_picture():
    model = ScriptedModel(call("look"), "ok")
    look = tool(lambda: ["word " * 100, photo()], name="look", max_chars=50)
    await run(Agent("a", tools=[look]), "x", model=model)
    assert pictures_in(model.requests[1]) == [picture()]


async def test_two_attachments_of_one_name_are_told_apart():
    got = []

    def archive(file: Attachment):
        got.append(file)

    both = [photo("scan.png", "red"), photo("scan.png", "blue")]
    model = ScriptedModel(call("archive", file="scan.png"), call("archive", file="scan.png (2)"), "ok")
    await run(Agent("a", tools=[archive]), both, model=model)
    assert got == both
    assert "[Attachment: scan.png (2)]" in model.requests[0].messages[0].text


async def test_the_judge_is_shown_a_rows_picture():
    model = ScriptedModel(lambda request: {"reason": "", "correct": True} if request.output else "Teal.")
    rows = [{"q": "Colour?", "f": photo(), "want": "teal"}]
    result = await compare(Agent("a"), rows, task="{q} {f}", expect="want", score="judge", model=model)
    assert all(arm.score == 1 for arm in result.arms)
    assert all(pictures_in(request) == [picture()] for request in model.requests)


async def test_a_text_file_in_the_task_can_be_cited():
    notes = load_for_task(Path(saved("notes.txt", "Rent is due.\nNo pets.")), "notes.txt")
    task = with_files("Pets?", [notes, Attachment(pdf("No pets."), name="lease.pdf")])
    model = ScriptedModel({"file": "notes.txt", "quote": "No pets."})
    assert (await run(Agent("a", output=Citation), task, model=model)).output.lines == (2, 2)


async def test_a_later_turn_can_cite_what_an_earlier_one_read():
    saved("docs/a.md", "No pets.")
    team = Pipeline(Agent("r", tools=[Files("docs")]), Agent("w", output=Citation))
    cited = {"file": "a.md", "quote": "No pets."}
    model = ScriptedModel(call("search_files", words="pets"), "None.", cited, "Still none.", cited)
    await run(team, "Pets?", chat="c", model=model)
    assert (await run(team, "Sure?", chat="c", model=model)).output.lines == (1, 1)


def test_a_word_file_keeps_its_numbering_and_its_equations():
    def edit(document):
        for clause in ("Rent", "Pets"):
            document.add_paragraph(clause, style="List Number")
        half = "<m:f><m:num><m:r><m:t>1</m:t></m:r></m:num><m:den><m:r><m:t>2</m:t></m:r></m:den></m:f>"
        document.add_paragraph("Fee is ")._p.append(parse_xml(f"<m:oMath {nsdecls('m')}>{half}</m:oMath>"))

    text = Attachment(word(edit=edit), name="lease.docx").text
    assert text == "1. Rent\n\n2. Pets\n\nFee is (1)/(2)"


def test_a_document_given_as_a_data_file_gets_the_right_advice(coterie):
    saved("lease.pdf", pdf("No pets."))
    saved("team.yaml", "agents:\n  a: {}\n")
    assert "--attach" in coterie("batch", "team.yaml", "lease.pdf", "--task", "q", "--out", "o.csv").stderr
