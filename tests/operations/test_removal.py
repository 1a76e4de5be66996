"""Removing old runs takes only those, and harms no other."""

import asyncio
from contextlib import suppress

import pytest

from coterie import ConfigError, Context, CoterieError, Runner, batch, replay
from coterie._operations.removal import plan_pruning, prune
from coterie._store import open_store, unused_blobs
from coterie._store.removal import RunRemoval
from tests.operations.samples import (
    PADDING,
    ask,
    echo,
    fail,
    killed_at_each_step,
    make_old,
    parrot,
    rows_of,
    sql,
)


async def ids_in(runner):
    return sorted(run.id for run in await runner.list_runs(limit=1000))


@pytest.fixture
async def mixed(runner):
    """A store with three old runs that are done, waiting and failed, and a new one."""
    await runner.run(parrot, "Old." + PADDING, id="old", tags={"plan": "pro"})
    await runner.run(ask, "Well?", id="waiting")
    with suppress(CoterieError):
        await runner.run(fail, "No.", id="failed")
    make_old(days=31)
    await runner.run(parrot, "New." + PADDING, id="new", tags={"plan": "pro"})
    return runner


async def test_only_old_runs_that_are_done_go_unless_others_are_named(mixed):
    assert await mixed.rm(older_than="32d") == []
    assert await mixed.rm(older_than="30d", status="all", dry_run=True) == ["old", "waiting", "failed"]
    assert await mixed.rm(older_than="30d") == ["old"]
    assert await mixed.rm(older_than="30d", status=["Failed", "cancelled"]) == ["failed"]
    assert await ids_in(mixed) == ["new", "waiting"]
    assert len(sql("SELECT 1 FROM tags")) == 1
    assert not sql("SELECT 1 FROM blobs WHERE text LIKE ?", "%Old.%")
    assert (await replay(parrot, "new")).status == "done"


async def test_the_command_says_what_it_removes_and_what_it_spares(mixed, coterie):
    tried = coterie("rm", "--older-than", "30d", "--dry-run")
    assert tried.stdout == "old\n"
    assert "Would remove 1 run from before" in tried.stderr
    assert "unless --status names them: 1 waiting, 1 failed." in tried.stderr
    assert coterie("rm", "new", "--dry-run").stderr == "Would remove new.\n"
    assert len(await ids_in(mixed)) == 4
    assert coterie("rm", "--older-than", "30d", "--status", "done,failed").stderr.endswith(
        "Removed 2 runs.\n"
    )
    assert await ids_in(mixed) == ["new", "waiting"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give either the runs to remove, or --older-than"),
        (["r", "--older-than", "1d"], "Give either"),
        (["r", "--status", "done"], "--status goes with --older-than"),
        (["--older-than", "30"], "an age such as 30d"),
        (["--older-than", ""], "an age such as 30d"),
        (["--older-than", "1d", "--status", "don"], "Did you mean 'done'"),
        (["--older-than", "1d", "--status", "running"], "Cancel it first"),
        (["--older-than", "1d"], "There is no store at"),
    ],
)
def test_a_mistake_is_named(coterie, arguments, message):
    refused = coterie("rm", *arguments)
    assert refused.returncode == 2
    assert message in refused.stderr


async def test_a_moment_in_the_future_is_refused(mixed):
    with pytest.raises(ConfigError, match="in the future"):
        await mixed.rm(older_than="2999-01-01")


async def test_all_that_an_unfinished_rerun_draws_on_is_spared(runner):
    await runner.run(echo, "x", id="first")
    await runner.run(echo, "x", id="second", reuse="first")
    await runner.run(ask, "x", id="third", reuse="second")
    assert await runner.rm(older_than="0s") == []
    assert await runner.rm(older_than="0s", status="all") == ["first", "second", "third"]


async def test_a_run_that_is_taken_up_after_the_plan_is_spared(mixed):
    async with open_store(None) as store:
        plan = await plan_pruning(store, "30d", "all")
        [question] = (await mixed.get("waiting")).questions
        await mixed.resume(ask, "waiting", answers={question.id: "Yes."})
        assert await prune(store, plan) == ["old", "failed"]


async def test_a_run_under_way_and_the_rows_of_a_running_batch_are_spared(runner):
    reached = asyncio.Event()
    go_on = asyncio.Event()

    async def slow(text: str) -> str:
        if text == "b":
            reached.set()
            await go_on.wait()
        return text

    rows = asyncio.create_task(batch(slow, rows_of("a", "b"), task="text", concurrency=1))
    await reached.wait()
    assert await runner.rm(older_than="0s", status="all") == []
    go_on.set()
    assert [row.output for row in (await rows).rows] == ["a", "b"]
    assert len(await runner.rm(older_than="0s")) == 2


@pytest.mark.parametrize("parts_before", range(4))
async def test_a_text_that_a_run_comes_to_need_during_the_sweep_is_kept(runner, monkeypatch, parts_before):
    monkeypatch.setattr(unused_blobs, "_EVENTS_PER_PART", 2)

    async def ask_and_repeat(ctx: Context, task: str) -> str:
        return await ctx.run(parrot, await ctx.ask(task))

    paused = await runner.run(ask_and_repeat, "What?", id="paused")
    for word in ("Resumed.", "Begun.", "Unused."):
        await runner.run(parrot, word + PADDING, id=word[:-1])
    async with open_store(None) as store:
        await store.submit(RunRemoval(store.database, store.runs).delete, ["Resumed", "Begun", "Unused"])
        blobs = unused_blobs.UnusedBlobs(store.database)
        await store.submit(blobs.begin)
        for _ in range(parts_before):
            await store.submit(blobs.mark_some)
        await runner.resume(ask_and_repeat, "paused", answers={paused.questions[0].id: "Resumed." + PADDING})
        await runner.run(parrot, "Begun." + PADDING, id="new")
        while await store.submit(blobs.mark_some):
            pass
        while await store.submit(blobs.sweep_some):
            pass
    assert (await replay(ask_and_repeat, "paused")).output.startswith("Resumed.")
    assert (await replay(parrot, "new")).output.startswith("Begun.")
    assert not sql("SELECT 1 FROM blobs WHERE text LIKE ?", "%Unused.%")


@pytest.mark.parametrize("store", [None, ":memory:"])
async def test_removals_at_once_take_turns_while_runs_go_on(store):
    async with Runner(store) as runner:
        for number in range(10):
            await runner.run(parrot, f"{number % 2}{PADDING}", id=f"old{number}")
        deletions = [runner.delete(f"old{number}") for number in range(10)]
        runs = [runner.run(parrot, f"{number % 2}{PADDING}", id=f"new{number}") for number in range(10)]
        await asyncio.gather(*deletions, *runs)
        outputs = [(await runner.get(id)).output for id in await ids_in(runner)]
    assert outputs == [f"{number % 2}{PADDING}!" for number in range(10)]


async def test_after_a_kill_the_store_is_whole_and_the_same_command_finishes(mixed):
    spent = await mixed.usage()
    for _ in killed_at_each_step("rm", "--older-than", "30d", "--status", "all"):
        for id in await ids_in(mixed):
            assert (await mixed.get(id)).id == id
    assert await ids_in(mixed) == ["new"]
    assert not sql("SELECT 1 FROM blobs WHERE text LIKE ?", "%Old.%")
    assert await mixed.usage() == spent
