"""The short forms of a graph in a team file, which are rewritten here as the long one."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from coterie._patterns.graph import Graph, Task
from coterie._teamfile.nodes import YamlNode, match_name, matching_names


def expand_graph(node: YamlNode, agent_names: Collection[str]) -> YamlNode:
    """Return a graph's fields. Its tasks are under `tasks`, and one that is named for an agent has a member.

    Raises:
        ConfigError: If a short form could be read in two ways.
    """
    entries = node.as_mapping("A graph")
    if not entries:
        return node
    if not matching_names("tasks", entries):
        _check_bare_tasks(node, agent_names)
        return _mapping_at(node, tasks=_expand_tasks(node, agent_names))

    fields = dict(entries)
    for key in matching_names("tasks", entries):
        fields[key] = _expand_tasks(entries[key], agent_names)
    return replace(node, content=fields)


def _check_bare_tasks(node: YamlNode, agent_names: Collection[str]) -> None:
    tasks = node.as_mapping("A graph")
    for name, task in tasks.items():
        if matching_names(name, Graph.model_fields):
            raise node.error(f"{name!r} is a field of a graph, so put the tasks under `tasks:`.", name)
        other = task.content
        if isinstance(other, str) and other != name and other in tasks and match_name(name, agent_names):
            raise task.error(
                f"does {other!r} do the task {name!r}, or come before it? Write {{member: {other}}}, or "
                f"[{other}] for what it needs."
            )


def _expand_tasks(node: YamlNode, agent_names: Collection[str]) -> YamlNode:
    tasks = {}
    for name, task in node.as_mapping("tasks").items():
        has_agents_name = match_name(name, agent_names) is not None
        tasks[name] = _with_member(task, name) if has_agents_name else task
    return replace(node, content=tasks)


def _with_member(task: YamlNode, agent_name: str) -> YamlNode:
    """Return a task that the agent does, unless it has another member. A list stands for its `needs`."""
    member = YamlNode(task.location, agent_name, quoted=True)
    if task.is_blank:
        return _mapping_at(task, member=member)
    if isinstance(task.content, list):
        return _mapping_at(task, member=member, needs=task)
    if isinstance(task.content, str):
        return task
    fields = {match_name(key, Task.model_fields) for key in task.content}
    is_pattern = fields == {None}
    if is_pattern or "member" in fields:
        return task
    return replace(task, content={"member": member, **task.content})


def _mapping_at(node: YamlNode, **entries: YamlNode) -> YamlNode:
    return YamlNode(node.location, entries, key_locations=dict.fromkeys(entries, node.location))
