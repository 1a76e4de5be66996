"""Running a batch, and continuing it."""

import asyncio
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from coterie import Agent, ConfigError, Pipeline, StoreError, batch
from coterie.testing import ScriptedModel
from tests.batch.shouting import agent, rows, shouting


def asked(model):
    return sorted(request.messages[-1].text for request in model.requests)


async def test_the_same_call_again_retries_what_failed_and_buys_nothing_twice_whatever_the_order():
    model = shouting("b")
    first = await batch(agent, rows("a", "b", "a", " "), task="text", model=model)
    assert [(row.status, row.output) for row in first.rows] == [
        ("done", "A"),
        ("failed", None),
        ("done", "A"),
        ("failed", None),
    ]
    assert asked(model) == ["a", "a", "b"]
    assert first.rows[3].error == "The task is empty."
    assert "down" in first.rows[1].error
    model = shouting()
    again = await batch(agent, rows("c", "a", "b", "a", "a"), task="TEXT", model=model)
    assert [row.output for row in again.rows] == [*"CABAA"]
    assert asked(model) == ["a", "b", "c"]
    assert len({row.id for row in again.rows}) == 5
    assert again.changed == 0
    assert again.usage.calls == 6


async def test_an_edited_team_pays_for_what_changed_unless_its_rows_are_kept():
    def team(instructions):
        return Pipeline(agent, Agent("second", instructions))

    async def calls(instructions, **options):
        model = shouting()
        done = await batch(team(instructions), rows("a", "b"), task="text", model=model, **options)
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
    assert [row.output for row in good] == [*range(1, 10)]
    assert max(peak) == 3
    assert "work takes int" in bad.error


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
    assert server.requests == []
    assert Path("in.csv").read_text(encoding="utf-8") == "text\na\n"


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
    assert ids[1:3] == (("a-rows", "other"))
    assert set(outputs) == {"Speak Dutch."}
    assert calls == ((1, 1, 2, 3))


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
