"""`Cascade`."""

import pytest

from coterie import Agent, Cascade, ModelError, OutputError, run
from coterie.testing import ScriptedModel, cut

A, B, C, LARGE = map(Agent, ["a", "b", "c", "large"])


@pytest.mark.parametrize(
    ("replies", "asked", "output"),
    [
        (["It is 4.", "4", "4.0"], "a b c", "It is 4."),
        (["4", "5", "7"], "a b large", "7"),
        (["4", "4", "5", "7"], "a b c large", "7"),
        (["No idea.", "7"], "a large", "7"),
        ([cut("4"), "7"], "a large", "7"),
    ],
)
async def test_it_escalates_at_the_first_doubt_and_shows_only_the_task(replies, asked, output):
    model = ScriptedModel(*replies)
    done = await run(Cascade(A, B, C, escalate=LARGE, by="number"), "Sum?", model=model)
    assert (done.output, done.warnings) == (output, [])
    assert [request.agent for request in model.requests] == asked.split()
    assert {request.messages[0].text for request in model.requests} == {"Sum?"}


@pytest.mark.parametrize(("answer", "output"), [("good", "good"), ("bad", "better")])
async def test_a_check_must_approve_what_they_agree_on(answer, output):
    team = Cascade(A, samples=2, escalate=LARGE, check=lambda draft: draft == "good")
    assert (await run(team, "x", model=ScriptedModel(answer, answer, "better"))).output == output


async def test_a_member_that_is_down_is_warned_of_and_a_failed_escalation_is_an_error():
    team = Cascade(A, escalate=LARGE)
    done = await run(team, "x", model=ScriptedModel(ModelError("down"), "7"))
    assert (done.output, [warning.kind for warning in done.warnings]) == ("7", ["member_failed"])
    with pytest.raises(OutputError):
        await run(team, "x", model=ScriptedModel(cut("4"), cut("7")))
