import json
import re
import shlex
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from coterie import Human, load, run_sync
from tests.support.journals import recorded, until
from tests.support.model_server import Say, prompt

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


@contextmanager
def started(*arguments):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-m", "coterie", *arguments], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def edit(team, old, new):
    Path(team).write_text(Path(team).read_text(encoding="utf-8").replace(old, new), encoding="utf-8")


def status(coterie):
    return json.loads(coterie("runs", "--json").stdout)[0]["status"]


@pytest.mark.sqlite
def test_a_live_run_is_held_and_a_killed_one_is_resumed_at_once_as_its_file_was(coterie, team, server):
    server.says("Notes.", Say("lost", delay=600), "The answer.")
    with started("run", team, "Go.", "--id", "r"):
        until(lambda: len(server.requests) == 2)
        assert status(coterie) == "running"
        for command in ("resume", "rm"):
            refused = coterie(command, "r")
            assert (refused.returncode, "is being run right now" in refused.stderr) == (2, True)
    assert status(coterie) == "crashed"
    edit(team, "Think.", "Edited.")
    assert coterie("resume", "last").stdout == "The answer.\n"
    assert len(server.requests) == 3
    assert [path.name for path in Path(".coterie/runs.db-locks").iterdir()] == ["write"]


def test_cancel_stops_a_run_in_another_process(coterie, team, server):
    server.says("Notes.", Say("lost", delay=600), "The answer.")
    with started("run", team, "Go.", "--json") as process:
        until(lambda: len(server.requests) == 2)
        assert coterie("cancel", "last").stderr == "The run is cancelled.\n"
        assert (json.loads(process.stdout.read())["status"], process.wait()) == ("cancelled", 130)
    assert "already ended" in coterie("cancel", "last").stderr
    assert coterie("resume", "last").stdout == "The answer.\n"


def test_cancel_ends_a_waiting_run_and_rm_removes_it(coterie):
    run_sync(Human("desk"), "Help.", id="r")
    assert (coterie("cancel", "r").returncode, status(coterie)) == (0, "cancelled")
    assert (coterie("rm", "r", "none").returncode, status(coterie)) == (2, "cancelled")
    assert (coterie("rm", "r").stderr, coterie("runs", "--json").stdout) == ("Removed r.\n", "[]\n")


def test_a_paused_run_shows_its_work_its_need_and_the_command_that_continues(coterie, team, server):
    server.says(lambda body: "Some notes." if prompt(body) == "Go." else " ".join(["word"] * 60))
    paused = coterie("run", team, "Go.", "--budget", "$0.03", "--store", "my runs.db")
    assert (paused.returncode, paused.stdout) == (3, "")
    assert "Finished so far:\n  pipeline/first: Some notes." in paused.stderr
    assert re.search(
        r"Out of budget: \$[\d.]+ of \$0.03 used, and the next call needs up to \$", paused.stderr
    )
    command = shlex.split(paused.stderr.rpartition("total: ")[2])
    assert len(coterie(*command[1:]).stdout.split()) == 60


def test_rerun_uses_the_file_as_it_is_and_says_what_it_reused_and_bought(coterie, team, server):
    server.says(lambda body: f"reply {len(server.requests)}")
    coterie("run", team, "Go.", "--id", "first")
    assert coterie("replay", "first").stdout == "reply 2\n"
    edit(team, "Write.", "Edited.")
    diverged = coterie("replay", "first")
    assert (diverged.returncode, "-system: Write.\n+system: Edited." in diverged.stderr) == (1, True)
    edited = coterie("rerun", "first", "--json")
    assert (json.loads(edited.stdout)["usage"]["calls"], len(server.requests)) == (1, 3)
    assert "Reused 1 model call and bought 1." in edited.stderr
    assert re.search(r"model#1  reused", coterie("show", "last").stdout)
    assert "Reused 0 model calls and bought 2." in coterie("rerun", "last", "--from", "first").stderr


def test_questions_wait_and_are_answered_from_other_processes(coterie):
    waiting = coterie("run", "asks.py:two", "Go.", "--json")
    count, approval = json.loads(waiting.stdout)["questions"]
    assert (waiting.returncode, approval["text"]) == (3, "May pay run with these arguments? [5]")
    before = recorded()
    for arguments, message in [
        (["yes"], "2 questions are waiting"),
        ([count["id"], "lots"], "takes a whole number"),
        ([count["id"]], "Give the answer after it"),
        (["q-none", "1"], "No question 'q-none'"),
    ]:
        refused = coterie("answer", "last", *arguments)
        assert (refused.returncode, message in refused.stderr) == (2, True)
    assert recorded() == before
    assert coterie("answer", "last", approval["id"], "yes").returncode == 3
    assert json.loads(coterie("answer", "last", "-3", "--json").stdout)["output"] == [-3, 5]


