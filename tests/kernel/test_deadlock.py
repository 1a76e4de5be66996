"""Saying who waits for what, when a run can go no further."""

import asyncio

import pytest

from coterie import Context, TeamError, run


async def test_a_deadlock_names_who_waits_for_what():
    queue = asyncio.Queue()
    event = asyncio.Event()

    async def reader(ctx: Context, task):
        await queue.get()

    async def waiter(ctx: Context, task):
        await event.wait()

    async def team(ctx: Context, task):
        await asyncio.gather(ctx.run(reader, task), ctx.run(waiter, task))

    with pytest.raises(TeamError, match="Deadlock") as caught:
        await run(team, "x")
    line = reader.__code__.co_firstlineno + 1
    assert f"team/reader waits in Queue.get() at test_deadlock.py:{line}" in str(caught.value)
    assert "team/waiter waits in Event.wait()" in str(caught.value)
    assert caught.value.run.status == "failed"
