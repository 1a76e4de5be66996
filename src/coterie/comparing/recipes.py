"""Baselines and judges as plain data, so that a worker can make them from a team that it has."""

from __future__ import annotations

from typing import Any

from ..member import Member
from ..models.catalog import from_record
from . import baselines
from .judge import judge
from .scorers import SCORERS, scorer_for

Recipe = list[list[Any]]  # steps, each a verb and its arguments
Source = tuple[Member[Any], Recipe]


def made_from(team: Member[Any], recipe: Recipe) -> Member[Any]:
    for verb, *given in recipe:
        if verb == "chosen":
            team = baselines.chosen([team], given[0])
        elif verb == "judge":
            team = baselines.like(team, judge.model_copy(update={"model": from_record(given[0])}))
        else:
            scorer = SCORERS.get(given[0]) or scorer_for(lambda output, expected: 0)  # only its form matters
            if verb == "alone":
                team = baselines.alone(team, scorer, from_record(given[1]), given[2])
            else:
                team = baselines.vote_of(team, given[1], scorer)
    return team
