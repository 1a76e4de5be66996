import pytest

from coterie import Agent, ConfigError, Reflect, Vote, run
from coterie.testing import ScriptedModel

chatty = Agent("judge", examples=[("Why?", "Because.")])


@pytest.mark.parametrize(
    "team", [Reflect(Agent("a"), chatty), Agent("a", checks=[chatty]), Vote(Agent("a"), check=chatty)]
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
    assert (await run(team, "Go.", model=model)).output == "A draft."
    assert model.requests[-1].messages[1].text == '{"feedback":"","approved":true}'
