"""A search finds the same runs whether or not the index has them, and the index forgets a removed run."""

import os
from contextlib import closing
from pathlib import Path
from sqlite3 import connect

import pytest

from coterie import Context, Runner
from coterie._store import open_store, search

TASKS = {
    "late": f"{'Many words come first. ' * 500}Where is order ORD-4711?",
    "german": "Grüße aus der Straße",
    "chinese": "我的订单在哪里",
    "json": {"customer": {"note": "first\nsecond"}, "count": 170},
    "wordy": " ".join(f"word{number}" for number in range(60_000)),
}
FOUND = {
    "ord-4711": ["late"],
    "471": [],
    "GRUSSE strass": ["german"],
    "订单": ["chinese"],
    "second 170": ["json"],
    "17": [],
    "word0 word59999": ["wordy"],
    "zeppelin grüße": ["german"],
    "germ": ["german"],
    "grüße 订单": [],
    '"where" OR * NEAR': [],
    "%'\0": [],
}


async def shipper(ctx: Context, task):
    return f"It ships by {await ctx.ask('How?')}."


def stored_bytes():
    return b"".join(path.read_bytes() for path in Path(".coterie").glob("runs.db*") if path.is_file())


async def found(query, **filters):
    async with open_store(None) as store:
        return [run.id for run in await store.list_runs(search=query, **filters)]


async def index_all():
    async with open_store(None) as store:

        def catch_up():
            with store.database.transaction():
                search.RunSearch(store.database).catch_up()
            return store.database.scalar("SELECT count(*) FROM runs WHERE indexed IS NULL")

        assert await store.submit(catch_up) == 0


async def finish(runner, id, answer):
    [question] = (await runner.get(id)).questions
    await runner.resume(shipper, id, answers={question.id: answer})


@pytest.fixture(autouse=True)
def _no_lag(monkeypatch):
    monkeypatch.setattr(search, "LAG", 0)


@pytest.mark.parametrize("indexed", ["never", "before the answer", "after it", "both"])
async def test_a_search_finds_a_run_by_any_of_its_words(indexed):
    async with Runner() as runner:
        for id, task in TASKS.items():
            await runner.run(shipper, task, id=id)
        if indexed in ("before the answer", "both"):
            await index_all()
        await finish(runner, "german", "Zeppelin")
        if indexed in ("after it", "both"):
            await index_all()

    assert {query: await found(query) for query in FOUND} == FOUND
    assert await found("shipper", status="done") == ["german"]


async def test_a_store_indexes_its_runs_by_itself(monkeypatch):
    monkeypatch.setattr("coterie._store.store.LAG", 0)
    monkeypatch.setattr("coterie._store.store.RUNS_PER_PART", 2)
    async with Runner() as runner, open_store(None) as store:
        for number in range(5):
            await runner.run(str.upper, f"Task {number}")
        assert await store.submit(store.database.scalar, "SELECT count(indexed) FROM runs") == 4
    assert len(await found("task")) == 5


@pytest.mark.parametrize("removal", ["delete", "erase"])
async def test_a_removed_run_leaves_no_word_behind(removal):
    async with Runner() as runner:
        await runner.run(shipper, "Another parcel", id="other")
        await runner.run(shipper, "A xylophonequark parcel", id="gone", owner="ada")
        await index_all()
        await finish(runner, "gone", "quetzalbarge")
        await index_all()
        await (runner.delete("gone") if removal == "delete" else runner.erase(owner="ada"))
        await runner.run(shipper, "Its number may be used again", id="next")

    assert (await found("parcel"), await found("xylophonequark")) == (["other"], [])
    if "COTERIE_STORE" not in os.environ:
        stored = stored_bytes()
        assert b"ylophonequark" not in stored
        assert b"uetzalbarge" not in stored


@pytest.mark.sqlite
async def test_nor_does_a_damaged_one(coterie):
    async with Runner() as runner:
        await runner.run(shipper, "Another parcel", id="other")
        await runner.run(shipper, "A xylophonequark parcel", id="gone")
        await index_all()
        with closing(connect(".coterie/runs.db")) as database, database:
            database.execute("UPDATE events SET data = 'x' WHERE run = 2 AND position = 0")
    assert coterie("rm", "gone").returncode == 0

    assert await found("parcel") == ["other"]
    assert b"ylophonequark" not in stored_bytes()


async def test_a_restored_store_can_be_searched():
    async with Runner() as runner:
        await runner.run(shipper, "A parcel", id="r")
        await index_all()
        await runner.backup("copy.gz")
    async with Runner(store="restored.db") as runner:
        await runner.restore("copy.gz")

    async with open_store("restored.db") as store:
        assert [run.id for run in await store.list_runs(search="parcel")] == ["r"]
