"""A backup is whole or is refused, and what it restores never repeats a side effect unasked."""

import asyncio
import gzip
import json
import os
import stat
from pathlib import Path

import pytest

from coterie import Agent, ConfigError, Context, Memory, Runner, StoreError, batch, replay, tool
from coterie._operations.backup import back_up
from coterie._store import contents, open_store
from coterie._store.memories import Embedding, MemoryRecord
from coterie.testing import ScriptedModel, call
from tests.operations.samples import (
    PADDING,
    keeper,
    killed_at_each_step,
    parrot,
    refund,
    refunds,
    rows_of,
    sql,
    tables_of,
)
from tests.store.test_format_1 import EXPECTED, OF_TEAMS, store  # noqa: F401


@tool(idempotent=True)
def look_up(order: str) -> str:
    return order


async def desk(ctx: Context, order: str) -> str:
    await ctx.ask("Go on?")
    return await ctx.run(refund, await ctx.run(look_up, order))


async def answer(runner, team, run, reply):
    [question] = run.questions
    return await runner.resume(team, run.id, answers={question.id: reply})


@pytest.fixture
async def filled(runner):
    """A store with something in nearly every table."""
    await runner.set_budget("acme", "100 calls", per="day")
    labels = {"owner": "ada", "account": "acme", "tags": {"plan": "pro"}}
    await runner.run(keeper, "Nul \0, \ufdd0, é and 😀." + PADDING, chat="help", **labels)
    await runner.run(desk, "o1", id="waiting", **labels)
    await batch(parrot, rows_of("One.", "Two."), task="text", id="rows")
    async with open_store(None) as opened:
        vector = Embedding("m", [bytes(range(8))])
        await opened.memories(lambda memories: memories.add("s", [MemoryRecord("Kept.")], vector, None))
    return runner


async def restored(file, name="new.db"):
    async with Runner(name) as runner:
        return await runner.restore(file)


async def test_a_restored_store_has_every_row_and_goes_on(filled):
    memory = Memory(scope="s")
    forgotten = await memory.remember("Forgotten.")
    await memory.forget(forgotten)
    assert await filled.backup("b") == await restored("b") == 4
    assert tables_of("new.db") == tables_of()

    async with Runner("new.db") as runner:
        turn = await runner.run(keeper, "More.", chat="help", owner="ada")
        assert len(turn.history) == 4
        assert (await runner.spent("acme")).calls == 2
    copy = Memory("new.db", scope="s")
    assert [hit.text for hit in await copy.recall("kept")] == ["Kept."]
    assert await copy.remember("New.") > forgotten


async def test_a_backup_has_every_table_that_cannot_be_made_again(filled):
    if "COTERIE_STORE" in os.environ:
        names = sql("SELECT tablename FROM pg_tables WHERE schemaname = 'coterie'")
    else:
        names = sql("SELECT name FROM sqlite_master WHERE type = 'table'")
    left_out = {name for (name,) in names if not name.startswith("words")} - set(contents.TABLES)
    assert left_out <= {"sqlite_sequence", "format", "locks", "heartbeats", "near", "run_words"}


async def test_a_backup_is_of_one_moment_while_runs_go_on(filled):
    before = tables_of()
    loop = asyncio.get_running_loop()
    made = []

    def run_meanwhile(stage, done, total):
        work = filled.run(keeper, f"{done}{PADDING}", owner="ada", account="acme")
        made.append(asyncio.run_coroutine_threadsafe(work, loop).result())

    async with open_store(None) as opened:
        await back_up(opened, Path("b"), run_meanwhile)
    assert len(made) > 5
    await restored("b")
    assert tables_of("new.db") == before


@pytest.mark.parametrize(("reply", "paid"), [("yes", 2), ("no", 1), ("done: Refunded o1.", 1)])
async def test_a_restored_run_asks_before_a_side_effect_that_may_have_happened(runner, reply, paid):
    waiting = await runner.run(desk, "o1")
    await runner.backup("b")
    await answer(runner, desk, waiting, "Yes.")
    assert refunds() == ["o1"]

    await restored("b")
    async with Runner("new.db") as copy:
        asked = await answer(copy, desk, waiting, "Yes.")
        [question] = asked.questions
        assert (question.kind, question.show, refunds()) == ("repeat", ["o1"], ["o1"])
        assert "restored from a backup, and refund may have run since" in question.text
        if reply == "no":
            with pytest.raises(Exception, match="did not allow"):
                await answer(copy, desk, asked, reply)
        else:
            assert (await answer(copy, desk, asked, reply)).output == "Refunded o1."
        assert len(refunds()) == paid
        # A run that begins in the restored store has nothing to ask.
        assert (await answer(copy, desk, await copy.run(desk, "o2"), "Yes.")).status == "done"


