"""How workers take runs, hand them over and refuse them."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.fault_injection import run_batch_through_faults
from tests.providers.weather import Narrow
from tests.support.journals import until
from tests.support.model_server import Say, prompt

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]

COTERIE = [sys.executable, "-m", "coterie"]

WAITS = """
import asyncio

async def waits(ctx, task):
    await asyncio.sleep(float(task))
    return await ctx.ask("How many?", output=int)
"""

BLOCKS = """
import time

async def blocks(task):
    open("calls", "a").write("x")
    time.sleep(9)
"""


def status_of(postgres, id):
    [(status,)] = postgres.sql(f"SELECT status FROM coterie.runs WHERE id = '{id}'")
    return status


def test_waiting_holds_no_worker_and_answers_and_cancelling_need_only_the_store(workers, postgres, coterie):
    Path("waits.py").write_text(WAITS, encoding="utf-8")
    workers.start("waits.py:waits", "--concurrency", "1")
    for id, seconds in (("late", "9999"), ("one", "0"), ("two", "0")):
        assert coterie("run", "waits.py:waits", seconds, "--id", id, *workers.options).returncode == 3

    assert "A worker will go on" in coterie("answer", "one", "7", "--store", postgres.url).stderr
    until(lambda: status_of(postgres, "one") == "done")
    coterie("cancel", "two", "--store", postgres.url)
    assert status_of(postgres, "late") == "waiting"
    assert status_of(postgres, "two") == "cancelled"
    assert coterie("resume", "one", *workers.options).stdout == "7\n"


def test_the_submitter_may_leave_and_a_worker_drains_with_no_call_repeated(team, workers, coterie, server):
    server.says(lambda body: Say(prompt(body) + "+", delay=2))
    [first_worker] = workers.start(team)
    arguments = ["run", team, "x", "--id", "r", *workers.options]
    with subprocess.Popen([*COTERIE, *arguments], stderr=subprocess.PIPE, text=True) as submitter:
        until(lambda: server.requests)
        submitter.send_signal(signal.SIGINT)
        first_worker.terminate()
        assert "goes on without" in submitter.stderr.read()
        assert submitter.wait() == 130
    assert first_worker.wait(25) == 0
    assert len(server.requests) == 1

    workers.start(team)
    assert coterie(*arguments).stdout == "x+++\n"
    assert len(server.requests) == 3


def test_a_second_signal_hands_a_run_over_without_waiting_for_its_call(team, workers, coterie, server):
    server.says(Say("slow", delay=600), lambda body: prompt(body) + "+")
    [first_worker] = workers.start(team)
    with subprocess.Popen(
        [*COTERIE, "run", team, "x", "-q", *workers.options], stdout=subprocess.PIPE, text=True
    ) as submitter:
        until(lambda: server.requests)
        # Two signals of one kind could arrive as one.
        first_worker.send_signal(signal.SIGINT)
        first_worker.terminate()
        assert first_worker.wait(20) == 0
        workers.start(team)
        assert submitter.stdout.read() == "x+++\n"
    assert len(server.requests) == 4


def test_a_run_is_cancelled_on_its_worker(team, workers, postgres, coterie, server):
    server.says(Say("slow", delay=600))
    workers.start(team)
    with subprocess.Popen([*COTERIE, "run", team, "x", "-q", *workers.options]) as submitter:
        until(lambda: server.requests)
        assert coterie("cancel", "last", "--store", postgres.url).returncode == 0
        assert submitter.wait(60) == 130


def test_team_code_that_blocks_its_loop_does_not_lose_its_run(workers, coterie):
    Path("blocks.py").write_text(BLOCKS, encoding="utf-8")
    workers.start("blocks.py:blocks", count=2)
    assert coterie("run", "blocks.py:blocks", "x", *workers.options).returncode == 0
    assert Path("calls").read_text(encoding="utf-8") == "x"


def test_a_worker_with_another_version_of_the_team_refuses_it(team, workers, coterie, server):
    [old_worker] = workers.start(team)
    changed_team = Path(team).read_text(encoding="utf-8").replace("{input}", "{input}!")
    Path(team).write_text(changed_team, encoding="utf-8")
    refused = coterie("run", team, "x", "--id", "r", *workers.options)
    assert refused.returncode == 2
    assert "differs from the one that was submitted" in refused.stderr
    assert server.requests == []

    # Neither the team's folder nor a comment in its file is part of its version.
    old_worker.terminate()
    old_worker.wait()
    Path("elsewhere").mkdir()
    Path("elsewhere", team).write_bytes(b"# A comment\r\n" + Path(team).read_bytes())
    workers.start(team, cwd="elsewhere")
    assert coterie("run", team, "x", "--id", "r", *workers.options).stdout == "x!+!+!+\n"


def test_a_worker_does_no_more_runs_at_once_than_its_concurrency(team, workers, coterie, server):
    narrow = Narrow(server, room=99)
    Path("rows.csv").write_text("text\n" + "row\n" * 12, encoding="utf-8")
    workers.start(team, "--concurrency", "1")
    done = coterie("batch", team, "rows.csv", "--task", "text", "--out", "out.csv", *workers.options)
    assert done.returncode == 0
    assert narrow.most == 1


def test_runs_finish_through_a_kill_a_freeze_and_a_restart_of_each_server(
    server, postgres, temporal, workers
):
    assert run_batch_through_faults(server, postgres, temporal, workers, rows=200, slots=5)["repeated"] > 0
