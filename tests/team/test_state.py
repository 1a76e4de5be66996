"""`ctx.state`: values that the members of a run share."""

import asyncio
import random
import time

import pytest

from coterie import Agent, Conflict, Context, Parallel, StepError, TeamError, replay, run, tool
from coterie.testing import ScriptedModel, call
from tests.support.journals import cut_copy, recorded


async def test_every_write_has_a_version_an_author_and_a_time():
    async def editor(ctx: Context, text):
        ctx.state["draft"] = text

    async def team(ctx: Context, task):
        state = ctx.state
        assert state.set("draft", "one") == 1
        assert state.get("title", "none") == "none"
        assert state.version("title") == 0
        await ctx.run(editor, "two")
        assert state["draft"] == "two"
        assert state.get("draft", version=1) == "one"
        assert dict(state) == {"draft": "two"}
        return state.history("draft")

    result = await run(team, "x")
    writes = result.output
    assert [(write.version, write.author, write.value) for write in writes] == [
        (1, "team", "one"),
        (2, "editor", "two"),
    ]
    assert all(abs(write.time - time.time()) < 100 for write in writes)
    noted = [(note.text, note.data["by"], note.is_warning) for note in recorded("last", "note")]
    assert noted == [('draft v1 = "one"', "team", False), ('draft v2 = "two"', "editor", False)]


async def test_parallel_writes_are_not_lost():
    def branch(name):
        async def write(ctx: Context, task):
            version = ctx.state.version("owner")
            await ctx.step(lambda: None)
            ctx.state[name] = name
            ctx.state.update("both", lambda names: [*names, name], [])
            try:
                ctx.state.set("owner", name, expect=version)
            except Conflict as conflict:
                return conflict.message
            return "won"

        write.__name__ = name
        return write

    async def team(ctx: Context, task):
        outcomes = await asyncio.gather(ctx.run(branch("a"), task), ctx.run(branch("b"), task))
        return outcomes, dict(ctx.state)

    result = await run(team, "x")
    outcomes, state = result.output
    assert state["a"] == "a"
    assert state["b"] == "b"
    assert sorted(state["both"]) == ["a", "b"]
    assert sorted(outcomes) == [
        f"'owner' is at version 1, written by {state['owner']}, and not at 0. Read it again.",
        "won",
    ]


async def test_100_concurrent_writers_lose_no_update_and_their_run_replays_and_resumes_exactly():
    delays = random.Random(6)

    @tool(idempotent=True)
    async def pause():
        await asyncio.sleep(delays.random() / 200)

    async def writer(ctx: Context, number):
        await ctx.step(pause)
        ctx.state.update("order", lambda numbers: [*numbers, number], [])
        ctx.state.set("sum", number)
        for _ in range(3):
            version = ctx.state.version("count")
            count = ctx.state.get("count", 0)
            await ctx.step(pause)
            try:
                return ctx.state.set("count", count + 1, expect=version)
            except Conflict:
                continue
        return ctx.state.update("count", lambda count: count + 1)

    async def team(ctx: Context, task):
        ctx.state.merge("sum", lambda old, new: old + new)
        await ctx.map(writer, range(100))
        return dict(ctx.state), ctx.state.history("count")

    def assert_nothing_is_lost(state):
        assert sorted(state["order"]) == list(range(100))
        assert state["sum"] == 4950
        assert state["count"] == 100

    done = await run(team, "x", id="r", store="a.db")
    state, history = done.output
    assert_nothing_is_lost(state)
    assert state["order"] != list(range(100))
    replayed = await replay(team, "r", store="a.db")
    assert replayed.output == (state, history)

    resumed = await run(team, "x", id="r", store=cut_copy("a.db", "b.db", 500))
    resumed_state, _ = resumed.output
    assert_nothing_is_lost(resumed_state)
    writes = [note.data for note in recorded("r", "note", store="b.db")]
    assert [write["version"] for write in writes if write["key"] == "sum"] == list(range(1, 101))


async def test_only_a_write_changes_the_state():
    async def team(ctx: Context, task):
        original = [[1]]
        ctx.state["list"] = original
        for copy in (original, ctx.state["list"], ctx.state.history("list")[0].value):
            copy[0].append(2)
        return ctx.state["list"]

    result = await run(team, "x")
    assert result.output == [[1]]


