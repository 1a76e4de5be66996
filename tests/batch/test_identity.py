"""Which batch a call continues, and how it says that a result is an old one."""

import json
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from coterie import Agent, batch, load
from tests.batch.shouting import agent, rows, shouting, write_table
from tests.support.model_server import prompt


@pytest.fixture
def run_on(server):
    """A function that runs a batch, and returns it with the number of calls that it bought."""
    server.says(lambda body: f"{prompt(body)} {len(server.requests)}")

    async def run(data, team=agent, **options):
        before = len(server.requests)
        done = await batch(team, data, **{"task": "text", "model": server.model()} | options)
        return done, len(server.requests) - before

    return run


def team_file(path, instructions="Shout."):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(f"agents: {{shouter: {instructions}}}", encoding="utf-8")
    return load(path)


async def test_a_file_of_the_same_name_in_another_folder_gets_answers_of_its_own(run_on):
    monday, _ = await run_on(write_table("mon/orders.csv", "a", "b"))
    tuesday, bought = await run_on(write_table("tue/orders.csv", "a", "b"))
    assert (monday.id, tuesday.id, bought) == ("shouter-orders", "shouter-orders+2", 2)
    for path, earlier in (("mon/orders.csv", monday), ("tue/orders.csv", tuesday)):
        again, bought = await run_on(path)
        assert (again.id, bought) == (earlier.id, 0)
        assert [row.output for row in again.rows] == [row.output for row in earlier.rows]

    shutil.rmtree("mon")
    wednesday, bought = await run_on(write_table("wed/orders.csv", "a", "b"))
    assert (wednesday.id, bought) == ("shouter-orders+3", 2)


async def test_the_same_relative_path_from_another_folder_is_another_file(run_on, monkeypatch, tmp_path):
    for day in ("mon", "tue"):
        monkeypatch.chdir(write_table(tmp_path / day / "orders.csv", "a").parent)
        assert (await run_on("orders.csv", store=tmp_path / "runs.db"))[1] == 1


async def test_any_way_of_naming_a_file_continues_its_batch(run_on):
    path = write_table("mon/orders.csv", "a")
    Path("latest").symlink_to("mon")
    names = (path, path.absolute(), "mon/../mon/orders.csv", "latest/orders.csv")
    assert [(await run_on(name))[1] for name in names] == [1, 0, 0, 0]


async def test_an_edited_file_keeps_its_batch_and_its_cap(run_on):
    first, _ = await run_on(write_table("orders.csv", "a", "b"), budget="3 calls")
    edited, bought = await run_on(write_table("orders.csv", "c", "d"))
    assert (edited.id, bought) == (first.id, 1)


async def test_two_team_files_of_one_name_have_a_batch_each(run_on):
    data = write_table("orders.csv", "a")
    teams = [team_file("a/team.yaml"), team_file("b/team.yaml", "Whisper.")]
    found = [await run_on(data, team) for team in teams * 2]
    assert [bought for _, bought in found] == [1, 1, 0, 0]
    assert [(done.id, done.changed) for done, _ in found] == [("team-orders", 0), ("team-orders+2", 0)] * 2

    shutil.rmtree("a")
    done, bought = await run_on(data, teams[1])
    assert (done.id, bought) == ("team-orders+2", 0)


@pytest.mark.parametrize("has_team_file", [True, False])
@pytest.mark.parametrize(
    ("relocate", "store"),
    [
        (shutil.move, ".coterie/runs.db"),
        (shutil.copytree, ".coterie/runs.db"),
        (shutil.move, "../../runs.db"),
    ],
)
async def test_a_project_that_has_moved_keeps_its_batch(
    run_on, monkeypatch, tmp_path, relocate, store, has_team_file
):
    old, new = tmp_path / "here/project", tmp_path / "there/renamed"
    write_table(old / "data/orders.csv", "a", "b")
    write_table(old / "more/orders.csv", "a", "b")
    (old / ".coterie").mkdir()

    async def calls_in(folder):
        monkeypatch.chdir(folder)
        team = team_file("team.yaml") if has_team_file else agent
        found = [await run_on(f"{name}/orders.csv", team, store=store) for name in ("more", "data")]
        monkeypatch.chdir(tmp_path)
        return [bought for _, bought in found]

    assert await calls_in(old) == [2, 2]
    new.parent.mkdir()
    relocate(old, new)
    assert await calls_in(new) == [0, 0]


