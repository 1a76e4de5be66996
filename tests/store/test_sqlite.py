import asyncio
import random
import sqlite3
import stat
import sys
from contextlib import closing

import pytest

from coterie import Agent, Context, Pipeline, StoreError, run, run_sync, stream
from coterie._store import Commit, open_store
from coterie._store.codec import Packer, Unpacker
from coterie._types.events import RunStarted
from coterie.testing import ScriptedModel, call
from tests.support.journals import recorded


def same(value):
    return value


def sql(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement).fetchall()


@pytest.mark.sqlite
def test_the_default_store_is_private_versioned_and_ignored_by_git(tmp_path):
    run_sync(same, "x")
    folder = tmp_path / ".coterie"
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert stat.S_IMODE((folder / "runs.db").stat().st_mode) == 0o600
    assert (folder / ".gitignore").read_text(encoding="utf-8") == "*\n"
    assert sql(folder / "runs.db", "PRAGMA user_version") == [(1,)]


def test_the_argument_outranks_the_environment_and_memory_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("COTERIE_STORE", "env.db")
    assert run_sync(same, "x", store=":memory:").output == "x"
    assert list(tmp_path.iterdir()) == []
    run_sync(same, "x", store=tmp_path / "odd ?#% é" / "given.db")
    run_sync(same, "x")
    assert sorted(path.name for path in tmp_path.rglob("*.db")) == ["env.db", "given.db"]


@pytest.mark.parametrize("content", [b"x", b"my notes\n" * 500, None], ids=["byte", "text", "database"])
def test_a_store_that_is_not_ours_is_refused_and_left_alone(tmp_path, content):
    path = tmp_path / "theirs.db"
    path.write_bytes(content) if content else sql(path, "CREATE TABLE runs (x)")
    before = path.read_bytes()
    with pytest.raises(StoreError, match="is not a Coterie store"):
        run_sync(same, "x", store=path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_a_store_from_a_newer_version_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "new.db"
    run_sync(same, "x", store=path)
    sql(path, "PRAGMA user_version = 99")
    before = path.read_bytes()
    with pytest.raises(StoreError, match=r"newer Coterie \(format 99"):
        run_sync(same, "x", store=path)
    assert path.read_bytes() == before


def test_a_folder_and_a_damaged_run_are_named(tmp_path):
    with pytest.raises(StoreError, match="is a folder"):
        run_sync(same, "x", store=tmp_path)
    run_sync(same, "x" * 500, store="s.db", id="r")
    sql("s.db", "DELETE FROM blobs")
    with pytest.raises(StoreError, match=r"Run r in .* is damaged"):
        run_sync(same, "x" * 500, store="s.db", id="r")


@pytest.mark.parametrize(
    "marker",
    [
        {"__class__": "antigravity.fly", "__reduce__": ["os.system", "touch built"]},
        {"lc": 1, "type": "constructor", "id": ["antigravity", "fly"], "request": [], "error": {"kind": "x"}},
        ["@" + "A" * 22, "&" + "A" * 22, "@", "&", ["call", "id", "name", "{}"]],
    ],
)
def test_a_value_shaped_like_a_marker_comes_back_as_data(marker):
    for _ in range(2):
        assert run_sync(same, marker, id="r").output == marker
    assert recorded()[-1].output == marker
    assert "antigravity" not in sys.modules


def any_json(rng, depth=4):
    text = rng.choice(["", "@", "&", '"@', "\x00é😀", " ", "\n|"]) + rng.choice("x ") * rng.choice(
        [0, 22, 200]
    )
    text += rng.choice(["", " \n"])
    if depth and rng.random() < 0.6:
        items = [any_json(rng, depth - 1) for _ in range(rng.randrange(4))]
        return items if rng.random() < 0.5 else {f"{text}{n}": item for n, item in enumerate(items)}
    return rng.choice([text, text, None, True, False, 0, -1.5, 2**70])


def test_any_json_value_survives_packing():
    rng = random.Random(1)
    for _ in range(2000):
        event = RunStarted(1.0, "id", "team", any_json(rng), "local", any_json(rng), {"v": any_json(rng)})
        packer = Packer()
        row = packer.pack(event)
        assert repr(Unpacker(dict(packer.blobs).__getitem__).unpack(event.type, row)) == repr(event)


async def test_every_kind_of_event_is_read_back_as_it_was_written():
    def broken(text: str):
        raise ValueError(text)

    async def team(ctx: Context, task):
        ctx.note("Noted.", kind="odd", at=[1])
        return await ctx.run(
            Agent("a", "Long. " * 50, tools=[broken], output=int, settings={"top_p": 1}), task
        )

    model = ScriptedModel(["Calling.", call("broken", text="@" * 200)], "42")
    history = [{"role": "user", "content": "&old"}]
    events = [
        event async for event in stream(team, "x", model=model, history=history) if event.type != "text"
    ]
    assert [event for event in recorded() if event.type != "wording"] == events
    assert recorded("last", "wording")[0].text.startswith("Give your final answer as JSON")


async def test_a_long_text_is_stored_once_however_often_it_is_passed_on():
    text = "".join(random.Random(1).choices("abcdef ", k=5000)).strip()
    team = Pipeline(Agent("a"), same, Agent("b"), Agent("c", prompt="Both: {a} {b}"))
    for _ in range(2):
        await run(team, "x", model=ScriptedModel(lambda request: text), store="s.db")
    stored = sql("s.db", "SELECT data FROM events UNION ALL SELECT text FROM blobs")
    assert sum(row.count(text) for (row,) in stored) == 1


async def test_a_writer_whose_run_was_taken_over_writes_nothing():
    async with open_store("s.db") as store:
        old = await store.create("r", "team", "task", Commit())
        await store.release(old)
        new = await store.acquire("r")
        answers = asyncio.Queue()
        store.append(old, Commit(rows=[(0, "note", "old")]), answers.put_nowait)
        store.append(new, Commit(rows=[(0, "note", "new")]), answers.put_nowait)
        assert "taken over" in str(await answers.get())
        assert await answers.get() is None
    assert sql("s.db", "SELECT data FROM events") == [("new",)]
