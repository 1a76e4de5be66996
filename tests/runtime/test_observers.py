"""`on_event` is told of what is stored, and can do a run no harm."""

import asyncio
import threading

import pytest
from pydantic import SecretStr

from coterie import Agent, Parallel, Runner, RunSummary, batch, run, run_sync, stream
from coterie.testing import ScriptedModel
from tests.support.journals import recorded

WRITER = Agent("writer")


def says(text="hi"):
    return ScriptedModel(lambda request: text)


async def asks(ctx, task):
    await ctx.ask("Ready?")
    return await ctx.run(WRITER, task)


def outline(events):
    return [(event.type, event.at) for event in events]


@pytest.mark.parametrize("kind", ["plain", "async", "lambda"])
async def test_each_stored_event_is_told_once_in_order_with_its_run(kind):
    told = {}

    def plain(event, found):
        told.setdefault((found.id, found.owner), []).append(event)

    async def awaited(event, found):
        await asyncio.sleep(0)
        plain(event, found)

    observer = {"plain": plain, "async": awaited, "lambda": lambda event, found: awaited(event, found)}[kind]
    async with Runner(model=says(), on_event=observer) as runner:
        runs = await asyncio.gather(*(runner.run(asks, "x", id=id, owner=f"u-{id}") for id in "abc"))
        await runner.resume(asks, "a", answers={runs[0].questions[0].id: "yes"}, on_event=observer)
        await runner.resume(asks, "a")
        await runner.cancel("b")
    assert {key: outline(events) for key, events in told.items()} == {
        (id, f"u-{id}"): outline(recorded(id)) for id in "abc"
    }


async def test_an_optional_second_parameter_gets_the_summary_only_if_it_asks_for_it():
    given = {}

    def named(event, run=None):
        given["named"] = run.id

    def annotated(event, found: RunSummary | None = None):
        given["annotated"] = found.id

    def for_another_use(event, stream=None):
        given["stream"] = stream

    def bound(event, run="mine"):
        given["bound"] = run

    for observer in (named, annotated, for_another_use, bound):
        await run(WRITER, "x", model=says(), id="r", store=":memory:", on_event=observer)
    assert given == {"named": "r", "annotated": "r", "stream": None, "bound": "mine"}


def test_an_event_is_in_the_store_when_it_is_told():
    found = []
    run_sync(WRITER, "x", id="r", model=says(), on_event=lambda event: found.append(len(recorded("r"))))
    assert len(found) == len(recorded("r"))
    assert all(stored > position for position, stored in enumerate(found))


async def test_the_runners_and_the_calls_observers_are_both_told_as_are_a_streams_and_a_batchs():
    of_runner, of_call, of_stream, of_batch = [], [], [], []
    async with Runner(model=says(), on_event=of_runner.append) as runner:
        await runner.run(WRITER, "x", id="a", on_event=of_call.append)
        await runner.run(WRITER, "x", id="b")
    assert outline(of_call) == outline(recorded("a"))
    assert outline(of_runner) == outline(recorded("a") + recorded("b"))
    async for _ in stream(WRITER, "x", id="c", model=says(), on_event=of_stream.append):
        pass
    assert outline(of_stream) == outline(recorded("c"))
    result = await batch(WRITER, [{"text": "a"}], task="text", model=says(), on_event=of_batch.append)
    assert outline(of_batch) == outline(recorded(result.rows[0].id))


@pytest.mark.parametrize("error", [RuntimeError, SystemExit, asyncio.CancelledError])
@pytest.mark.parametrize("is_async", [False, True])
async def test_an_error_is_logged_without_secrets_and_the_rest_is_told(error, is_async, caplog, monkeypatch):
    key = "sk-observer-0123456789abcdefghij"
    monkeypatch.setenv("SHOP_API_KEY", key)
    told = []

    def plain(event):
        told.append(event)
        raise error(f"refused {key}")

    async def awaited(event):
        plain(event)

    result = await run(WRITER, "x", model=says(), on_event=awaited if is_async else plain)
    assert (result.output, outline(told)) == ("hi", outline(recorded(result.id)))
    assert "refused" in caplog.text
    assert key not in caplog.text


@pytest.mark.parametrize("source", ["deps", "make_deps"])
async def test_a_secret_from_deps_is_left_out_of_an_error_that_comes_after_the_run(source, caplog):
    token = SecretStr("plain words for a token")
    has_ended = asyncio.Event()

    async def late(event):
        await has_ended.wait()
        raise ValueError(f"refused {token.get_secret_value()}")

    async with Runner(model=says(), on_event=late, make_deps=lambda found: {"token": token}) as runner:
        await runner.run(WRITER, "x", deps={"token": token} if source == "deps" else None)
        has_ended.set()
    assert "refused" in caplog.text
    assert "plain words" not in caplog.text


async def test_an_observer_cannot_change_what_the_run_uses():
    def vandal(event, found):
        found.tags.clear()
        for name in ("values", "tags", "output", "result", "input", "task"):
            if isinstance(getattr(event, name, None), dict):
                getattr(event, name).clear()
        assert getattr(event, "run", None) is None

    def step(task):
        return {"n": 1}

    intact = []
    async with Runner(on_event=vandal) as runner:
        result = await runner.run(step, {"a": 1}, tags={"k": "v"}, on_event=intact.append)
    assert (result.output, result.outputs, result.tags) == ({"n": 1}, {"step": {"n": 1}}, {"k": "v"})
    assert intact == recorded(result.id)


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_stuck_observer_holds_up_nothing_and_its_backlog_is_bounded(is_async, caplog, monkeypatch):
    monkeypatch.setattr("coterie._runtime.observers.MAX_BACKLOG", 5)
    monkeypatch.setattr("coterie._runtime.observers.CLOSE_TIMEOUT", 0.05)
    release = threading.Event()

    async def awaited(event):
        await asyncio.Future()

    told = []
    has_ended = asyncio.Event()

    async def healthy(event):
        told.append(event)
        if event.type == "run_ended":
            has_ended.set()

    async with Runner(model=says(), on_event=awaited if is_async else lambda event: release.wait()) as runner:
        for _ in range(3):
            assert (await runner.run(WRITER, "x")).output == "hi"
        result = await runner.run(WRITER, "x", on_event=healthy)
        await has_ended.wait()
    release.set()
    assert outline(told) == outline(recorded(result.id))
    assert "is 5 events behind" in caplog.text
    assert f"not told of {4 * len(told) - 1} events" in caplog.text


async def test_the_backlog_of_an_observer_that_hangs_is_dropped_while_the_runner_lives(caplog, monkeypatch):
    monkeypatch.setattr("coterie._runtime.observers.STUCK_AFTER", 0.01)
    release = asyncio.Event()

    async def hangs(event):
        await release.wait()

    async with Runner(model=says()) as runner:
        await runner.run(WRITER, "x", on_event=hangs)
        while "not told of" not in caplog.text:
            await asyncio.sleep(0.01)
        release.set()


async def test_closing_delivers_what_is_left_and_the_observer_may_read_the_run():
    outputs = []

    async def slow(event, found):
        await asyncio.sleep(0.01)
        if event.type == "run_ended":
            outputs.append((await runner.get(found.id)).output)

    async with Runner(model=says(), on_event=slow) as runner:
        await runner.run(WRITER, "x")
    assert outputs == ["hi"]


def test_warnings_are_logged_when_there_is_only_an_observer(caplog):
    def broken(task):
        raise ValueError("no luck")

    run_sync(Parallel(WRITER, broken, quorum=1), "x", model=says(), on_event=lambda event: None)
    assert "no luck" in caplog.text
