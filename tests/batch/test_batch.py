import asyncio
import csv
import json
import subprocess
import sys
from collections import Counter
from datetime import datetime
from pathlib import Path

import pytest
from openpyxl import Workbook, load_workbook

from coterie import Agent, ConfigError, ModelError, Pipeline, StoreError, batch
from coterie.testing import ScriptedModel
from tests.support.journals import recorded, until
from tests.support.model_server import Say, prompt

agent = Agent("shouter", "Shout.")


def rows(*texts):
    return [{"text": text} for text in texts]


def shouting(*broken):
    def shout(request):
        text = request.messages[-1].text
        return ModelError("down") if text in broken else text.upper()

    return ScriptedModel(shout)


def asked(model):
    return sorted(request.messages[-1].text for request in model.requests)


async def test_the_same_call_again_retries_what_failed_and_buys_nothing_twice_whatever_the_order():
    first = await batch(agent, rows("a", "b", "a", " "), task="text", model=(model := shouting("b")))
    assert [(row.status, row.output) for row in first.rows] == [
        ("done", "A"),
        ("failed", None),
        ("done", "A"),
        ("failed", None),
    ]
    assert (asked(model), first.rows[3].error, "down" in first.rows[1].error) == (
        ["a", "a", "b"],
        "The task is empty.",
        True,
    )
    again = await batch(agent, rows("c", "a", "b", "a", "a"), task="TEXT", model=(model := shouting()))
    assert ([row.output for row in again.rows], asked(model)) == ([*"CABAA"], ["a", "b", "c"])
    assert (len({row.id for row in again.rows}), again.changed, again.usage.calls) == (5, 0, 6)


async def test_an_edited_team_pays_for_what_changed_unless_its_rows_are_kept():
    def team(instructions):
        return Pipeline(agent, Agent("second", instructions))

    async def calls(instructions, **options):
        done = await batch(
            team(instructions), rows("a", "b"), task="text", model=(model := shouting()), **options
        )
        assert {row.status for row in done.rows} == {"done"}
        return [request.system for request in model.requests], done.changed

    await calls("Old.")
    assert await calls("New.", keep=True) == ([], 0)
    assert await calls("New.") == (["New.", "New."], 2)
    assert await calls("New.") == ([], 0)
    assert await calls("Old.") == ([], 2)
    assert len((await calls("Old.", values={"tone": "dry"}))[0]) == 4


async def test_rows_follow_the_model_that_is_asked_for_now(server, monkeypatch):
    server.says(lambda body: body["model"])
    assert (await batch(agent, rows("a"), task="text", model="openai-chat:big")).rows[0].output == "big"
    for name in ("small", "tiny"):
        monkeypatch.setenv("COTERIE_MODEL", f"openai-chat:{name}")
        assert (await batch(agent, rows("a"), task="text")).rows[0].output == name


@pytest.mark.parametrize("cap", ["13 calls", "3000 tokens", "$0.004"])
async def test_one_budget_holds_over_all_rows_and_over_every_time_that_it_is_run(server, cap):
    server.says(lambda body: Say("word " * 40, delay=0.002))
    team = Pipeline(*(Agent(name, max_tokens=50) for name in "ab"))
    data, model = (
        rows(*(f"row {number}" for number in range(60))),
        server.model(price={"input": 1, "output": 4}),
    )
    for _ in range(2):
        done = await batch(team, data, task="text", budget=cap, model=model, concurrency=20)
        tokens, cost = (
            server.input_tokens + server.output_tokens,
            (server.input_tokens + 4 * server.output_tokens) / 1e6,
        )
        share = {"13 calls": len(server.requests) / 13, "3000 tokens": tokens / 3000, "$0.004": cost / 0.004}[
            cap
        ]
        assert (0.8 < share <= 1, done.usage.calls) == (True, len(server.requests))
        assert (done.rows[-1].id, done.rows[-1].status, "a larger total" in done.needs) == (
            None,
            "out_of_budget",
            True,
        )
    done = await batch(team, data, task="text", budget="1000 calls", model=model)
    assert ({row.status for row in done.rows}, done.needs) == ({"done"}, None)
    assert len(server.requests) <= 120 + 2  # a reply that the cap cut short is bought again


