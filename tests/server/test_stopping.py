import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from coterie import Agent, Pipeline, create_app
from tests.server.clients import (
    COMPLETIONS,
    ask_to_stop,
    chat,
    content_of,
    start_run,
    status_of,
    stop_at_once,
)
from tests.support.journals import recorded, until
from tests.support.model_server import prompt


@pytest.fixture
def hold_first_calls(server, gate):
    """Hold back the replies to the first agent of `duo`, instead of the second, until `gate` is set."""

    async def reply(body):
        while not gate.is_set():
            await asyncio.sleep(0.01)
        return prompt(body) + "!"

    server.says(reply)


def prompts(server):
    return sorted(prompt(body) for body in server.requests)


def test_a_polite_stop_starts_nothing_new_and_buys_no_call_twice(serve, server, gate, hold_first_calls):
    served = serve()
    ids = [start_run(served, "duo", task) for task in "abc"]
    with ThreadPoolExecutor() as pool:
        completion = pool.submit(served.http.post, COMPLETIONS, json=chat("d"))
        until(lambda: len(server.requests) == 4)
        ask_to_stop(served)
        refused = served.http.post(COMPLETIONS, json=chat("late"))
        gate.set()
        interrupted = completion.result()
    served.process.wait()

    assert refused.status_code == interrupted.status_code == 503
    assert "x-should-retry" not in refused.headers
    # This run goes on by itself, so a client that sent the request again would pay for a second one.
    assert interrupted.headers["x-should-retry"] == "false"
    assert prompts(server) == list("abcd")

    served = serve()
    ids.append(interrupted.headers["x-coterie-run"])
    until(lambda: all(status_of(served, id) == "done" for id in ids))
    assert prompts(server) == ["a", "a!", "b", "b!", "c", "c!", "d", "d!"]
    assert server.hung_up == 0


def test_a_client_whose_last_call_is_in_flight_still_gets_its_answer(serve, server, gate):
    served = serve()
    with ThreadPoolExecutor() as pool:
        completion = pool.submit(served.http.post, COMPLETIONS, json=chat("x"))
        until(lambda: len(server.requests) == 2)
        ask_to_stop(served)
        gate.set()
        assert content_of(completion.result()) == "x!!"


def test_a_second_signal_does_not_wait_for_the_calls_in_flight(serve, server, gate):
    served = serve()
    id = start_run(served, "duo")
    until(lambda: len(server.requests) == 2)
    stop_at_once(served)
    served.process.wait(20)
    assert recorded(id)[-1].status == "waiting"


def test_a_signal_lets_a_call_over_standard_input_end(teams, server, gate):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "duo", "arguments": {"task": "x"}}},
    ]
    command = [sys.executable, "-m", "coterie", "serve", "duo.yaml", "--stdio"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)
        until(lambda: len(server.requests) == 2)
        process.terminate()
        gate.set()
        assert "x!!" in process.stdout.read()
    assert server.hung_up == 0


async def eventually(condition):
    await asyncio.to_thread(until, condition)


def duo_app(server):
    model = server.model()
    team = Pipeline(Agent("a", model=model), Agent("b", prompt="{input}", model=model))
    return create_app({"duo": team}, no_key=True)


async def start_run_in(app):
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost") as http:
        response = await http.post("/runs", json={"team": "duo", "task": "x"})
    return response.json()["id"]


async def test_the_end_of_a_mounted_apps_lifespan_buys_no_call_twice(server, gate, hold_first_calls):
    app = duo_app(server)
    async with app.lifespan():
        id = await start_run_in(app)
        await eventually(lambda: server.requests)
        asyncio.get_running_loop().call_soon(gate.set)
    assert prompts(server) == ["x"]

    async with app.lifespan():
        await eventually(lambda: recorded(id, "run_ended")[-1].status == "done")
    assert prompts(server) == ["x", "x!"]
    assert server.hung_up == 0


async def test_the_wait_for_calls_in_flight_is_bounded(server, gate, monkeypatch):
    monkeypatch.setattr("coterie._server.active_runs.DRAIN_TIMEOUT", 0.01)
    app = duo_app(server)
    async with app.lifespan():
        id = await start_run_in(app)
        await eventually(lambda: len(server.requests) == 2)
    assert recorded(id)[-1].status == "waiting"


def test_a_loop_that_closes_without_the_lifespan_leaves_its_runs_to_the_next_server(server, gate):
    async def leave_a_run():
        id = await start_run_in(duo_app(server))
        await eventually(lambda: len(server.requests) == 2)
        return id

    async def finish(id):
        async with duo_app(server).lifespan():
            await eventually(lambda: recorded(id, "run_ended")[-1].status == "done")

    id = asyncio.run(leave_a_run())
    assert recorded(id)[-1].status == "waiting"
    gate.set()
    asyncio.run(finish(id))
    assert prompts(server) == ["x", "x!", "x!"]
