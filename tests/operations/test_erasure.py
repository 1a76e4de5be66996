"""Erasing a person leaves no byte of theirs, and harms nobody else."""

import asyncio
import json
import os
import sqlite3
import threading
from concurrent.futures import Future
from contextlib import closing, suppress

import pytest

from coterie import ConfigError, Context, CoterieError, Memory, Runner, StoreError, batch, replay, run
from coterie._operations import erasure
from tests.operations.samples import (
    PADDING,
    ask,
    fail,
    format_of,
    keeper,
    killed_at_each_step,
    parrot,
    rows_of,
    sql,
    stored_bytes,
)
from tests.store.test_format_1 import store  # noqa: F401

NAME = "zelda.quimby"
WORDS = "xylophones jabberwocking"
# These are the name, and the words as the index of memories stems them.
TRACES = (b"zelda", b"quimbi", b"quimby", b"xylophon", b"jabberwock")

shared = Memory(scope="shared")


def traces():
    stored = stored_bytes()
    return [trace for trace in TRACES if trace in stored]


async def note(ctx: Context, task: str) -> str:
    await shared.remember(task)
    await shared.learn(f"last of {task[:4]}", task)
    return task


async def note_in_a_tool(text: str) -> str:
    await shared.remember(text)
    return text


async def look_up(ctx: Context, task: str) -> list[str]:
    return [hit.text for hit in await shared.recall(task)]


async def nest(text: str) -> str:
    return (await run(parrot, text)).output


async def live_a_life(runner, owner, words):
    """Leave some words in every kind of place."""
    await runner.set_budget(f"team-{owner}", "1000 calls")
    labels = {
        "owner": owner,
        "account": f"team-{owner}",
        "tags": {"mail": f"{words[:9]}@x.org", "plan": "pro"},
    }
    await runner.run(parrot, words, id=f"early-{owner}", **labels)
    await runner.delete(f"early-{owner}")
    for turn in (words + PADDING, "And then?", words):
        last = await runner.run(keeper, turn, chat="help", **labels)
    await runner.run(keeper, words, reuse=last.id)
    for team in (note, note_in_a_tool, nest, ask):
        await runner.run(team, words, **labels)
    with suppress(CoterieError):
        await runner.run(fail, words, **labels)
    await batch(parrot, rows_of(words, words + PADDING), task="text", id=f"rows-of-{owner[:5]}", **labels)


@pytest.fixture
async def two_people(runner):
    await live_a_life(runner, NAME, WORDS)
    await live_a_life(runner, "zeld", "ordinary remarks")
    assert len(traces()) >= 4
    return runner


async def check_the_other_person(runner):
    teams = {"keeper": keeper, "parrot": parrot, "note": note, "note_in_a_tool": note_in_a_tool, "nest": nest}
    runs = await runner.list_runs(limit=100)
    assert [each.owner for each in runs] == ["zeld"] * 12
    for each in runs:
        if each.status == "done":
            assert (await replay(teams[each.team], each.id)).output == (await runner.get(each.id)).output
    assert len(await shared.recall("ordinary")) == 2
    assert list((await shared.facts()).values()) == ["ordinary remarks"]
    assert (await runner.spent("team-zeld")).calls > 0


async def test_erasing_an_owner_leaves_no_byte_and_keeps_their_spend(two_people):
    runner = two_people
    spent = await runner.usage(by="model,agent,tag:plan")
    planned = await runner.erase(owner=NAME, dry_run=True)
    assert (len(planned["runs"]), len(planned["batches"])) == (12, 1)
    assert len(traces()) >= 4

    assert planned["accounts"] == [f"team-{NAME}"]
    assert await runner.erase(owner=NAME) == planned
    assert traces() == []
    await check_the_other_person(runner)
    assert await runner.usage(by="model,agent,tag:plan") == spent
    labels = {tuple(row.values())[:3] for row in await runner.usage(by="owner,account,tag:mail")}
    assert labels == {("(erased)", "(erased)", None), ("zeld", "team-zeld", "ordinary @x.org")}


async def test_after_a_kill_the_store_is_whole_and_the_same_command_finishes(two_people):
    spent = await two_people.usage()
    for _ in killed_at_each_step("erase", "--owner", NAME):
        for each in await two_people.list_runs(limit=100):
            assert (await two_people.get(each.id)).id == each.id
        assert await two_people.usage() == spent
    assert traces() == []
    await check_the_other_person(two_people)


async def test_a_run_under_way_in_another_process_is_stopped_first(runner, coterie):
    begun = asyncio.Event()

    async def linger(text: str) -> str:
        begun.set()
        await asyncio.sleep(60)
        return text

    under_way = asyncio.create_task(runner.run(linger, WORDS, owner=NAME))
    await begun.wait()
    done = await asyncio.to_thread(coterie, "erase", "--owner", NAME)
    assert done.stderr.startswith("Erasing 1 run and 0 memories.\nErased 1 run")
    assert (await under_way).status == "cancelled"
    assert traces() == []