async def test_at_most_so_many_rows_run_at_once_and_only_one_process_runs_a_batch():
    running, peak, gate = Counter(), [], asyncio.Event()

    async def work(number: int) -> int:
        running["now"] += 1
        peak.append(running["now"])
        await gate.wait()
        running["now"] -= 1
        return number + 1

    data = rows(*map(str, range(9)), "x")
    first = asyncio.create_task(batch(work, data, task="text", concurrency=3))
    while len(peak) < 3:
        await asyncio.sleep(0.001)
    with pytest.raises(StoreError, match="Batch work-rows is being run right now"):
        await batch(work, data, task="text")
    gate.set()
    *good, bad = (await first).rows
    assert ([row.output for row in good], max(peak), "work takes int" in bad.error) == (
        [*range(1, 10)],
        3,
        True,
    )


def billing(read, written, delay=0):
    return Say("ok", usage={"prompt_tokens": read, "completion_tokens": written}, delay=delay)


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize("unit", ["tokens", "usd"])
@pytest.mark.parametrize(("read", "written"), [(1000, 10), (10, 1000), (1000, 1000)])
async def test_what_one_row_was_billed_past_its_reservation_is_reserved_for_the_rest(
    server, caplog, concurrency, unit, read, written
):
    server.says(lambda body: billing(read, written))
    each = read + written if unit == "tokens" else (read + 4 * written) / 1000
    options = {
        "model": server.model(price={"input": 1000, "output": 4000}),
        "budget": f"{round(20.9 * each, 2 if unit == 'usd' else None)} {unit}",
        "concurrency": concurrency,
    }
    data = rows(*("x" * length for length in range(1, 41)))
    for _ in range(2):  # continuing it must not forget
        done = await batch(Agent("a", max_tokens=300), data, task="text", **options)
        assert len(server.requests) == sum(row.status == "done" for row in done.rows) == 20
    assert sum("than were reserved" in message for message in caplog.messages) == 1


async def test_calls_that_waited_for_room_allow_for_an_excess_that_was_learned_meanwhile(server):
    """Nine fit at first. The first of those is billed in excess, as are all that had to wait."""
    server.says(
        lambda body: billing(20, 80, 0.3) if 1 < len(server.requests) <= 9 else billing(20, 6000, 0.2)
    )
    options = {"model": server.model(), "budget": "20000 tokens", "concurrency": 30}
    await batch(Agent("a", max_tokens=2000), rows(*"x" * 30), task="text", **options)
    assert 16_000 <= server.input_tokens + server.output_tokens <= 20_000


async def test_one_token_past_a_small_output_cap_leaves_a_large_one_free_to_be_lowered(server):
    server.says(lambda body: billing(20, 17 if "Classify" in str(body) else 80))
    team = Pipeline(Agent("classifier", "Classify.", max_tokens=16), agent)
    await batch(team, rows(*"x" * 60), task="text", model=server.model(), budget="5000 tokens")
    assert 4000 <= server.input_tokens + server.output_tokens <= 5000


async def test_one_rows_excess_does_not_count_against_the_other_rows_own_caps(server):
    server.says(lambda body: billing(20, 3000 if prompt(body) == "b" else 80))
    options = {"model": server.model(), "budget": "100000 tokens", "concurrency": 1}
    done = await batch(
        Agent("a", max_tokens=300, budget="2000 tokens"), rows(*"abcd"), task="text", **options
    )
    assert [row.status for row in done.rows] == ["done"] * 4


async def test_a_time_budget_stops_what_is_under_way():
    async def hang(request):
        await asyncio.Future()

    done = await batch(
        agent, rows(*"abc"), task="text", budget="0.3 s", concurrency=2, model=ScriptedModel(hang)
    )
    assert ([row.status for row in done.rows], done.needs) == (["out_of_budget"] * 3, "Its 0.3 s are up.")
    assert [row.output for row in (await batch(agent, rows(*"abc"), task="text", model=shouting())).rows] == [
        *"ABC"
    ]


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
    assert ({cell.data_type for cell in cells}, [cell.value for cell in cells[:6]]) == ({"s"}, HOSTILE[:6])
    assert cells[-1].value.endswith("x [cut]")
    lines = [json.loads(line) for line in Path("o.jsonl").read_text(encoding="utf-8").splitlines()]
    assert [line["output"] for line in lines] == HOSTILE
    assert list(lines[0]) == ["id", "status", "output", "error", "questions", "usage", "input"]


