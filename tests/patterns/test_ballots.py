"""Ballots that say the same thing count together, and ballots that do not are kept apart."""

import pytest
from pydantic import BaseModel

from coterie import Agent, Debate, Vote, run
from coterie._store.defaults import DEFAULTS_BY_NUMBER
from coterie.testing import ScriptedModel


class Reasoned(BaseModel):
    reasoning: str
    answer: str


class Place(BaseModel):
    city: str
    country: str


class Payment(BaseModel):
    answer: str
    amount: int


def reasoned(answers):
    return [{"reasoning": f"Step {number}.", "answer": answer} for number, answer in enumerate(answers)]


async def winner_of(ballots, output=str, **fields):
    """Return the place of the winning ballot. A tie goes to the first."""
    voters = [Agent(f"v{place}", output=output) for place in range(len(ballots))]
    model = ScriptedModel(lambda request: ballots[int(request.agent[1:])])
    done = await run(Vote(*voters, stop="all", **fields), "Go.", model=model)
    return ballots.index(done.output if output is str else done.output.model_dump())


@pytest.mark.parametrize(
    ("ballots", "fields"),
    [
        (["It is Bergen.", "Oslo.", "Oslo"], {}),
        (["Bergen", '**"Oslo"**', "\uff2f\uff33\uff2c\uff2f"], {}),
        (["上海", "北京。", "北京"], {}),
        (reasoned(["Bergen", "Oslo.", "oslo"]), {"output": Reasoned, "by": "answer"}),
        ([{"city": city, "country": "NO"} for city in ("Bergen", "OSLO", "Oslo")], {"output": Place}),
        (["2", "2 1/2", "2.5"], {"by": "number"}),
        (["1.5", "1.5 million", "1,500,000"], {"by": "number"}),
        (["3", r"2\sqrt{3}", "2√3"], {"by": "number"}),
    ],
)
async def test_two_ballots_that_differ_only_in_form_beat_one(ballots, fields):
    assert await winner_of(ballots, **fields) == 1


@pytest.mark.parametrize("ballots", [["x", "C", "C++"], ["x", "5", "-5"], ["x", "5", ".5"]])
async def test_ballots_that_differ_in_substance_stay_apart(ballots):
    assert await winner_of(ballots) == 0


async def test_typed_ballots_are_compared_whole_unless_a_field_is_named():
    ballots = [{"answer": "pay", "amount": amount} for amount in (9000, 10, 10)]
    assert await winner_of(ballots, output=Payment) == 1
    assert await winner_of(reasoned(["Bergen", "Oslo", "Oslo"]), output=Reasoned) == 0


async def test_the_texts_in_a_typed_ballot_keep_their_quotes_and_stops():
    ballots = [{"city": city, "country": "NO"} for city in ("Bergen", "'Oslo.'", "Oslo")]
    assert await winner_of(ballots, output=Place) == 0


@pytest.mark.parametrize(("by", "calls"), [(None, 4), ("answer", 2)])
async def test_typed_debaters_agree_in_every_field_unless_one_is_named(by, calls):
    model = ScriptedModel(lambda request: {"answer": "pay", "amount": {"a": 10, "b": 9000}[request.agent]})
    debate = Debate(Agent("a", output=Payment), Agent("b", output=Payment), rounds=1, by=by)
    assert (await run(debate, "Go.", model=model)).usage.calls == calls


async def test_the_winner_is_returned_in_its_commonest_form():
    assert await winner_of(["12", "'12'", "'12'"]) == 1


async def test_a_debate_ends_once_its_answers_differ_only_in_form():
    model = ScriptedModel(lambda request: {"a": "Oslo.", "b": "Oslo"}[request.agent])
    assert (await run(Debate(Agent("a"), Agent("b"), rounds=3), "Go.", model=model)).usage.calls == 2


async def test_a_run_of_format_1_counts_its_ballots_as_it_did(monkeypatch):
    monkeypatch.setattr("coterie._patterns.vote_count.run_defaults", lambda ctx: DEFAULTS_BY_NUMBER[1])
    assert await winner_of(["It is Bergen.", "Oslo.", "Oslo"]) == 0
    assert await winner_of(["1.5", "1.5 million", "1,500,000"], by="number") == 0
