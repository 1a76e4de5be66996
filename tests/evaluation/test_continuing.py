"""Making the same comparison again: what it reuses, keeps and says."""

import asyncio
import csv
import json
import signal
import subprocess
import sys
import threading
from datetime import datetime
from pathlib import Path

import pytest

from coterie import Agent, ModelError, Pipeline, compare
from coterie.testing import ScriptedModel
from tests.evaluation.quiz import DATA, OPTIONS, solving, team
from tests.support.journals import until

COMMAND = ["compare", "t.yaml", "--data", "d.json", "--task", "q", "--expect", "a", "--score", "number"]


@pytest.fixture
def files():
    Path("d.json").write_text(json.dumps(DATA), encoding="utf-8")
    Path("t.yaml").write_text("model: openai-chat:mock\nagents: {a: Solve.}", encoding="utf-8")


async def test_old_answers_are_said_to_be_old_and_a_new_id_buys_fresh_ones():
    began = datetime.now().astimezone()
    first = await compare(team, DATA[:8], model=solving(checker=range(12)), **OPTIONS)
    ended = datetime.now().astimezone()
    assert (first.reused, first.reused_from) == (0, None)
    assert "reused" not in first.verdict

    again = await compare(team, DATA, model=solving(), report="r.html", **OPTIONS)
    assert again.reused == 8
    assert began <= again.reused_from <= ended
    sentence = f"8 rows were reused, the oldest from {again.reused_from:%Y-%m-%d %H:%M}."
    assert again.verdict.endswith(sentence)
    assert sentence in repr(again)
    page = Path("r.html").read_text(encoding="utf-8")
    assert sentence in page
    assert "To buy fresh answers" in page

    fresh = await compare(team, DATA, model=solving(), id="tonight", **OPTIONS)
    assert (fresh.reused, fresh.arms[0].score) == (0, 0)


async def test_answers_that_an_edited_team_borrows_are_old_too():
    first = await compare(team, DATA[:2], model=solving(), baselines=False, **OPTIONS)
    ended = datetime.now().astimezone()
    edited = Pipeline(*team.members, lambda text: text.upper(), name="trio")
    again = await compare(edited, DATA[:2], model=solving(), baselines=False, **OPTIONS)
    assert again.usage.calls == first.usage.calls
    assert again.reused == 2
    assert again.reused_from <= ended


def test_the_command_says_what_it_reused_even_when_quiet(coterie, server, files):
    server.says(lambda body: "1")
    assert "reused" not in coterie(*COMMAND).stdout
    assert "12 rows were reused, the oldest from 20" in coterie(*COMMAND).stdout
    quiet = coterie(*COMMAND, "--quiet", "--json")
    printed = json.loads(quiet.stdout)
    assert printed["reused"] == 12
    assert datetime.fromisoformat(printed["reused_from"]).tzinfo
    assert "To buy fresh answers, give the comparison a new id, such as --id" in quiet.stderr
    assert len(server.requests) == 24


async def test_a_file_of_the_same_name_in_another_folder_is_another_comparison():
    found = {}
    for day, knows in (("mon", range(12)), ("tue", ())):
        Path(day).mkdir()
        Path(day, "d.json").write_text(json.dumps(DATA), encoding="utf-8")
        found[day] = await compare(team, f"{day}/d.json", model=solving(checker=knows), **OPTIONS)
    assert found["mon"].id != found["tue"].id
    assert (found["tue"].arms[0].score, found["tue"].reused) == (0, 0)


@pytest.mark.parametrize("out", ["o.csv", "o.xlsx", "o.jsonl"])
async def test_good_results_are_kept_beside_a_file_of_failures(out):
    options = OPTIONS | {"out": out, "baselines": False}
    await compare(Agent("a"), DATA[:2], model=solving(), **options)
    more = await compare(Agent("a"), DATA[:3], model=solving(), **options)
    assert more.earlier_out is None
    good = Path(out).read_bytes()
    down = ScriptedModel(lambda request: ModelError("Bad key"))
    failed = await compare(Agent("a"), DATA[:3], model=down, id="tonight", **options)
    assert failed.earlier_out.read_bytes() == good != Path(out).read_bytes()


async def test_the_results_of_other_rows_with_the_same_numbers_are_kept():
    options = OPTIONS | {"out": "o.csv", "baselines": False, "model": solving()}
    await compare(Agent("a"), DATA[:2], **options)
    other = await compare(Agent("a"), DATA[2:4], **options)
    assert "Question 0" in other.earlier_out.read_text(encoding="utf-8")


async def test_a_comparison_that_is_continued_without_its_budget_keeps_it():
    model = solving()
    capped = await compare(team, DATA, model=model, budget="30 calls", **OPTIONS)
    again = await compare(team, DATA, model=model, **OPTIONS)
    assert len(model.requests) == 30
    assert again.dropped == capped.dropped > 0
    assert any(note.startswith("Out of budget") for note in again.notes)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM")
def test_the_first_signal_lets_calls_finish_and_none_is_bought_twice(coterie, server, files):
    gate = threading.Event()

    async def reply(body):
        while not gate.is_set():
            await asyncio.sleep(0.01)
        return "1"

    server.says(reply)
    command = [sys.executable, "-m", "coterie", *COMMAND, "--concurrency", "4", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            until(lambda: len(server.requests) == 4)
            process.send_signal(signal.SIGTERM)
            assert any("Stopping" in line for line in process.stderr)
        finally:
            gate.set()
        printed, _ = process.communicate()
    assert process.returncode == 130
    assert json.loads(printed)["dropped"] == 10
    assert (len(server.requests), server.hung_up) == (4, 0)
    assert coterie(*COMMAND).returncode == 0
    assert len(server.requests) == 24


def test_warnings_are_in_every_output_and_the_verdict_says_whose_they_are(coterie, server, files):
    server.says(lambda body: "1 2 3 4 5")
    text = "model: openai-chat:mock\nagents: {a: {instructions: Solve., max_tokens: 2, on_length: keep}}"
    Path("t.yaml").write_text(text, encoding="utf-8")
    options = "--no-baselines --limit 3 --quiet --json --out o.csv --report r.html"
    for _ in range(2):
        done = coterie(*COMMAND, *options.split())
        printed = json.loads(done.stdout)
        assert [(each["arm"], each["row"], each["kind"]) for each in printed["warnings"]] == [
            ("t", row, "cut") for row in (1, 2, 3)
        ]
        assert printed["arms"][0]["warned"] == 3
        assert "Some answers came with warnings (t: 3)." in printed["verdict"]
        assert done.stderr.count("Warning: 3 rows (1, 2, 3) of t: ") == 1
    lines = csv.DictReader(Path("o.csv").read_text(encoding="utf-8-sig").splitlines())
    assert all(printed["warnings"][0]["text"] in line["t warnings"] for line in lines)
    assert "Warning: 3 rows" in Path("r.html").read_text(encoding="utf-8")