async def test_a_running_batch_is_named_and_nothing_is_erased(runner):
    reached = asyncio.Event()
    go_on = asyncio.Event()

    async def slow(text: str) -> str:
        reached.set()
        await go_on.wait()
        return text

    rows = asyncio.create_task(batch(slow, rows_of("a"), task="text", owner=NAME))
    await reached.wait()
    with pytest.raises(StoreError, match="is being run right now, and would start new runs"):
        await runner.erase(owner=NAME)
    go_on.set()
    assert (await rows).rows[0].output == "a"


@pytest.mark.parametrize("owner", [None, "ada"])
async def test_a_chat_goes_with_its_reruns_its_branches_and_what_it_remembered(runner, owner):
    await runner.run(keeper, WORDS + PADDING, chat="quimby", owner=owner, tags={"ticket": "zelda"})
    await runner.delete((await runner.run(note, WORDS, chat="quimby", owner=owner)).id)
    last = await runner.run(nest, WORDS, chat="quimby", owner=owner)
    rerun = await runner.run(nest, WORDS, reuse=last.id)
    await runner.run(note, "A branch.", history=rerun.history, owner=owner)
    other = await runner.run(parrot, "Hello.", chat="quimb", owner=owner)

    erased = await runner.erase(chat="quimby")
    assert (len(erased["runs"]), erased["memories"]) == (5, 5)
    assert traces() == []
    assert [each.id for each in await runner.list_runs()] == [other.id]


async def test_a_chat_that_several_owners_have_needs_its_owner(runner):
    for owner in ("ada", "bob"):
        await runner.run(parrot, "Hello.", chat="help", owner=owner)
    await runner.run(parrot, "Hello.", owner="ada", id="apart")
    with pytest.raises(ConfigError, match="2 people have a chat called 'help'"):
        await runner.erase(chat="help")
    assert len((await runner.erase(chat="help", owner="ada"))["runs"]) == 1
    assert [each.owner for each in await runner.list_runs()] == ["ada", "bob"]


async def test_a_users_scope_goes_with_that_users_runs(runner):
    for user, words in ((NAME, WORDS), ("bob", "ordinary remarks")):
        await runner.run(keeper, words, values={"user": user}, chat=f"chat-{words[0]}")
        await runner.run(parrot, "Thanks.", chat=f"chat-{words[0]}")
        await runner.run(parrot, words, values={"user": user})
    erased = await runner.erase(scope=f"user:{NAME}")
    assert (len(erased["runs"]), erased["memories"], erased["still_in"]) == (3, 1, [])
    assert traces() == []
    assert len(await runner.list_runs()) == 3


@pytest.mark.parametrize("what", [{"owner": NAME}, {"scope": "shared"}])
async def test_other_peoples_runs_that_read_the_memories_stay_and_are_named(runner, coterie, what):
    await runner.run(note, WORDS, owner=NAME, id="writer")
    await runner.run(look_up, WORDS[:9], owner="bob", id="reader")
    [(option, name)] = what.items()
    assert "reader" in (await runner.erase(**what, dry_run=True))["still_in"]
    done = coterie("erase", f"--{option}", name, "--json")
    assert "reader" in json.loads(done.stdout)["still_in"]
    assert "coterie rm reader" in done.stderr.partition("Erased")[0]
    assert (await runner.get("reader")).output == [WORDS]
    assert await shared.recall(WORDS) == []


async def test_a_chat_of_format_1_is_erased_and_a_dry_run_migrates_nothing(store):  # noqa: F811
    [(id,)] = sql("SELECT id FROM runs WHERE id LIKE ?", "%.1", store=store)[:1]
    async with Runner(store) as runner:
        planned = await runner.erase(chat=id[:-2], owner=None, scope="nobody", dry_run=True)
        assert id in planned["runs"]
        assert format_of(store) == 1
        assert await runner.erase(chat=id[:-2]) == planned


async def test_memories_that_a_run_of_format_1_wrote_are_found_by_its_journal(runner):
    await runner.run(note, WORDS, chat="c")
    await shared.remember("Another's.")
    sql("UPDATE memories SET run = NULL")
    sql("UPDATE events SET data = replace(data, '\"defaults\":2', '\"defaults\":1'), checksum = NULL")
    assert (await runner.erase(chat="c"))["memories"] == 2
    assert traces() == []
    assert len(await shared.recall("another")) == 1