def test_an_answer_reaches_a_run_that_is_still_running(coterie):
    with started("run", "asks.py:busy", "Go.") as process:
        until(lambda: "Name?" in coterie("show", "last").stdout)
        assert coterie("answer", "last", "Ada").returncode == 0
        assert process.stdout.read() == "Ada\n"


def test_an_answer_to_a_programs_run_is_kept_for_that_program(coterie):
    Path("t.yaml").write_text("team: {human: {name: desk, output: integer}}", encoding="utf-8")
    run_sync(load("t.yaml"), "Help.", id="r")
    assert coterie("answer", "r", "x").returncode == 2
    assert "The answer is recorded" in coterie("answer", "r", "7").stderr
    assert run_sync(load("t.yaml"), "Help.", id="r").output == 7


def test_a_terminal_asks_there_and_then_while_siblings_work(terminal):
    shown = terminal("run", "asks.py:busy", "The form.")
    assert "The form.\nName?\n(text) > " in shown.read("> ")
    shown.type("Ada\n")
    assert re.search("Answer ─+\nAda\n", shown.read())


def test_a_terminal_asks_again_after_a_wrong_answer_and_ctrl_d_leaves_the_run_waiting(terminal):
    shown = terminal("run", "asks.py:two", "Go.")
    shown.read("(a whole number) > ")
    shown.type("lots\n")
    shown.read("does not answer")
    shown.type("3\n")
    shown.read("'no: REASON') > ")
    shown.type("\x04")
    assert "coterie answer" in shown.read()
    assert (shown.process.returncode, [each.value for each in recorded("last", "answer")]) == (3, [3])


def test_a_chat_can_be_left_and_picked_up(coterie, terminal, team, server):
    server.says(lambda body: f"reply {len(server.requests)}")
    first = coterie("chat", team, input="Hi.\n\nI am Ada.\n")
    assert first.stdout == "reply 2\nreply 4\n"
    shown = terminal(*shlex.split(first.stderr.rpartition("up: ")[2])[1:])
    assert "you> I am Ada.\nteam> reply 4\n" in shown.read("\n\nyou> ")
    shown.type("Who am I?\n\x04")
    assert shown.read().count("reply 6") == 1
    said = [each["content"] for each in server.requests[4]["messages"][1:]]
    assert (said, shown.process.returncode) == (["Hi.", "reply 2", "I am Ada.", "reply 4", "Who am I?"], 0)


@pytest.mark.parametrize(
    ("team", "bound"),
    [
        ("{pipeline: [a, {reflect: {author: a, critic: a, rounds: 2}}, {human: desk}]}", "at most 18,"),
        ("{pipeline: {members: [a, a, asks.py:pay], budget: 4 calls}}", "at most 4,"),
        ("{pipeline: [a, asks.py:two]}", "no bound"),
        ("{pipeline: [a, asks.py:two]}\nbudget: 40 calls", "at most 40,"),
    ],
)
def test_check_prints_the_max_calls(coterie, team, bound):
    Path("t.yaml").write_text(f"agents: {{a: Hi}}\nteam: {team}", encoding="utf-8")
    assert f"Model calls: {bound}" in coterie("check", "t.yaml").stdout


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
        assert (refused.returncode, message in refused.stderr, store.read_bytes() == before) == (
            2,
            True,
            True,
        )
    with closing(sqlite3.connect(store)) as db:
        db.execute("PRAGMA user_version = 2")
    before = store.read_bytes()
    for arguments in (["rm", "ab"], ["answer", "ab", "x"], ["cancel", "ab"]):
        assert ("newer Coterie" in coterie(*arguments).stderr, store.read_bytes() == before) == (True, True)


def test_an_answer_that_is_typed_ahead_is_used(terminal):
    shown = terminal("run", "asks.py:two", "Go.")
    shown.type("3\nyes\n")
    assert ("= 5" in shown.read(), shown.process.returncode) == (True, 0)


def test_half_an_answer_to_a_withdrawn_question_does_not_approve_the_next(terminal):
    shown = terminal("run", "asks.py:hasty", "Go.")
    shown.read("REASON') > ")
    shown.type("yes")
    shown.read("> yes")
    Path("answered").touch()
    shown.read("6000")
    shown.type("\n")
    shown.read("'' does not answer")
    shown.type("\x04")
    assert ("= 6000" in shown.read(), shown.process.returncode) == (False, 3)


def test_time_at_a_prompt_is_not_counted_once_the_run_is_left(coterie, terminal):
    shown = terminal("run", "asks.py:two", "Go.", "--budget", "1 min")
    shown.read("> ")
    time.sleep(0.2)
    shown.type("\x04")
    shown.read()
    assert recorded()[-1].waited >= 0.1


