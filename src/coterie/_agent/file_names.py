"""Catching a file that was meant as an attachment, and would reach a model only as its name."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from coterie._documents.kinds import kind_by_name
from coterie._foundation.errors import ConfigError


def refuse_paths_of_documents(task: Any, agent_name: str, path: str) -> None:
    """Raise `ConfigError` if an agent that has no tool to open a file is handed the path of one."""
    for file in _paths_in(task):
        kind = kind_by_name(file.name)
        if kind:
            raise ConfigError(
                f"{agent_name} is given the path of {kind.title}, {file}, and would see only that name. To "
                "show "
                f"it the file, pass Attachment({str(file)!r}). To show it the name, pass that as a str.",
                path=path,
            )


def _paths_in(value: Any) -> Iterator[PurePath]:
    if isinstance(value, PurePath):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _paths_in(item)
