"""A workspace's files are part of the run's record."""

import os
import random
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from coterie import Agent, Runner, Workspace, batch, replay, run
from coterie.testing import ScriptedModel, call
from tests.support.journals import cut_copy, recorded, until
from tests.support.workspaces import BUILDER, files_of, needs_bubblewrap, on_disk, project, use

pytestmark = needs_bubblewrap

KILLS = 50


def count(sql, store=".coterie/runs.db"):
    with closing(sqlite3.connect(store)) as database:
        return database.execute(sql).fetchone()[0]


@pytest.mark.sqlite
@pytest.mark.timeout(600)
def test_fifty_kills_leave_the_files_of_an_unbroken_run(coterie):
    project({"log": "first\n"})
    Path("builder.py").write_text(BUILDER.replace("NAME", "build"), encoding="utf-8")
    arguments = ["run", "builder.py:build", "130", "--quiet", "--id"]
    unbroken = coterie(*arguments, "unbroken")
    assert unbroken.returncode == 0

    chance = random.Random(21)
    for _ in range(KILLS):
        events = count("SELECT count(*) FROM events")
        with subprocess.Popen([sys.executable, "-m", "coterie", *arguments, "broken"]) as process:
            until(lambda events=events: count("SELECT count(*) FROM events") > events)
            time.sleep(chance.uniform(0, 0.09))
            process.kill()
        assert process.returncode == -9
    assert coterie(*arguments, "broken").stdout == unbroken.stdout
    for id in ("unbroken", "broken"):
        assert coterie("apply", id, "--to", id).returncode == 0
    assert on_disk("broken") == on_disk("unbroken")
    assert len(on_disk("broken")) == 12


async def test_a_resumed_run_needs_its_folder_no_more_and_knows_which_file_is_newer():
    workspace = Workspace(project({"source": "1"}))

    async def team(ctx, task):
        await ctx.step(workspace.run, "cp source built")
        await ctx.step(workspace.write, "source", "2")
        await ctx.ask("Go on?")
        return (await ctx.step(workspace.run, "cat *; test source -nt built && echo ' stale'")).output

    waiting = await run(team, "x", answers={})
    project({"source": "edited meanwhile"})
    assert (
        await run(team, "x", id=waiting.id, answers={waiting.questions[0].id: "y"})
    ).output == "12 stale\n"


@pytest.mark.sqlite
@pytest.mark.parametrize(("network", "status"), [(False, "done"), (True, "waiting")])
async def test_a_command_that_was_cut_off_is_asked_about_only_if_it_had_the_network(network, status):
    workspace = Workspace(network=network)

    async def team(ctx, task):
        return await ctx.step(workspace.run, "echo a >> log")

    first = await run(team, "x")
    starts = [n for n, event in enumerate(recorded()) if event.type == "step_started"]
    store = cut_copy(".coterie/runs.db", "cut.db", starts[-1] + 1)
    assert (await run(team, "x", id=first.id, store=store, answers={})).status == status


async def test_a_rerun_has_the_files_of_the_steps_that_it_reuses():
    workspace = Workspace(project({"a": "1", "b": "1"}))
    calls = [call("run_command", command="date +%N > stamp"), call("read_file", path="a")]
    first, _ = await use(workspace, *calls)
    again, _ = await use(workspace, reuse=first.id)
    assert await files_of(again) == await files_of(first)
    await replay(Agent("worker", tools=[workspace], max_turns=50), first.id)

    project({"b": "2"})
    edited, _ = await use(workspace, reuse=first.id)
    assert edited.usage.calls == 0
    assert (await files_of(edited))["b"] == b"2"


async def test_a_rerun_on_other_files_asks_before_it_repeats_a_command_with_the_network():
    workspace = Workspace(project({"a": "1"}), network=True)
    first, _ = await use(workspace, call("run_command", command="true"))
    project({"a": "2"})
    again, _ = await use(workspace, reuse=first.id, answers={})
    assert "on other files" in again.questions[0].text


async def test_a_changed_team_keeps_the_files_of_a_step_that_it_inserts():
    workspace = Workspace()

    def team_writing(*names):
        async def team(ctx, task):
            for name in names:
                await ctx.step(workspace.write, name, "")
            await ctx.ask("Go on?")
            return await ctx.step(workspace.list)

        return team

    waiting = await run(team_writing("a", "c"), "x", answers={})
    answers = {waiting.questions[0].id: "y"}
    done = await run(team_writing("a", "b", "c"), "x", id=waiting.id, answers=answers, allow_changes=True)
    assert done.output == "a\nb\nc"


async def test_a_chat_goes_on_from_its_own_changes_and_the_users_edits():
    workspace = Workspace(project({"a": "1", "b": "1", "c": "1"}))
    await use(workspace, call("run_command", command="echo -n 2 | tee a b d"), chat="c")
    await use(workspace, chat="c")
    project({"b": "mine", "c": "mine"})
    third, _ = await use(workspace, call("list_files"), chat="c")
    assert await files_of(third) == {"a": b"2", "b": b"mine", "c": b"mine", "d": b"2"}
    assert "changed b, and so did you" in third.warnings[0].text


async def test_each_row_of_a_batch_has_its_own_copy():
    workspace = Workspace(project({"log": ""}))

    async def team(ctx, task):
        return (await ctx.step(workspace.run, f"echo -n {task} >> log; cat log")).output

    rows = (await batch(team, [{"n": n} for n in "abc"], task="n")).rows
    assert [row.output for row in rows] == ["a", "b", "c"]


@pytest.mark.sqlite
async def test_the_store_grows_only_by_what_changed_and_rm_frees_the_rest():
    workspace = Workspace(project({f"{n % 20}/{n}": os.urandom(1000).hex() for n in range(1000)}))
    size = "SELECT coalesce(sum(length(text)), 0) FROM blobs"
    first, _ = await use(workspace, call("run_command", command="true"))
    before = count(size)
    second, _ = await use(
        workspace, call("run_command", command="for n in $(seq 0 9); do echo >> $n/$n; done")
    )
    assert 20_000 < count(size) - before < 32_000

    async with Runner() as runner:
        await runner.delete(first.id)
        assert len(await files_of(second)) == 1000
        await runner.delete(second.id)
    assert count(size) == 0


async def test_an_agent_in_a_team_function_shares_the_copy_with_it():
    workspace = Workspace()

    async def team(ctx, task):
        await ctx.run(Agent("a", tools=[workspace]), task)
        return await ctx.step(workspace.read, "a")

    model = ScriptedModel(call("write_file", path="a", text="written"), "Done.")
    assert (await run(team, "x", model=model)).output == "written"
