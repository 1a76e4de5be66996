"""The kernel: what team code may and may not do on an event loop that does no I/O."""

import asyncio
import socket
import sys

import pytest

from coterie import Context, TeamError, run, run_sync
from tests.support.journals import notes


def echo(text: str) -> str:
    return text


@pytest.mark.parametrize(
    "attempt",
    [
        lambda address: asyncio.to_thread(print),
        lambda address: asyncio.open_connection(*address),
        lambda address: asyncio.create_subprocess_exec(sys.executable, "-c", ""),
    ],
    ids=["thread", "socket", "process"],
)
async def test_io_in_team_code_is_refused_with_the_remedy(attempt):
    async def team(ctx: Context, address):
        await attempt(address)

    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        pytest.raises(TeamError, match=r"^team: Team code cannot use sockets.*ctx\.step"),
    ):
        await run(team, listener.getsockname())


async def test_polling_for_ever_fails_instead_of_hanging(monkeypatch):
    monkeypatch.setattr("coterie._kernel.loop.MAX_ROUNDS", 1000)

    async def team(ctx: Context, task):
        work = asyncio.create_task(ctx.run(echo, task))
        while not work.done():
            await asyncio.sleep(0)

    with pytest.raises(TeamError, match="polls"):
        await run(team, "x")


async def test_as_completed_refuses_coroutines_whose_order_is_lost():
    coroutine = asyncio.sleep(0)

    async def team(ctx: Context, task):
        return [await future for future in asyncio.as_completed({coroutine})]

    with pytest.raises(TeamError, match=r"Give asyncio\.as_completed a list"):
        await run(team, "x")
    coroutine.close()


async def test_time_in_team_code_is_the_journals():
    async def team(ctx: Context, task):
        clock = asyncio.get_running_loop().time
        before = clock()
        await asyncio.sleep(0.02)
        return clock() - before

    first = await run(team, "x", id="r")
    assert first.output >= 0.0199
    result = await run(team, "x", id="r")
    assert result.output == first.output


async def test_a_task_that_fails_unawaited_is_noted():
    async def broken():
        raise KeyError("lost")

    async def team(ctx: Context, task):
        forgotten = asyncio.create_task(broken())
        await ctx.run(echo, task)
        return forgotten.done()

    result = await run(team, "x")
    assert result.output is True
    assert notes() == [("error", "A task failed and nothing awaited it: KeyError: 'lost'")]


async def test_a_failing_callback_fails_the_run():
    async def team(ctx: Context, task):
        asyncio.get_running_loop().call_soon(lambda: 1 / 0)
        await ctx.run(echo, task)

    with pytest.raises(TeamError, match="ZeroDivisionError"):
        await run(team, "x")


async def test_exit_in_team_code_ends_only_the_run():
    async def team(ctx: Context, task):
        sys.exit(3)

    with pytest.raises(TeamError, match="SystemExit: 3"):
        await run(team, "x")


@pytest.mark.parametrize("nested", [run, run_sync])
async def test_a_run_inside_team_code_points_to_the_context(nested):
    async def team(ctx: Context, task):
        await nested(echo, task)

    with pytest.raises(TeamError, match=r"ctx\.run"):
        await run(team, "x")
