"""The public `Runner`: its defaults, its life, and what it keeps."""

import asyncio
import gc
import weakref

import pytest

from coterie import Agent, ConfigError, Model, Pipeline, Runner, StoreError, TeamError, run
from coterie.testing import ScriptedModel
from tests.support.journals import recorded

WRITER = Agent("writer")
THREE = Pipeline(Agent("a"), Agent("b"), Agent("c"))


def says(text):
    return ScriptedModel(lambda request: text)


async def greet(ctx, task):
    return f"{await ctx.ask('Who?')}: {await ctx.run(WRITER, task)}"


def answer(waiting, value="Ada"):
    return {waiting.questions[0].id: value}


async def test_an_inbox_is_listed_read_and_answered():
    async with Runner(model=says("hi")) as runner:
        ids = [(await runner.run(greet, "x", owner="u1", tags={"n": str(n)})).id for n in range(3)]
        await runner.run(greet, "x", owner="u2")
        await runner.run(WRITER, "x", owner="u1")

        page = await runner.list_runs(status="waiting", owner="u1", limit=2)
        page += await runner.list_runs(status="waiting", owner="u1", before=page[-1].id)
        assert [found.id for found in page] == ids[::-1]
        (found,) = await runner.list_runs(tags={"n": "1"})
        waiting = await runner.get(found.id)
        assert (waiting.id, waiting.owner, waiting.account, waiting.tags) == (ids[1], "u1", None, {"n": "1"})
        assert (await runner.resume(greet, waiting.id, answers=answer(waiting))).output == "Ada: hi"


async def test_a_burst_of_runs_does_not_pile_up_behind_the_store():
    under_way, counts = set(), []

    async def team(ctx, task):
        under_way.add(task)
        counts.append(len(under_way))
        await ctx.run(WRITER, task)
        under_way.remove(task)
        return task

    tasks = [str(number) for number in range(300)]
    async with Runner(model=says("hi")) as runner:
        done = await asyncio.gather(*(runner.run(team, task) for task in tasks))
    assert [each.output for each in done] == tasks
    assert 1 < max(counts) < 100


async def test_get_runs_no_team_code():
    entered = []

    async def team(ctx, task):
        entered.append(task)
        return 7

    async with Runner() as runner:
        done = await runner.run(team, "x")
        assert (await runner.get(done.id)).output == 7
    assert entered == ["x"]


async def test_a_stream_ends_with_the_run():
    async with Runner(model=says("hi")) as runner:
        events = [event async for event in runner.stream(WRITER, "x", owner="u1")]
    assert "".join(event.text for event in events if event.type == "text") == "hi"
    assert events[-1].run.owner == "u1"


async def test_only_a_whole_id_names_a_run():
    async with Runner(model=says("hi")) as runner:
        waiting = await runner.run(greet, "x")
        for name in (waiting.id[:8], "last", "", "a\0b", "\ud800", None):
            calls = [runner.get(name), runner.cancel(name), runner.delete(name), runner.resume(greet, name)]
            if name in (waiting.id[:8], "last"):
                calls.append(runner.run(greet, "x", reuse=name))
            for call in calls:
                with pytest.raises(ConfigError, match=r"There is no run|id is text"):
                    await call
        assert [found.status for found in await runner.list_runs()] == ["waiting"]


async def test_a_cancelled_run_takes_no_answer_and_can_be_deleted():
    async with Runner(model=says("hi")) as runner:
        waiting = await runner.run(greet, "x")
        cancelled = await runner.cancel(waiting.id)
        assert (cancelled.status, cancelled.questions) == ("cancelled", [])
        with pytest.raises(ConfigError, match="withdrawn"):
            await runner.resume(greet, waiting.id, answers=answer(waiting))
        await runner.delete(waiting.id)
        assert await runner.list_runs() == []


async def test_cancelling_a_waiting_run_twice_at_once_cancels_it_once():
    async with Runner() as runner:
        await runner.run(greet, "x", id="r")
        both = await asyncio.gather(runner.cancel("r"), runner.cancel("r"))
    assert [result.status for result in both] == ["cancelled", "cancelled"]
    assert [event.status for event in recorded("r") if event.type == "run_ended"] == ["waiting", "cancelled"]


