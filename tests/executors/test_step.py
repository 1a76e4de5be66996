"""A step with a side effect: when it is run again, and when a person is asked first."""

import asyncio
import threading

import pytest

from coterie import Agent, ConfigError, Context, ModelError, Pipeline, StepError, idempotency_key, run, tool
from coterie.testing import ScriptedModel, call
from tests.support.journals import cut_copy, recorded


class Mailer:
    """A team with one step that sends mail. `keys` has the idempotency key of asked sending."""

    def __init__(self, **flags):
        self.keys = []

        def send(to: str) -> int:
            self.keys.append(idempotency_key())
            return 1

        async def team(ctx: Context, task):
            return await ctx.step(self.send, task)

        self.send = tool(send, **flags)
        self.team = team

    async def crash_while_sending(self):
        """Leave a store in which the step has started, and its result is lost."""
        await run(self.team, "ada", id="r", store="whole.db")
        types = [event.type for event in recorded("r", store="whole.db")]
        cut_copy("whole.db", "s.db", types.index("step_started") + 1)

    async def resume(self, answer=None):
        """Continue the crashed run, and give it an answer if there is one."""
        waiting = await run(self.team, "ada", id="r", store="s.db")
        if answer is None:
            return waiting
        return await run(self.team, "ada", id="r", store="s.db", answers={waiting.questions[0].id: answer})


async def test_a_nested_side_effect_is_not_repeated_by_a_pause_or_a_failure():
    mail = Mailer()
    team = Pipeline(Pipeline(Agent("clerk", tools=[mail.send])), Agent("b", prompt="{input}"))
    model = ScriptedModel(call("send", to="ada"), ModelError("down"), "Sent.", "End.")
    result = await run(team, "Go.", model=model, id="r", budget="1 call")
    assert result.status == "out_of_budget"
    with pytest.raises(ModelError):
        await run(team, "Go.", model=model, id="r", budget="9 calls")
    result = await run(team, "Go.", model=model, id="r")
    assert result.output == "End."
    assert len(mail.keys) == 1


async def test_a_step_whose_result_was_lost_is_not_run_again_unasked():
    mail = Mailer()
    await mail.crash_while_sending()
    resumed = await mail.resume()
    rerun = await run(mail.team, "ada", reuse="r", store="s.db")
    for waiting in (resumed, rerun):
        [question] = waiting.questions
        assert waiting.status == "waiting"
        assert question.kind == "repeat"
        assert question.show == ["ada"]
        assert len(mail.keys) == 1
    result = await mail.resume("yes")
    assert result.output == 1
    assert mail.keys == [mail.keys[0]] * 2


async def test_a_person_may_give_the_lost_result_or_refuse_and_be_asked_again():
    mail = Mailer()
    await mail.crash_while_sending()
    with pytest.raises(StepError, match=r"Refused: A person did not allow this call\. Not sure\."):
        await mail.resume("no: Not sure.")
    result = await mail.resume("done: 7")
    assert result.output == 7
    assert len(mail.keys) == 1


async def test_an_idempotent_step_is_run_again_with_the_same_key():
    mail = Mailer(idempotent=True)
    await mail.crash_while_sending()
    result = await mail.resume()
    assert result.output == 1
    await run(mail.team, "ada", id="other")
    assert mail.keys[0] == mail.keys[1] != mail.keys[2]


def test_there_is_no_idempotency_key_outside_a_step():
    with pytest.raises(ConfigError, match="within a step or a tool"):
        idempotency_key()


async def test_a_step_that_raised_is_tried_again_but_one_that_may_have_worked_is_asked_about():
    outcomes = iter([OSError("full"), TimeoutError(), "not a number"])

    def work(task) -> int:
        outcome = next(outcomes)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    for message in ("full", "TimeoutError"):
        with pytest.raises(StepError, match=message):
            await run(work, "x", id="r")
    waiting = await run(work, "x", id="r")
    [question] = waiting.questions
    with pytest.raises(StepError, match="does not fit"):
        await run(work, "x", id="r", answers={question.id: True})
    waiting = await run(work, "x", id="r")
    assert [asked.kind for asked in waiting.questions] == ["repeat"]


async def test_a_thread_that_ends_just_after_an_interrupt_keeps_its_result():
    began = threading.Event()
    may_finish = threading.Event()
    calls = []

    def work(task):
        calls.append(task)
        began.set()
        return may_finish.wait(60)

    running = asyncio.create_task(run(work, "x", id="r"))
    await asyncio.to_thread(began.wait, 60)
    running.cancel()
    await asyncio.sleep(0.01)
    may_finish.set()
    await asyncio.wait([running])
    result = await run(work, "x", id="r")
    assert result.output is True
    assert len(calls) == 1
