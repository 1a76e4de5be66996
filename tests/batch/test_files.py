"""Batches over a folder, files named in a column, flat outputs, and values from columns."""

import csv
import json
from decimal import Decimal
from pathlib import Path

import pytest
from openpyxl import load_workbook
from pydantic import BaseModel

from coterie import Agent, Attachment, Citation, ConfigError, Context, Files, batch
from coterie.testing import ScriptedModel
from tests.support.documents import pdf, photo, picture, saved, scan, shown, word

READER = Agent("reader")


def echo(inputs=("text", "image", "pdf")):
    model = ScriptedModel(lambda request: f"{request.system}|{request.messages[-1].text}")
    model.inputs = inputs
    return model


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def folder():
    saved("in/a.pdf", pdf("Invoice A"))
    saved("in/b.docx", word("Invoice B"))
    saved("in/sub/c.txt", "Invoice C")
    for litter in (".DS_Store", "Thumbs.db", "~$b.docx", ".git/config"):
        saved(f"in/{litter}", "x")
    return Path("in")


async def test_each_file_is_a_row_and_replacing_one_buys_one_row(folder):
    model = echo(["text"])
    options = {"task": "Extract {file}.", "model": model, "out": "in/results.csv"}
    first = await batch(READER, folder, **options)
    assert [row.input["file"] for row in first.rows] == ["a.pdf", "b.docx", "sub/c.txt"]
    assert first.rows[2].output == "|Extract sub/c.txt.\n\n[File: sub/c.txt]\nInvoice C\n[End of sub/c.txt]"

    saved("in/a.pdf", pdf("Invoice Z"))
    Path("in/b.docx").touch()
    second = await batch(READER, folder, **options)
    assert (second.id, len(model.requests)) == (first.id, 4)
    assert [row.reused for row in second.rows] == [False, True, True]
    assert "Invoice Z" in read_csv("in/results.csv")[0]["output"]


async def test_each_bad_file_fails_its_own_row_by_name_and_before_any_call(folder):
    bad = {
        "cut.pdf": pdf("One.")[:-200],
        "locked.pdf": pdf("One.", password="x"),
        "mislabelled.pdf": picture(),
        "photo.png": picture(),
        "scan.pdf": scan("Total"),
        "sheet.xlsx": b"PK\x03\x04",
    }
    for name, data in bad.items():
        saved(folder / name, data)
    (folder / "gone.pdf").symlink_to("nowhere")
    model = echo(["text"])
    result = await batch(READER, folder, task="Extract.", model=model)
    errors = {row.input["file"]: row.error for row in result.rows if row.status == "failed"}
    assert errors.keys() == {*bad, "gone.pdf"}
    assert all(name in error for name, error in errors.items())
    assert len(model.requests) == 3


async def test_a_column_names_files_from_the_data_files_folder(folder):
    saved("in/rows.csv", "Scan;Question\r\na.pdf;Who?\r\nsub\\c.txt;When?\r\nlost.pdf;Why?\r\n;How?\r\n")
    model = echo()
    result = await batch(READER, "in/rows.csv", task="question", attach="scan", model=model)
    assert result.rows[0].output == "|Who?\n\n[Attachment: a.pdf]"
    assert [row.status for row in result.rows] == ["done", "done", "failed", "failed"]
    assert "There is no file" in result.rows[2].error and "names no file under scan" in result.rows[3].error

    for_all = await batch(READER, "in/rows.csv", task="Summarise.", attach=["scan"], model=model, id="b")
    assert for_all.rows[0].output == "|Summarise.\n\n[Attachment: a.pdf]"
    with pytest.raises(ConfigError, match="Did you mean 'Question'"):
        await batch(READER, "in/rows.csv", task="questoin", attach="scan", model=model)


async def test_rows_in_python_may_hold_attachments():
    model = echo()
    rows = [{"scan": photo()}]
    for number, options in enumerate([{"task": "Read {scan}."}, {"task": "scan"}, {"attach": "scan"}]):
        await batch(READER, rows, model=model, id=f"b{number}", out="out.jsonl", **options)
    assert [shown(request) for request in model.requests] == [[photo()]] * 3


async def test_a_function_may_take_the_file_alone_or_as_text():
    async def by_type(ctx: Context, file: Attachment):
        return file.text

    async def as_text(ctx: Context, task: str):
        return await ctx.run(READER, task)

    saved("in/a.pdf", pdf("Invoice A"))
    assert (await batch(by_type, "in")).rows[0].output == "[Page 1]\nInvoice A"
    assert (await batch(as_text, "in", task="Read.", model=echo())).rows[
        0
    ].output == "|Read.\n\n[Attachment: a.pdf]"


async def test_a_replaced_file_does_not_repeat_its_rows_side_effect_unasked(folder):
    def pay(task) -> str:
        return "paid"

    await batch(pay, folder)
    saved("in/a.pdf", pdf("Invoice Z"))
    with pytest.raises(ConfigError, match="Row 1 would be run again, which could repeat what pay did"):
        await batch(pay, folder)


async def test_a_column_of_file_names_as_the_task_gets_a_warning(folder, caplog):
    await batch(READER, [{"path": "in/a.pdf"}], task="path", model=echo())
    assert "pass --attach path" in caplog.text