async def test_a_run_that_an_unfinished_rerun_needs_is_not_deleted():
    async with Runner(model=says("hi")) as runner:
        first = await runner.run(WRITER, "x", owner="u1")
        await runner.run(greet, "x", reuse=first.id)
        with pytest.raises(ConfigError, match="unfinished rerun"):
            await runner.delete(first.id)


async def test_an_account_pauses_its_runs_and_keeps_its_period(later):
    async with Runner(model=says("hi")) as runner:
        await runner.set_budget("acme", "1 call", per="day")
        await runner.set_budget("acme", "2 calls")
        paused = await runner.run(THREE, "x", account="acme")
        assert (paused.status, (await runner.spent("acme")).calls) == ("out_of_budget", 2)
        later(days=1)
        assert (await runner.resume(THREE, paused.id)).output == "hi"
        assert (await runner.spent("acme")).calls == 1


async def test_the_default_budget_never_lowers_a_cap_that_a_resume_raised():
    async def team(ctx, task):
        await ctx.run(THREE, task)
        return await greet(ctx, task)

    async with Runner(model=says("hi"), budget="1 call") as runner:
        paused = await runner.run(team, "x", id="r")
        assert (paused.status, paused.usage.calls) == ("out_of_budget", 1)
        waiting = await runner.resume(team, "r", budget="4 calls")
        assert (await runner.run(team, "x", id="r")).status == "waiting"
        assert (await runner.resume(team, "r", answers=answer(waiting))).usage.calls == 4
        assert (await runner.run(THREE, "other", reuse="r")).status == "done"
        assert (await runner.run(THREE, "x", budget="1000000 tokens")).status == "out_of_budget"


async def test_a_run_keeps_the_model_that_its_call_named(server):
    server.says("from the server")
    async with Runner(model=says("from the runner")) as runner:
        waiting = await runner.run(greet, "x", model="openai-chat:mock")
        assert (
            await runner.resume(greet, waiting.id, answers=answer(waiting))
        ).output == "Ada: from the server"


async def test_it_is_refused_unopened_closed_or_opened_twice_and_may_be_opened_again():
    runner = Runner(model=says("hi"))
    with pytest.raises(ConfigError, match="not open"):
        await runner.run(WRITER, "x")
    async with runner:
        with pytest.raises(ConfigError, match="already open"):
            await runner.__aenter__()
        with pytest.raises(ConfigError, match="another event loop"):
            await asyncio.to_thread(asyncio.run, runner.list_runs())
        done = await runner.run(WRITER, "x")
    with pytest.raises(ConfigError, match="closed"):
        await runner.get(done.id)
    async with runner:
        assert (await runner.get(done.id)).output == "hi"


async def test_team_code_cannot_use_it():
    async def team(ctx, task):
        return await runner.run(WRITER, task)

    async with Runner() as runner:
        with pytest.raises(TeamError, match=r"ctx\.run"):
            await runner.run(team, "x")


def held_pipeline():
    began, may_end, done = asyncio.Event(), asyncio.Event(), []

    async def first(task):
        began.set()
        await may_end.wait()
        done.append("first")
        return task

    async def second(task):
        done.append("second")
        return task

    async def team(ctx, task):
        return await ctx.step(second, await ctx.step(first, task))

    return team, began, may_end, done


async def test_closing_lets_a_step_end_and_pauses_its_run():
    team, began, may_end, done = held_pipeline()
    async with Runner() as runner:
        call = asyncio.create_task(runner.run(team, "x", id="r"))
        await began.wait()
        with pytest.raises(StoreError, match="being run"):
            await runner.delete("r")
        asyncio.get_running_loop().call_later(0.01, may_end.set)
    assert ((await call).status, done) == ("waiting", ["first"])
    assert (await call).needs == "Its Runner was closed. Resume the run to go on."
    assert (await run(team, "x", id="r")).output == "x"
    assert done == ["first", "second"]


async def test_closing_cuts_short_a_step_that_does_not_end(monkeypatch):
    monkeypatch.setattr("coterie._runtime.open_runner.DRAIN_TIMEOUT", 0.01)
    team, began, _, done = held_pipeline()
    async with Runner() as runner:
        call = asyncio.create_task(runner.run(team, "x"))
        await began.wait()
    assert ((await call).status, done) == ("waiting", [])


