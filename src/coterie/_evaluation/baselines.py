"""The two things that a team has to beat: one agent, and a vote of that agent at the team's spend."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from itertools import dropwhile, takewhile
from typing import Any

from coterie._agent.agent import Agent
from coterie._evaluation.members import agents_of, children_of
from coterie._evaluation.scorers import Scorer
from coterie._evaluation.shown_task import preparation_of, preparer_of
from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean
from coterie._foundation.template import fill_template, placeholders
from coterie._foundation.usage import Usage, all_priced, amount_spent
from coterie._patterns import Cascade, Debate, Graph, Parallel, Pipeline, RoundTable, Vote
from coterie._patterns.narrowing import is_function
from coterie._team.member import Member, name_of
from coterie._teamfile import TeamFile
from coterie._types.function import inspect_function
from coterie._types.model import ModelChoice

ONE_AGENT = "one agent"
"""The name of the arm in which one agent does the task."""

MAX_SAMPLES = 400
"""The largest vote. It fits under a run's default cap on calls."""

# These are plain strings, not `Prompt`s. Stored runs hold them, and hold the agent's name in their paths, so
# changing any of them would make a comparison buy its baselines again.
ALONE = "Do the task as well as you can."
BRIEFED = "You do alone what a team would do together. Its members have these instructions:\n{briefs}"
_SOLO_AGENT_NAME = "alone"


# Looking inside a team.


def _working_agents(team: Member[Any]) -> list[Agent[Any]]:
    """Return a team's agents, without those that only prepare its task."""
    preparers = {id(agent) for stage in preparation_of(team) for agent in agents_of(stage)}
    return [agent for agent in agents_of(team) if id(agent) not in preparers]


def reveals_its_model(team: Member[Any]) -> bool:
    """Return whether the model that does a team's work can be found without running the team."""
    return bool(_working_agents(team))


def _answering_agent(member: Any, candidates: Sequence[Agent[Any]]) -> Agent[Any] | None:
    """Return the candidate whose words a member most likely ends with."""
    if isinstance(member, Agent):
        return member if member in candidates else None
    children = children_of(member)
    if _last_member_answers(member):
        children.reverse()
    for child in children:
        agent = _answering_agent(child, candidates)
        if agent:
            return agent
    return None


def _last_member_answers(member: Any) -> bool:
    if isinstance(member, Debate):
        return not member.pick
    return isinstance(member, Pipeline | Graph | Parallel | RoundTable | Cascade)


# Team files.


def with_defaults_of(team: Member[Any], member: Member[Any]) -> Member[Any]:
    """Return a member that runs under the defaults of a team's file, if the team came from a file.

    The file's cap on one run is left out, since it was not set with this member in mind.
    """
    if not isinstance(team, TeamFile):
        return member
    name = name_of(member)
    return team.model_copy(update={"team": member, "name": name, "origin": {"title": name}, "budget": None})


def _without_file(team: Member[Any]) -> Member[Any]:
    if isinstance(team, TeamFile):
        return team.team
    return team


# An agent that the user names.


def team_with_agent(teams: Sequence[Member[Any]], name: str) -> Member[Any]:
    """Return the first team that has an agent of this name, or raise `ConfigError`."""
    known_names: dict[str, Agent[Any]] = {}
    for team in teams:
        known_names |= _agents_by_name(team)
        if name in known_names:
            return team
    raise _no_such_agent(name, known_names)


def named_agent(team: Member[Any], name: str) -> Member[Any]:
    """Return a team's agent of this name, under the defaults of the team's file, or raise `ConfigError`."""
    agents = _agents_by_name(team)
    if name not in agents:
        raise _no_such_agent(name, agents)
    return with_defaults_of(team, agents[name])


def _agents_by_name(team: Member[Any]) -> dict[str, Agent[Any]]:
    """Return a team's agents, including those that its file describes and does not use."""
    described = getattr(team, "agents", ())
    agents: dict[str, Agent[Any]] = {}
    for agent in [*described, *agents_of(team)]:
        agents.setdefault(agent.name, agent)
    return agents


def _no_such_agent(name: str, known_names: Iterable[str]) -> ConfigError:
    return ConfigError(f"baseline: no team has an agent {name!r:.60}. {did_you_mean(name, known_names)}")


# An agent that is made from the whole team.


def solo_agent(
    team: Member[Any], scorer: Scorer, observed_model: ModelChoice | None, value_names: Collection[str]
) -> Member[Any]:
    """Return one agent that knows what a team knows, and has its model, its tools and its type of answer.

    Args:
        team: The team that the agent stands in for.
        scorer: Says how the agent must word its answer.
        observed_model: The model that the team was seen to call, for a team whose agents cannot be found.
        value_names: The placeholders that the run's `values` fill.
    """
    agents = _working_agents(team)
    answerer = _answering_agent(team, agents) or Agent(_SOLO_AGENT_NAME, model=observed_model)
    changes: dict[str, Any] = {
        "memory": None,  # With a memory, each sample would recall the one before.
        "tools": _tools_for_working_alone(agents),
    }

    if len(agents) == 1 and _needs_no_other_member(answerer, value_names):
        instructions = answerer.instructions
    else:
        instructions = _instructions_of_whole_team(agents, value_names)
        changes |= _settings_of_whole_team(answerer, agents)

    if answerer.output in (None, str):
        instructions = f"{instructions}\n\n{scorer.answer_format}"
    changes["instructions"] = instructions.strip()

    agent = answerer.model_copy(update=changes)
    return with_defaults_of(team, _between_outer_functions(team, agent))


