import asyncio
import sys

import pytest

from coterie import Agent, Context, TeamError, run, run_sync
from coterie.testing import ScriptedModel
from tests.support.journals import notes, recorded


def echo(text: str) -> str:
    return text


async def test_paths_are_counted_by_name_and_fixed_at_the_call():
    async def team(ctx: Context, task):
        first, second = ctx.run(echo, "first"), ctx.run(echo, "second")
        await second
        await first
        await ctx.run(echo, "keyed", key="a/b")
        await ctx.run(Agent("UI/UX #1"), "odd name")

    done = await run(team, "x", model=ScriptedModel("hi"))
    assert done.outputs == {
        "team/echo": "first",
        "team/echo#2": "second",
        "team/echo[a%2Fb]": "keyed",
        "team/UI%2FUX %231": "hi",
        "team": None,
    }
    assert recorded(done.id, "reply")[0].path == "team/UI%2FUX %231/model#1"


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: asyncio.to_thread(print),
        lambda: asyncio.open_connection("127.0.0.1", 9),
        lambda: asyncio.create_subprocess_exec(sys.executable, "-c", ""),
    ],
)
async def test_io_in_team_code_is_refused_with_the_remedy(attempt):
    async def team(ctx: Context, task):
        await attempt()

    with pytest.raises(TeamError, match=r"^team: Team code cannot use sockets.*ctx\.step"):
        await run(team, "x")


async def test_a_deadlock_names_who_waits_for_what():
    queue, event = asyncio.Queue(), asyncio.Event()

    async def reader(ctx: Context, task):
        await queue.get()

    async def waiter(ctx: Context, task):
        await event.wait()

    async def team(ctx: Context, task):
        await asyncio.gather(ctx.run(reader, task), ctx.run(waiter, task))

    with pytest.raises(TeamError, match="Deadlock") as caught:
        await run(team, "x")
    line = reader.__code__.co_firstlineno + 1
    assert f"team/reader waits in Queue.get() at test_loop.py:{line}" in str(caught.value)
    assert "team/waiter waits in Event.wait()" in str(caught.value)
    assert caught.value.run.status == "failed"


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
        return [await each for each in asyncio.as_completed({coroutine})]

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
    assert (await run(team, "x", id="r")).output == first.output


async def test_a_task_that_fails_unawaited_is_noted():
    async def broken():
        raise KeyError("lost")

    async def team(ctx: Context, task):
        forgotten = asyncio.create_task(broken())
        await ctx.run(echo, task)
        return forgotten.done()

    assert (await run(team, "x")).output is True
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
