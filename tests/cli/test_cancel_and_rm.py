"""`coterie cancel` and `coterie rm`."""

import json

from coterie import Human, run_sync
from tests.cli.processes import in_background, newest_status
from tests.support.journals import recorded, until
from tests.support.model_server import Say


def test_cancel_stops_a_run_in_another_process(coterie, team, server):
    server.says("Notes.", Say("lost", delay=600), "The answer.")
    with in_background("run", team, "Go.", "--json") as process:
        until(lambda: len(server.requests) == 2)
        assert coterie("cancel", "last").stderr == "The run is cancelled.\n"
        assert json.loads(process.stdout.read())["status"] == "cancelled"
        assert process.wait() == 130
    assert "already ended" in coterie("cancel", "last").stderr
    assert coterie("resume", "last").stdout == "The answer.\n"


def test_cancel_ends_a_waiting_run_and_rm_removes_it(coterie):
    run_sync(Human("desk"), "Help.", id="r")
    assert coterie("cancel", "r").returncode == 0
    assert newest_status(coterie) == "cancelled"
    assert coterie("rm", "r", "none").returncode == 2
    assert newest_status(coterie) == "cancelled"
    assert coterie("rm", "r").stderr == "Removed r.\n"
    assert coterie("runs", "--json").stdout == "[]\n"


def test_rm_spares_the_parent_of_an_unfinished_rerun(coterie):
    run_sync(Human("desk"), "Help.", id="a")
    run_sync(Human("desk"), "Help.", id="b", reuse="a")
    assert "unfinished rerun of a" in coterie("rm", "a").stderr
    assert coterie("rm", "a", "b").returncode == 0


def test_runs_show_cancel_and_rm_work_on_the_store_that_they_are_given(coterie):
    run_sync(Human("desk"), "Here.", id="r")
    run_sync(Human("desk"), "There.", id="r", store="s.db")
    assert coterie("cancel", "r", "--store", "s.db").returncode == 0
    [listed] = json.loads(coterie("runs", "--json", "--store", "s.db").stdout)
    assert listed["task"] == "There."
    assert listed["status"] == "cancelled"
    assert "Task: There." in coterie("show", "r", "--store", "s.db").stdout
    assert coterie("rm", "r", "--store", "s.db").returncode == 0
    assert recorded("r")[-1].status == "waiting"
