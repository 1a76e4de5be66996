"""A SQLite store harms no file that it cannot use, and lets in no writer that has been replaced."""

import asyncio

import pytest

from coterie import StoreError, run_sync
from coterie._store import Commit, open_store
from tests.store.probing import echo, run_sql


@pytest.mark.parametrize("content", [b"x", b"my notes\n" * 500, None], ids=["byte", "text", "database"])
def test_a_store_that_is_not_ours_is_refused_and_left_alone(tmp_path, content):
    path = tmp_path / "theirs.db"
    if content is None:
        run_sql(path, "CREATE TABLE runs (x)")
    else:
        path.write_bytes(content)
    before = path.read_bytes()
    with pytest.raises(StoreError, match="is not a Coterie store"):
        run_sync(echo, "x", store=path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_a_store_from_a_newer_version_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "new.db"
    run_sync(echo, "x", store=path)
    run_sql(path, "PRAGMA user_version = 99")
    before = path.read_bytes()
    with pytest.raises(StoreError, match=r"newer Coterie \(format 99"):
        run_sync(echo, "x", store=path)
    assert path.read_bytes() == before


def test_a_damaged_run_is_named():
    run_sync(echo, "x" * 500, store="s.db", id="r")
    run_sql("s.db", "DELETE FROM blobs")
    with pytest.raises(StoreError, match=r"Run r in .* is damaged"):
        run_sync(echo, "x" * 500, store="s.db", id="r")


async def test_a_writer_whose_run_was_taken_over_writes_nothing():
    async with open_store("s.db") as store:
        old = await store.create("r", "team", "task", Commit())
        await store.release(old)
        new = await store.acquire("r")
        outcomes = asyncio.Queue()
        store.append(old, Commit(rows=[(0, "note", "old")]), outcomes.put_nowait)
        store.append(new, Commit(rows=[(0, "note", "new")]), outcomes.put_nowait)
        assert "taken over" in str(await outcomes.get())
        assert await outcomes.get() is None
    assert run_sql("s.db", "SELECT data FROM events") == [("new",)]
