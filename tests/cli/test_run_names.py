"""Whatever deletes, cancels, approves or spends takes a whole id, or the start of a random one."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from coterie import ConfigError, Human, run_sync
from tests.conftest import ROOT
from tests.support.journals import recorded


@pytest.mark.parametrize(
    "command", [["rm"], ["cancel"], ["answer", "yes"], ["resume"], ["rerun"]], ids=lambda command: command[0]
)
def test_the_start_of_a_chosen_id_is_refused_and_the_run_is_named(coterie, command):
    run_sync(Human("desk"), "Help.", id="cust-12.1")
    before = recorded("cust-12.1")

    refused = coterie(command[0], "cust-1", *command[1:])

    assert refused.returncode == 2
    assert "If you mean 'cust-12.1', give its whole id" in refused.stderr
    assert recorded("last") == before


@pytest.mark.parametrize("id", ["20261229173601", "deadbeef123456", "served-" + "ab12" * 6])
def test_a_chosen_id_is_not_taken_for_a_random_one_by_its_form(id):
    run_sync(len, "x", id=id)
    with pytest.raises(ConfigError, match="give its whole id"):
        run_sync(len, "x", reuse=id[:-1])


def test_four_characters_stand_for_a_random_id_and_fewer_do_not(coterie):
    id = run_sync(Human("desk"), "Help.").id
    assert id in coterie("rm", id[:3]).stderr
    assert coterie("rm", id[:4]).stderr == f"Removed {id}.\n"


def test_any_start_that_one_id_has_is_enough_to_show_its_run(coterie):
    run_sync(len, "x", id="cust-12.1")
    assert "Run cust-12.1" in coterie("show", "cust-1").stdout


def test_a_question_is_not_answered_under_a_name_that_any_question_has():
    [question] = run_sync(Human("desk"), "Help.", id="r").questions
    with pytest.raises(ConfigError, match=question.id):
        run_sync(Human("desk"), "Help.", id="r", answers={"q": "Here."})
    assert run_sync(Human("desk"), "Help.", id="r", answers={question.id[:4]: "Here."}).output == "Here."


@pytest.mark.sqlite
def test_a_run_of_format_1_needs_its_whole_id_since_nothing_says_who_made_it(coterie):
    shutil.copyfile(ROOT / "tests/store/format_1/runs.db", "old.db")
    with closing(sqlite3.connect("old.db")) as store, store:
        store.execute("UPDATE runs SET id = 'deadbeef123456' WHERE number = 1")
    assert "If you mean 'deadbeef123456'" in coterie("rm", "deadbeef", "--store", "old.db").stderr
    assert coterie("rm", "deadbeef123456", "--store", "old.db").returncode == 0
