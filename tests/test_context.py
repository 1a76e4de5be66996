import asyncio
import contextvars
import datetime
from dataclasses import dataclass

import pytest

from coterie import Agent, ConfigError, Context, StepError, TeamError, run, tool
from coterie.testing import ScriptedModel
from tests.journals import recorded


@dataclass
class Booking:
    day: datetime.date
    seats: tuple[int, ...]


def stepping(function, *args, **kwargs):
    async def team(ctx: Context, task):
        return await ctx.step(function, *args, **kwargs)

    return team


async def test_a_steps_result_is_decoded_by_its_annotation_live_and_on_replay():
    made = []

    def book(seats: int) -> Booking:
        made.append(Booking(datetime.date(2027, 1, 1), (1, seats)))
        return made[-1]

    live, again = [await run(stepping(book, seats=2), "x", id="r") for _ in range(2)]
    assert live.output == again.output == made[0]
    assert live.output is not made[0]
    assert len(made) == 1


async def test_without_an_annotation_the_result_is_plain_json():
    assert (await run(stepping(lambda: {1: (2, 3)}), "x")).output == {"1": [2, 3]}


async def test_a_step_cannot_change_team_codes_objects():
    async def team(ctx: Context, task):
        items = [1]
        await ctx.step(lambda given: given.append(2), items)
        return items

    assert (await run(team, "x")).output == [1]


async def test_a_steps_exception_can_be_caught_and_replays_as_caught():
    calls = []

    def fetch():
        calls.append(1)
        raise FileNotFoundError("gone")

    async def team(ctx: Context, task):
        try:
            await ctx.step(fetch)
        except StepError as error:
            return [error.kind, str(error), "in fetch" in error.__notes__[0]]

    for _ in range(2):
        done = await run(team, "x", id="r")
        assert done.output == ["FileNotFoundError", "team/fetch#1: FileNotFoundError: gone", True]
    assert calls == [1]


async def test_a_step_sees_the_callers_context_and_may_do_io():
    user = contextvars.ContextVar("user")
    user.set("ada")

    async def fetch():
        return await asyncio.to_thread(user.get)

    assert (await run(stepping(fetch), "x")).output == "ada"
    assert (await run(stepping(lambda: user.get()), "x")).output == "ada"
    assert (await run(stepping(lambda: fetch()), "x")).output == "ada"


def wrong() -> int:
    return "many"


def unrecordable() -> asyncio.Lock:
    raise AssertionError("it must not run")


async def returns_an_object(ctx: Context, task):
    return object()


@pytest.mark.parametrize(
    ("team", "kind", "message"),
    [
        (stepping(wrong), StepError, "does not fit the function's return annotation"),
        (stepping(unrecordable), ConfigError, "cannot be recorded as JSON"),
        (stepping(print, object()), TeamError, "An argument of print cannot be recorded as JSON"),
        (stepping(tool(asyncio.sleep, timeout=0.01), 600), StepError, "no result within 0.01 s"),
        (stepping(Agent("a"), "x"), ConfigError, r"call it with ctx\.run"),
        (returns_an_object, TeamError, "Its output cannot be recorded as JSON"),
        (lambda ctx, task: None, ConfigError, "must be `async def`"),
    ],
)
async def test_what_cannot_be_recorded_gets_a_clear_error(team, kind, message):
    with pytest.raises(kind, match=message):
        await run(team, "x")


async def test_map_keeps_order_and_its_limit():
    running, most = set(), 0

    async def work(n: int) -> int:
        nonlocal most
        running.add(n)
        most = max(most, len(running))
        while most < 3:
            await asyncio.sleep(0.001)
        await asyncio.sleep(0.01 * (n % 2))
        running.remove(n)
        return n * n

    async def team(ctx: Context, task):
        return await ctx.map(work, range(9), limit=3), await ctx.map(work, [])

    assert (await run(team, "x")).output == ([n * n for n in range(9)], [])
    assert most == 3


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
