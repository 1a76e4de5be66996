"""Damage to a store is called damage, and the loss of one stops its runs."""

import os
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from coterie import Agent, Pipeline, StoreError, replay, run
from coterie._operations.removal import remove_runs
from coterie._store import open_store
from coterie.testing import ScriptedModel
from tests.store.probing import echo, run_sql

LONG_REPLY = "A long reply about Lyon. " * 10
TEAM = Pipeline(Agent("a"), Agent("b"), Agent("c"))


async def record(store="s.db", id="r"):
    await run(TEAM, "Go.", id=id, model=ScriptedModel(LONG_REPLY, "Paris", "Done."), store=store)
    return Path(store).read_bytes()


def flipped(content, offset, bit):
    return content[:offset] + bytes([content[offset] ^ (1 << bit)]) + content[offset + 1 :]


@pytest.mark.parametrize("bit", [0, 7], ids=["to another letter", "to no letter"])
@pytest.mark.parametrize(
    "text", [b"Lyon", b"Paris", b"pipeline/b/model", b"SQLite format", b"CREATE TABLE events"]
)
async def test_a_flipped_bit_is_named_as_damage_and_not_blamed_on_the_team(text, bit):
    content = await record()
    Path("s.db").write_bytes(flipped(content, content.index(text), bit))
    with pytest.raises(StoreError, match="damaged"):
        await replay(TEAM, "r", store="s.db")


async def test_no_flipped_bit_in_a_journal_changes_a_replay_unseen():
    content = await record()
    [(page,)] = run_sql("s.db", "SELECT rootpage FROM sqlite_master WHERE name = 'events'")
    rng = random.Random(1)
    used = [offset for offset in range((page - 1) * 4096, page * 4096) if content[offset]]
    async with open_store("s.db") as store:
        whole = await store.read("r")
    for offset in used[:30] + rng.sample(used, 70):
        Path("s.db").write_bytes(flipped(content, offset, rng.randrange(8)))
        async with open_store("s.db") as store:
            try:
                assert await store.read("r") == whole
            except StoreError as error:
                assert "damaged" in str(error)


@pytest.mark.parametrize("length", [10, 100, 4096, 20_000, -4096, -1])
async def test_a_file_that_is_cut_short_is_named_as_damaged_and_left_alone(length):
    content = (await record())[:length]
    Path("s.db").write_bytes(content)
    with pytest.raises(StoreError, match="damaged"):
        await replay(TEAM, "r", store="s.db")
    with pytest.raises(StoreError, match="damaged"):
        await run(echo, "x", store="s.db")
    assert Path("s.db").read_bytes() == content


@pytest.mark.parametrize("lost", ["position = 0", "position = 2", "position > 2", "TRUE"])
async def test_missing_events_are_damage_and_other_runs_are_unharmed(lost):
    await record()
    await record(id="other")
    run_sql("s.db", f"DELETE FROM events WHERE run = 1 AND {lost}")
    with pytest.raises(StoreError, match=r"Run r in .* is damaged"):
        await replay(TEAM, "r", store="s.db")
    async with open_store("s.db") as store:
        await remove_runs(store, ["r"])
    assert (await replay(TEAM, "other", store="s.db")).output == "Done."


@pytest.mark.parametrize("text", [b"Paris", b"Lyon", b"Go."], ids=["event", "shared text", "task"])
async def test_bytes_that_are_no_text_damage_only_their_runs_which_can_be_removed(coterie, text):
    await record(id="a")
    await record(id="b")
    await run(echo, "x", id="whole", store="s.db")
    await run(echo, "x", id="unwanted", store="s.db")
    run_sql("s.db", "UPDATE runs SET status = 'failed' WHERE id = 'b'")
    Path("s.db").write_bytes(Path("s.db").read_bytes().replace(text, flipped(text, 0, 7)))
    with pytest.raises(StoreError, match=r"Run a in .* is damaged"):
        await replay(TEAM, "a", store="s.db")
    for id in ("unwanted", "a"):
        assert coterie("rm", id, "--store", "s.db").returncode == 0
    assert run_sql("s.db", "SELECT id FROM runs ORDER BY id") == [("b",), ("whole",)]
    assert (await replay(echo, "whole", store="s.db")).status == "done"


async def test_a_new_run_does_not_inherit_a_damaged_text():
    Path("s.db").write_bytes((await record()).replace(b"Lyon", b"Lion"))
    await record(id="new")
    assert (await replay(TEAM, "new", store="s.db")).output == "Done."


LOSSES = {
    "deleted": lambda: Path("store/s.db").unlink(),
    "deleted with its folder": lambda: shutil.rmtree("store"),
    "moved": lambda: Path("store/s.db").rename("moved.db"),
    "replaced": lambda: Path("other.db").replace("store/s.db"),
    "overwritten": lambda: shutil.copyfile("other.db", "store/s.db"),
    "cut to nothing": lambda: os.truncate("store/s.db", 0),
    "without its log": lambda: Path("store/s.db-wal").unlink(),
}


@pytest.mark.parametrize("loss", LOSSES)
async def test_a_run_stops_when_its_store_is_lost(loss):
    await run(echo, "x" * 50_000, store="store/s.db")
    await run(echo, "x", id="theirs", store="other.db")

    def reply(request):
        LOSSES[loss]()
        return "Lost."

    model = ScriptedModel(reply)
    with pytest.raises(StoreError, match="while it was in use"):
        await run(TEAM, "Go.", model=model, store="store/s.db")
    assert len(model.requests) == 1
    if loss == "replaced":
        assert run_sql("store/s.db", "SELECT id FROM runs") == [("theirs",)]
    if loss == "moved":
        assert run_sql("moved.db", "SELECT count(*) FROM runs") == [(2,)]


async def test_a_command_whose_store_is_deleted_fails(coterie):
    team = "import shutil\ndef team(task): shutil.rmtree('store')"
    Path("team.py").write_text(team, encoding="utf-8")
    done = coterie("run", "team.py:team", "x", "--store", "store/s.db")
    assert done.returncode == 1
    assert "was deleted or moved while it was in use" in done.stderr
    assert "resume" not in done.stderr


async def test_other_commands_leave_the_log_of_a_run_whose_step_has_read_the_stores_files(coterie):
    def archive(task):
        # Closing a file drops every POSIX lock that the process has on it, and so SQLite's too.
        shutil.make_archive("backup", "zip", "store")
        for command in (["runs"], ["migrate"]):
            assert coterie(*command, "--store", "store/s.db").returncode == 0
        return task

    assert (await run(Pipeline(archive, str.upper), "x", store="store/s.db")).output == "X"
    assert not Path("store/s.db-wal").exists()
    assert run_sql("store/s.db", "SELECT status FROM runs") == [("done",)]


@pytest.mark.parametrize("statement", ["PRAGMA wal_checkpoint(TRUNCATE)", "VACUUM", "VACUUM INTO 'copy.db'"])
async def test_another_programs_upkeep_of_a_store_stops_no_run(statement):
    def reply(request):
        Path("copy.db").unlink(missing_ok=True)
        with closing(sqlite3.connect("s.db", isolation_level=None)) as other:
            other.execute(statement)
        os.utime("s.db")
        return "Done."

    assert (await run(TEAM, "Go.", model=ScriptedModel(reply), store="s.db")).output == "Done."