async def test_a_watcher_sees_every_write_and_may_write_itself():
    async def doubler(ctx: Context, task):
        async for write in ctx.state.watch("n"):
            await ctx.step(lambda: None)
            ctx.state.update("doubled", lambda seen: [*seen, write.value * 2], [])  # noqa: B023

    async def team(ctx: Context, task):
        everything = ctx.state.watch()
        watcher = asyncio.create_task(ctx.run(doubler, task))
        passing = asyncio.create_task(ctx.state.wait("n", lambda n: n == 2))
        await asyncio.sleep(0)
        for number in (1, 2, 3):
            ctx.state["n"] = number
        doubled = await ctx.state.wait("doubled", lambda seen: len(seen) == 3)
        watcher.cancel()
        first_writes = [await anext(everything) for _ in range(4)]
        return doubled, await passing, [write.key for write in first_writes]

    result = await run(team, "x")
    doubled, passing_value, keys = result.output
    assert doubled == [2, 4, 6]
    assert passing_value == 2
    assert keys == ["n", "n", "n", "doubled"]


async def async_identity(value):
    return value


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda state: state.set("k", object()), "The value for 'k' cannot be recorded as JSON"),
        (lambda state: state.update("k", lambda old: object()), "cannot be recorded as JSON"),
        (lambda state: state.set("k", [float("nan")]), "NaN or infinity"),
        (lambda state: state.update("k", async_identity), "not an async one"),
        (lambda state: state.set(1, 1), "A key of the state is text, not 1"),
        (lambda state: state.get("k", version=2), "no version 2. Its latest is 1"),
        (lambda state: state["K"], "Did you mean 'k'"),
    ],
)
async def test_a_misuse_is_named_and_changes_nothing(misuse, message):
    async def team(ctx: Context, task):
        ctx.state["k"] = "kept"
        with pytest.raises((TeamError, KeyError), match=message):
            misuse(ctx.state)
        return [write.value for write in ctx.state.history("k")]

    result = await run(team, "x")
    assert result.output == ["kept"]


async def test_a_wait_times_out_or_is_reported_as_a_deadlock():
    async def team(ctx: Context, task):
        with pytest.raises(TimeoutError, match=r"Waited 0\.01 s for 'plan' in the state"):
            await ctx.state.wait("plan", timeout=0.01)
        await ctx.state.wait("plan")

    with pytest.raises(TeamError, match=r"Deadlock.* team waits for 'plan' in the state at test_state\.py"):
        await run(team, "x")


async def test_a_step_cannot_reach_the_state():
    async def team(ctx: Context, task):
        await ctx.step(lambda: ctx.state.set("k", 1))

    with pytest.raises(StepError, match="only in its own run's team code"):
        await run(team, "x")


async def test_agents_share_the_state_through_tools():
    model = ScriptedModel(
        reader=[
            call("wait_for_state", key="plan"),
            call("write_state", key="plan", value=2, expect=0),
            call("read_state"),
            "Read.",
        ],
        writer=[
            [call("write_state", key="plan", value={"a": 1}), call("append_state", key="log", text="x")],
            "Done.",
        ],
    )
    await run(Parallel(Agent("reader", tools="state"), Agent("writer", tools=["state"])), "x", model=model)
    requests = [request for request in model.requests if request.agent == "reader"]
    waited, refused, read = [result for message in requests[-1].messages for result in message.results]
    assert waited.text == '{"a":1}'
    assert refused.error is True
    assert "written by writer" in refused.text
    assert read.text == '{"plan":{"value":{"a":1},"version":1},"log":{"value":["x"],"version":1}}'


async def test_a_growing_value_is_not_stored_at_every_length():
    async def team(ctx: Context, task):
        for number in range(200):
            ctx.state.update("log", lambda lines: [*lines, f"line {number}" * 20], [])  # noqa: B023

    await run(team, "x")
    assert max(len(note.text) + len(str(note.data)) for note in recorded("last", "note")) < 2500


async def test_changing_what_was_read_or_written_changes_no_version():
    async def team(ctx, task):
        def add_in_place(old, new):
            old[0]["seen"] += 1
            return old + new

        ctx.state.merge("notes", add_in_place)
        for number in range(3):
            note = {"number": number, "seen": 0}
            ctx.state["notes"] = [note]
            note["number"] = None
            ctx.state["notes"][-1]["number"] = None
        history = ctx.state.history("notes")
        history[1].value[1]["number"] = None
        return [history[2].value, [write.value[0]["seen"] for write in ctx.state.history("notes")]]

    last, seen = (await run(team, "Go.")).output
    assert [note["number"] for note in last] == [0, 1, 2]
    assert seen == [0, 1, 2]
