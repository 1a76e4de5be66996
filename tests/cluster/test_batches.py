"""Batches and comparisons whose rows are done by workers."""

import asyncio
import json
import subprocess
import threading
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from coterie import StoreError, batch
from coterie._store import open_store
from coterie.testing import ScriptedModel
from tests.batch.shouting import agent, rows
from tests.cluster.fault_injection import batch_command, read_results
from tests.support.journals import until
from tests.support.model_server import prompt

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]


def test_one_cap_holds_across_workers_and_a_larger_one_goes_on(team, team_name, workers, server):
    workers.start(team, count=2)
    for cap, exit_status, total_requests in ((50, 3, 50), (50, 3, 50), (500, 0, 90)):
        command = batch_command(team_name, 30, workers, "--budget", f"{cap} calls", "--concurrency", "12")
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == exit_status, done.stderr
        assert len(server.requests) == total_requests
        assert ("a larger total" in done.stderr) == (exit_status == 3)
    assert [row["output"] for row in read_results(team_name)] == [f"row{n}+++" for n in range(30)]
    assert len({headers["Authorization"] for headers in server.headers}) == 2


def test_a_batch_attaches_again_to_rows_under_way_and_a_new_cap_binds_them_too(
    team, team_name, workers, server
):
    gate = threading.Event()

    async def reply(body):
        while not gate.is_set():
            await asyncio.sleep(0.01)
        return prompt(body) + "+"

    server.says(reply)
    workers.start(team)
    command = batch_command(team_name, 3, workers, "--model", "openai-chat:other", "--concurrency", "2")
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as first:
        until(lambda: len(server.requests) == 2)
        first.kill()

    capped = [*command, "--budget", "4 calls", "--concurrency", "3"]
    with subprocess.Popen(capped, stderr=subprocess.DEVNULL) as again:
        try:
            until(lambda: len(server.requests) == 3 or again.poll() is not None)
        finally:
            gate.set()
    assert (again.returncode, len(server.requests)) == (3, 4)

    assert subprocess.run([*command, "--budget", "9 calls"], stderr=subprocess.DEVNULL).returncode == 0
    assert len(server.requests) == 9


def test_workers_make_a_comparisons_baselines_and_judge(team, workers, coterie, server):
    def reply(body):
        is_judge = "You mark" in str(body)
        return '{"reason": "So.", "correct": true}' if is_judge else "1 " * 200

    server.says(reply)
    Path("d.csv").write_text("q,a\none,1\ntwo,1", encoding="utf-8")
    workers.start(team)
    for number, scoring in enumerate((["--score", "judge"], ["--score", "number", "--baseline", "b"])):
        options = ["--data", "d.csv", "--task", "q", "--expect", "a", "--json", "--id", f"c{number}"]
        arms = json.loads(coterie("compare", team, *options, *scoring, *workers.options).stdout)["arms"]
        assert [(arm["name"][:4], arm["score"]) for arm in arms] == [(team[:4], 1), ("one ", 1), ("vote", 1)]
    assert {headers.get("Authorization") for headers in server.headers} == {"Bearer 0"}


async def test_a_batch_stops_if_another_process_takes_it_while_its_connection_is_lost(postgres):
    async with AsyncExitStack() as rival:

        async def restart_and_take_the_batch(request):
            # Our store's thread is kept busy, so that the rival is the first to connect again.
            is_taken = threading.Event()
            ours = await rival.enter_async_context(open_store(postgres.direct_url))
            busy = ours.submit(is_taken.wait)
            postgres.restart()
            store = await rival.enter_async_context(
                open_store(f"{postgres.direct_url}?application_name=rival")
            )
            try:
                await rival.enter_async_context(store.exclusive("Batch mine"))
            finally:
                is_taken.set()
            await busy
            return "Done."

        model = ScriptedModel(restart_and_take_the_batch)
        # Through a pooler, our heartbeat would keep the lock across the restart.
        options = {"task": "text", "id": "mine", "concurrency": 1, "store": postgres.direct_url}
        with pytest.raises(StoreError, match="Another process began to run batch mine"):
            await batch(agent, rows(*"abc"), model=model, **options)
    assert len(model.requests) == 1
    assert (await batch(agent, rows(*"abc"), model=ScriptedModel("B", "C"), **options)).reused == 1


async def test_a_lock_outlasts_a_restart_and_can_be_released_right_after_one(postgres):
    async with open_store(postgres.url) as store, open_store(f"{postgres.url}_rival") as rival:
        async with store.exclusive("Batch mine"):
            postgres.restart()
            assert not await store.submit(store.database.has_lost, "Batch mine")
            await store.submit(store.database.announce_holder)
            with pytest.raises(StoreError, match="being run right now"):
                async with rival.exclusive("Batch mine"):
                    pass
            postgres.restart()
        await store.list_runs()
        assert postgres.sql("SELECT * FROM coterie.locks") == []
