"""Finding the members of a team without running it."""

from __future__ import annotations

from typing import Any

from coterie._agent.agent import Agent
from coterie._patterns.pattern import Pattern, members_of
from coterie._team.member import DeclaredMember
from coterie._teamfile import TeamFile


def children_of(member: Any) -> list[Any]:
    """Return the members that a member is known to run, without running it."""
    if isinstance(member, Pattern):
        return members_of(member)
    if isinstance(member, Agent):
        return [tool for tool in member.tools if isinstance(tool, DeclaredMember)]
    if isinstance(member, TeamFile):
        return [member.team]
    return []


def agents_of(member: Any) -> list[Agent[Any]]:
    """Return each agent that can be found in a member without running it, once."""
    agents_by_identity: dict[int, Agent[Any]] = {}
    if isinstance(member, Agent):
        agents_by_identity[id(member)] = member
    for child in children_of(member):
        for agent in agents_of(child):
            agents_by_identity[id(agent)] = agent
    return list(agents_by_identity.values())
