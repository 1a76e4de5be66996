"""Running a team without a task, which is allowed if its prompts and values say all that it needs."""

from __future__ import annotations

from typing import Any

from coterie._agent.agent import Agent
from coterie._agent.human import Human
from coterie._foundation.errors import ConfigError
from coterie._foundation.template import placeholders
from coterie._patterns.graph import Graph
from coterie._patterns.pattern import Pattern, members_of
from coterie._patterns.pipeline import Pipeline
from coterie._team.member import Member, defaults_of, kind_of, name_of
from coterie._team.task import task_type

# A model must be sent some message, and a pattern's prompts quote the task. So a run without one has this.
DEFAULT_TASK = "Follow your instructions."


def default_task(team: Member[Any], *, has_values: bool) -> str:
    """Return the task of a run that was given none, or raise `ConfigError` if the team needs one."""
    _Readers(has_values).check(team, is_handed_task=True)
    return DEFAULT_TASK


class _Readers:
    """Looks through a team for a member that would work on the default task as if it were a real one."""

    def __init__(self, has_values: bool) -> None:
        self._has_values = has_values
        # One member may stand in very many places, so it is checked once for each distinct situation.
        self._checked: set[tuple[int, bool]] = set()

    def check(self, member: Member[Any], *, is_handed_task: bool) -> None:
        member = defaults_of(member).inner or member
        if (id(member), is_handed_task) in self._checked:
            return
        self._checked.add((id(member), is_handed_task))

        if isinstance(member, Graph):
            self._check_graph(member, is_handed_task)
        elif isinstance(member, Pattern):
            first_ids = {id(first) for first in _first_members(member)}
            for inner in members_of(member):
                self.check(inner, is_handed_task=is_handed_task and id(inner) in first_ids)
        elif isinstance(member, Agent | Human) and member.prompt:
            _check_template(name_of(member), member.prompt, is_handed_task)
        elif is_handed_task and not (self._has_values and _can_work_on_values(member)):
            raise _missing_task(f"{name_of(member)!r} has nothing else to work on")

    def _check_graph(self, graph: Graph, is_handed_task: bool) -> None:
        for name, task in graph.tasks.items():
            _check_template(name, f"{task.description}\n{task.expected_output}", is_handed_task)
            is_bare = not task.needs and not task.description
            self.check(task.member, is_handed_task=is_handed_task and is_bare)


def _first_members(pattern: Pattern) -> list[Member[Any]]:
    """Return the members that may be handed a pattern's own task, and not another member's output."""
    if isinstance(pattern, Pipeline):
        return [pattern.members[0]]
    if hasattr(pattern, "author"):
        return [pattern.author]
    return list(getattr(pattern, "members", ()))


def _can_work_on_values(member: Member[Any]) -> bool:
    """A plain function sees nothing but its task, and one that takes another type than text needs that."""
    return kind_of(member) != "function" and task_type(member) in (str, Any)


def _check_template(owner: str, template: str, is_handed_task: bool) -> None:
    for name in placeholders(template):
        if name == "task" or (name == "input" and is_handed_task):
            raise _missing_task(f"{owner!r} uses {{{name}}}")


def _missing_task(reason: str) -> ConfigError:
    return ConfigError(f"This team needs a task, since {reason}. Give the task after the team.")