async def test_a_finished_row_is_run_again_if_what_it_cites_has_gone():
    saved("docs/a.md", "Staff get 25 days.")
    agent = Agent("a", tools=[Files("docs")], output=Citation)
    model = ScriptedModel({"file": "a.md", "quote": "25 days"}, {"file": "a.md", "quote": "30 days"})
    for days in (25, 25, 30):
        saved("docs/a.md", f"Staff get {days} days.")
        result = await batch(agent, [{"q": "How many?"}], task="q", model=model)
        assert result.rows[0].output.quote == f"{days} days"


# Values from columns


async def test_columns_fill_placeholders_and_a_changed_cell_buys_its_row():
    agent = Agent("a", "Write {language} for {reader}.")
    rows = [
        {"text": "Hi", "Language": "French", "reader": "Ada"},
        {"text": "Hi", "Language": "Thai", "reader": "Bo"},
    ]
    model = echo()
    result = await batch(agent, rows, task="text", set_from="language, reader", model=model)
    assert [row.output for row in result.rows] == ["Write French for Ada.|Hi", "Write Thai for Bo.|Hi"]
    rows[0]["Language"] = "Welsh"
    await batch(agent, rows, task="text", set_from=["reader", "language"], model=model)
    assert [request.system for request in model.requests[2:]] == ["Write Welsh for Ada."]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"set_from": "langage"}, "no column 'langage'"),
        ({"set_from": "language", "values": {"language": "x"}}, "Choose one"),
        ({"set_from": "language"}, r"Row 2: the task has a blank for \{language\}"),
        ({"set_from": "task"}, "filled in by Coterie"),
        ({"task": None}, "Say what each row's task is"),
        ({"flatten": True}, "needs that"),
    ],
)
async def test_a_mistake_in_these_options_stops_the_batch(options, message):
    rows = [{"text": "Hi", "language": "French"}, {"text": "Ho", "language": ""}]
    with pytest.raises(ConfigError, match=message):
        await batch(READER, rows, model=echo(), **{"task": "text"} | options)


# Flat outputs


class Vendor(BaseModel):
    name: str


class Invoice(BaseModel):
    vendor: Vendor | None
    total: Decimal
    status: str
    items: list[str]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl"])
async def test_each_field_has_a_column_and_a_number_stays_one(suffix, caplog):
    first = {"vendor": {"name": "=Acme"}, "total": "12.50", "status": "paid", "items": ["tea"]}
    model = ScriptedModel(first, first | {"vendor": None})
    rows = [{"text": "a"}, {"text": "b"}, {"text": ""}]
    for _ in range(2):
        result = await batch(
            Agent("a", output=Invoice),
            rows,
            task="text",
            out=f"o.{suffix}",
            flatten=True,
            model=model,
            concurrency=1,
        )
    assert result.earlier_out is None
    if suffix == "csv":
        lines = read_csv("o.csv")
        expected = ["'=Acme", "12.5", "paid", '["tea"]', "done"]
    elif suffix == "xlsx":
        header, *cells = load_workbook("o.xlsx").active.values
        lines = [dict(zip(header, row, strict=True)) for row in cells]
        expected = ["=Acme", 12.5, "paid", '["tea"]', "done"]
    else:
        lines = [json.loads(line) for line in Path("o.jsonl").read_text(encoding="utf-8").splitlines()]
        expected = ["=Acme", 12.5, "paid", ["tea"], "done"]
    assert [
        lines[0][name] for name in ("vendor.name", "total", "output.status", "items", "status")
    ] == expected
    assert not {"vendor", "output"} & lines[0].keys()
    assert (lines[2]["status"], lines[2]["total"] or None) == ("failed", None)


def test_the_invoices_example_turns_a_folder_into_a_spreadsheet(coterie, server):
    saved("invoices/acme.pdf", pdf("Acme, invoice 7, total 12.50 EUR"))
    saved("invoices/taxi.jpg", picture(format="JPEG"))
    invoice = {"vendor": "Acme", "number": "7", "date": "2026-03-01", "currency": "EUR", "total": 12.5}
    server.says(lambda body: json.dumps(invoice))
    coterie("new", "invoices")
    arguments = [
        "invoices.yaml",
        "invoices",
        "--task",
        "Extract this invoice.",
        "--flatten",
        "--out",
        "invoices.xlsx",
    ]
    done = coterie("batch", *arguments, "--model", "openai-chat:gpt-5.5")
    assert done.returncode == 0, done.stderr
    header, *rows = load_workbook("invoices.xlsx").active.values
    assert header[:7] == ("file", *invoice, "status")
    assert [row[:7] for row in rows] == [
        (name, *invoice.values(), "done") for name in ("acme.pdf", "taxi.jpg")
    ]


def test_run_attaches_files_and_names_one_that_it_cannot(coterie, server, folder):
    saved("team.yaml", "model: openai-chat:mock\nagents: {a: Read.}")
    server.says(lambda body: body["messages"][-1]["content"])
    done = coterie("run", "team.yaml", "Compare.", "--attach", "in/a.pdf", "--attach", "in/sub/c.txt")
    assert all(text in done.stdout for text in ("Compare.", "Invoice A", "Invoice C"))
    assert "Invoice A" in coterie("rerun", "last").stdout
    refused = coterie("run", "team.yaml", "--attach", saved("cut.pdf", pdf("x")[:-99]))
    assert (refused.returncode, "cut.pdf is cut short" in refused.stderr) == (2, True)
    assert len(server.requests) == 1