async def test_an_approval_is_no_leave_to_repeat_and_its_changes_hold(runner):
    def reply(request):
        return "Done." if len(request.messages) > 1 else call("refund", order="o1")

    clerk = Agent("clerk", tools=[tool(refund, approval=True)], model=ScriptedModel(reply))
    waiting = await runner.run(clerk, "Refund it.")
    await runner.backup("b")
    await restored("b")
    async with Runner("new.db") as copy:
        asked = await answer(copy, clerk, waiting, {"order": "o2"})
        assert [(each.kind, each.show) for each in asked.questions] == [("repeat", {"order": "o2"})]
        assert (await copy.resume(clerk, asked.id)).questions == asked.questions
        assert (await answer(copy, clerk, asked, "yes")).output == "Done."
    assert refunds() == ["o2"]


async def test_a_rerun_of_a_restored_run_asks_too(runner):
    waiting = await runner.run(desk, "o1")
    await runner.backup("b")
    await restored("b")
    async with Runner("new.db") as copy:
        asked = await answer(copy, desk, await copy.run(desk, "o1", reuse=waiting.id), "Yes.")
    assert (asked.questions[0].kind, refunds()) == ("repeat", [])


@pytest.mark.parametrize("is_removed", [False, True])
async def test_a_restored_row_that_had_not_finished_is_not_run_afresh_unasked(runner, is_removed):
    await batch(desk, rows_of("o1"), task="text", id="b")
    await runner.backup("b")
    await restored("b")
    if is_removed:
        async with Runner("new.db") as copy:
            await copy.rm(older_than="0s", status="all")
    with pytest.raises(ConfigError, match="a step since the backup"):
        await batch(desk, rows_of("o1"), task="text", id="b", values={"x": 1}, store="new.db")


async def test_leave_to_repeat_that_was_waiting_in_the_backup_is_asked_for_again(runner):
    await runner.run(desk, "o1", id="r")
    await runner.backup("b")
    await restored("b")
    async with Runner("new.db") as copy:
        [question] = (await answer(copy, desk, await copy.get("r"), "Yes.")).questions
        await copy._open.engine.answer("r", question, "yes")
        await copy.backup("b")
    await restored("b", "newer.db")
    async with Runner("newer.db") as copy:
        assert ((await copy.resume(desk, "r")).status, refunds()) == ("waiting", [])


def rewritten(data, change):
    return gzip.compress(change(gzip.decompress(data)))