async def test_a_file_is_never_half_written(monkeypatch):
    Path("o.jsonl").write_text("old", encoding="utf-8")

    def full(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("coterie._tables.writing.dumps", full)
    with pytest.raises(ConfigError, match=r"No space left.*will buy nothing"):
        await batch(str.upper, rows("a"), task="text", out="o.jsonl")
    assert (Path("o.jsonl").read_text(encoding="utf-8"), [*Path().glob(".o*")]) == ("old", [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "in.csv"}, "is the input file"),
        ({"out": "link.csv"}, "is the input file"),
        ({"out": "nowhere/o.csv"}, "Cannot write"),
        ({"out": "o.txt"}, "should end in"),
        ({"concurrency": 0}, "from 1 to 1,000"),
        ({"id": "a.b"}, "A batch's id"),
        ({"task": "Do {txt}"}, "Its columns are: text"),
        ({"budget": "$1"}, "needs the price"),
        ({"model": "anthropic:x"}, "needs a key"),
    ],
)
async def test_a_mistake_is_refused_before_any_call(server, options, message):
    Path("in.csv").write_text("text\na\n", encoding="utf-8")
    Path("link.csv").symlink_to("in.csv")
    with pytest.raises(ConfigError, match=message):
        await batch(agent, "in.csv", **{"task": "text", "model": server.model()} | options)
    assert (server.requests, Path("in.csv").read_text(encoding="utf-8")) == ([], "text\na\n")


def results():
    return [json.loads(line) for line in Path("o.jsonl").read_text(encoding="utf-8").splitlines()]


def test_a_waiting_row_stops_no_other_and_goes_on_once_answered(coterie):
    Path("in.csv").write_text("text\nask\nplain\n", encoding="utf-8")
    Path("team.py").write_text(
        "async def team(ctx, t):\n return await ctx.ask('Sure?') if t == 'ask' else t", encoding="utf-8"
    )
    command = "batch", "team.py:team", "in.csv", "--task", "text", "--out", "o.jsonl"
    first = coterie(*command)
    waiting, done = results()
    assert (first.returncode, first.stdout, waiting["status"], done["output"]) == (3, "", "waiting", "plain")
    assert f"coterie answer {waiting['id']} {waiting['questions'][0]['id']} ANSWER" in first.stderr
    coterie("answer", waiting["id"], "Yes")
    assert (coterie(*command).returncode, [each["output"] for each in results()]) == (0, ["Yes", "plain"])


@pytest.mark.parametrize(("cap", "status"), [(340, 0), (150, 3)])
def test_killed_twice_it_ends_with_every_row_once_and_within_its_budget(server, coterie, cap, status):
    server.says(lambda body: Say(prompt(body).upper(), delay=0.001))
    Path("in.csv").write_text("\n".join(["text", *(f"row {n}" for n in range(300))]), encoding="utf-8")
    Path("team.yaml").write_text("model: openai-chat:mock\nagents: {shouter: Shout.}", encoding="utf-8")
    command = [
        "batch",
        "team.yaml",
        "in.csv",
        "--task",
        "text",
        "--out",
        "o.jsonl",
        "--budget",
        f"{cap} calls",
    ]
    for seen in (40, 90):
        with subprocess.Popen([sys.executable, "-m", "coterie", *command]) as process:
            until(lambda: len(server.requests) >= seen)  # noqa: B023
            process.kill()
        assert not Path("o.jsonl").exists()
    assert (coterie(*command).returncode, len(server.requests) <= min(cap, 300 + 2 * 8)) == (status, True)
    assert [each["input"]["text"] for each in results()] == [f"row {n}" for n in range(300)]
    done = [each for each in results() if each["status"] == "done"]
    assert len(done) >= min(cap - 16, 300)
    assert all(each["output"] == each["input"]["text"].upper() for each in done)


async def test_keep_finds_the_finished_rows_behind_a_rerun_that_its_budget_stopped():
    data, edited = rows(*"abcdef"), Agent("shouter", "Shout more.")
    await batch(agent, data, task="text", model=shouting())
    await batch(edited, data, task="text", model=shouting(), budget="7 calls")
    kept = await batch(edited, data, task="text", model=ScriptedModel(), keep=True)
    assert [row.output for row in kept.rows] == [*"ABCDEF"]


