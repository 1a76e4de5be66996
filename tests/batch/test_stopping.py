"""Stopping a batch with a signal or a cap on time."""

import asyncio
import json
import signal
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from coterie import Agent, Pipeline, batch
from coterie._batch.api import progress_callback
from coterie._batch.stopping import Stopper
from coterie._runtime import Engine
from coterie.testing import ScriptedModel
from tests.batch.shouting import agent, rows, shouting, write_table
from tests.support.journals import until
from tests.support.model_server import prompt

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it sends signals")

TEAM = "model: openai-chat:mock\nagents: {a: First., b: Second.}\nteam: {pipeline: [a, b]}"
PROGRAM = """
import asyncio
from coterie import batch, load

asyncio.run(batch(load("team.yaml"), "in.csv", task="text", out="o.jsonl", budget="24 calls"))
print("The program went on.")
"""
COMMAND = [
    "-m",
    "coterie",
    "batch",
    "team.yaml",
    "in.csv",
    "--task",
    "text",
    "--out",
    "o.jsonl",
    "-q",
    "--budget",
]
WAYS = {"command": [*COMMAND, "24 calls"], "program": ["-c", PROGRAM]}


@pytest.fixture
def gate(server):
    """The files of a batch of 12 rows with two calls each, whose replies wait until this event is set."""
    opened = threading.Event()

    async def reply(body):
        while not opened.is_set():
            await asyncio.sleep(0.005)
        return prompt(body)

    server.says(reply)
    Path("team.yaml").write_text(TEAM, encoding="utf-8")
    write_table("in.csv", *(f"row{number}" for number in range(12)))
    return opened


def start(way):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *WAYS[way]], **pipes)


def statuses():
    return Counter(json.loads(line)["status"] for line in Path("o.jsonl").read_bytes().splitlines())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("way", WAYS)
def test_a_signal_during_a_batch_buys_no_call_twice(server, gate, way, number):
    with start(way) as process:
        until(lambda: len(server.requests) == 8)
        process.send_signal(number)
        assert "Nothing new is begun" in process.stderr.readline()
        gate.set()
        printed, said = process.communicate()
    assert (len(server.requests), server.hung_up, statuses()) == (8, 0, {"cancelled": 12})
    assert printed == ""
    if way == "command":
        assert process.returncode == 130
        assert "has used 8 calls" in said
    else:
        assert process.returncode == -number

    with start(way) as process:
        process.communicate()
    assert (process.returncode, len(server.requests), statuses()) == (0, 24, {"done": 12})


@pytest.mark.parametrize("way", WAYS)
def test_a_second_signal_stops_at_once(server, gate, way):
    with start(way) as process:
        until(lambda: len(server.requests) == 8)
        process.terminate()
        assert "Interrupt again" in process.stderr.readline()
        process.terminate()
        process.communicate()
    assert process.returncode in (130, -signal.SIGTERM)
    assert not Path("o.jsonl").exists()


async def test_a_call_that_outlasts_the_grace_is_cut_off_and_the_batch_still_returns(monkeypatch):
    monkeypatch.setattr("coterie._batch.state.GRACE_SECONDS", 0)
    states = []
    progress_callback.set(lambda state, done, total: states.append(state))

    async def interrupt_and_hang(request):
        states[0].interrupt()
        await asyncio.Future()

    done = await batch(
        agent, rows("a", "b"), task="text", concurrency=1, model=ScriptedModel(interrupt_and_hang)
    )
    assert [(row.status, row.id is None) for row in done.rows] == [("cancelled", False), ("cancelled", True)]


async def test_a_cap_on_time_lets_the_calls_under_way_finish():
    states = []
    progress_callback.set(lambda state, done, total: states.append(state))

    async def reply(request):
        if len(model.requests) == 1:
            states[0].stopper._run_out_of_time()
            await asyncio.sleep(0.01)
        return "Yes."

    model = ScriptedModel(reply)
    options = {"task": "text", "model": model, "concurrency": 1, "budget": "1 h"}
    team = Pipeline(agent, Agent("second"))
    stopped = await batch(team, rows("a", "b"), **options)
    assert [row.status for row in stopped.rows] == ["out_of_budget"] * 2
    assert len(model.requests) == 1
    assert [row.status for row in (await batch(team, rows("a", "b"), **options)).rows] == ["done"] * 2
    assert len(model.requests) == 4


async def test_a_cap_on_time_stops_new_work_before_it_cuts_any_off():
    stopper = Stopper(0.05)
    async with stopper.cutoff():
        await asyncio.Future()
    assert stopper.is_out_of_time
    assert stopper.drain.is_set()


async def test_a_row_that_the_deadline_stops_before_it_is_stored_has_no_id(monkeypatch):
    monkeypatch.setattr(Engine, "run", lambda *arguments: asyncio.Future())
    [row] = (await batch(agent, rows("a"), task="text", model=shouting(), budget="0.05 s")).rows
    assert (row.id, row.status) == (None, "out_of_budget")


@pytest.mark.parametrize("budget", [None, "1 h"])
async def test_a_time_out_that_is_not_the_deadline_fails_its_row(monkeypatch, budget):
    async def time_out(*arguments):
        raise TimeoutError("no answer from the cluster")

    monkeypatch.setattr(Engine, "run", time_out)
    [row] = (await batch(agent, rows("a"), task="text", model=shouting(), budget=budget)).rows
    assert (row.status, row.error) == ("failed", "TimeoutError: no answer from the cluster")
