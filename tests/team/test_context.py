"""`Context`: running other members, and what a member knows of its run."""

import asyncio

import pytest

from coterie import Agent, ConfigError, Context, StepError, TeamError, run
from coterie.testing import ScriptedModel
from tests.support.journals import recorded, until


async def test_run_passes_values_and_history_down():
    async def team(ctx: Context, task):
        ctx.note("Asking.", who=["a"])
        agent = Agent("a", prompt="{input} {extra} {mine}")
        return await ctx.run(agent, {"n": 1}, values={"extra": "E"}, history=ctx.history[:0])

    model = ScriptedModel("ok")
    history = [{"role": "user", "content": "Old."}]
    await run(team, "x", model=model, values={"mine": "M"}, history=history)
    assert [message.text for message in model.requests[0].messages] == ['{\n  "n": 1\n} E M']
    assert [(note.path, note.text, note.data) for note in recorded("last", "note")] == [
        ("team/note#1", "Asking.", {"who": ["a"]})
    ]


async def test_a_member_knows_its_path_which_a_key_keeps_steady_and_the_tools_that_it_was_given():
    async def where(ctx: Context, task):
        return [ctx.path, [function.__name__ for function in ctx.tools]]

    async def team(ctx: Context, task):
        plain = await ctx.run(where, task)
        keyed = await ctx.run(where, task, key="k")
        with_tools = await ctx.run(where, task, tools=[abs])
        return plain, keyed, with_tools

    result = await run(team, "x")
    plain, keyed, with_tools = result.output
    assert plain == ["team/where", []]
    assert keyed == ["team/where[k]", []]
    assert with_tools == ["team/where#2", ["abs"]]


async def test_map_keeps_order_and_its_limit():
    running = set()
    most_at_once = 0

    async def work(n: int) -> int:
        nonlocal most_at_once
        running.add(n)
        most_at_once = max(most_at_once, len(running))
        while most_at_once < 3:
            await asyncio.sleep(0.001)
        await asyncio.sleep(0.01 * (n % 2))
        running.remove(n)
        return n * n

    async def team(ctx: Context, task):
        return await ctx.map(work, range(9), limit=3), await ctx.map(work, [])

    result = await run(team, "x")
    assert result.output == ([n * n for n in range(9)], [])
    assert most_at_once == 3


async def test_a_failure_in_map_is_raised_as_itself_and_starts_no_more():
    started = []

    def work(n):
        started.append(n)
        return 1 / n

    async def team(ctx: Context, task):
        return await ctx.map(work, [1, 0, 2], limit=1)

    with pytest.raises(StepError, match=r"team/work#2/work#1: ZeroDivisionError"):
        await run(team, "x")
    assert started == [1, 0]


async def test_a_generator_is_refused_as_a_members_input_instead_of_being_used_up():
    async def team(ctx: Context, task):
        return await ctx.run(Agent("a"), (letter for letter in task))

    with pytest.raises(TeamError, match="recording a generator would use it up"):
        await run(team, "abc", model=ScriptedModel())


async def test_an_iterator_is_refused_as_a_task():
    with pytest.raises(ConfigError, match="task: cannot be recorded as JSON: recording a map"):
        await run(Agent("a"), map(str, "abc"), model=ScriptedModel())


async def test_an_output_that_was_never_awaited_is_refused():
    async def team(ctx: Context, task):
        return [asyncio.get_running_loop().create_future()]

    with pytest.raises(TeamError, match="it has not been awaited"):
        await run(team, "abc")


async def test_an_abandoned_async_generator_is_closed_within_the_run():
    closed = []

    async def team(ctx: Context, task):
        async def pages():
            try:
                yield 1
            finally:
                await ctx.step(lambda: closed.append(True))

        async for _ in pages():
            break
        await asyncio.sleep(0)
        await ctx.step(lambda: until(lambda: closed))
        return "over"

    for _ in range(2):
        result = await run(team, "x", id="r")
        assert result.output == "over"
    assert closed == [True]


async def test_what_a_member_carries_comes_back_to_it_alone_in_the_chats_later_turns():
    async def count(ctx: Context, task):
        ctx.carry((ctx.carried or 0) + task)
        return ctx.carried

    async def team(ctx: Context, task):
        return [await ctx.run(count, 1), await ctx.run(count, 10)]

    turns = [await run(team, "x", chat=chat) for chat in ("c", "c", "c", "other")]
    assert [turn.output for turn in turns] == [[None, None], [1, 10], [2, 20], [None, None]]


async def test_a_note_of_any_kind_but_info_is_a_warning():
    async def team(ctx: Context, task):
        ctx.note("Fine.")
        ctx.note("Odd.", kind="doubt")

    await run(team, "x")
    noted = [(note.kind, note.is_warning) for note in recorded("last", "note")]
    assert noted == [("info", False), ("doubt", True)]
