"""Catching a file that was meant as an attachment, and would reach a model only as its name."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path, PurePath
from typing import Any

from pydantic import BaseModel

from coterie._documents.kinds import kind_by_name
from coterie._foundation.errors import ConfigError

_log = logging.getLogger("coterie")


def refuse_paths_of_documents(task: Any, agent_name: str, path: str) -> None:
    """Raise `ConfigError` if an agent that has no tool to open a file is handed the path of one."""
    for file in _documents_in(task):
        kind = kind_by_name(file.name)
        assert kind
        raise ConfigError(
            f"{agent_name} is given the path of {kind.title}, {file}, and would see only that name. To show "
            f"it the file, pass Attachment({str(file)!r}). To show it the name, pass that as a str.",
            path=path,
        )


def warn_of_paths_in_values(values: Mapping[str, Any]) -> None:
    """This only warns, since the path may be meant for a tool."""
    for name, value in values.items():
        for file in _documents_in(value):
            _log.warning(
                "A model is shown {%s} as a name. To show it the file, pass Attachment(%r).", name, str(file)
            )
            break


def warn_of_file_names(cells: Iterable[tuple[str, Any]], folder: Path, advice: str) -> None:
    """Warn of each cell of a task that names a picture or a document. `advice` may hold `{column}`."""
    for column, cell in cells:
        if isinstance(cell, str | PurePath) and names_a_document(str(cell), folder):
            text = "The task has a file's name, and a model is shown only that. To show it the file, %s."
            _log.warning(text, advice.format(column=column))


def names_a_document(task: Any, folder: Path) -> bool:
    """Return whether a task is only the path of a picture or a document, which a model would not see."""
    if not isinstance(task, str) or not task.isprintable() or not kind_by_name(task.strip()):
        return False
    try:
        return Path(folder, task.strip()).is_file()
    except OSError:
        return False


def _documents_in(value: Any) -> Iterator[PurePath]:
    parts: Iterable[Any] = ()
    if isinstance(value, PurePath) and kind_by_name(value.name):
        yield value
    elif isinstance(value, list | tuple):
        parts = value
    elif isinstance(value, dict):
        parts = value.values()
    elif isinstance(value, BaseModel):
        parts = [
            getattr(value, name, None)
            for name, field in type(value).model_fields.items()
            if not field.exclude
        ]
    elif is_dataclass(value):
        parts = [getattr(value, field.name, None) for field in fields(value)]
    for part in parts:
        yield from _documents_in(part)
