"""Explaining how a team differs from the run that it is asked to continue."""

import pytest

from coterie import Agent, Diverged, Pipeline, run
from coterie.testing import ScriptedModel
from tests.support.journals import recorded

a = Agent("a", prompt="{input}")
b = Agent("b", prompt="{input}")


@pytest.mark.parametrize(
    ("changed_team", "difference"),
    [
        (Pipeline(Agent("a", prompt="Now: {input}"), b), r"-user: Go\.\n\+user: Now: Go\."),
        (Pipeline(b, a), "now asks for pipeline/b"),
    ],
    ids=["edited", "reordered"],
)
async def test_a_changed_team_is_refused_with_the_difference_and_nothing_changes(changed_team, difference):
    await run(Pipeline(a, b), "Go.", model=ScriptedModel("one"), budget="1 call", id="r")
    before = recorded()
    with pytest.raises(Diverged, match=f"(?s)^pipeline/a/model#1: .*{difference}.*rerun"):
        await run(changed_team, "Go.", model=ScriptedModel(), id="r", budget="9 calls")
    assert recorded() == before
