"""Baselines and judges as plain data, so that a worker can make them from a team that it has."""

from __future__ import annotations

from typing import Any

from coterie._evaluation import baselines
from coterie._evaluation.judge import judge
from coterie._evaluation.scorers import SCORERS, scorer_for
from coterie._providers.registry import model_from_json
from coterie._team.member import Member

Recipe = list[list[Any]]  # steps, each a verb and its arguments
Source = tuple[Member[Any], Recipe]


def build_from_recipe(team: Member[Any], recipe: Recipe) -> Member[Any]:
    for verb, *given in recipe:
        if verb == "chosen":
            team = baselines.chosen([team], given[0])
        elif verb == "judge":
            team = baselines.like(team, judge.model_copy(update={"model": model_from_json(given[0])}))
        else:
            scorer = SCORERS.get(given[0]) or scorer_for(lambda output, expected: 0)  # only its form matters
            if verb == "alone":
                team = baselines.alone(team, scorer, model_from_json(given[1]), given[2])
            else:
                team = baselines.vote_of(team, given[1], scorer)
    return team
