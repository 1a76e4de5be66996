"""Which agents write a team's answer, as far as its structure says. A server streams their text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from coterie._agent.agent import Agent
from coterie._foundation.names import did_you_mean
from coterie._kernel.paths import escape_name
from coterie._patterns.debate import Debate
from coterie._patterns.graph import Graph
from coterie._patterns.parallel import Parallel
from coterie._patterns.pattern import Pattern, members_of
from coterie._patterns.pipeline import Pipeline
from coterie._patterns.round_table import RoundTable
from coterie._patterns.supervisor import Supervisor
from coterie._patterns.swarm import Swarm
from coterie._team.member import Member, defaults_of, kind_of, name_of
from coterie._team.overrides import with_overrides

_ANY_USE = r"(?:#\d+)?"


class AnsweringAgent(NamedTuple):
    agent: Agent[Any]
    path: str
    """A regular expression for the agent's paths in a run."""


def answering_agents(team: Member[Any]) -> list[AnsweringAgent]:
    """Return the agents whose text becomes a team's answer. There are none where only a run would tell."""
    return list(_within(team, _label(team)))


def agent_names(member: Member[Any]) -> set[str] | None:
    """Return the names of a team's agents, or None if it has a team function, which may run any."""
    member = defaults_of(member).inner or member
    if isinstance(member, Agent):
        inner = [entry for entry in (*member.tools, *member.checks, *member.input_checks) if callable(entry)]
        names = {member.name}
    elif isinstance(member, Pattern):
        inner = members_of(member)
        names = set()
    else:
        return None if kind_of(member) == "team" else set()
    for found in map(agent_names, inner):
        if found is None:
            return None
        names |= found
    return names


def describe_unknown_agent(team: Member[Any], names: Iterable[str]) -> str | None:
    """Return what is wrong with overrides of these names, if the team is sure to have no agent of one."""
    declared: set[str] = set()
    with_overrides(team, {}, declared)
    unknown = [name for name in names if name not in declared]
    if not unknown or agent_names(team) is None:
        return None
    return (
        f"overrides: the team has no agent {unknown[0]!r:.60}. {did_you_mean(unknown[0], sorted(declared))}"
    )


def _within(member: Member[Any], path: str) -> Iterator[AnsweringAgent]:
    member = defaults_of(member).inner or member
    if isinstance(member, Agent):
        yield AnsweringAgent(member, path)
    elif isinstance(member, Pattern):
        for inner, label in _answering_members(member):
            yield from _within(inner, f"{path}/{label}")


def _answering_members(pattern: Pattern) -> list[tuple[Member[Any], str]]:
    """Return the members whose output a pattern returns, each with an expression for its part of a path."""
    match pattern:
        case Pipeline():
            last = pattern.members[-1]
            uses = [name_of(member) for member in pattern.members].count(name_of(last))
            return [(last, _label(last) + (f"#{uses}" if uses > 1 else ""))]
        case Graph():
            needed = {need for task in pattern.tasks.values() for need in task.needs}
            ends = [name for name in pattern.tasks if name not in needed]
            member = pattern.tasks[ends[0]].member
            return (
                [(member, _label(member) + re.escape(f"[{escape_name(ends[0])}]"))] if len(ends) == 1 else []
            )
        case Swarm():
            speakers = [member for member in pattern.members if not pattern._routes(member)]
            if pattern.escalate:
                speakers.append(pattern.escalate)
            return [(member, _label(member) + _ANY_USE) for member in speakers]
        case Supervisor():
            return _alone(pattern, pattern._lead_or_default())
        case Parallel():
            return _alone(pattern, pattern.merge)
        case RoundTable():
            return _alone(pattern, pattern.summary)
        case Debate() if not pattern.pick:
            return _alone(pattern, pattern.judge)
    return []


def _alone(pattern: Pattern, member: Member[Any] | None) -> list[tuple[Member[Any], str]]:
    """Return the member that has a pattern's last word, unless its name has another role there too."""
    if member is None or [name_of(each) for each in members_of(pattern)].count(name_of(member)) > 1:
        return []
    return [(member, _label(member) + _ANY_USE)]


def _label(member: Member[Any]) -> str:
    return re.escape(escape_name(name_of(member)))