SPOILED = {
    "cut": (lambda data: data[: len(data) // 2], "is cut short"),
    "without its checksum": (lambda data: data[:-4], "is cut short"),
    "without its last row": (lambda data: rewritten(data, lambda text: text[: text.rindex(b"[")]), "is cut"),
    "a changed byte": (lambda data: data[:-8] + bytes([data[-8] ^ 1]) + data[-7:], "is damaged"),
    "twice": (lambda data: data + data, "is damaged"),
    "newer": (
        lambda data: rewritten(data, lambda text: text.replace(b'"format":2', b'"format":3', 1)),
        "newer",
    ),
    "a strange table": (
        lambda data: rewritten(data, lambda text: text.replace(b'"runs"', b'"x;"', 1)),
        "damaged",
    ),
    "empty": (lambda data: b"", "is not a Coterie backup"),
    "other text": (lambda data: b"SQLite format 3\0", "is not a Coterie backup"),
}


@pytest.mark.parametrize("how", SPOILED)
async def test_a_spoiled_backup_is_refused_with_nothing_written(filled, how):
    spoil, message = SPOILED[how]
    await filled.backup("b")
    Path("b").write_bytes(spoil(Path("b").read_bytes()))
    with pytest.raises(ConfigError, match=message):
        await restored("b")
    assert not Path("new.db").exists()


async def test_a_strange_column_is_refused_and_the_store_stays_empty(filled):
    await filled.backup("b")
    Path("c").write_bytes(
        rewritten(Path("b").read_bytes(), lambda text: text.replace(b'"hash"', b'"1) --"', 1))
    )
    with pytest.raises(ConfigError, match="is damaged"):
        await restored("c")
    assert await restored("b") == 4


async def test_a_store_that_is_not_empty_is_left_as_it_is(filled):
    await filled.backup("b")
    before = tables_of()
    with pytest.raises(ConfigError, match="is not empty"):
        await filled.restore("b")
    assert tables_of() == before


async def test_a_backup_is_private_and_replaces_only_a_backup(filled):
    Path("notes.txt").write_text("Mine.", encoding="utf-8")
    for file, message in (("notes.txt", "is not a backup"), (".", "is a folder"), ("", "path of a file")):
        with pytest.raises(ConfigError, match=message):
            await filled.backup(file)
    with pytest.raises(StoreError, match="Cannot write the backup"):
        await filled.backup("notes.txt/b")
    await filled.backup("nightly/b")
    await filled.run(parrot, "One more.")
    assert await filled.backup(Path("nightly/b")) == 5
    assert stat.S_IMODE(Path("nightly/b").stat().st_mode) == 0o600
    async with Runner("misspelt.db") as empty:
        with pytest.raises(ConfigError, match="is empty or does not exist"):
            await empty.backup("nightly/b")
    assert await restored("nightly/b") == 5


async def test_a_backup_that_is_stopped_leaves_the_earlier_one(filled):
    await filled.backup("b")
    earlier = Path("b").read_bytes()
    loop = asyncio.get_running_loop()

    def cancel(stage, done, total):
        loop.call_soon_threadsafe(task.cancel)
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0.01), loop).result()

    async with open_store(None) as opened:
        task = asyncio.create_task(back_up(opened, Path("b"), cancel))
        with pytest.raises(asyncio.CancelledError):
            await task
    assert Path("b").read_bytes() == earlier
    Path(".b.partial").write_bytes(b"What a kill would leave.")
    await filled.backup("b")
    assert not Path(".b.partial").exists()


async def test_a_store_in_memory_is_backed_up_too():
    async with Runner(":memory:") as runner:
        await runner.run(parrot, "Hello.", id="r")
        await runner.backup("b")
    async with Runner(":memory:") as runner:
        await runner.restore("b")
        assert (await runner.get("r")).output == "Hello.!"


def test_a_restore_that_is_killed_leaves_the_store_empty(coterie):
    async def back_up_another():
        async with Runner("old.db") as runner:
            await runner.run(keeper, "Hello." + PADDING, owner="ada")
            await runner.backup("b")

    asyncio.run(back_up_another())
    for _ in killed_at_each_step("restore", "b"):
        assert not any(tables_of().values())
    assert tables_of() == tables_of("old.db")
    assert [each["owner"] for each in json.loads(coterie("runs", "--json").stdout)] == ["ada"]


async def test_the_commands_say_what_they_did(filled, coterie):
    assert coterie("backup", "b").stderr.startswith("Backed up 4 runs and 2 memories to b (")
    assert "The backup is whole. It holds 4 runs" in coterie("restore", "b", "--dry-run").stderr
    assert "1 run had not finished by then" in coterie("restore", "b", "--store", "new.db").stderr
    refused = coterie("restore", "missing", "--store", "made/new.db")
    assert (refused.returncode, Path("made").exists()) == (2, False)
    assert "Cannot read the backup missing: No such file" in refused.stderr


@pytest.mark.sqlite
async def test_a_store_of_format_1_is_backed_up_without_being_migrated(store):  # noqa: F811
    before = Path(store).read_bytes()
    async with Runner(store) as runner:
        assert await runner.backup("b") == len(EXPECTED)
        with pytest.raises(ConfigError, match="is not empty"):
            await runner.restore("b")
    assert Path(store).read_bytes() == before
    await restored("b")
    for id, team in OF_TEAMS.items():
        if EXPECTED[id]["status"] == "done":
            assert (await replay(team, id, store="new.db")).status == "done"
