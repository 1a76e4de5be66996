"""A workspace goes with its run from one worker to another."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.journals import until
from tests.support.workspaces import BUILDER, needs_bubblewrap, on_disk, project

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900), needs_bubblewrap]


def test_a_run_that_moves_has_the_files_of_an_unbroken_one(
    workers, postgres, coterie, team_name, monkeypatch
):
    for host in (".", "one", "two"):
        Path(host).mkdir(exist_ok=True)
        Path(host, "builder.py").write_text(BUILDER.replace("NAME", team_name), encoding="utf-8")
        project({"log": "first\n" if host != "two" else "never read\n"}, f"{host}/project")
    team = f"builder.py:{team_name}"
    store = ["--store", postgres.url]
    assert coterie("run", team, "60", "--id", "unbroken", *store).returncode == 0

    def events():
        return postgres.sql("SELECT count(*) FROM coterie.events")[0][0]

    def start_worker(host):
        monkeypatch.setenv("COTERIE_CACHE", str(Path(host, "cache").resolve()))
        return workers.start(team, cwd=host)[0]

    before = events()
    first = start_worker("one")
    command = [sys.executable, "-m", "coterie", "run", team, "60", "--id", "moved", *workers.options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as submitter:
        until(lambda: events() > before + 60)
        first.kill()
        assert events() < before * 2 - 30
        start_worker("two")
        assert submitter.wait() == 0
    for id in ("unbroken", "moved"):
        assert coterie("apply", id, "--to", id, *store).returncode == 0
    assert on_disk("moved") == on_disk("unbroken")
