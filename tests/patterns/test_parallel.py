"""The parallel pattern."""

import pytest

from coterie import Agent, ModelError, OutputError, Parallel, Pipeline, run
from coterie.testing import ScriptedModel
from tests.kernel.clock import on_a_fake_clock
from tests.patterns.fakes import model_with_c_down, sleeping_member
from tests.support.journals import notes

FIVE_AGENTS = [Agent(name) for name in "abcde"]


async def test_a_failed_branch_is_reported_and_discards_nothing(every_api):
    done = await run(Parallel(*FIVE_AGENTS, on_error="collect"), "Go.", model=model_with_c_down())
    assert done.output == {"a": "A", "b": "B", "c": {"error": "parallel/c: down"}, "d": "D", "e": "E"}
    assert notes() == [
        ("failed", "c failed: parallel/c: down"),
        ("member_failed", "It went on without c: parallel/c: down"),
    ]


async def test_the_policy_is_explicit_and_a_resume_retries_only_the_failure():
    with pytest.raises(ModelError):
        await run(Parallel(*FIVE_AGENTS, on_error="fail"), "Go.", model=model_with_c_down())
    team = Parallel(*FIVE_AGENTS, quorum=5, merge=Agent("m", prompt="{a}{c}"))
    mended = ScriptedModel("C", lambda request: request.messages[0].text)
    with pytest.raises(OutputError, match="4 of its members succeeded, and it needs 5"):
        await run(team, "Go.", model=model_with_c_down(), id="r")
    assert (await run(team, "Go.", model=mended, id="r")).output == "AC"


def test_it_takes_the_time_of_its_slowest_member():
    team = Parallel(sleeping_member(1, "x"), Pipeline(sleeping_member(1, "y"), sleeping_member(2, "z")))
    _, seconds = on_a_fake_clock(team, "Go.")
    assert seconds == 3
