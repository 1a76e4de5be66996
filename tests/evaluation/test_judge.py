"""Scoring with a model."""

import re

from coterie import Agent, ModelError, compare
from coterie.testing import ScriptedModel
from tests.evaluation.quiz import DATA, OPTIONS
from tests.support.model_server import Raw


async def test_the_judge_is_blind_marks_an_answer_once_and_is_charged_to_no_arm():
    model = ScriptedModel(
        first=lambda request: "Right.",
        second=lambda request: "Right.",
        third=lambda request: "Wrong.",
        judge=lambda request: {"reason": "So.", "correct": request.messages[0].text.endswith("Right.")},
    )
    teams = [Agent(name) for name in ("first", "second", "third")]
    comparison = await compare(
        teams, DATA[:2], task="q", score="judge", rubric="Be fair.", baselines=False, model=model
    )
    papers = [f"{each.system} {each.messages}" for each in model.requests if each.agent == "judge"]
    assert len(papers) == 4
    assert [arm.score for arm in comparison.arms] == [1, 1, 0]
    assert comparison.usage.calls == 10
    assert all("Be fair." in paper and not re.search("second|third", paper) for paper in papers)
    assert {arm.tokens for arm in comparison.arms} == {6}


async def test_a_judge_that_cannot_be_reached_is_an_outage_too():
    model = ScriptedModel(a=lambda request: "1", judge=lambda request: ModelError("down"))
    comparison = await compare(
        Agent("a"), DATA[:2], baselines=False, model=model, **OPTIONS | {"score": "judge"}
    )
    assert comparison.lost == 2
    assert "same command again" in comparison.verdict


async def test_the_judges_warnings_are_reported(server):
    server.says(Raw(status=401, body="{}"), '{"reason": "So.", "correct": true}')
    marker = server.model(name="marker", fallback=server.model(name="spare"))
    options = OPTIONS | {"score": "judge", "model": ScriptedModel("0"), "judge_model": marker}
    [warning] = (await compare(Agent("a"), DATA[:1], baselines=False, **options)).warnings
    assert (warning.arm, warning.row) == ("the judge", 1)
    assert "spare is used in its place" in warning.text
