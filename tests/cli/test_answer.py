"""Answering a run's questions, with `coterie answer` or at the terminal."""

import json
import re
import time
from pathlib import Path

import pytest

from coterie import load, run_sync
from tests.cli.processes import in_background
from tests.support.journals import recorded, until

ASKS = """
import asyncio, pathlib, coterie

@coterie.tool(approval=True)
def pay(amount: int): return amount

async def two(ctx, task):
    return await asyncio.gather(ctx.ask("How many?", output=int), ctx.step(pay, 5))

async def wait():
    while not pathlib.Path("answered").exists():
        await asyncio.sleep(0.01)

async def hasty(ctx, task):
    small = asyncio.create_task(ctx.step(pay, 6))
    await ctx.step(wait)
    small.cancel()
    return await ctx.step(pay, 6000)

async def busy(ctx, task):
    async def ask():
        answer = await ctx.ask("Name?", show=task)
        await ctx.step(lambda: pathlib.Path("answered").touch())
        return answer
    return (await asyncio.gather(ask(), ctx.step(wait)))[0]
"""


@pytest.fixture(autouse=True)
def _asks():
    Path("asks.py").write_text(ASKS, encoding="utf-8")


def test_questions_wait_and_are_answered_from_other_processes(coterie):
    waiting = coterie("run", "asks.py:two", "Go.", "--json")
    count, approval = json.loads(waiting.stdout)["questions"]
    assert waiting.returncode == 3
    assert approval["text"] == "May pay run with these arguments? [5]"
    before = recorded()
    for arguments, message in [
        (["yes"], "2 questions are waiting"),
        ([count["id"], "lots"], "takes a whole number"),
        ([count["id"]], "Give the answer after it"),
        (["q-none", "1"], "No question 'q-none'"),
    ]:
        refused = coterie("answer", "last", *arguments)
        assert refused.returncode == 2
        assert message in refused.stderr
    assert recorded() == before
    assert coterie("answer", "last", approval["id"], "yes").returncode == 3
    assert json.loads(coterie("answer", "last", "-3", "--json").stdout)["output"] == [-3, 5]


def test_an_answer_reaches_a_run_that_is_still_running(coterie):
    with in_background("run", "asks.py:busy", "Go.") as process:
        until(lambda: "Name?" in coterie("show", "last").stdout)
        assert coterie("answer", "last", "Ada").returncode == 0
        assert process.stdout.read() == "Ada\n"


def test_an_answer_to_a_programs_run_is_kept_for_that_program(coterie):
    Path("t.yaml").write_text("team: {human: {name: desk, output: integer}}", encoding="utf-8")
    run_sync(load("t.yaml"), "Help.", id="r")
    assert coterie("answer", "r", "x").returncode == 2
    assert "The answer is recorded" in coterie("answer", "r", "7").stderr
    assert run_sync(load("t.yaml"), "Help.", id="r").output == 7


def test_an_answer_can_come_from_standard_input_to_another_store_and_go_on_quietly(coterie):
    Path("t.yaml").write_text("team: {human: desk}", encoding="utf-8")
    coterie("run", "t.yaml", "Help.", "--store", "s.db")
    done = coterie("answer", "last", "-", "--store", "s.db", "--quiet", input="--two\nlines\n")
    assert done.stdout == "--two\nlines\n"
    assert done.stderr == ""


def test_a_terminal_asks_there_and_then_while_siblings_work(terminal):
    session = terminal("run", "asks.py:busy", "The form.")
    assert "The form.\nName?\n(text) > " in session.read("> ")
    session.type("Ada\n")
    assert re.search("Answer ─+\nAda\n", session.read())


def test_a_terminal_asks_again_after_a_wrong_answer_and_ctrl_d_leaves_the_run_waiting(terminal):
    session = terminal("run", "asks.py:two", "Go.")
    session.read("(a whole number) > ")
    session.type("lots\n")
    session.read("does not answer")
    session.type("3\n")
    session.read("changed arguments as JSON) > ")
    session.type("\x04")
    assert "coterie answer" in session.read()
    assert session.process.returncode == 3
    assert [event.value for event in recorded("last", "answer")] == [3]


def test_an_answer_that_is_typed_ahead_is_used(terminal):
    session = terminal("run", "asks.py:two", "Go.")
    session.type("3\nyes\n")
    assert "= 5" in session.read()
    assert session.process.returncode == 0


def test_half_an_answer_to_a_withdrawn_question_does_not_approve_the_next(terminal):
    session = terminal("run", "asks.py:hasty", "Go.")
    session.read("JSON) > ")
    session.type("yes")
    session.read("> yes")
    Path("answered").touch()
    session.read("6000")
    session.type("\n")
    session.read("'' does not answer")
    session.type("\x04")
    assert "= 6000" not in session.read()
    assert session.process.returncode == 3


def test_time_at_a_prompt_is_not_counted_once_the_run_is_left(coterie, terminal):
    session = terminal("run", "asks.py:two", "Go.", "--budget", "1 min")
    session.read("> ")
    time.sleep(0.2)
    session.type("\x04")
    session.read()
    assert recorded()[-1].waited >= 0.1
