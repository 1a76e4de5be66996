"""Cancelling a run, or part of one, stops its calls and keeps what was recorded."""

import asyncio
from contextlib import aclosing

import pytest

from coterie import Agent, Context, Pipeline, run, stream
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
