"""The store that a user names, or the default one, is the one that is used."""

import sqlite3
import stat
import sys
import threading
from pathlib import Path

import pytest

from coterie import ConfigError, Context, Memory, StoreError, load, run_sync
from coterie._store.open import HeldStore, _pool, public_name
from tests.store.probing import echo, run_sql
from tests.support.journals import until


@pytest.mark.sqlite
def test_the_default_store_is_private_versioned_and_ignored_by_git(tmp_path):
    run_sync(echo, "x")
    folder = tmp_path / ".coterie"
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert stat.S_IMODE((folder / "runs.db").stat().st_mode) == 0o600
    assert (folder / ".gitignore").read_text(encoding="utf-8") == "*\n"
    assert run_sql(folder / "runs.db", "PRAGMA user_version") == [(2,)]


def test_the_argument_outranks_the_environment_and_memory_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("COTERIE_STORE", "env.db")
    assert run_sync(echo, "x", store=":memory:").output == "x"
    assert list(tmp_path.iterdir()) == []
    run_sync(echo, "x", store=tmp_path / "odd ?#% é" / "given.db")
    run_sync(echo, "x")
    assert sorted(path.name for path in tmp_path.rglob("*.db")) == ["env.db", "given.db"]


def test_a_folder_is_refused_as_a_store(tmp_path):
    with pytest.raises(StoreError, match="is a folder"):
        run_sync(echo, "x", store=tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        "host=db dbname=agents user=me password=hunter2",
        "password = 'hunter2' host=db",
        "dbname=agents",
        "application_name=app host=db dbname=agents",
        "sslrootcert=/etc/ca.pem host=db",
        "Timeout=5;Server=db",
        "me@db/agents",
        "me@db.example.org/agents",
        "Server=db;Database=agents;Pwd=hunter2",
        "me:hunter2@db/agents",
        "me:hunter2@tcp(db:3306)/agents",
        "db.example.org:5432/agents",
        "postgresql:/me:hunter2@db/agents",
        Path("postgresql://me:hunter2@db/agents"),
        Path("/srv/host=db password=hunter2"),
        '"postgresql://me:hunter2@db/agents"',
        "postgresql://db/agents password=hunter2",
        "postgresql+psycopg://me:hunter2@db/agents",
        "jdbc:postgresql://db/agents?password=hunter2",
        "sqlserver://db;password=hunter2",
        "sqlite:runs.db",
        "sqlite:///runs.db",
        "file:runs.db?mode=ro",
    ],
    ids=str,
)
def test_a_connection_string_never_becomes_a_file_and_its_password_is_not_shown(tmp_path, name):
    with pytest.raises(ConfigError, match="postgresql://USER@HOST") as refusal:
        run_sync(echo, "x", store=name)
    assert "hunter2" not in str(refusal.value)
    assert list(tmp_path.iterdir()) == []


def test_a_connection_string_is_refused_wherever_a_store_is_named(tmp_path, monkeypatch):
    name = "host=db password=hunter2"

    async def remember(ctx: Context, task):
        await Memory(name).remember(task)

    Path("t.yaml").write_text(f"agents:\n  a:\n    memory: {{store: {name}}}", encoding="utf-8")
    monkeypatch.setenv("COTERIE_STORE", name)
    uses = [
        lambda: load("t.yaml"),
        lambda: run_sync(echo, "x"),
        lambda: run_sync(remember, "x", store="s.db"),
    ]
    for use in uses:
        with pytest.raises(ConfigError, match="connection string") as refusal:
            use()
        assert "hunter2" not in str(refusal.value)
    assert b"hunter2" not in Path("s.db").read_bytes()
    assert list(tmp_path.glob("host*")) == []


@pytest.mark.skipif(sys.platform == "win32", reason="it allows no colon in a file's name")
@pytest.mark.parametrize(
    "name",
    [
        "me@home.db",
        "seed=1/runs.db",
        "at 12:30.db",
        "passwords.db",
        "./user=me/s.db",
        Path("port=1"),
        "./pwd=1/runs.db",
        "./me@db/agents",
        "me@home/runs.db",
    ],
    ids=str,
)
def test_a_file_with_an_unusual_name_is_still_a_file(name):
    run_sync(echo, "x", store=name)
    assert Path(name).is_file()


def test_a_folder_that_is_named_like_a_password_may_be_in_an_absolute_path(tmp_path):
    run_sync(echo, "x", store=tmp_path / "pwd=1" / "runs.db")
    assert Path("pwd=1/runs.db").is_file()


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("127.0.0.1:5432/agents?user=me@corp", "127.0.0.1:5432/agents?user=me@corp"),
        ("[::1]:5432,db/agents?user=me@corp", "[::1]:5432,db/agents?user=me@corp"),
        ("me:hunter2@db:5432/agents?application_name=a@b", "me@db:5432/agents?application_name=a@b"),
        ("db:5432/agents?password=hunter@2&user=me@corp", "db:5432/agents?user=me@corp"),
        ("db/agents?user=me&password=hun&ter2&sslmode=require", "db/agents?user=me&sslmode=require"),
        ("me:hun?te/r@2@db/agents", "me@db/agents"),
        ("me:12/hunter?x=2@db/agents", "me@db/agents"),
    ],
)
def test_a_url_is_shown_whole_but_for_its_password(url, shown):
    assert public_name(f"postgresql://{url}") == f"postgresql://{shown}"


def test_a_sqlite_that_is_too_old_is_refused_before_a_file_is_made(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.31.1")
    with pytest.raises(StoreError, match=r"needs SQLite 3\.34\.0 or newer, and this Python has 3\.31\.1"):
        run_sync(echo, "x", store="s.db")
    assert not Path("s.db").exists()


def test_a_store_that_is_collected_while_another_is_being_opened_blocks_neither():
    held = [HeldStore(":memory:"), HeldStore(":memory:")]
    threads = [each.store._thread for each in held]
    with _pool.lock:
        collector = threading.Thread(target=held.pop)
        collector.start()
        collector.join(30)
        assert not collector.is_alive()
    held.pop()
    until(lambda: not any(thread.is_alive() for thread in threads))
