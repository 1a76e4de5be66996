"""Cancelling a run, or part of one, stops its calls and keeps what was recorded."""

import asyncio
import threading
from contextlib import aclosing

import anyio
import pytest

from coterie import Agent, Context, Pipeline, Runner, run, stream
from coterie.testing import ScriptedModel
from tests.support.journals import recorded, until
from tests.support.model_server import Say

a = Agent("a")
b = Agent("b")


async def test_cancelling_a_run_stops_its_work_and_keeps_what_was_recorded(server):
    server.says("one", Say("lost", delay=600), "two")
    running = asyncio.create_task(run(Pipeline(a, b), "Go.", model=server.model(), id="r"))
    await asyncio.to_thread(until, lambda: len(server.requests) == 2)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    until(lambda: server.hung_up == 1)
    assert recorded()[-1].status == "cancelled"
    result = await run(Pipeline(a, b), "Go.", id="r")
    assert result.output == "two"
    assert len(server.requests) == 3


async def test_closing_a_stream_cancels_the_run(server):
    server.says("one", Say("two", delay=600))
    async with aclosing(stream(Pipeline(a, b), "Go.", model=server.model())) as events:
        async for event in events:
            if event.type == "member_ended":
                break
    assert recorded()[-1].status == "cancelled"


async def test_a_timeout_reaches_nested_work_and_no_call_starts_afterwards(server):
    async def arrived():
        while len(server.requests) < 2:
            await asyncio.sleep(0.005)

    async def workers(ctx: Context, task):
        return await ctx.map(Pipeline(a, b), ["x", "y"])

    async def team(ctx: Context, task):
        work = asyncio.create_task(ctx.run(workers, task))
        await ctx.step(arrived)
        try:
            await asyncio.wait_for(work, 0.01)
        except TimeoutError:
            await ctx.step(until_hung_up)
            return "too slow"

    def until_hung_up():
        until(lambda: server.hung_up == 2)

    done = await run(team, "Go.", model=server.says(lambda body: Say("late", delay=600)).model())
    assert done.output == "too slow"
    assert len(server.requests) == 2


async def read_to_end(events):
    async for _ in events:
        pass


@pytest.mark.parametrize("way", ["Runner.run", "Runner.stream", "run", "stream"])
async def test_a_thread_that_ends_soon_is_recorded_though_the_cancellation_is_repeated(way):
    loop = asyncio.get_running_loop()
    may_end = threading.Event()
    booked = []

    def book(task):
        loop.call_soon_threadsafe(scope.cancel)
        loop.call_soon_threadsafe(loop.call_later, 0.02, may_end.set)
        may_end.wait()
        booked.append(task)
        return "booked"

    async with Runner() as runner:
        start = {"Runner.run": runner.run, "Runner.stream": runner.stream, "run": run, "stream": stream}[way]
        with anyio.CancelScope() as scope:
            call = start(book, "x", id="r")
            await (read_to_end(call) if way.endswith("stream") else call)
        assert scope.cancelled_caught
        assert (await runner.get("r")).status == "cancelled"
        assert ((await runner.resume(book, "r")).output, booked) == ("booked", ["x"])


@pytest.mark.parametrize("is_repeated", [False, True])
async def test_a_cancellation_after_any_piece_of_store_work_leaves_the_run_ended_and_free(is_repeated):
    async with Runner(model=ScriptedModel(lambda request: "hi")) as runner:
        store = runner._store
        statuses = set()

        async def start(id, scope):
            with scope:
                await runner.run(a, "Go.", id=id)

        for pieces in range(12):
            scope = anyio.CancelScope()
            call = asyncio.create_task(start(f"r{pieces}", scope))
            for _ in range(pieces):
                await store.submit(lambda: None)
            (scope if is_repeated else call).cancel()
            await asyncio.wait([call])
            for found in await runner.list_runs():
                statuses.add(found.status)
                await runner.delete(found.id)
        assert statuses - {"done"} == {"cancelled"}