@pytest.mark.sqlite
async def test_a_reader_that_keeps_the_bytes_alive_is_reported(runner, monkeypatch):
    monkeypatch.setattr(erasure, "_TRIES_TO_PURGE", 1)
    await runner.run(parrot, WORDS, owner=NAME)
    with closing(sqlite3.connect(".coterie/runs.db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM runs").fetchall()
        with pytest.raises(StoreError, match="Erase again to finish"):
            await runner.erase(owner=NAME)
    await runner.erase(owner=NAME)
    assert traces() == []


async def test_an_open_snapshot_on_postgres_is_reported_and_statistics_keep_nothing(runner, monkeypatch):
    if "COTERIE_STORE" not in os.environ:
        pytest.skip("it is about PostgreSQL")
    import psycopg

    monkeypatch.setattr("coterie._store.postgres_purge.MAX_WAIT", 0.1)
    for _ in range(2):
        await runner.run(parrot, WORDS, owner=NAME, tags={"mail": NAME})
    sql("ANALYZE tags, runs")
    with psycopg.connect(os.environ["COTERIE_STORE"]) as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        with pytest.raises(StoreError, match="Erase again to finish"):
            await runner.erase(owner=NAME)
    monkeypatch.setattr("coterie._store.postgres_purge.MAX_WAIT", 30)
    await runner.erase(owner=NAME)
    assert not sql("SELECT 1 FROM pg_stats WHERE most_common_vals::text LIKE ?", "%zelda%")
    assert (await runner.run(parrot, "Hello.", tags={"mail": "x"})).status == "done"


async def test_accounts_and_tags_that_others_have_are_left_alone(runner):
    for account in ("ann-lee", "ann"):
        await runner.set_budget(account, "9 calls")
    await runner.delete((await runner.run(parrot, "Hello.", tags={"plan": "pro"})).id)
    await runner.run(parrot, "Hello.", chat="help", tags={"plan": "pro"})
    await runner.run(parrot, "Hello.", owner="ann")
    assert (await runner.erase(owner="ann"))["accounts"] == ["ann"]
    await runner.erase(chat="help")
    assert (await runner.spent("ann-lee")).calls == 0
    assert {row["tag:plan"]: row["calls"] for row in await runner.usage(by="tag:plan")} == {"pro": 2, None: 1}


async def test_a_name_is_erased_from_the_tags_and_scopes_that_outlive_runs(runner):
    async def note_on_customer(ctx: Context, task: str) -> None:
        await Memory(scope=f"customer:{NAME}").remember(task)

    for owner in (NAME, "u2"):
        await runner.run(parrot, "Hello.", owner=owner, tags={"mail": "xylophone@x.org"})
    await runner.run(note_on_customer, "Hello.", owner=NAME)
    await runner.run(parrot, "Hello.", values={"user": "jabberwock"}, tags={"who": "jabberwock"})
    await runner.rm(older_than="0s")
    await runner.erase(owner=[NAME, "u2"], scope="user:jabberwock")
    assert traces() == []


async def test_a_scope_takes_only_the_runs_of_the_person_that_it_is_named_after(runner):
    async def read(ctx: Context, task: str) -> None:
        await Memory(scope="customer:ann-lee").recall(task)

    for owner in ("ann", "customer", "ann-lee"):
        await runner.run(read, "x", owner=owner, id=owner)
    for user in ("bob", "eve"):
        await runner.run(parrot, "x", owner="acme", values={"user": user}, id=user)
    erased = await runner.erase(scope=["customer:ann-lee", "owner:acme/user:bob"])
    assert (erased["runs"], erased["still_in"]) == (["ann-lee", "bob"], ["ann", "customer"])


async def test_a_tool_that_outlasts_its_run_cannot_write_the_person_back(runner):
    begun = threading.Event()
    go_on = threading.Event()
    outcome = Future()

    def remember_late(text: str) -> str:
        begun.set()
        go_on.wait()
        try:
            outcome.set_result(asyncio.run(Memory().remember(text)))
        except StoreError as error:
            outcome.set_result(error)
        return text

    under_way = asyncio.create_task(runner.run(remember_late, WORDS, owner=NAME))
    await asyncio.to_thread(begun.wait)
    await runner.erase(owner=NAME)
    go_on.set()
    assert "has been removed" in str(await asyncio.wrap_future(outcome))
    await under_way
    assert traces() == []


async def test_a_tool_cannot_erase(runner):
    async def forget_me(text: str) -> None:
        await runner.erase(owner=NAME)

    with pytest.raises(CoterieError, match="outside any run"):
        await runner.run(forget_me, "x", owner=NAME)


async def test_only_a_whole_name_erases(runner, coterie):
    await runner.run(keeper, WORDS, owner=NAME, chat="support")
    for option, name in (("--owner", "zelda"), ("--chat", "sup"), ("--scope", "owner:")):
        assert "No run or memory goes by that name" in coterie("erase", option, name).stderr
    assert len(await runner.list_runs()) == 1
    for mistake in ({}, {"owner": ""}, {"owner": []}, {"chat": "support", "owner": ""}, {"scope": 7}):
        with pytest.raises(ConfigError):
            await runner.erase(**mistake)


def test_a_store_that_does_not_exist_is_refused(coterie):
    refused = coterie("erase", "--owner", NAME)
    assert refused.returncode == 2
    assert "There is no store at" in refused.stderr
