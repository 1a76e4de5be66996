"""The vote pattern."""

import asyncio
import json

import pytest
from pydantic import BaseModel

from coterie import Agent, ConfigError, Context, OutputError, Vote, run
from coterie.testing import ScriptedModel
from tests.kernel.clock import on_a_fake_clock
from tests.patterns.fakes import members_answering
from tests.support.journals import notes

a = Agent("a")
b = Agent("b")
c = Agent("c")


@pytest.mark.parametrize(
    ("answers", "fields", "winner", "asked"),
    [
        ([" Paris", "paris ", "Rome"], {}, " Paris", 2),
        (["x", "y", "y"], {}, "y", 3),
        (["x", "y"], {"stop": "all"}, "x", 2),
        (["x", "x", "y"], {"stop": "all"}, "x", 3),
        (["x"] * 40, {"stop": "confident"}, "x", 4),
        (["x"] * 40, {}, "x", 20),
        (["x", "y", "y"], {"weights": [3, 1, 1]}, "x", 1),
        (["", None, KeyError(), "z"], {}, "z", 4),
        (
            ["It is 7.", "So 3+4 makes $1,200.00", "#### 1200 (not 5)"],
            {"by": "number"},
            "So 3+4 makes $1,200.00",
            3,
        ),
        (
            [{"ship": False, "why": 1}, {"ship": False, "why": 2}, {"ship": True}],
            {"by": "ship"},
            {"ship": False, "why": 1},
            2,
        ),
        ([{"z": 0}, {"a": 1, "b": 2}, {"b": 2, "a": 1}], {}, {"a": 1, "b": 2}, 3),
        (["four", "4", "4"], {"by": int}, "4", 2),
        (["abc", "de", "fg"], {"by": len}, "de", 3),
    ],
)
def test_the_most_common_answer_wins_with_no_more_ballots_than_needed(answers, fields, winner, asked):
    log = []
    assert on_a_fake_clock(Vote(*members_answering(answers, log), **fields), "Go.")[0] == winner
    assert len(log) == asked


@pytest.mark.parametrize("voters", [3, 4, 5, 9])
def test_the_first_voters_are_asked_together_in_a_group_that_can_decide(voters):
    async def voter(ctx: Context, task):
        await asyncio.sleep(1)
        return "x"

    _, seconds = on_a_fake_clock(Vote(voter, samples=voters), "Go.")
    assert seconds == 1


async def test_ties_checks_and_total_abstention_are_never_silent(every_api):
    class Verdict(BaseModel):
        ship: bool

    team = Vote(a, samples=4, stop="all", check=lambda text: text != "bad")
    assert (await run(team, "Go.", model=ScriptedModel("bad", "bad", "x", "y"))).output == "x"
    assert [kind for kind, _ in notes()] == ["check", "check", "no_agreement"]
    with pytest.raises(OutputError, match="Every member abstained"):
        await run(Vote(a, b), "Go.", model=ScriptedModel(lambda request: ""))
    with pytest.raises(ConfigError, match="no field 'shp'. Did you mean 'ship'"):  # noqa: RUF043
        await run(Vote(Agent("a", output=Verdict), by="shp"), "Go.", model=ScriptedModel({"ship": True}))


async def test_proposals_are_voted_on_without_their_authors_names(every_api):
    model = ScriptedModel(a=["Tea.", "2"], b=["Jam.", {"value": 2}], c=["tea."])
    assert (await run(Vote(a, b, c, on="proposals"), "Name it.", model=model)).output == "Jam."
    assert "Proposal 1:\nTea.\n\nProposal 2:\nJam.\n\nWhich" in model.requests[-1].messages[0].text


def test_on_recorded_samples_confident_is_cheap_and_decided_agrees_with_all(data):
    rows = [
        json.loads(line)
        for path in sorted(data.glob("vote_samples/*.jsonl"))
        for line in path.read_bytes().splitlines()
    ]
    right = 0
    asked = []
    for row in rows:
        answers = [answer for answer, _ in row["all_answers"][:40]]
        right += (
            on_a_fake_clock(Vote(*members_answering(answers, asked), stop="confident"), "Q")[0]
            == row["gold_answer"]
        )
        decided, everyone = (
            on_a_fake_clock(Vote(*members_answering(answers), stop=stop), "Q")[0]
            for stop in ("decided", "all")
        )
        assert decided == everyone
    print(f"{right} of {len(rows)} right, with {len(asked) / len(rows):.2f} samples a question")
    assert len(rows) == 330
    assert right >= 259
    assert len(asked) / len(rows) <= 13.6


async def test_answers_of_different_classes_with_the_same_fields_do_not_agree():
    class Approve(BaseModel):
        reason: str

    class Reject(BaseModel):
        reason: str

    answers = [Approve(reason="Tests."), Reject(reason="Tests."), Reject(reason="Tests.")]
    assert (await run(Vote(*members_answering(answers)), "Go.")).output == Reject(reason="Tests.")
