import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from coterie import run_sync

pytestmark = [pytest.mark.sqlite, pytest.mark.skipif(sys.platform == "win32", reason="it has no file modes")]


@pytest.fixture(autouse=True)
def _files_are_public_by_default():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


def modes_of_others(pattern):
    return {str(path): path.stat().st_mode & 0o077 for path in Path().glob(pattern)}


def test_a_store_that_was_made_beforehand_becomes_private_with_all_its_files():
    def look(task):
        return modes_of_others("s.db*") | modes_of_others("s.db-locks/*")

    Path("s.db-locks").mkdir()
    with closing(sqlite3.connect("s.db")) as reader:
        reader.execute("PRAGMA journal_mode = WAL")
        reader.execute("SELECT * FROM sqlite_master").fetchall()
        assert modes_of_others("s.db-wal") == {"s.db-wal": 0o044}
        modes = run_sync(look, "private", store="s.db").output

    assert {"s.db", "s.db-wal", "s.db-shm", "s.db-locks", "s.db-locks/write"} < modes.keys()
    assert set(modes.values()) == {0}


def test_traces_are_for_their_owner_alone(coterie):
    Path("team.py").write_text("def team(task): return task", encoding="utf-8")
    coterie("run", "team.py:team", "private", "--id", "r", "--trace", "traces")
    with Path("run.html").open("wb") as file:
        subprocess.run(
            [sys.executable, "-m", "coterie", "show", "r", "--format", "html"], stdout=file, check=True
        )

    modes = modes_of_others("traces") | modes_of_others("traces/*") | modes_of_others("run.html")
    assert modes == dict.fromkeys(["traces", "traces/r.log", "traces/r_trace.md", "run.html"], 0)
