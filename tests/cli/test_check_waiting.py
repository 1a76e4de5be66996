"""`coterie check --waiting` and `coterie resume --allow-changes`."""

import asyncio
from pathlib import Path

from coterie import Runner, load, run_sync
from tests.cli.processes import edit_file
from tests.support.journals import recorded

TEAM = """
model: openai-chat:mock
agents:
  first:
    instructions: Think.
    output: {type: object, properties: {a: {type: integer}}, required: [a]}
  second: Write.
team: {pipeline: [first, second]}
"""


def paused_run(id, file="desk.yaml"):
    Path(file).write_text(TEAM, encoding="utf-8")
    assert run_sync(load(file), "x", id=id, budget="1 call").status == "out_of_budget"


def test_each_unfinished_run_gets_a_verdict_and_is_left_as_it_was(coterie, server):
    async def give_up():
        async with Runner() as runner:
            await runner.cancel("given-up")

    server.says(lambda body: '{"a": 1}')
    paused_run("given-up")
    asyncio.run(give_up())
    paused_run("elsewhere", "other.yaml")
    paused_run("old")
    edit_file("desk.yaml", "Think.", "Think hard.")
    run_sync(load("desk.yaml"), "x", id="new", budget="1 call")
    before = (recorded("old"), recorded("new"), len(server.requests))

    edited = coterie("check", "desk.yaml", "--waiting")
    old, new = edited.stdout.splitlines()
    assert old.startswith("old (out of budget): needs --allow-changes.")
    assert (new, edited.returncode) == ("new (out of budget): would resume.", 0)
    assert "Other teams have 1" in edited.stderr
    assert "allow_changes=True" in edited.stderr
    assert "coterie resume" not in edited.stderr

    edit_file("desk.yaml", "}}, required: [a]", "}, city: {type: string}}, required: [a, city]")
    broken = coterie("check", "desk.yaml", "--waiting")
    assert (broken.returncode, broken.stdout.count("cannot go on")) == (1, 2)
    assert "city" in broken.stdout
    assert (recorded("old"), recorded("new"), len(server.requests)) == before


def test_allow_changes_goes_on_with_the_file_as_it_is_today(coterie, server):
    server.says('{"a": 1}', "Written.")
    paused_run("r")
    edit_file("desk.yaml", "Think.", "Think hard.")
    edit_file("desk.yaml", "Write.", "Write well.")
    assert coterie("resume", "r", "--allow-changes", "--budget", "2 calls").stdout == "Written.\n"
    assert len(server.requests) == 2
    assert "Write well." in str(server.requests[1])
    # From here on, the run has the copy of the file with which it went on.
    edit_file("desk.yaml", "Write well.", "Write again.")
    assert coterie("resume", "r").stdout == "Written.\n"


def test_a_run_that_a_command_began_is_given_a_command_and_a_mistyped_store_does_not_pass(coterie, server):
    server.says('{"a": 1}')
    Path("desk.yaml").write_text(TEAM, encoding="utf-8")
    coterie("run", "desk.yaml", "x", "--budget", "1 call")
    edit_file("desk.yaml", "Think.", "Think hard.")
    assert coterie("check", "desk.yaml", "--waiting").stderr.endswith("coterie resume RUN --allow-changes\n")

    mistyped = coterie("check", "desk.yaml", "--waiting", "--store", "typo.db")
    assert (mistyped.returncode, Path("typo.db").exists()) == (2, False)
    assert "There is no store" in mistyped.stderr
