"""The dispatch pattern."""

import pytest
from pydantic import BaseModel

from coterie import Agent, ConfigError, Dispatch, Human, ModelError, Pipeline, run
from coterie.testing import ScriptedModel
from tests.kernel.clock import on_a_fake_clock
from tests.patterns.fakes import sleeping_member


def test_a_quick_worker_takes_more_of_the_jobs():
    output, seconds = on_a_fake_clock(
        Dispatch(sleeping_member(1, "quick"), sleeping_member(3, "slow")), [1, 2, 3, 4]
    )
    assert output == ["quick", "slow", "quick", "quick"]
    assert seconds == 3


def test_jobs_go_by_capability_and_priority_and_keep_their_order():
    log = []
    pool = Dispatch(sleeping_member(1, "fr", log, ["French"]), sleeping_member(1, "py", log, ["python"]))
    jobs = [
        {"task": n, "capability": need, "priority": n}
        for n, need in enumerate(["french", "python", "french"])
    ]
    assert on_a_fake_clock(pool, jobs) == (["fr", "py", "fr"], 2)
    assert [task for _, task, _ in log] == [2, 1, 0]


async def test_another_worker_covers_and_a_job_that_all_fail_is_reported():
    model = ScriptedModel(
        lambda request: (
            ModelError("down") if request.agent == "a" or "hard" in request.messages[0].text else "ok"
        )
    )
    pool = Dispatch(Agent("a", prompt="{input}"), Agent("b", prompt="{input}"), on_error="collect")
    done = await run(pool, "easy\nhard\n", model=model)
    assert done.output[0] == "ok"
    assert list(done.output[1]) == ["error"]
    assert len(model.requests) == 4


async def test_a_job_that_nobody_can_do_is_refused_before_any_call():
    model = ScriptedModel()
    with pytest.raises(ConfigError, match="capability 'pyton'. Did you mean 'python'"):  # noqa: RUF043
        await run(
            Dispatch(Agent("a", capabilities=["python"])),
            '["x", {"task": "y", "capability": "pyton"}]',
            model=model,
        )
    assert model.requests == []


class Job(BaseModel):
    task: str
    capability: str
    priority: int | None = None


@pytest.mark.parametrize(
    "jobs",
    [
        [Job(task="x", capability="legal")],
        'Here:\n```json\n[{"task": "x", "capability": "legal"}]\n```',
        '{"task": "x", "capability": "legal"}\n',
    ],
)
def test_jobs_keep_their_capability_in_any_form(jobs):
    assert on_a_fake_clock(
        Dispatch(sleeping_member(1, "py"), sleeping_member(1, "law", None, ["legal"])), jobs
    )[0] == ["law"]


async def test_broken_json_is_not_taken_for_a_job_a_line():
    with pytest.raises(ConfigError, match="begin like JSON"):
        await run(Dispatch(str), '[\n "a",\n]')


async def test_a_job_goes_to_the_pattern_or_the_person_with_its_capability():
    pool = Dispatch(
        str.lower, Pipeline(str.upper, capabilities=["shouting"]), Human("desk", capabilities=["signing"])
    )
    jobs = [{"task": "Hey", "capability": "shouting"}, {"task": "The deed.", "capability": "signing"}]
    [question] = (await run(pool, jobs, id="r")).questions
    assert question.show == "The deed."
    assert (await run(pool, jobs, id="r", answers={question.id: "Signed."})).output == ["HEY", "Signed."]
