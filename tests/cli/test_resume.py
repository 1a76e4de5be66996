"""`coterie resume`."""

import json
import re
import shlex
from hashlib import sha256
from pathlib import Path

import pytest

from coterie import load, run_sync
from tests.cli.processes import edit_file, in_background, newest_status
from tests.support.journals import until
from tests.support.model_server import Say, prompt


@pytest.mark.sqlite
def test_a_live_run_is_held_and_a_killed_one_is_resumed_at_once_as_its_file_was(coterie, team, server):
    server.says("Notes.", Say("lost", delay=600), "The answer.")
    with in_background("run", team, "Go.", "--id", "r"):
        until(lambda: len(server.requests) == 2)
        assert newest_status(coterie) == "running"
        for command in ("resume", "rm"):
            refused = coterie(command, "r")
            assert refused.returncode == 2
            assert "is being run right now" in refused.stderr
    assert newest_status(coterie) == "crashed"
    edit_file(team, "Think.", "Edited.")
    assert coterie("resume", "last").stdout == "The answer.\n"
    assert len(server.requests) == 3
    # No process has left a file of its own. A store has one lock for writing, and one that every `rm` takes.
    removal_lock = f"{sha256(b'The removal of runs').hexdigest()[:20]}.lock"
    assert {path.name for path in Path(".coterie/runs.db-locks").iterdir()} == {"write", removal_lock}


def test_a_paused_run_shows_its_work_its_need_and_the_command_that_continues(coterie, team, server):
    server.says(lambda body: "Some notes." if prompt(body) == "Go." else " ".join(["word"] * 60))
    paused = coterie("run", team, "Go.", "--budget", "$0.03", "--store", "my runs.db")
    assert paused.returncode == 3
    assert paused.stdout == ""
    assert "Finished so far:\n  pipeline/first: Some notes." in paused.stderr
    assert re.search(
        r"Out of budget: \$[\d.]+ of \$0.03 used, and the next call needs up to \$", paused.stderr
    )
    command = shlex.split(paused.stderr.rpartition("total: ")[2])
    assert len(coterie(*command[1:]).stdout.split()) == 60


def test_a_programs_run_is_resumed_and_replayed_with_the_team_that_is_named_unless_it_has_changed(
    coterie, team, server
):
    server.says("Notes.", "The answer.")
    run_sync(load(team).team, "Go.", model=server.model(), id="r", budget="1 call", store="s.db")
    options = "--team", team, "--store", "s.db", "--json"
    edit_file(team, "Think.", "Edited.")
    refused = coterie("resume", "r", "--budget", "2 calls", *options)
    assert "-system: Think.\n+system: Edited." in refused.stderr
    assert len(server.requests) == 1
    edit_file(team, "Edited.", "Think.")
    resumed = coterie("resume", "r", "--budget", "2 calls", "--quiet", *options)
    assert json.loads(resumed.stdout)["output"] == "The answer."
    assert resumed.stderr == ""
    assert json.loads(coterie("replay", "r", *options).stdout)["output"] == "The answer."


def test_resume_says_that_the_file_has_changed_and_that_a_done_run_is_free(coterie, server):
    server.says("Hola.")
    Path("t.yaml").write_text("agents: {a: In Spanish.}", encoding="utf-8")
    coterie("run", "t.yaml", "Hi.", "--model", "openai-chat:mock", "--id", "r")
    same = coterie("resume", "r").stderr
    assert "already done" in same and "has changed" not in same
    Path("t.yaml").write_text("agents: {a: In German.}", encoding="utf-8")
    assert "t.yaml has changed, but this run keeps it as it was" in coterie("resume", "r").stderr
    assert len(server.requests) == 1
