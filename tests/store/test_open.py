"""The store that a user names, or the default one, is the one that is used."""

import stat

import pytest

from coterie import StoreError, run_sync
from tests.store.probing import echo, run_sql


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
