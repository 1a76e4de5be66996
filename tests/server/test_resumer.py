import asyncio
import sqlite3
from contextlib import closing

import pytest

from coterie import create_app
from coterie._operations.removal import remove_runs
from tests.server.clients import start_run, status_of, stop_at_once
from tests.support.journals import recorded, until
from tests.support.model_server import prompt


@pytest.mark.parametrize(
    "stop", [lambda served: served.process.kill(), stop_at_once], ids=["kill", "terminate"]
)
def test_after_a_restart_unfinished_runs_continue_and_cancelled_ones_do_not(serve, server, gate, stop):
    served = serve()
    unfinished = start_run(served, "duo", "a")
    cancelled = start_run(served, "duo", "b")
    until(lambda: len(server.requests) == 4)
    assert served.http.post(f"/runs/{cancelled}/cancel").json()["status"] == "cancelled"
    stop(served)
    served.process.wait()

    gate.set()
    served = serve()
    until(lambda: status_of(served, unfinished) == "done")
    assert [prompt(body) for body in server.requests[4:]] == ["a!"]
    assert status_of(served, cancelled) == "cancelled"
    assert served.http.post(f"/runs/{unfinished}/cancel").status_code == 409


def test_a_run_that_is_answered_from_the_command_line_continues(serve, coterie):
    served = serve()
    id = start_run(served, "asking")
    until(lambda: status_of(served, id) == "waiting")
    coterie("answer", id, "5")
    until(lambda: served.http.get(f"/runs/{id}").json()["output"] == 6)


async def test_a_run_that_is_removed_between_two_reads_does_not_end_the_watch(monkeypatch):
    async def asking(ctx, task):
        return await ctx.ask("How many?", output=int)

    app = create_app(asking, no_key=True)
    async with app.lifespan():
        service = app.service
        runs = [await service.start(service.default_caller, "asking", task) for task in ("removed", "kept")]
        records = [await run.result() for run in runs]
        removed, kept = records
        read = service.store.read

        async def read_and_remove(id, *arguments, **options):
            events = await read(id, *arguments, **options)
            if id == removed.id and options.get("stop") == 1:
                await remove_runs(service.store, [id])
            return events

        monkeypatch.setattr(service.store, "read", read_and_remove)
        for record in records:
            await service.engine.answer(record.id, record.questions[0], 5)
        await asyncio.to_thread(until, lambda: recorded(kept.id, "run_ended")[-1].status == "done")
        assert await read(removed.id) == []


@pytest.mark.sqlite
def test_a_damaged_run_does_not_keep_the_others_waiting(serve, coterie):
    served = serve()
    ids = sorted(start_run(served, "asking") for _ in range(2))
    until(lambda: all(status_of(served, id) == "waiting" for id in ids))
    served.process.kill()
    served.process.wait()
    with closing(sqlite3.connect(".coterie/runs.db")) as store, store:
        store.execute(
            "UPDATE events SET data = '{' WHERE run = (SELECT number FROM runs WHERE id = ?)", ids[:1]
        )

    served = serve()
    coterie("answer", ids[1], "5")
    until(lambda: status_of(served, ids[1]) == "done")
