"""What a comparison says of its figures."""

import re

from coterie import Agent, compare
from coterie.testing import ScriptedModel
from tests.evaluation.quiz import DATA, OPTIONS, solving, team


async def test_it_names_no_winner_where_the_data_do_not():
    comparison = await compare(team, DATA, model=solving(checker=range(7), alone=range(1, 7)), **OPTIONS)
    assert comparison.winner is None
    assert comparison.verdict == (
        "trio is 8.33 points ahead of one agent, but that could be chance; trio cost 3.0 times as much; "
        "about 320 rows would detect 5 points."
    )
    teams = {"a": Agent("a"), "b": Agent("b"), "c": Agent("c")}
    comparison = await compare(
        teams, DATA, model=solving(a=range(12), b=range(11)), baselines=False, **OPTIONS
    )
    assert comparison.verdict.startswith(
        "a beat c, and is 8.33 points ahead of b, but that could be chance; a cost"
    )
    model = solving(a=range(12), b=range(12))
    comparison = await compare(teams, DATA, model=model, baselines=False, id="tie", **OPTIONS)
    assert comparison.verdict.startswith(
        "a beat c, but no difference shown between a and b; a cost 1.0 times"
    )


async def test_a_tie_that_rounding_could_break_has_a_verdict():
    counts = {"a": [0, 0, 2, 2, 3, 2, 3, 0, 2, 3], "b": [3, 0, 3, 2, 0, 2, 0, 3, 3, 1]}
    teams = {name: lambda task, right=right: right[int(task)] / 3 for name, right in counts.items()}
    data = [{"q": str(number)} for number in range(10)]
    comparison = await compare(teams, data, task="q", score=lambda output, _: output, baselines=False)
    assert comparison.verdict.startswith("No difference shown between a and b")


async def test_when_nothing_matches_it_shows_an_answer_and_a_scorer_that_would(caplog):
    model = solving(checker=range(3))
    comparison = await compare(team, DATA[:3], model=model, **OPTIONS | {"score": "exact"})
    assert comparison.verdict == (
        'Nothing matched: every answer scored 0 by the scorer exact. Row 1 was answered "Question 0. The '
        'answer is 0" where "0" was expected. Try --score number, which accepts 3 of these 9 answers.'
    )
    await compare(team, DATA[:3], model=model, **OPTIONS)
    assert re.search(r"one agent or its model has changed.*scorer changes its instructions", caplog.text)
    assert "alone" not in caplog.text
    mute = await compare(Agent("a"), DATA[:1], model=ScriptedModel(lambda request: ""), id="x", **OPTIONS)
    assert mute.verdict == "Every run failed, so there is no answer to score."
