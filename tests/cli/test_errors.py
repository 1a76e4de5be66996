"""How a command ends when its input is bad or its run fails."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from coterie import Human, run_sync
from tests.support.model_server import Raw


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["taem.yaml", "Go."], 2, "There is no file taem.yaml. Did you mean 'team.yaml'?"),
        (["broken.yaml", "Go."], 2, "broken.yaml:1: this is not valid YAML"),
        (["team.yaml", " "], 2, "The task is empty."),
        (["team.py", "Go."], 2, "as in team.py:team"),
        (["team.yaml", "Go.", "--set", "x"], 2, "--set takes NAME=VALUE"),
        (["team.yaml", "Go.", "--model", "openai-chat:m"], 2, "OPENAI_API_KEY is not set"),
        (["team.yaml", "Go.", "--store", "broken.yaml"], 2, "is not a Coterie store"),
        (["team.yaml", "Go."], 1, "pipeline/first: openai-chat:mock at 127.0.0.1"),
    ],
)
def test_bad_input_gives_one_message_and_no_traceback(coterie, team, server, arguments, status, message):
    Path("broken.yaml").write_text("agents: [a", encoding="utf-8")
    server.says(Raw("Nope", 400))
    done = coterie("run", *arguments, "--quiet", env={"OPENAI_BASE_URL": ""})
    assert done.returncode == status
    assert done.stdout == ""
    assert done.stderr.count("\n") == 1
    assert message in done.stderr


@pytest.mark.sqlite
def test_bad_input_changes_nothing(coterie, team):
    for id in ("ab", "ac"):
        run_sync(Human("desk"), "Help.", id=id)
    store = Path(".coterie/runs.db")
    before = store.read_bytes()
    for arguments, message in [
        (["resume", "zz"], "There is no run 'zz'"),
        (["rm", "a"], "could be any of: ab, ac"),
        (["resume", "ab"], "was begun from Python"),
        (["run", team, "Go.", "--budget", "bash.50"], "your shell has replaced it"),
    ]:
        refused = coterie(*arguments)
        assert refused.returncode == 2
        assert message in refused.stderr
        assert store.read_bytes() == before
    with closing(sqlite3.connect(store)) as db:
        db.execute("PRAGMA user_version = 3")
    before = store.read_bytes()
    for arguments in (["rm", "ab"], ["answer", "ab", "x"], ["cancel", "ab"]):
        assert "newer Coterie" in coterie(*arguments).stderr
        assert store.read_bytes() == before


def test_debug_shows_the_traceback(coterie):
    assert "Traceback" in coterie("run", "none.yaml", "Go.", "--debug").stderr


def test_a_key_that_an_error_echoes_is_in_no_traceback_and_no_trace(coterie, server):
    key = "sk-test-0123456789abcdef"
    server.says(lambda body: Raw(json.dumps({"error": {"message": str(server.headers[-1])}}), 400))
    Path("t.yaml").write_text("model: openai-chat:mock\nagents: {a: Hi}", encoding="utf-8")
    done = coterie(
        "run",
        "t.yaml",
        "Go.",
        "--id",
        "r",
        "--trace",
        ".",
        "--debug",
        "--json",
        env={"OPENAI_API_KEY": f"{key}\n"},
    )
    traces = [Path(file).read_text(encoding="utf-8") for file in ("r.log", "r_trace.md")]
    for text in (done.stdout, done.stderr, *traces):
        assert "Bearer" in text
        assert key[:12] not in text