async def test_values_fill_templates_and_another_id_or_store_starts_afresh():
    speaker, model = Agent("a", "Speak {language}."), ScriptedModel(lambda request: request.system)
    bought = []
    for options in ({}, {}, {"id": "other"}, {"store": "other.db"}):
        done = await batch(
            speaker, rows("a"), task="text", model=model, values={"language": "Dutch"}, **options
        )
        bought.append((done.id, done.rows[0].output, len(model.requests)))
    ids, outputs, calls = zip(*bought, strict=True)
    assert (ids[1:3], set(outputs), calls) == (("a-rows", "other"), {"Speak Dutch."}, (1, 1, 2, 3))


def test_the_command_takes_a_model_values_a_name_and_a_store_and_keeps_rows_on_request(coterie, server):
    server.says(lambda body: f"{body['model']}: {body['messages'][0]['content']}")
    Path("in.csv").write_text("text\na\n", encoding="utf-8")
    command = "batch team.yaml in.csv --task text --out o.jsonl --model openai-chat:m --set language=Dutch"
    outputs = []
    for verb, more in (("Speak", []), ("Sing", ["--keep"]), ("Sing", [])):
        Path("team.yaml").write_text(f"agents: {{a: '{verb} {{language}}.'}}", encoding="utf-8")
        done = coterie(*command.split(), "--id", "mine", "--store", "s.db", *more)
        outputs += [each["output"] for each in results()]
    assert outputs == ["m: Speak Dutch.", "m: Speak Dutch.", "m: Sing Dutch."]
    assert "Batch mine has used 2 calls" in done.stderr
    assert recorded(results()[0]["id"], store="s.db")[-1].status == "done"


async def test_numbers_and_dates_stay_so_in_xlsx_under_a_bold_frozen_header():
    book, given = Workbook(), ("x" * 200, 7, 0.25, datetime(2024, 5, 1), "12")
    for row in (["text", "id", "share", "day", "code"], given):
        book.active.append(row)
    book.active["B2"].number_format, book.active["C2"].number_format = "000", "0%"
    book.save("in.xlsx")
    [row] = (await batch(str.upper, "in.xlsx", task="id", out="o.xlsx")).rows
    assert (row.output, row.number, {*map(type, row.input.values())}) == ("007", 2, {str})
    sheet = load_workbook("o.xlsx").active
    assert ([*sheet.values][1][:5], sheet["B2"].number_format) == (given, "000")
    widths = [sheet.column_dimensions[letter].width for letter in "AB"]
    assert (sheet["A1"].font.bold, sheet["A2"].font.bold, sheet.freeze_panes, widths) == (
        True,
        False,
        "A2",
        [60, 8],
    )
    await batch(str.upper, [{"text": "a", "n": 1.5, "long": 10**18 + 1}], task="text", out="o.xlsx")
    assert [*load_workbook("o.xlsx").active.values][1][:3] == ("a", 1.5, str(10**18 + 1))


def test_the_command_names_a_failed_row_by_its_number_in_the_file(coterie):
    Path("in.csv").write_text("Title\n\ntext,n\na,1\n,2\n", encoding="utf-8")
    Path("team.py").write_text("def team(text):\n return text", encoding="utf-8")
    assert (
        "Row 5 failed"
        in coterie("batch", "team.py:team", "in.csv", "--task", "text", "--out", "o.csv").stderr
    )


TYPED = """
from typing import assert_type
from coterie import Agent, batch

async def size(text: str) -> int:
    return len(text)

async def main() -> None:
    done = await batch(Agent("a", output=list[int]), "a.csv", task="q", keep=True)
    assert_type(done.rows[0].output, list[int] | None)
    assert_type((await batch(size, "a.csv", task="q")).rows[0].output, int | None)
"""


def test_a_rows_output_has_the_type_of_the_teams():
    cache = Path(__file__).parents[2] / ".mypy_cache"
    command = [sys.executable, "-m", "mypy", "--strict", f"--cache-dir={cache}", "-c", TYPED]
    checked = subprocess.run(command, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stdout
