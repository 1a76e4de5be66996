"""`Human`: a person as a member."""

import pytest

from coterie import Agent, ConfigError, Human, Pipeline, Reflect
from coterie.testing import ScriptedModel
from tests.executors.answering import run_and_answer


async def test_a_person_is_a_member():
    team = Pipeline(Agent("a"), Human("on_call", "Rate it for {task}", output=int), str)
    waiting = await run_and_answer(team, model=ScriptedModel("A draft."))
    [question] = waiting.questions
    assert question.text == "Rate it for Go."
    assert question.show == "A draft."
    result = await run_and_answer(team, "4", model=ScriptedModel())
    assert result.output == "4"


async def test_a_person_is_a_critic_who_says_yes_or_no_with_a_reason():
    model = ScriptedModel("One.", "Two.")
    team = Reflect(Agent("a"), Human("boss"))
    result = await run_and_answer(team, "no: Shorter.", "yes", model=model)
    assert result.output == "Two."
    assert "Shorter." in model.requests[1].messages[0].text


def test_a_budget_on_a_person_is_refused_and_not_taken_for_a_time_out():
    with pytest.raises(ConfigError, match="'editor': budget: a person makes no calls"):
        Human("editor", budget="10 minutes")
    assert Human("editor", budget=None).budget is None