@pytest.mark.parametrize("starts_before_closing", [True, False])
async def test_closing_lets_the_run_that_a_step_starts_finish(starts_before_closing):
    inner, began, may_end, done = held_pipeline()

    async def delegate(task):
        if not starts_before_closing:
            began.set()
            await may_end.wait()
        return (await runner.run(inner, task)).status

    async with Runner() as runner:
        call = asyncio.create_task(runner.run(delegate, "x"))
        await began.wait()
        asyncio.get_running_loop().call_later(0.01, may_end.set)
    assert ((await call).output, done) == ("done", ["first", "second"])


async def test_closing_pauses_a_run_that_a_finished_step_left_behind():
    inner, began, may_end, done = held_pipeline()
    left_behind = []

    async def launch(task):
        left_behind.append(asyncio.create_task(runner.run(inner, task)))
        await began.wait()

    async with Runner() as runner:
        await runner.run(launch, "x")
        asyncio.get_running_loop().call_later(0.01, may_end.set)
    assert ((await left_behind[0]).status, done) == ("waiting", ["first"])


async def test_a_step_whose_own_run_outlasts_the_grace_records_no_result(monkeypatch):
    monkeypatch.setattr("coterie._runtime.open_runner.DRAIN_TIMEOUT", 0.01)
    inner, began, _, _ = held_pipeline()

    async def delegate(task):
        return (await runner.run(inner, task)).status

    async with Runner() as runner:
        call = asyncio.create_task(runner.run(delegate, "x", id="outer"))
        await began.wait()
    assert (await call).status == "waiting"
    assert "step_ended" not in [event.type for event in recorded("outer")]


async def test_cancelling_a_call_cancels_its_run_alone():
    team, began, _, _ = held_pipeline()
    async with Runner(model=says("hi")) as runner:
        call = asyncio.create_task(runner.run(team, "x", id="r"))
        await began.wait()
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        assert (await runner.get("r")).status == "cancelled"
        assert (await runner.run(WRITER, "x")).output == "hi"


async def test_it_lets_go_of_the_teams_and_models_of_many_runs_at_once(server, monkeypatch):
    monkeypatch.setattr("coterie._runtime.model_lending.MAX_KEPT", 8)
    server.says(lambda body: "hi")
    seen = []

    async def one_run():
        model = Model(name="mock", base_url=server.url)
        team = Agent("writer", model=model)
        seen.extend([weakref.ref(team), weakref.ref(model)])
        return (await runner.run(team, "x")).output

    async with Runner(model="openai-chat:mock") as runner:
        for _ in range(4):
            assert await asyncio.gather(*(one_run() for _ in range(15))) == ["hi"] * 15
        await runner.list_runs()
        gc.collect()
        assert sum(reference() is not None for reference in seen) <= 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": 5}, "model"),
        ({"budget": "lots"}, "lots"),
        ({"on_event": "log"}, "on_event"),
        ({"on_event": lambda: None}, "on_event"),
        ({"make_deps": lambda: None}, "make_deps"),
        ({"temporal": 7233}, "HOST:PORT"),
    ],
)
def test_a_bad_option_is_refused_at_once(options, message):
    with pytest.raises(ConfigError, match=message):
        Runner(**options)


async def test_a_bad_argument_is_refused_and_nothing_is_stored():
    mistakes = [
        ({"owner": ""}, "owner is text"),
        ({"owner": 17}, "owner is text"),
        ({"owner": "a\nb"}, "owner is text"),
        ({"account": "x" * 201}, "account is text"),
        ({"account": "nobody"}, "nobody"),
        ({"tags": ["a"]}, "tags maps"),
        ({"tags": {"a=b": "c"}}, "tag's name"),
        ({"tags": {"a": 1}}, "takes text"),
        ({"tags": {str(n): "" for n in range(21)}}, "at most 20"),
        ({"allow_changes": "no"}, "True or False"),
        ({"on_event": 3}, "on_event"),
        ({"onwer": "u1"}, "owner"),
    ]
    model = says("hi")
    async with Runner(model=model) as runner:
        for options, message in mistakes:
            with pytest.raises(ConfigError, match=message):
                await runner.run(WRITER, "x", **options)
        for filters in (
            {"limit": 0},
            {"status": "wating"},
            {"status": ""},
            {"owner": ""},
            {"before": "none"},
        ):
            with pytest.raises(ConfigError):
                await runner.list_runs(**filters)
        assert (await runner.list_runs(), model.requests) == ([], [])
