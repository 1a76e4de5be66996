import asyncio
import contextvars
import datetime
import threading
from collections import abc
from dataclasses import dataclass
from datetime import date

import pytest
from pydantic import BaseModel, Field, SecretStr, create_model

from coterie import Agent, ConfigError, Context, StepError, TeamError, run, tool
from coterie.testing import ScriptedModel
from tests.support.journals import recorded, until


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


async def test_an_iterator_is_refused_instead_of_being_used_up():
    async def passes(ctx: Context, task):
        return await ctx.run(Agent("a"), (letter for letter in task))

    async def forgets(ctx: Context, task):
        return [asyncio.get_running_loop().create_future()]

    with pytest.raises(TeamError, match="recording a generator would use it up"):
        await run(passes, "abc", model=ScriptedModel())
    with pytest.raises(ConfigError, match="task: cannot be recorded as JSON: recording a map"):
        await run(passes, map(str, "abc"))
    with pytest.raises(TeamError, match="it has not been awaited"):
        await run(forgets, "abc")


async def test_a_generator_step_is_run_to_its_end_off_the_loop():
    def lines():
        yield threading.current_thread().name

    async def more():
        yield "async"

    assert (await run(stepping(lines), "x")).output == ["coterie-step"]
    assert (await run(stepping(more), "x")).output == ["async"]


@pytest.mark.parametrize("kind", ["Iterator", "Iterable", "Generator", "AsyncIterator", "AsyncGenerator"])
async def test_an_annotated_generator_gives_a_list_of_its_items(kind):
    def days():
        yield date(2026, 1, 2)

    days.__annotations__["return"] = getattr(abc, kind)[date]

    async def team(ctx: Context, task):
        return await ctx.step(days) == [date(2026, 1, 2)]

    assert (await run(team, "x")).output is True


class Account(BaseModel):
    user_id: int = Field(serialization_alias="userId")
    tags: set[str] = Field(default=set(), alias="Tags")


async def test_aliases_survive_a_step_and_sets_are_recorded_in_order():
    def account() -> Account:
        return Account(user_id=1, Tags=set("zyxwvu"))

    assert (await run(stepping(account), "x")).output == account()
    assert recorded()[-1].output == {"user_id": 1, "tags": list("uvwxyz")}


@pytest.mark.parametrize("field", [(SecretStr, SecretStr("x")), (int, Field(default=1, exclude=True))])
async def test_a_result_that_would_not_come_back_whole_is_refused(field):
    with pytest.raises(StepError, match="come back"):
        await run(stepping(lambda: create_model("Lossy", it=field)()), "x")


async def test_a_context_used_within_a_step_is_refused_before_any_call():
    async def team(ctx: Context, task):
        async def inner():
            return await ctx.run(Agent("a"), task)

        return await ctx.step(inner)

    model = ScriptedModel("unused")
    with pytest.raises(StepError, match="works only in its own run's team code"):
        await run(team, "x", model=model)
    assert model.requests == []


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

    assert [(await run(team, "x", id="r")).output for _ in range(2)] == ["over", "over"]
    assert closed == [True]


async def test_any_exception_ends_the_run_instead_of_hanging_it():
    class Odd(BaseException): ...

    async def odd(*args):
        raise Odd

    with pytest.raises(StepError, match="Odd"):
        await run(stepping(odd), "x")
    with pytest.raises(Odd):
        await run(Agent("a"), "x", model=ScriptedModel(odd))


async def test_a_member_knows_its_path_which_a_key_keeps_steady_and_the_tools_that_it_was_given():
    async def where(ctx: Context, task):
        return [ctx.path, [each.__name__ for each in ctx.tools]]

    async def team(ctx: Context, task):
        return [await ctx.run(where, task, **options) for options in ({}, {"key": "k"}, {"tools": [abs]})]

    assert (await run(team, "x")).output == [
        ["team/where", []],
        ["team/where[k]", []],
        ["team/where#2", ["abs"]],
    ]


async def test_what_a_member_carries_comes_back_to_it_alone_in_the_chats_later_turns():
    async def count(ctx: Context, task):
        ctx.carry((ctx.carried or 0) + task)
        return ctx.carried

    async def team(ctx: Context, task):
        return [await ctx.run(count, 1), await ctx.run(count, 10)]

    turns = [(await run(team, "x", chat=chat)).output for chat in ("c", "c", "c", "other")]
    assert turns == [[None, None], [1, 10], [2, 20], [None, None]]


async def test_a_note_of_any_kind_but_info_is_a_warning():
    async def team(ctx: Context, task):
        ctx.note("Fine.")
        ctx.note("Odd.", kind="doubt")

    await run(team, "x")
    noted = [(each.kind, each.is_warning) for each in recorded("last", "note")]
    assert noted == [("info", False), ("doubt", True)]
