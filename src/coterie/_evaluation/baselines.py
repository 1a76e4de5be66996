"""The two things that a team has to beat: one agent alone, and that agent's vote at the team's spend."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any

from coterie._agent.agent import Agent
from coterie._evaluation.scorers import Scorer
from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean
from coterie._foundation.template import placeholders
from coterie._foundation.usage import Usage, all_priced, amount_spent
from coterie._patterns import Debate, Graph, Parallel, Pipeline, RoundTable, Vote
from coterie._patterns.pattern import Pattern
from coterie._team.member import DeclaredMember, Member, kind_of, name_of
from coterie._teamfile import TeamFile
from coterie._types.function import inspect_function
from coterie._types.model import ModelChoice

ALONE = "Do the task as well as you can."
BRIEFED = "You do alone what a team would do together. Its members have these instructions:\n{briefs}"
MAX_SAMPLES = 400  # under a run's default cap on calls


def agents_of(member: Any) -> list[Agent[Any]]:
    """Those that can be seen without running it."""
    return list({id(each): each for each in _within(member)}.values())


def all_agents(team: Any) -> list[Agent[Any]]:
    """With those that its file describes and does not use."""
    return [*getattr(team, "agents", ()), *agents_of(team)]


def _within(member: Any) -> Iterator[Agent[Any]]:
    if isinstance(member, Agent):
        yield member
    for each in _parts(member):
        yield from agents_of(each)


def _parts(member: Any) -> list[Any]:
    if isinstance(member, Pattern):
        return [each for each, _ in member._uses() if each]
    if isinstance(member, Agent):
        return [each for each in member.tools if isinstance(each, DeclaredMember)]
    return [member.team] if isinstance(member, TeamFile) else []


def _answerer(member: Any) -> Agent[Any] | None:
    """The agent whose words the team most likely ends with."""
    if isinstance(member, Agent):
        return member
    last = isinstance(member, Pipeline | Graph | Parallel | RoundTable) or (
        isinstance(member, Debate) and not member.pick
    )
    return next(filter(None, map(_answerer, _parts(member)[:: -1 if last else 1])), None)


def chosen(teams: Sequence[Member[Any]], given: str | Member[Any]) -> Member[Any]:
    """The baseline that a user names, under the defaults of the file that it comes from."""
    if not isinstance(given, str):
        return given if isinstance(given, TeamFile) else like(teams[0], given)
    known = [(team, each) for team in teams for each in all_agents(team)]
    for team, agent in known:
        if agent.name == given:
            return like(team, agent)
    hint = did_you_mean(given, dict.fromkeys(agent.name for _, agent in known))
    raise ConfigError(f"baseline: no team has an agent {given!r:.60}. {hint}")


def alone(
    team: Member[Any], scorer: Scorer, seen: ModelChoice | None, values: Collection[str]
) -> Member[Any]:
    """An agent that knows what the team knows, and has its model, its tools and its form of answer."""
    agents = agents_of(team)
    answerer = _answerer(team) or Agent("alone", model=seen)
    fields: dict[str, Any] = {"memory": None}  # with one, each sample would recall the last
    if len(agents) == 1 and {*placeholders(answerer.prompt or "")} <= {"task", "input", "schema", *values}:
        told = answerer.instructions
    else:
        briefs = "\n".join(f"- {each.name}: {brief}" for each in agents if (brief := _brief(each, values)))
        told = BRIEFED.format(briefs=briefs) if briefs else ALONE
        models = [each.model for each in (answerer, *agents)]
        caps = [each.max_tokens for each in agents]
        fields |= {
            "name": "alone",
            "model": max(models, key=models.count),
            "max_tokens": max(filter(None, caps)) if caps and all(caps) else None,
            **dict.fromkeys(("role", "goal", "backstory"), ""),
            **dict.fromkeys(("checks", "must_call"), ()),
            **dict.fromkeys(("prompt", "budget")),
        }
    format = "" if answerer.output not in (None, str) else scorer.format
    fields |= {"instructions": f"{told}\n\n{format}".strip(), "tools": _tools(agents)}
    return like(team, _framed(team, answerer.model_copy(update=fields)))


def _framed(team: Member[Any], agent: Agent[Any]) -> Member[Any]:
    """Between the plain functions that begin and end a pipeline, which fetch input and shape answers."""
    inner = team.team if isinstance(team, TeamFile) else team
    stages = inner.members if isinstance(inner, Pipeline) else ()
    before, after = (
        [*takewhile(lambda each: kind_of(each) == "function", some)] for some in (stages, stages[::-1])
    )
    if len(before) == len(stages) or not (before or after):
        return agent
    members: Any = [*before, agent, *reversed(after)]
    framed: Member[Any] = Pipeline(*members)
    return framed


def _brief(agent: Agent[Any], values: Collection[str]) -> str:
    """Its instructions and prompt, without the places for what other members wrote."""
    prompt = agent.prompt or ""
    for name in placeholders(prompt):
        prompt = (
            prompt.replace(f"{{{name}}}", f"[{name}]")
            if name.isidentifier() and name not in values
            else prompt
        )
    told = f"{agent.role} {agent.goal} {agent.backstory} {agent.instructions} {prompt}".replace(
        "{schema}", ""
    )
    return " ".join(told.split())


def _tools(agents: Iterable[Agent[Any]]) -> tuple[Any, ...]:
    """Without those that only serve to work with others."""
    tools: dict[str, Any] = {}
    for each in (tool for agent in agents for tool in agent.tools):
        if not isinstance(each, str) and not (callable(each) and inspect_function(each).takes_context):
            tools.setdefault(
                name_of(each) if callable(each) else f"{type(each)} {getattr(each, 'prefix', '')}", each
            )
    return tuple(tools.values())


def vote_of(baseline: Member[Any], samples: int, scorer: Scorer) -> Member[Any]:
    agent = baseline.team if isinstance(baseline, TeamFile) else baseline
    return like(baseline, Vote(agent, samples=samples, by=scorer.key, stop="all"))


def like(team: Member[Any], member: Member[Any]) -> Member[Any]:
    """A file's cap on one run is left out, since it was not set with this member in mind."""
    if not isinstance(team, TeamFile):
        return member
    origin = {"title": name_of(member)}
    return team.model_copy(update={"team": member, "name": name_of(member), "origin": origin, "budget": None})


def samples_for(team: Usage, one: Usage) -> int:
    dollars = all_priced([team, one])
    return (
        min(round(amount_spent(team, dollars) / amount_spent(one, dollars)), MAX_SAMPLES)
        if amount_spent(one, dollars)
        else 0
    )
