"""Giving a team its task as the Python type that it asks for."""

from __future__ import annotations

import json
from enum import Enum
from typing import Any

from pydantic import PydanticUserError

from coterie._foundation.errors import ConfigError
from coterie._foundation.json_reader import JsonReader
from coterie._foundation.jsonvalue import as_text, from_jsonable, to_jsonable
from coterie._foundation.recorded import Recorded, exact_if_needed, read_result
from coterie._foundation.redaction import redact
from coterie._foundation.references import (
    AttachmentTable,
    current_attachments,
    references_in,
    restore_attachments,
    using_attachments,
)
from coterie._team.member import DeclaredMember, Member, defaults_of, name_of
from coterie._types.events import RunStarted
from coterie._types.function import Unresolved, inspect_function


class _Omitted(Enum):
    """The default of a `task` argument. None will not do, since it can be a task."""

    NO_TASK = "no task"

    def __repr__(self) -> str:
        return "..."


NO_TASK = _Omitted.NO_TASK


def task_type(team: Member[Any]) -> Any:
    """Return the annotation of a team's task. Only a team that is a function has one."""
    team = defaults_of(team).inner or team
    if isinstance(team, DeclaredMember):
        return Any
    annotation = inspect_function(team).parameters[0].annotation
    return Any if isinstance(annotation, Unresolved) else annotation


def exact_task(team: Member[Any], task: Any) -> Any:
    """Return what `RunStarted.exact_task` holds.

    A task that cannot be stored exactly is no reason to refuse a run, since its caller can give it again. So
    the problem is stored in its place, and is raised only if the task is ever read back.
    """
    try:
        with using_attachments(AttachmentTable()):
            return exact_if_needed(task, to_jsonable(task), task_type(team))
    except (ValueError, PydanticUserError) as error:
        return {"problem": redact(str(error))}


def is_same_task(team: Member[Any], task: Any, started: RunStarted) -> bool:
    """Return whether a task is that of a stored run. Twins have the same JSON, and are different tasks."""
    if to_jsonable(task) != started.task:
        return False
    recorded_classes = _class_names(started.exact_task)
    given_classes = _class_names(exact_task(team, task)) if recorded_classes else []
    return not given_classes or given_classes == recorded_classes


def _class_names(form: Any) -> list[str]:
    if isinstance(form, list):
        return [name for item in form for name in _class_names(item)]
    if not isinstance(form, dict):
        return []
    own_name = [form["class"]] if form.get("$") == "instance" else []
    return own_name + _class_names([form[key] for key in sorted(form)])


def recorded_task(team: Member[Any], started: RunStarted) -> Any:
    """Return a stored run's task as the value that the team was given."""
    if isinstance(started.exact_task, dict):
        raise ConfigError(
            f"The task of {started.id} cannot be read back as it was given: {started.exact_task['problem']}. "
            f"To go on, give the task again in Python, as in run(team, task, id={started.id!r})."
        )
    try:
        with using_attachments(AttachmentTable(started.attachments)):
            return read_result(Recorded(started.task, started.exact_task), task_type(team))
    except ValueError as error:
        raise ConfigError(f"The recorded task is not what the team now takes: {error}.") from None


def typed_task(team: Member[Any], task: Any) -> Any:
    """Return a task from a command line, a file or a request as the type that the team takes.

    If the team takes something other than text, text is read as JSON. If it takes text, the references
    of any attachments are good only with the current table, so make the run's request under that too.
    """
    annotation = task_type(team)
    table = current_attachments.get()
    with using_attachments(AttachmentTable() if table is None else table):
        if annotation is str and any(references_in(to_jsonable(task))):
            return as_text(task)
        typed = _as_annotated(team, task)
        return restore_attachments(typed) if annotation is Any else typed


def _as_annotated(team: Member[Any], task: Any) -> Any:
    annotation = task_type(team)
    tagged = annotation if annotation in (str, Any) else JsonReader(annotation).annotation
    try:
        return from_jsonable(task, tagged)
    except ValueError as error:
        problem = str(error)
    try:
        return from_jsonable(json.loads(task), tagged)
    except (json.JSONDecodeError, TypeError, RecursionError):
        pass  # It is not JSON, so the first problem is the one to report.
    except ValueError as error:
        problem = str(error)
    type_name = annotation.__name__ if type(annotation) is type else annotation
    raise ConfigError(f"{name_of(team)} takes {type_name}, so give the task as JSON: {problem}.")
