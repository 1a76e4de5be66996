"""`ctx.step`: what goes into a step, and what comes back from it."""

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
from tests.support.journals import recorded


@dataclass
class Booking:
    day: datetime.date
    seats: tuple[int, ...]


def team_with_step(function, *args, **kwargs):
    async def team(ctx: Context, task):
        return await ctx.step(function, *args, **kwargs)

    return team


async def test_a_steps_result_is_decoded_by_its_annotation_live_and_on_replay():
    bookings = []

    def book(seats: int) -> Booking:
        bookings.append(Booking(datetime.date(2027, 1, 1), (1, seats)))
        return bookings[-1]

    team = team_with_step(book, seats=2)
    live = await run(team, "x", id="r")
    again = await run(team, "x", id="r")
    assert live.output == again.output == bookings[0]
    assert live.output is not bookings[0]
    assert len(bookings) == 1


async def test_without_an_annotation_the_result_is_plain_json():
    result = await run(team_with_step(lambda: {1: (2, 3)}), "x")
    assert result.output == {"1": [2, 3]}


async def test_a_step_cannot_change_team_codes_objects():
    async def team(ctx: Context, task):
        items = [1]
        await ctx.step(lambda copy: copy.append(2), items)
        return items

    result = await run(team, "x")
    assert result.output == [1]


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


async def test_a_step_that_raises_a_base_exception_fails_the_run_instead_of_hanging_it():
    class Odd(BaseException): ...

    async def raise_odd():
        raise Odd

    with pytest.raises(StepError, match="Odd"):
        await run(team_with_step(raise_odd), "x")


async def test_a_step_sees_the_callers_context_and_may_do_io():
    user = contextvars.ContextVar("user")
    user.set("ada")

    async def fetch():
        return await asyncio.to_thread(user.get)

    result = await run(team_with_step(fetch), "x")
    assert result.output == "ada"
    result = await run(team_with_step(lambda: user.get()), "x")
    assert result.output == "ada"
    result = await run(team_with_step(lambda: fetch()), "x")
    assert result.output == "ada"


def returns_the_wrong_type() -> int:
    return "many"


def returns_a_lock() -> asyncio.Lock:
    raise AssertionError("it must not run")


async def returns_an_object(ctx: Context, task):
    return object()


@pytest.mark.parametrize(
    ("team", "kind", "message"),
    [
        (team_with_step(returns_the_wrong_type), StepError, "does not fit the function's return annotation"),
        (team_with_step(returns_a_lock), ConfigError, "cannot be recorded as JSON"),
        (team_with_step(print, object()), TeamError, "An argument of print cannot be recorded as JSON"),
        (team_with_step(tool(asyncio.sleep, timeout=0.01), 600), StepError, "no result within 0.01 s"),
        (team_with_step(Agent("a"), "x"), ConfigError, r"call it with ctx\.run"),
        (returns_an_object, TeamError, "Its output cannot be recorded as JSON"),
        (lambda ctx, task: None, ConfigError, "must be `async def`"),
    ],
)
async def test_what_cannot_be_recorded_gets_a_clear_error(team, kind, message):
    with pytest.raises(kind, match=message):
        await run(team, "x")


async def test_a_generator_step_is_run_to_its_end_off_the_loop():
    def lines():
        yield threading.current_thread().name

    async def more():
        yield "async"

    result = await run(team_with_step(lines), "x")
    assert result.output == ["coterie-step"]
    result = await run(team_with_step(more), "x")
    assert result.output == ["async"]


@pytest.mark.parametrize("kind", ["Iterator", "Iterable", "Generator", "AsyncIterator", "AsyncGenerator"])
async def test_an_annotated_generator_gives_a_list_of_its_items(kind):
    def days():
        yield date(2026, 1, 2)

    days.__annotations__["return"] = getattr(abc, kind)[date]

    async def team(ctx: Context, task):
        return await ctx.step(days) == [date(2026, 1, 2)]

    result = await run(team, "x")
    assert result.output is True


class Account(BaseModel):
    user_id: int = Field(serialization_alias="userId")
    tags: set[str] = Field(default=set(), alias="Tags")


async def test_aliases_survive_a_step_and_sets_are_recorded_in_order():
    def account() -> Account:
        return Account(user_id=1, Tags=set("zyxwvu"))

    result = await run(team_with_step(account), "x")
    assert result.output == account()
    assert recorded()[-1].output == {"user_id": 1, "tags": list("uvwxyz")}


@pytest.mark.parametrize("field", [(SecretStr, SecretStr("x")), (int, Field(default=1, exclude=True))])
async def test_a_result_that_would_not_come_back_whole_is_refused(field):
    lossy_model = create_model("Lossy", value=field)
    with pytest.raises(StepError, match="come back"):
        await run(team_with_step(lambda: lossy_model()), "x")


async def test_a_context_used_within_a_step_is_refused_before_any_call():
    async def team(ctx: Context, task):
        async def inner():
            return await ctx.run(Agent("a"), task)

        return await ctx.step(inner)

    model = ScriptedModel("unused")
    with pytest.raises(StepError, match="works only in its own run's team code"):
        await run(team, "x", model=model)
    assert model.requests == []
