"""Asking a person: how a run waits, and which answers it takes."""

import asyncio
from contextlib import suppress
from typing import Literal

import pytest
from pydantic import BaseModel, Field, field_validator

from coterie import Agent, ConfigError, Context, Unfinished, replay, run
from coterie._runtime import Engine
from coterie.testing import ScriptedModel
from tests.executors.answering import run_and_answer
from tests.support.journals import notes, recorded


class Order(BaseModel):
    item: str
    count: int = Field(default=1, gt=0)

    @field_validator("item")
    @classmethod
    def in_stock(cls, item):
        assert item != "caviar", "out of stock"
        return item


def team_that_asks_for(output):
    async def team(ctx: Context, task):
        return await ctx.ask("Well?", show=task, output=output)

    return team


async def leave_answer(question, value):
    """Put an answer in the inbox of the run "r", without continuing the run."""
    async with Engine() as engine:
        await engine.answer("r", question, value)


async def wait_an_hour_for_an_answer(ctx: Context, task):
    with suppress(TimeoutError):
        async with asyncio.timeout(3600):
            return await ctx.ask("Well?")
    return "no answer"


async def ask_beside_an_agent(ctx: Context, task):
    return await asyncio.gather(ctx.ask("Any changes?", show={"draft": 1}), ctx.run(Agent("a"), task))


async def test_siblings_go_on_and_then_the_run_waits():
    waiting = await run(ask_beside_an_agent, "Go.", model=ScriptedModel("done"), id="r")
    [question] = waiting.questions
    assert waiting.status == "waiting"
    assert waiting.outputs == {"ask_beside_an_agent/a": "done"}
    assert question.text == "Any changes?"
    assert question.show == {"draft": 1}
    assert question.path == "ask_beside_an_agent/ask#1"
    with pytest.raises(Unfinished, match=f"answers={{'{question.id}': ...}}"):
        _ = waiting.output


async def test_a_question_stays_open_until_it_is_answered_and_then_keeps_its_answer():
    team = ask_beside_an_agent
    waiting = await run(team, "Go.", model=ScriptedModel("done"), id="r")
    [question] = waiting.questions
    waiting = await run(team, "Go.", id="r")
    assert waiting.questions == [question]

    for _ in range(2):  # Giving the same answer twice is no mistake.
        done = await run(team, "Go.", id="r", answers={question.id: ""})
        assert done.output == ["", "done"]
        assert done.questions == []
    with pytest.raises(ConfigError, match="already been answered"):
        await run(team, "Go.", id="r", answers={question.id: "Yes."})
    replayed = await replay(team, "r")
    assert replayed.output == ["", "done"]


@pytest.mark.parametrize(
    ("output", "answer", "value"),
    [
        (str, "42", "42"),
        (int, "42", 42),
        (float, 2, 2.0),
        (bool, "No", False),
        (Literal["Tea", "no"], "tea", "Tea"),
        (Literal["Tea", "no"], "no", "no"),
        (list[int] | None, "[1]", [1]),
        (Order, '{"item": "tea"}', Order(item="tea")),
        (list[Order], [Order(item="tea", count=2)], [Order(item="tea", count=2)]),
    ],
)
async def test_an_answer_has_the_type_that_was_asked_for(output, answer, value):
    result = await run_and_answer(team_that_asks_for(output), answer)
    assert result.output == value


@pytest.mark.parametrize(
    ("output", "answer", "message"),
    [
        (str, 42, "takes text"),
        (int, "many", "takes a whole number"),
        (int, True, "takes a whole number"),
        (bool, "perhaps", "takes yes or no"),
        (Literal["a", "b"], "c", "one of a, b"),
        (Order, {"count": 1}, "JSON that matches"),
        (Order, {"item": "tea", "count": 0}, "JSON that matches"),
        (Order, {"item": "caviar"}, "out of stock"),
        (str, object(), "takes text"),
    ],
)
async def test_an_answer_of_the_wrong_type_changes_nothing(output, answer, message):
    waiting = await run_and_answer(team_that_asks_for(output))
    [question] = waiting.questions
    before = recorded()
    with pytest.raises(ConfigError, match=message):
        await run(team_that_asks_for(output), "Go.", id="r", answers={question.id: answer})
    assert recorded() == before


@pytest.mark.parametrize(
    ("id", "message"),
    [(None, "needs the id"), ("other", "no run 'other'"), ("r", "No question 'nope' is waiting")],
)
async def test_answers_need_a_run_and_a_question(id, message):
    await run_and_answer(team_that_asks_for(str))
    with pytest.raises(ConfigError, match=message):
        await run(team_that_asks_for(str), "Go.", id=id, answers={"nope": "x"})


async def test_an_answer_that_was_left_is_used_and_its_real_type_has_the_last_word():
    waiting = await run_and_answer(team_that_asks_for(Order))
    [question] = waiting.questions
    await leave_answer(question, '{"item": "caviar"}')
    with pytest.raises(ConfigError, match="already been answered"):
        await leave_answer(question, '{"item": "tea"}')
    result = await run_and_answer(team_that_asks_for(Order))
    assert result.status == "waiting"
    assert "out of stock" in notes()[0][1]
    await leave_answer(question, '{"item": "tea"}')
    result = await run_and_answer(team_that_asks_for(Order))
    assert result.output == Order(item="tea")


async def test_an_answer_after_the_deadline_is_too_late(later):
    waiting = await run_and_answer(wait_an_hour_for_an_answer)
    [question] = waiting.questions
    later(hours=2)
    done = await run(wait_an_hour_for_an_answer, "Go.", id="r", answers={question.id: "Yes."})
    assert done.output == "no answer"
    assert done.questions == []
    assert "came too late" in notes()[0][1]


async def test_an_answer_left_in_time_counts_however_late_the_run_goes_on(later):
    waiting = await run_and_answer(wait_an_hour_for_an_answer)
    await leave_answer(waiting.questions[0], "Yes.")
    later(hours=2)
    result = await run_and_answer(wait_an_hour_for_an_answer)
    assert result.output == "Yes."


async def test_a_question_that_team_code_gave_up_on_is_withdrawn():
    async def team(ctx: Context, task):
        with suppress(TimeoutError):
            await asyncio.wait_for(ctx.ask("Quick?"), 0.05)
        await ctx.ask("Then this?")

    waiting = await run_and_answer(team)
    assert [question.text for question in waiting.questions] == ["Then this?"]


async def test_an_answer_is_kept_when_the_run_is_out_of_time():
    async def team(ctx: Context, task):
        return await asyncio.gather(ctx.ask("Name?"), ctx.run(Agent("a"), task))

    model = ScriptedModel(lambda request: asyncio.sleep(600), "ok")
    waiting = await run(team, "Go.", model=model, id="r", budget="0.3 s")
    [question] = waiting.questions
    result = await run(team, "Go.", model=model, id="r", answers={question.id: "Ada"})
    assert result.status == "out_of_budget"
    result = await run(team, "Go.", model=model, id="r", budget="1 h")
    assert result.output == ["Ada", "ok"]
