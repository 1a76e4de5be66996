"""Baselines and judges as plain data, so that a cluster's worker can make them from a team that it serves.

Each step of a recipe is a list: a verb, followed by its arguments. Stored runs hold their recipes, so the
verbs and the order of their arguments cannot change.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from coterie._evaluation import baselines
from coterie._evaluation.judge import judge_agent
from coterie._evaluation.scorers import SCORERS, Scorer, scorer_for
from coterie._providers.recorded import model_from_json, model_to_json
from coterie._runtime import Recipe
from coterie._team.member import Member
from coterie._types.model import ModelChoice

_NAMED_AGENT = "chosen"
_SOLO_AGENT = "alone"
_VOTE = "vote"
_JUDGE = "judge"
_PREPARER = "task"


def for_named_agent(team: Member[Any], name: str) -> Recipe:
    """Return the recipe for `baselines.named_agent`."""
    return Recipe(team, [[_NAMED_AGENT, name]])


def for_solo_agent(
    team: Member[Any], scorer: Scorer, observed_model: ModelChoice | None, value_names: Sequence[str]
) -> Recipe:
    """Return the recipe for `baselines.solo_agent`."""
    step = [_SOLO_AGENT, _scorer_to_json(scorer), model_to_json(observed_model), list(value_names)]
    return Recipe(team, [step])


def for_vote(voter: Recipe, scorer: Scorer, samples: int) -> Recipe:
    """Return the recipe for `baselines.vote_of`, given the recipe for its voter."""
    step = [_VOTE, _scorer_to_json(scorer), samples]
    return Recipe(voter.source, [*voter.steps, step])


def for_judge(team: Member[Any], model: ModelChoice | None) -> Recipe:
    """Return the recipe for `judge_agent`."""
    return Recipe(team, [[_JUDGE, model_to_json(model)]])


def for_task_preparer(team: Member[Any]) -> Recipe:
    """Return the recipe for `baselines.task_preparer`."""
    return Recipe(team, [[_PREPARER]])


def build_from_recipe(team: Member[Any], recipe: list[list[Any]]) -> Member[Any]:
    """Apply the steps of a recipe to a team, and return what they make."""
    for verb, *arguments in recipe:
        team = _apply_step(team, verb, arguments)
    return team


def _apply_step(team: Member[Any], verb: str, arguments: Sequence[Any]) -> Member[Any]:
    if verb == _NAMED_AGENT:
        [name] = arguments
        return baselines.named_agent(team, name)
    if verb == _PREPARER:
        return baselines.task_preparer(team)
    if verb == _JUDGE:
        [model] = arguments
        return judge_agent(team, model_from_json(model))
    if verb == _SOLO_AGENT:
        scorer_name, model, value_names = arguments
        return baselines.solo_agent(team, _scorer_from_json(scorer_name), model_from_json(model), value_names)
    scorer_name, samples = arguments
    return baselines.vote_of(team, samples, _scorer_from_json(scorer_name))


def likely_cause_of_change(recipe: Recipe) -> str | None:
    """Return why a baseline may have changed, since the user did not write it and would not know."""
    verbs = [step[0] for step in recipe.steps]
    if _SOLO_AGENT in verbs:
        return "another scorer changes its instructions, as does an edit to the team"
    if _VOTE in verbs:
        return "another scorer changes how its answers are counted"
    return None


def _scorer_to_json(scorer: Scorer) -> str:
    return scorer.name if scorer.is_built_in else ""


def _scorer_from_json(name: str) -> Scorer:
    if name in SCORERS:
        return SCORERS[name]
    # A worker does not have the user's function. Every function leads to the same baselines, so any will do.
    return scorer_for(lambda output, expected: 0)
