"""The file that a batch writes."""

import csv
import json
from datetime import datetime
from pathlib import Path

import pytest
from openpyxl import Workbook, load_workbook

from coterie import Agent, ConfigError, batch
from tests.batch.shouting import rows
from tests.support.model_server import Raw

HOSTILE = ["=1+1", "@SUM(A1)", "-2+3", " +cmd|x", "-5", "007", "a\x07\u2028b", "x" * 40_000]


async def test_text_stays_text_in_every_format():
    data = [{"text": text, "Output": "mine"} for text in HOSTILE]
    for out in ("o.csv", "o.xlsx", "o.jsonl"):
        await batch(lambda text: text, data, task="text", out=out)
    with Path("o.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *lines = csv.reader(file)
    assert header[:4] == ["text", "Output", "run_output", "status"]
    assert [line[2] for line in lines] == [*(f"'{each}" for each in HOSTILE[:4]), *HOSTILE[4:]]
    cells = [row[2] for row in load_workbook("o.xlsx").active.iter_rows(min_row=2)]
    assert {cell.data_type for cell in cells} == {"s"}
    assert [cell.value for cell in cells[:6]] == HOSTILE[:6]
    assert cells[-1].value.endswith("x [cut]")
    lines = [json.loads(line) for line in Path("o.jsonl").read_text(encoding="utf-8").splitlines()]
    assert [line["output"] for line in lines] == HOSTILE
    assert list(lines[0]) == ["id", "status", "output", "error", "warnings", "questions", "usage", "input"]


async def test_a_file_is_never_half_written(monkeypatch):
    Path("o.jsonl").write_text("old", encoding="utf-8")

    def full(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("coterie._tables.writing.to_json_text", full)
    with pytest.raises(ConfigError, match=r"No space left.*will buy nothing"):
        await batch(str.upper, rows("a"), task="text", out="o.jsonl")
    assert Path("o.jsonl").read_text(encoding="utf-8") == "old"
    assert [*Path().glob(".o*")] == []


async def test_numbers_and_dates_stay_so_in_xlsx_under_a_bold_frozen_header():
    book, given = Workbook(), ("x" * 200, 7, 0.25, datetime(2024, 5, 1), "12")
    for row in (["text", "id", "share", "day", "code"], given):
        book.active.append(row)
    book.active["B2"].number_format, book.active["C2"].number_format = "000", "0%"
    book.save("in.xlsx")
    [row] = (await batch(str.upper, "in.xlsx", task="id", out="o.xlsx")).rows
    assert row.output == "007"
    assert row.number == 2
    assert {*map(type, row.input.values())} == {str}
    sheet = load_workbook("o.xlsx").active
    assert [*sheet.values][1][:5] == given
    assert sheet["B2"].number_format == "000"
    widths = [sheet.column_dimensions[letter].width for letter in "AB"]
    assert sheet["A1"].font.bold is True
    assert sheet["A2"].font.bold is False
    assert sheet.freeze_panes == "A2"
    assert widths == [60, 8]
    await batch(str.upper, [{"text": "a", "n": 1.5, "long": 10**18 + 1}], task="text", out="o.xlsx")
    assert [*load_workbook("o.xlsx").active.values][1][:3] == ("a", 1.5, str(10**18 + 1))


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl"])
async def test_good_results_are_kept_beside_a_file_that_lacks_them(server, caplog, suffix):
    out = Path(f"o.{suffix}")
    data = [{"text": text, "status": "mine", "Run": "mine"} for text in "ab"]

    async def run(instructions, reply):
        server.says(lambda body: reply)
        return await batch(Agent("a", instructions), data, task="text", out=out, model=server.model())

    for instructions in ("Old.", "Old.", "New."):
        assert (await run(instructions, "Good.")).earlier_out is None
    good = out.read_bytes()
    failed = await run("Newer.", Raw("{}", status=401))
    assert [row.status for row in failed.rows] == ["failed"] * 2
    assert failed.earlier_out.read_bytes() == good
    assert f"is kept as {failed.earlier_out}" in caplog.text
    assert (await run("Newer.", Raw("{}", status=401))).earlier_out is None
    assert len([*Path().glob(f"o.*{suffix}")]) == 2


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl"])
async def test_a_file_that_is_not_one_of_results_is_kept(suffix):
    Path(f"o.{suffix}").write_text("my notes", encoding="utf-8")
    done = await batch(str.upper, rows("a"), task="text", out=f"o.{suffix}")
    assert done.earlier_out.read_text(encoding="utf-8") == "my notes"
