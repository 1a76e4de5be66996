"""Giving a team its task as the Python type that it asks for."""

from __future__ import annotations

import json
from typing import Any

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import from_jsonable
from coterie._team.member import DeclaredMember, Member, defaults_of, name_of
from coterie._types.events import RunStarted
from coterie._types.function import Unresolved, inspect_function


def task_type(team: Member[Any]) -> Any:
    """Return the annotation of a team's task. Only a team that is a function has one."""
    team = defaults_of(team).inner or team
    if isinstance(team, DeclaredMember):
        return Any
    annotation = inspect_function(team).parameters[0].annotation
    return Any if isinstance(annotation, Unresolved) else annotation


def recorded_task(team: Member[Any], started: RunStarted) -> Any:
    """Return a stored run's task as the type that the team takes."""
    try:
        return from_jsonable(started.task, task_type(team))
    except ValueError as error:
        raise ConfigError(f"The recorded task is not what the team now takes: {error}.") from None


def typed_task(team: Member[Any], task: Any) -> Any:
    """Return a task from a command line, a file or a request as the type that the team takes.

    If the team takes something other than text, text is read as JSON.
    """
    annotation = task_type(team)
    try:
        return from_jsonable(task, annotation)
    except ValueError as error:
        problem = str(error)
    try:
        return from_jsonable(json.loads(task), annotation)
    except (json.JSONDecodeError, TypeError, RecursionError):
        pass  # It is not JSON, so the first problem is the one to report.
    except ValueError as error:
        problem = str(error)
    type_name = annotation.__name__ if type(annotation) is type else annotation
    raise ConfigError(f"{name_of(team)} takes {type_name}, so give the task as JSON: {problem}.")
