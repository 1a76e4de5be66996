"""Checks and critics: one member judging another's work."""

import pytest

from coterie import Agent, ConfigError, Reflect, StepError, TeamError, Vote, run
from coterie.testing import ScriptedModel
from tests.agent.scripted import run_scripted

pytestmark = pytest.mark.usefixtures("every_api")


chatty_judge = Agent("judge", examples=[("Why?", "Because.")])


def raise_value_error(text):
    if text == "bad":
        raise ValueError("Too bad.")


def raise_assertion_error(text):
    if text == "bad":
        raise AssertionError("Too bad.")


@pytest.mark.parametrize(
    ("check", "reason"),
    [
        (lambda text: text != "bad", "It did not pass lambda."),
        (lambda text: "Too bad." if text == "bad" else None, "Too bad."),
        (raise_value_error, "used: Too bad."),
        (raise_assertion_error, "used: Too bad."),
    ],
)
async def test_a_failed_check_is_asked_for_again_with_its_reason(check, reason):
    output, requests = await run_scripted(Agent("a", checks=[check]), "bad", "good")
    assert output == "good"
    assert reason in requests[1].messages[-1].text


async def test_a_check_may_raise_its_own_kind_of_value_error():
    class Rude(ValueError): ...

    def polite(text):
        if text == "bad":
            raise Rude("Too rude.")

    result = await run_scripted(Agent("a", checks=[polite]), "bad", "good")
    assert result.output == "good"


async def test_a_check_may_be_an_agent():
    verdicts = [{"feedback": "Cite it.", "approved": False}, {"feedback": "", "approved": True}]
    model = ScriptedModel(a=["Claim.", "Claim [1]."], checker=verdicts)
    done = await run(Agent("a", checks=[Agent("checker")]), "Go.", model=model)
    assert done.output == "Claim [1]."
    assert "The draft:\nClaim." in model.requests[1].messages[-1].text
    assert "Cite it." in model.requests[2].messages[-1].text


async def test_a_check_that_breaks_is_an_error_and_not_a_verdict():
    with pytest.raises(StepError, match="ZeroDivisionError"):
        await run_scripted(Agent("a", checks=[lambda text: 1 / 0]), "fine")


async def test_a_check_that_returns_no_verdict_is_an_error():
    with pytest.raises(TeamError, match="gave 4, which is no verdict"):
        await run_scripted(Agent("a", checks=[len]), "fine")


@pytest.mark.parametrize(
    "team",
    [
        Reflect(Agent("a"), chatty_judge),
        Agent("a", checks=[chatty_judge]),
        Vote(Agent("a"), check=chatty_judge),
    ],
)
async def test_a_judge_whose_examples_are_no_verdicts_is_refused_before_any_call(team):
    model = ScriptedModel("A draft.")
    with pytest.raises(ConfigError, match="'judge': examples: as a critic or a check"):
        await run(team, "Go.", model=model)
    assert not model.requests


async def test_a_judge_is_shown_examples_that_are_verdicts():
    verdict = {"feedback": "", "approved": True}
    model = ScriptedModel(a="A draft.", judge=verdict)
    team = Reflect(Agent("a"), Agent("judge", examples=[("Fine.", verdict)]))
    result = await run(team, "Go.", model=model)
    assert result.output == "A draft."
    assert model.requests[-1].messages[1].text == '{"feedback":"","approved":true}'
