"""Showing the work from before a change of team at the paths that the present team gives it."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy

from coterie._journal.work import Node, RecordedWork
from coterie._types.events import Event
from coterie._types.paths import parent_path


def at_present_paths(events: Sequence[Event]) -> Sequence[Event]:
    """Return a run's events, each with the path that its member or its call has now."""
    if not any(event.type == "team_changed" for event in events):
        return events
    work = RecordedWork([])
    moved = list(events)
    # For each earlier version of the team: where its events begin and end, and its nodes by path.
    versions: list[tuple[int, int, dict[str, Node]]] = []
    start = 0
    for position, event in enumerate(events):
        if event.type == "team_changed":
            nodes: dict[str, Node] = {path: effect for (path, _), effect in work.effect_at.items()}
            versions.append((start, position, nodes | work.member_at))
            start = position
        work.add(event)

    for start, stop, nodes in versions:
        for position in range(start, stop):
            path = getattr(events[position], "path", "")
            if path and events[position].type != "wording":
                moved[position] = copy(events[position])
                setattr(moved[position], "path", _present_path(path, nodes))  # noqa: B010
    return moved


def _present_path(path: str, nodes: dict[str, Node]) -> str:
    node = nodes.get(path)
    if not path or (node and not node.is_free):
        return node.path if node else ""
    parent = parent_path(path)
    # Work that the present team has not taken must not be hidden by new work at the same path.
    return _present_path(parent, nodes) + path.removeprefix(parent) + (" (earlier team)" if node else "")
