"""A SQLite store that cannot be written to can still be read, and is left exactly as it is."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from coterie import Agent, load, replay, run
from coterie._store import open_store
from coterie.testing import ScriptedModel
from tests.store.format_1.teams import TEAMS
from tests.store.reading import read_stores
from tests.store.test_format_1 import FOLDER

pytestmark = [pytest.mark.sqlite, pytest.mark.skipif(sys.platform != "linux", reason="it uses util-linux")]

# This mounts the folder `medium` read-only, for one command alone.
ON_A_READ_ONLY_MEDIUM = [
    *("unshare", "--map-root-user", "--mount", "sh", "-c"),
    *('mount --bind -o ro medium medium && exec "$@"', "sh"),
]


async def record(store):
    Path("t.yaml").write_text("agents:\n  a: Be brief.", encoding="utf-8")
    await run(load("t.yaml"), "Say kept.", id="r", model=ScriptedModel("Kept."), store=store)


def copy(folder, sources, *, file_mode=0o400, folder_mode=0o500):
    Path(folder).mkdir()
    for source in sources:
        Path(shutil.copy(source, folder)).chmod(file_mode)
    Path(folder).chmod(folder_mode)
    return f"{folder}/{Path(sources[0]).name}"


def contents(store):
    return {path: path.read_bytes() for path in Path(store).parent.iterdir() if path.is_file()}


def assert_only_read(seen):
    refusal = seen.pop("rm")
    assert "is read-only" in refusal
    assert all("kept" in text.lower() and "Error:" not in text for text in seen.values()), seen


async def test_a_read_only_file_or_folder_is_listed_shown_and_replayed_with_its_newest_runs():
    await run(str.upper, "older", store="s.db")
    async with open_store("s.db"):
        await record("s.db")
        # While the store is open, its newest run is only in the log.
        stores = [
            copy("with log", ["s.db", "s.db-wal"]),
            copy("with log and index", ["s.db", "s.db-wal", "s.db-shm"]),
            copy("with log in a writable folder", ["s.db", "s.db-wal"], folder_mode=0o700),
        ]
    stores += [
        copy("file", ["s.db"], folder_mode=0o700),
        copy("folder", ["s.db"], file_mode=0o600),
        copy("both ?#%", ["s.db"]),
    ]
    before = [contents(store) for store in stores]
    seen = read_stores([*stores, "s.db"], "r")
    for store in stores:
        assert_only_read(seen[store])
    assert [contents(store) for store in stores] == before
    assert "read-only" not in seen["s.db"]["rm"]


async def test_a_store_on_a_read_only_medium_is_listed_shown_and_replayed():
    await record("medium/s.db")
    if subprocess.run([*ON_A_READ_ONLY_MEDIUM, "true"], capture_output=True).returncode != 0:
        pytest.skip("this system lets no process have mounts of its own")
    assert_only_read(read_stores(["medium/s.db"], "r", before=ON_A_READ_ONLY_MEDIUM)["medium/s.db"])


async def test_a_read_only_store_of_format_1_is_read_without_a_migration(monkeypatch):
    store = copy("old", [FOLDER / "runs.db"])
    seen = read_stores([store], "parallel-done")[store]
    assert "parallel-done" in seen["runs"]
    assert seen["show"].endswith("yes\n")
    assert "is read-only" in seen["rm"]
    # The command cannot find a team that a program made.
    monkeypatch.setattr("coterie._store.sqlite_file._may_write", lambda path: False)
    assert (await replay(TEAMS["parallel"], "parallel-done", store=store)).output == "yes"
    assert contents(store) == {Path(store): (FOLDER / "runs.db").read_bytes()}


async def test_a_reader_that_may_not_write_sees_what_another_account_adds(monkeypatch):
    await record("s.db")
    await run(Agent("a"), "x", id="newer", model=ScriptedModel("y"), store=shutil.copy("s.db", "later.db"))
    monkeypatch.setattr("coterie._store.sqlite_file._may_write", lambda path: False)
    async with open_store("s.db") as store:
        assert len(await store.list_runs()) == 1
        shutil.copyfile("later.db", "s.db")
        assert len(await store.list_runs()) == 2
