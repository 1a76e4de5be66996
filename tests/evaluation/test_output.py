"""The tables, the results file and the report."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import pytest
from openpyxl import Workbook, load_workbook

from coterie import ConfigError, compare
from coterie._evaluation.tables import arm_rows
from tests.evaluation.quiz import DATA, OPTIONS, solving, team


async def test_it_writes_each_arms_answer_and_score_and_calls_rows_by_the_sheets_numbers():
    book = Workbook()
    for row in (["Quiz"], [], ["q", "a"], ["Question 1", 1], [], ["Question 2", 2]):
        book.active.append(row)
    book.save("in.xlsx")
    options = OPTIONS | {"model": solving(checker=[1]), "report": "r.html"}
    for out in ("o.csv", "o.xlsx", "o.jsonl"):
        await compare(team, "in.xlsx", out=out, **options)
    header, first, second = load_workbook("o.xlsx").active.values
    assert header[:9] == (
        "q",
        "a",
        "row",
        "compared",
        "trio answer",
        "trio score",
        "trio error",
        "trio warnings",
        "one agent answer",
    )
    assert first[:6] == (("Question 1", 1, 4, "yes", "Question 1. The answer is 1", 1))
    assert second[2] == 6
    lines = Path("o.csv").read_text(encoding="utf-8-sig").splitlines()
    assert [line["trio score"] for line in csv.DictReader(lines)] == ["1.0", "0.0"]
    line = json.loads(Path("o.jsonl").read_text(encoding="utf-8").splitlines()[1])
    assert line["row"] == 6
    assert line["arms"]["trio"]["runs"][0]["output"][-2:] == "99"
    split, missed = Path("r.html").read_text(encoding="utf-8").split("every arm got wrong: 1")
    assert "Row 4:" in split
    assert "Row 6:" in missed
    assert "things compared" in split
    await compare(team, "in.xlsx", out="o.xlsx", repeats=2, budget="20 calls", **options)
    assert next(load_workbook("o.xlsx").active.values)[4:6] == ("trio answer 1", "trio answer 2")
    book.active["B6"] = None
    book.save("in.xlsx")
    with pytest.raises(ConfigError, match="row 6 has no expected answer"):
        await compare(team, "in.xlsx", **options)
    with pytest.raises(ConfigError, match="is the input file"):
        await compare(team, "in.xlsx", out="in.xlsx", **options)


async def test_the_spend_per_right_answer_has_the_digits_to_tell_arms_apart():
    comparison = await compare(team, DATA[:1], model=solving(), **OPTIONS)
    arms = [
        replace(arm, per_right=n)
        for arm, n in zip(comparison.arms, (0.00012341, 0.00012344, None), strict=True)
    ]
    shown = [row[-1] for row in arm_rows(replace(comparison, arms=arms, unit="dollars"))]
    assert shown == ["$0.00012341", "$0.00012344", ""]
