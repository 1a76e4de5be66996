"""`coterie runs` and `coterie show`."""

import json
import re
from pathlib import Path

from coterie import load, run_sync
from tests.support.model_server import Say


def test_reading_commands_make_no_store(coterie):
    assert "There are no runs" in coterie("runs").stderr
    assert coterie("show", "last").returncode == 2
    assert coterie("runs", "--json").stdout == "[]\n"
    assert list(Path().iterdir()) == []


def test_runs_lists_the_newest_first_and_show_finds_them(coterie, team, server):
    server.says(lambda body: "Words.")
    for id in ("ab", "abc", "abd", "x1"):
        run_sync(load(team), f"Task {id}", id=id)
    assert re.findall(
        r"^(\w+) +done .* team +Task \1 +2 +\$0.00\d\d", coterie("runs").stdout, re.MULTILINE
    ) == [
        "x1",
        "abd",
        "abc",
        "ab",
    ]
    assert [run["id"] for run in json.loads(coterie("runs", "--json", "--limit", "1").stdout)] == ["x1"]
    for name, id in (("last", "x1"), ("x", "x1"), ("ab", "ab")):
        assert coterie("show", name).stdout.startswith(f"Run {id}  done\nTask: Task {id}\n")
    for name, message in (
        ("a", "could be any of: ab, abc, abd"),
        ("%", "There is no run '%'"),
        ("lsat", "`coterie runs` lists them, and 'last' names the newest"),
    ):
        refused = coterie("show", name)
        assert refused.returncode == 2
        assert message in refused.stderr


def test_show_gives_the_tree_and_every_event(coterie, team, server):
    server.says(Say(calls=[("ghost", {})]), "Notes.", "The answer.")
    run_sync(load(team), "Go.")
    tree = re.sub(r"  \d+\.\d s, \d+ tokens, \$[\d.]+", "", coterie("show", "last").stdout)
    assert tree.splitlines()[3:12] == [
        "! retry at pipeline/first: Asking again: it called a tool, and none can be called now.",
        re.search(r"first spent most: \$[\d.]+, \d+% of the run\.", tree)[0],
        "",
        "pipeline",
        "├─ first",
        "│  ├─ model#1  ghost({})",
        "│  ├─ Asking again: it called a tool, and none can be called now.",
        "│  └─ model#2  Notes.",
        "└─ second  The answer.",
    ]
    data = json.loads(coterie("show", "last", "--format", "json").stdout)
    replies = [event for event in data["events"] if event["type"] == "reply"]
    assert data["output"] == "The answer."
    assert data["usage_by_agent"]["first"]["calls"] == 2
    assert replies[2]["request"]["messages"][0]["text"] == server.requests[2]["messages"][1]["content"]