def _needs_no_other_member(agent: Agent[Any], value_names: Collection[str]) -> bool:
    """Return whether an agent's prompt can be filled in when the agent runs by itself."""
    available = {"task", "input", "schema", *value_names}
    return available.issuperset(placeholders(agent.prompt or ""))


def _instructions_of_whole_team(agents: Iterable[Agent[Any]], value_names: Collection[str]) -> str:
    lines = []
    for agent in agents:
        brief = _brief_of(agent, value_names)
        if brief:
            lines.append(f"- {agent.name}: {brief}")
    if not lines:
        return ALONE
    return BRIEFED.format(briefs="\n".join(lines))


def _brief_of(agent: Agent[Any], value_names: Collection[str]) -> str:
    """Return all that an agent is told, on one line. A placeholder that no value fills becomes `[name]`."""
    prompt = agent.prompt or ""
    names = [name for name in placeholders(prompt) if name.isidentifier()]
    shown = {name: f"{{{name}}}" if name in value_names else f"[{name}]" for name in names}
    prompt = "".join(fill_template(prompt, shown))
    text = f"{agent.role} {agent.goal} {agent.backstory} {agent.instructions} {prompt}"
    text = text.replace("{schema}", "")
    return " ".join(text.split())


def _settings_of_whole_team(answerer: Agent[Any], agents: Sequence[Agent[Any]]) -> dict[str, Any]:
    """Return the fields that turn the answering agent from one member of a team into all of it."""
    # The answerer is counted first and once more, so that it settles a tie.
    models = [agent.model for agent in (answerer, *agents)]
    commonest_model = max(models, key=models.count)

    caps = [agent.max_tokens for agent in agents if agent.max_tokens]
    max_tokens = None
    if caps and len(caps) == len(agents):
        max_tokens = max(caps)

    return {
        "name": _SOLO_AGENT_NAME,
        "model": commonest_model,
        "max_tokens": max_tokens,
        "role": "",
        "goal": "",
        "backstory": "",
        "input_checks": (),
        "checks": (),
        "must_call": (),
        "prompt": None,
        "budget": None,
    }


def _tools_for_working_alone(agents: Iterable[Agent[Any]]) -> tuple[Any, ...]:
    """Return each of the agents' tools once, without those that only serve to work with other members."""
    tools: dict[str, Any] = {}
    for agent in agents:
        for tool in agent.tools:
            if not _is_for_teamwork(tool):
                tools.setdefault(_tool_identity(tool), tool)
    return tuple(tools.values())


def _is_for_teamwork(tool: Any) -> bool:
    """Return whether a tool is a built-in one such as "state", or takes the team's context."""
    if isinstance(tool, str):
        return True
    return callable(tool) and inspect_function(tool).takes_context


def _tool_identity(tool: Any) -> str:
    """Return what two tools share if one agent cannot have both: a name, or a toolset's type and prefix."""
    if callable(tool):
        return name_of(tool)
    prefix = getattr(tool, "prefix", "")
    return f"{type(tool)} {prefix}"


def _between_outer_functions(team: Member[Any], agent: Agent[Any]) -> Member[Any]:
    """Keep the plain functions that begin and end a pipeline, since they fetch input and shape answers."""
    pipeline = _without_file(team)
    if not isinstance(pipeline, Pipeline):
        return agent
    # The agent is given a task that the team's preparation has already been through.
    preparation = preparation_of(team)
    members = list(dropwhile(lambda stage: stage in preparation, pipeline.members))

    before = list(takewhile(is_function, members))
    after = list(takewhile(is_function, reversed(members)))
    has_only_functions = len(before) == len(members)
    if has_only_functions or not (before or after):
        return agent
    keep_task = None
    if before:
        keep_task = True if preparation else pipeline.keep_task
    stages: list[Any] = [*before, agent, *reversed(after)]
    surrounded: Member[Any] = Pipeline(*stages, keep_task=keep_task)
    return surrounded


# The task that the baselines and the judge are given.


def task_preparer(team: Member[Any]) -> Member[Any]:
    """Return a member whose output is the task as a team's preparation leaves it."""
    return with_defaults_of(team, preparer_of(team))


# The vote.


def vote_of(one_agent: Member[Any], samples: int, scorer: Scorer) -> Member[Any]:
    """Return a vote that asks the one agent this many times, and takes the commonest answer."""
    vote: Member[Any] = Vote(_without_file(one_agent), samples=samples, by=scorer.vote_key, stop="all")
    return with_defaults_of(one_agent, vote)


def samples_to_match(team_usage: Usage, one_agent_usage: Usage, preparation_usage: Usage) -> int:
    """Return how many times the one agent can be asked for what the team spends.

    The one agent's usage includes that of preparing its task, which a vote pays only once.
    """
    in_dollars = all_priced([team_usage, one_agent_usage])
    preparation_spend = amount_spent(preparation_usage, in_dollars)
    sample_spend = amount_spent(one_agent_usage, in_dollars) - preparation_spend
    if sample_spend <= 0:
        return 0
    samples = round((amount_spent(team_usage, in_dollars) - preparation_spend) / sample_spend)
    return min(samples, MAX_SAMPLES)
