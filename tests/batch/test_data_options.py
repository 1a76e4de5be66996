"""Batches and comparisons stop at rows that are in doubt, and take the options that say how to read data."""

import gzip
import json
from pathlib import Path

import pytest
from openpyxl import Workbook, load_workbook

from coterie import ConfigError, batch, compare

TEMPLATE = "Into {lang}: {text}"
ROWS = [{"text": "a", "lang": "nl"}, {"text": " ", "lang": "fr"}, {"text": "c"}, {"text": 0, "lang": "de"}]


def echo(task):
    return task


def outputs(done):
    return [row.output for row in done.rows]


async def test_a_blank_in_a_template_stops_a_batch_until_an_option_decides():
    with pytest.raises(
        ConfigError, match=r"2 rows \(2, 3\): .* for \{text\} or \{lang\}\. Pass --blanks skip"
    ):
        await batch(echo, ROWS, task=TEMPLATE)
    assert not Path(".coterie").exists()
    assert outputs(await batch(echo, ROWS, task=TEMPLATE, blanks="skip")) == ["Into nl: a", "Into de: 0"]
    done = await batch(echo, ROWS, task=TEMPLATE, blanks="run")
    assert outputs(done) == ["Into nl: a", "Into fr:  ", "Into : c", "Into de: 0"]
    assert done.reused == 2


async def test_a_blank_elsewhere_stops_nothing():
    done = await batch(echo, ROWS, task="text")
    assert [row.status for row in done.rows] == ["done", "failed", "done", "done"]


async def test_a_comparison_doubts_only_the_rows_that_it_uses():
    pytest.importorskip("scipy")
    options = {"task": TEMPLATE, "score": lambda output, expected: 1, "baselines": False}
    with pytest.raises(ConfigError, match="Row 2: the task has a blank"):
        await compare(echo, ROWS, limit=2, **options)
    assert (await compare(echo, ROWS, limit=1, **options)).arms[0].rows == 1
    assert (await compare(echo, ROWS, limit=2, blanks="skip", **options)).arms[0].rows == 2


async def test_hidden_rows_and_formulas_are_named_together_and_skipped_apart():
    book = Workbook()
    for row in (["text", "n"], ["a", 1], ["b", 2], ["=A2", 3], ["=A3"], ["e", 5]):
        book.active.append(row)
    book.active.row_dimensions[3].hidden = True
    book.save("a.xlsx")
    with pytest.raises(
        ConfigError, match=r"Row 3: hidden.*--hidden skip.*\n2 rows \(4, 5\).*--uncalculated skip"
    ):
        await batch(echo, "a.xlsx", task="text")
    assert outputs(await batch(echo, "a.xlsx", task="text", hidden="run", uncalculated="skip")) == list("abe")
    await batch(echo, "a.xlsx", task="text", hidden="skip", uncalculated="skip", out="b.xlsx")
    assert [row[:3] for row in load_workbook("b.xlsx").active.values][1:] == [("a", 1, "a"), ("e", 5, "e")]


@pytest.mark.parametrize("cells", [["=1+1", "a"], ["a", None, "=1+1"], ["=1+1"]])
async def test_a_row_that_its_formula_leaves_empty_is_in_the_results_if_it_is_run(cells):
    book = Workbook()
    for cell in ["text", *cells]:
        book.active.append([cell])
    book.save("a.xlsx")
    done = await batch(echo, "a.xlsx", task="text", uncalculated="run", out="b.xlsx")
    statuses = {number: "done" if cell == "a" else "failed" for number, cell in enumerate(cells, 2) if cell}
    assert {row.number: row.status for row in done.rows} == statuses
    assert [row[2] for row in load_workbook("b.xlsx").active.values][1:] == list(statuses.values())


async def test_a_sheet_of_nothing_but_formulas_is_not_called_empty():
    book = Workbook()
    book.active.append(["text"])
    book.active.append(["=1+1"])
    book.save("a.xlsx")
    with pytest.raises(ConfigError, match="Row 2: a formula was never calculated"):
        await batch(echo, "a.xlsx", task="text")


@pytest.mark.parametrize(
    "text", ["x" * 40_000, "😀" * 20_000, "x" + "😀" * 20_000], ids=["plain", "emoji", "odd"]
)
async def test_a_cell_is_cut_to_what_excel_counts(text):
    await batch(echo, [{"text": text, "whole": "é" * 32_767}], task="text", out="a.xlsx")
    sheet = load_workbook("a.xlsx").active
    assert len(sheet["C2"].value.encode("utf-16-le")) // 2 in (32_766, 32_767)
    assert text.startswith(sheet["C2"].value.removesuffix(" [cut]"))
    assert sheet["B2"].value == "é" * 32_767


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoding": "ansi-pl"}, "There is no encoding 'ansi-pl'"),
        ({"encoding": "base64"}, "There is no encoding"),
        ({"encoding": "cp1250"}, "serves only a file"),
        ({"columns": "a,,b"}, "a name for each column"),
        ({"columns": ["text", "Text"]}, "'text' twice"),
        ({"columns": "text"}, "row 1 names its own columns"),
        ({"hidden": True}, 'hidden is "run" or "skip"'),
    ],
)
async def test_a_mistake_in_an_option_is_named(options, message):
    with pytest.raises(ConfigError, match=message):
        await batch(echo, ROWS, task="text", **options)


@pytest.mark.parametrize(
    "command",
    [
        "batch t.py:echo a.csv.gz",
        "compare t.py:echo --data a.csv.gz --no-baselines --score exact --expect text",
    ],
)
def test_the_commands_take_the_options(command, coterie):
    pytest.importorskip("scipy")
    Path("t.py").write_text("def echo(task):\n    return task\n", encoding="utf-8")
    Path("a.csv.gz").write_bytes(gzip.compress("1;£30\n2;\n".encode("cp1252")))
    options = "--task {text}! --out o.jsonl --encoding cp1252 --columns id,text --blanks skip --hidden run"
    result = coterie(*command.split(), *options.split())
    assert result.returncode == 0, result.stderr
    assert json.loads(Path("o.jsonl").read_text(encoding="utf-8"))["input"] == {"id": "1", "text": "£30"}