async def test_lists_share_a_batch_only_if_they_have_a_row_in_common(run_on):
    first, _ = await run_on(rows("a", "b", "c", ""), budget="1 call", concurrency=1)
    other, bought = await run_on(rows("x", "y", ""))
    assert (other.id, other.budget, other.usage.calls, bought) == ("shouter-rows+2", None, 2, 2)
    # No run was ever begun for "c".
    for options in ({}, {"task": "Say {text}"}, {"values": {"tone": "dry"}}):
        rest, bought = await run_on(rows("c"), **options)
        assert (rest.id, bought) == (first.id, 0)


async def test_an_id_names_its_batch_whatever_the_file(run_on):
    for path, calls in (("mon/orders.csv", 1), ("tue/other.csv", 0)):
        assert (await run_on(write_table(path, "a"), id="mine"))[1] == calls
    assert (await run_on("mon/orders.csv"))[1] == 1


@pytest.mark.sqlite
async def test_each_file_that_shared_a_batch_without_a_record_goes_on_for_nothing(run_on):
    files = [write_table("mon/orders.csv", "a", "b"), write_table("tue/orders.csv", "b", "c")]
    for file in files:
        await run_on(file, id="shouter-orders")
    with closing(sqlite3.connect(".coterie/runs.db")) as database:
        database.executescript("DELETE FROM batches; DELETE FROM batch_rows")

    for file in files * 2:
        done, bought = await run_on(file)
        assert (done.id, bought) == ("shouter-orders", 0)
    assert (await run_on(write_table("wed/orders.csv", "a")))[1] == 1


@pytest.mark.sqlite
async def test_a_batch_without_a_record_keeps_its_cap_though_every_row_is_new(run_on):
    await run_on(write_table("orders.csv", "a"), budget="2 calls")
    with closing(sqlite3.connect(".coterie/runs.db")) as database:
        database.executescript("DELETE FROM batches; DELETE FROM batch_rows")
    assert (await run_on(write_table("orders.csv", "x", "y")))[1] == 1


async def test_a_batch_says_how_many_rows_are_old_and_from_when(later):
    began = time.time()
    first = await batch(agent, rows("a", "b"), task="text", model=shouting("b"))
    ended = time.time()
    assert (first.reused, first.reused_from) == (0, None)

    later(days=3)
    again = await batch(agent, rows("a", "b", "c"), task="text", model=shouting())
    assert [row.reused for row in again.rows] == [True, False, False]
    assert began - 0.01 <= again.reused_from.timestamp() <= ended + 0.01
    assert f"3 of 3 rows done, 1 reused from {again.reused_from:%Y-%m-%d}" in repr(again)


def test_the_command_says_what_it_reused_and_when_it_begins_another_batch(coterie):
    Path("team.py").write_text("def team(text):\n return text", encoding="utf-8")

    def run(path):
        options = ["--task", "text", "--out", "o.csv", "--json", "--quiet"]
        done = coterie("batch", "team.py:team", write_table(path, "a", "b"), *options)
        return json.loads(done.stdout), done.stderr

    summary, said = run("mon/in.csv")
    assert (summary["reused"], summary["reused_from"], summary["statuses"]) == (0, None, {"done": 2})
    assert "No row was reused." in said
    summary, said = run("mon/in.csv")
    assert [row["reused"] for row in summary["rows"]] == [True, True]
    assert f"2 rows were reused, the oldest from {summary['reused_from'][:10]}" in said
    summary, said = run("tue/in.csv")
    assert "This is a new batch, team-in+2" in said
    assert "pass --id team-in." in said
    assert f"is kept as {summary['earlier_out']}" in said


def test_a_python_team_keeps_its_batch_and_its_cap_when_an_edit_renames_it(coterie, server):
    server.says(lambda body: "Done.")
    write_table("in.csv", *"abcd")
    options = ["in.csv", "--task", "text", "--out", "out.csv", "--model", "openai-chat:mock"]
    source = "from coterie import Agent, Pipeline\nteam = {}\nother = Agent('other')\n"
    Path("t.py").write_text(source.format("Agent('one')"), encoding="utf-8")
    assert coterie("batch", "t.py:team", *options, "--budget", "2 calls").returncode == 3
    Path("t.py").write_text(source.format("Pipeline(Agent('one'), Agent('two'))"), encoding="utf-8")
    assert coterie("batch", "t.py:team", *options).returncode == 3
    assert len(server.requests) == 2
    assert coterie("batch", "t.py:other", *options).returncode == 0


async def test_a_team_of_another_name_on_the_same_file_is_said_to_be_a_new_batch(caplog):
    for name in ("one", "two"):
        await batch(Agent(name), write_table("in.csv", "a"), task="text", model=shouting())
    assert "To continue that one, pass id='one-in'." in caplog.text
