"""Finding the agent that gives a team's answer, and building the team that a search has chosen."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

from coterie._agent.agent import Agent
from coterie._evaluation.members import agents_of
from coterie._evaluation.scorers import Scorer
from coterie._patterns import Cascade, Pipeline, Vote
from coterie._team.member import Member, name_of, title_of
from coterie._team.overrides import merged, with_overrides
from coterie._team.toolset import Toolset
from coterie._teamfile import TeamFile
from coterie._tools.entries import expand_entries
from coterie._tuning.candidates import OWN
from coterie._tuning.search import Answerer, Plan
from coterie._types.budget import Budget
from coterie._types.function import inspect_function
from coterie._types.model import ModelChoice


def last_agent(team: Any) -> Agent[Any] | None:
    """Return the agent that is the whole team or its last stage, if it has no other part in the team."""
    inner = team.team if isinstance(team, TeamFile) else team
    if not isinstance(inner, Pipeline):
        return inner if isinstance(inner, Agent) else None
    agent = last_agent(inner.members[-1])
    earlier = [each.name for member in inner.members[:-1] for each in agents_of(member)]
    return agent if agent and agent.name not in earlier else None


def find_answerer(team: Member[Any], scorer: Scorer) -> Answerer | None:
    """Return the agent in whose place a cascade or a vote may stand. It must be harmless to ask it again."""
    agent = last_agent(team)
    if agent is None or agent.memory or not all(map(_only_reads, agent.tools)):
        return None
    if scorer.is_built_in and scorer.name == "number":
        return Answerer(agent.name, "number", _caps_around_last_agent(team))
    fields = agent._typed.schema.get("required", ()) if agent._typed and agent._typed.schema else ()
    return Answerer(agent.name, "answer" if "answer" in fields else None, _caps_around_last_agent(team))


def _caps_around_last_agent(team: Any) -> list[Budget]:
    if not isinstance(team, TeamFile | Pipeline):
        return []
    inner = _caps_around_last_agent(team.team if isinstance(team, TeamFile) else team.members[-1])
    return [team.budget, *inner] if isinstance(team.budget, Budget) else inner


def _only_reads(entry: Any) -> bool:
    if isinstance(entry, str) or (isinstance(entry, Toolset) and not entry._only_reads):
        return False
    functions = map(inspect_function, expand_entries([entry]))
    return all(function.idempotent and not function.takes_context for function in functions)


def member_names(plan: Plan, taken: Collection[str]) -> dict[str, str]:
    """Return the name of the answering agent's copy for each model of a cascade or a vote."""
    names = {OWN: plan.agent}
    for model in plan.candidate.models:
        if model not in names:
            name = f"{plan.agent}_" + re.sub(r"\W+", "_", model.rpartition(":")[2]).strip("_")
            while name in taken or name in names.values():
                name += "_"
            names[model] = name
    return names


def pattern_fields(plan: Plan, by: str | None) -> dict[str, Any]:
    """Return the fields of a plan's cascade or vote, with a model's name in the place of each member."""
    members = list(dict.fromkeys(plan.candidate.models))
    fields: dict[str, Any] = {"members": members}
    if len(members) < len(plan.candidate.models):
        fields["samples"] = len(plan.candidate.models)
    if by:
        fields["by"] = by
    return fields


def build_team(
    team: Member[Any], plan: Plan, models: Mapping[str, ModelChoice], by: str | None
) -> Member[Any]:
    """Return the team that a plan describes."""
    overrides = {agent: {"model": models[model]} for agent, model in plan.models.items()}
    declared: set[str] = set()
    tuned = with_overrides(team, overrides, declared)
    if plan.candidate.kind != "model":
        agent = last_agent(tuned)
        assert agent
        names = member_names(plan, declared)
        fields = pattern_fields(plan, by)
        copies = [
            agent if model == OWN else agent.model_copy(update={"name": names[model], "model": models[model]})
            for model in fields.pop("members")
        ]
        is_cascade = plan.candidate.kind == "cascade"
        tuned = _with_last(
            tuned, Cascade(*copies, escalate=agent, **fields) if is_cascade else Vote(*copies, **fields)
        )

    # An agent within a team function can be changed only as it runs.
    undeclared = {name: fields for name, fields in overrides.items() if name not in declared}
    if isinstance(tuned, TeamFile):
        origin = {"title": title_of(team)}  # Its file describes it no longer.
        kept = {
            name: {key: value for key, value in fields.items() if key != "model" or name not in overrides}
            for name, fields in tuned.overrides.items()
        }
        changes = {"name": name_of(tuned.team), "origin": origin, "overrides": merged(kept, undeclared)}
        return tuned.model_copy(update=changes)
    if undeclared:
        return TeamFile(name=name_of(tuned), team=tuned, models={}, origin={}, overrides=undeclared)
    member: Member[Any] = tuned
    return member


def with_default_model(team: Member[Any], model: ModelChoice) -> Member[Any]:
    """Return a team that keeps the model on which its agents were measured, if they name none."""
    if isinstance(team, TeamFile):
        return team.model_copy(update={"model": model, "origin": {"title": title_of(team)}})
    return TeamFile(name=name_of(team), team=team, model=model, models={}, origin={})


def _with_last(team: Any, replacement: Member[Any]) -> Any:
    if isinstance(team, TeamFile):
        return team.model_copy(update={"team": _with_last(team.team, replacement)})
    if isinstance(team, Pipeline):
        return team.model_copy(
            update={"members": (*team.members[:-1], _with_last(team.members[-1], replacement))}
        )
    return replacement
