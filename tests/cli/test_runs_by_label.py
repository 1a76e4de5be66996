"""Owners, accounts and tags in `coterie runs` and `coterie chat`."""

import json
import shlex

from coterie import run_sync


def test_runs_are_filtered_and_show_only_the_labels_that_some_have(coterie):
    run_sync(str.upper, "x", id="one", owner="[b]ada", tags={"plan": "pro"})
    run_sync(str.upper, "x", id="two", owner="[b]ada")
    run_sync(str.upper, "x", id="three", tags={"plan": "pro"})
    done = coterie("runs", "--owner", "[b]ada", "--tag", "plan=pro", "--status", "done", "--json")
    [found] = json.loads(done.stdout)
    assert (found["id"], found["owner"], found["account"]) == ("one", "[b]ada", None)
    assert found["tags"] == {"plan": "pro"}

    heading, *_, oldest = coterie("runs", env={"COLUMNS": "120"}).stdout.splitlines()
    assert heading.split()[3:6] == ["owner", "tags", "team"]
    assert {"[b]ada", "plan=pro"} <= set(oldest.split())
    assert coterie("runs", "--account", "acme").stderr.startswith("No run in")


def test_a_narrow_terminal_has_the_labels_under_the_id(terminal):
    run_sync(str.upper, "x", id="one", owner="ada@example.com", tags={"plan": "pro"})
    *_, row, owner, tag = terminal("runs").read().splitlines()
    assert (row.split()[0], owner.strip(), tag.strip()) == ("one", "owner ada@example.com", "plan=pro")


def test_an_empty_owner_is_refused_and_does_not_list_everyones_runs(coterie):
    refused = coterie("runs", "--owner", "")
    assert refused.returncode == 2
    assert "owner is text" in refused.stderr


def test_an_owners_chat_is_picked_up_by_the_command_that_it_prints(coterie, team, server):
    server.says(lambda body: "Noted.")
    first = coterie(
        "chat", team, "--id", "support", "--owner", "ada", "--tag", "plan=pro", input="I am Ada.\n"
    )
    pick_up = shlex.split(first.stderr.rpartition("up: ")[2])[1:]
    assert "you> I am Ada." in coterie(*pick_up).stderr
    assert "I am Ada." not in coterie("chat", team, "--id", "support").stderr
