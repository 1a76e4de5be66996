"""Running a comparison, and continuing it."""

from collections import Counter

import pytest

from coterie import Agent, ConfigError, ModelError, Pipeline, Vote, compare
from coterie.testing import ScriptedModel
from tests.evaluation.quiz import DATA, OPTIONS, solving, team


async def test_a_failed_row_scores_zero_and_only_an_outage_is_tried_again():
    def flaky(request):
        return {"Question 0": "", "Question 1": ModelError("down")}.get(request.messages[0].text, "2")

    first = await compare(Agent("a"), DATA[:3], baselines=False, model=ScriptedModel(flaky), **OPTIONS)
    assert first.arms[0].rows == 2
    assert first.arms[0].failed == 1
    assert first.arms[0].score == 1 / 2
    assert first.notes[0].startswith("a failed 1 of its runs, which score 0.")
    again = await compare(Agent("a"), DATA[:3], baselines=False, model=solving(a=range(3)), **OPTIONS)
    assert again.arms[0].failed == 1
    assert again.arms[0].score == 2 / 3


async def test_a_budget_drops_the_same_rows_from_every_arm_and_a_larger_one_goes_on():
    model = solving(checker=range(12))
    comparison = await compare(team, DATA, model=model, budget="50 calls", concurrency=2, **OPTIONS)
    [rows] = {arm.rows for arm in comparison.arms}
    assert len(model.requests) == 50
    assert len(comparison.arms) == 3
    assert rows in (6, 7)
    assert comparison.dropped == 12 - rows
    assert comparison.verdict.startswith(
        f"Incomplete: {rows} of 12 rows were finished by every arm. On those: "
    )
    whole = await compare(team, DATA, model=model, budget="500 calls", **OPTIONS)
    assert len(model.requests) == 84
    assert whole.dropped == 0
    none = await compare(team, DATA, model=model, budget="2 calls", id="tiny", report="r.html", **OPTIONS)
    assert none.winner is None
    assert none.verdict == (
        "Incomplete: 0 of 12 rows were finished by every arm, so nothing can be compared."
    )


async def test_an_edited_team_is_charged_for_the_calls_that_it_reuses():
    await compare(team, DATA, model=solving(), **OPTIONS)
    edited = Pipeline(*team.members[:2], Agent("checker", "Be careful."), name="trio")
    model = solving()
    comparison = await compare(edited, DATA, model=model, baselines=False, **OPTIONS)
    assert len(model.requests) == 12
    assert comparison.arms[0].tokens == 3600
    assert comparison.arms[0].latency is None


async def test_repeats_are_samples_and_a_seed_picks_the_same_rows_in_any_order():
    async def picked(data, **options):
        model = solving()
        comparison = await compare(
            Agent("a"), data, baselines=False, model=model, store=":memory:", **OPTIONS, **options
        )
        assert comparison.arms[0].rows == options["limit"]
        return Counter(request.messages[0].text for request in model.requests)

    assert await picked(DATA, limit=2, repeats=3) == {"Question 0": 3, "Question 1": 3}
    sample = await picked(DATA, limit=4, seed=1)
    assert sample == await picked(DATA[::-1], limit=4, seed=1) != await picked(DATA, limit=4, seed=2)
    assert sample < await picked(DATA, limit=6, seed=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"score": "numbr"}, "Did you mean 'number'"),
        ({"expect": None}, "needs the column of expected answers"),
        ({"expect": "answer"}, "Its columns are: q, a"),
        ({"data": [{"q": "?", "a": "none"}]}, "row 1 expects 'none', which holds no number"),
        ({"data": [{"q": "?", "a": "1,5"}]}, "Write decimals with a point"),
        ({"data": [{"q": "?", "a": "#DIV/0!"}]}, "which holds no number"),
        ({"data": [{"q": "?", "a": "($1,200.00)"}]}, "with a minus sign before it"),
        ({"data": [{"q": "?", "a": "3-"}]}, "with a minus sign before it"),
        ({"baseline": "wroker"}, "Did you mean 'worker'"),
        ({"rubric": "x"}, "only the scorer 'judge'"),
        ({"seed": 0}, "so it needs a limit"),
        ({"score": lambda output: 1}, r"should take \(output, expected\)"),
        ({"report": "r.csv"}, "should end in .html"),
        ({"out": "o.txt"}, "should end in .csv"),
        ({"out": "nowhere/o.csv"}, "Cannot write"),
        ({"teams": [team, team]}, "a name of its own"),
    ],
)
async def test_a_mistake_is_refused_before_any_call(options, message):
    with pytest.raises(ConfigError, match=message):
        await compare(**{"teams": team, "data": DATA, "model": ScriptedModel()} | OPTIONS | options)


@pytest.mark.parametrize(
    ("score", "message"), [(lambda o, e: 5, "gave 5 for row 1"), (lambda o, e: 1 / 0, "failed on row 1")]
)
async def test_a_scorer_that_goes_wrong_is_not_taken_for_a_wrong_answer(score, message):
    with pytest.raises(ConfigError, match=message):
        await compare(Vote(Agent("a")), DATA[:1], task="q", score=score, model=solving())


async def test_a_function_that_failed_and_ballots_lost_to_an_outage_are_tried_again():
    down = [True]

    def post(text: str) -> str:
        return {}["broken"] if down else text

    def flaky(request):
        calls.append(request.agent)
        return ModelError("down") if down and calls.count("one") > 2 else "1"

    calls, team = [], Pipeline(Agent("a"), Agent("b"), Agent("c"), post)
    options = OPTIONS | {"baseline": Agent("one"), "model": ScriptedModel(flaky)}
    first = await compare(team, DATA[1:2], **options)
    assert first.lost == 1
    assert first.dropped == 1
    assert "failed 1 of its runs" in first.notes[0]
    down.clear()
    calls.clear()
    again = await compare(team, DATA[1:2], **options)
    samples = int(again.arms[2].name.split()[-1])
    assert [arm.score for arm in again.arms] == [1, 1, 1]
    assert (again.lost, again.dropped, again.reused) == (0, 0, 1)
    assert calls == ["one"] * (samples - 1)