def test_a_chat_goes_on_past_a_turn_that_cannot_finish(coterie, team, server):
    server.says("Notes.", "Other notes.", "The answer.")
    assert coterie("chat", team, "--id", "c", "--budget", "1 call", input="One.\n").returncode == 3
    edit(team, "Think.", "Edited.")
    assert coterie("chat", team, "--id", "c", "--budget", "2 calls", input="Two.\n").stdout == "The answer.\n"


def test_rm_spares_the_parent_of_an_unfinished_rerun(coterie):
    run_sync(Human("desk"), "Help.", id="a")
    run_sync(Human("desk"), "Help.", id="b", reuse="a")
    assert "unfinished rerun of a" in coterie("rm", "a").stderr
    assert coterie("rm", "a", "b").returncode == 0


def test_a_chat_takes_a_model_values_and_a_store_and_can_be_quiet(coterie, server):
    server.says(lambda body: f"{body['model']}: {body['messages'][0]['content']}")
    Path("t.yaml").write_text("agents: {a: 'Speak {language}.'}", encoding="utf-8")
    command = "chat t.yaml --id c --model openai-chat:m --set language=Dutch --store s.db --quiet"
    done = coterie(*command.split(), input="Hi.\n")
    assert (done.stdout, recorded("c.1", store="s.db")[-1].status) == ("m: Speak Dutch.\n", "done")
    assert done.stderr == "\nTo pick this chat up: coterie chat t.yaml --id c --store s.db\n"


def test_a_programs_run_is_resumed_and_replayed_with_the_team_that_is_named_unless_it_has_changed(
    coterie, team, server
):
    server.says("Notes.", "The answer.")
    run_sync(load(team).team, "Go.", model=server.model(), id="r", budget="1 call", store="s.db")
    options = "--team", team, "--store", "s.db", "--json"
    edit(team, "Think.", "Edited.")
    refused = coterie("resume", "r", "--budget", "2 calls", *options)
    assert ("-system: Think.\n+system: Edited." in refused.stderr, len(server.requests)) == (True, 1)
    edit(team, "Edited.", "Think.")
    resumed = coterie("resume", "r", "--budget", "2 calls", "--quiet", *options)
    assert (json.loads(resumed.stdout)["output"], resumed.stderr) == ("The answer.", "")
    assert json.loads(coterie("replay", "r", *options).stdout)["output"] == "The answer."


def test_a_rerun_takes_another_team_model_value_name_and_budget(coterie, team, server):
    server.says(lambda body: f"{body['model']}: {body['messages'][0]['content']}")
    run_sync(load(team), "Go.", id="first", store="s.db")
    text = "agents: {a: 'Speak {language}.'}\nteam: {pipeline: [a, a]}"
    Path("other.yaml").write_text(text, encoding="utf-8")
    command = (
        "rerun first --team other.yaml --model openai-chat:m --set language=Dutch --id second --store s.db"
    )
    paused = coterie(*command.split(), "--budget", "1 call", "--quiet")
    assert (paused.returncode, "Speak Dutch." in paused.stderr) == (3, False)
    assert [each.reply.message.text for each in recorded("second", "reply", store="s.db")] == [
        "m: Speak Dutch."
    ]


def test_an_answer_can_come_from_standard_input_to_another_store_and_go_on_quietly(coterie):
    Path("t.yaml").write_text("team: {human: desk}", encoding="utf-8")
    coterie("run", "t.yaml", "Help.", "--store", "s.db")
    done = coterie("answer", "last", "-", "--store", "s.db", "--quiet", input="--two\nlines\n")
    assert (done.stdout, done.stderr) == ("--two\nlines\n", "")


def test_runs_show_cancel_and_rm_work_on_the_store_that_they_are_given(coterie):
    run_sync(Human("desk"), "Here.", id="r")
    run_sync(Human("desk"), "There.", id="r", store="s.db")
    assert coterie("cancel", "r", "--store", "s.db").returncode == 0
    [listed] = json.loads(coterie("runs", "--json", "--store", "s.db").stdout)
    assert (listed["task"], listed["status"]) == ("There.", "cancelled")
    assert "Task: There." in coterie("show", "r", "--store", "s.db").stdout
    assert coterie("rm", "r", "--store", "s.db").returncode == 0
    assert recorded("r")[-1].status == "waiting"


def test_resume_says_that_the_file_has_changed_and_that_a_done_run_is_free(coterie, server):
    server.says("Hola.")
    Path("t.yaml").write_text("agents: {a: In Spanish.}", encoding="utf-8")
    coterie("run", "t.yaml", "Hi.", "--model", "openai-chat:mock", "--id", "r")
    same = coterie("resume", "r").stderr
    assert "already done" in same and "has changed" not in same
    Path("t.yaml").write_text("agents: {a: In German.}", encoding="utf-8")
    assert "t.yaml has changed, but this run keeps it as it was" in coterie("resume", "r").stderr
    assert len(server.requests) == 1
