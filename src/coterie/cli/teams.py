"""From the TEAM and TASK of a command line to a member and its task."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

from ..errors import ConfigError
from ..function import Unresolved, describe
from ..jsonvalue import decode
from ..member import Declared, Member, check_member
from ..teamfile import TeamFile
from ..teamfile.code import Code, is_reference
from ..teamfile.loading import MAX_BYTES, from_text
from ..teamfile.text import decode_text, read_text
from .shared import say

MAX_TASK = 16 * 2**20


def open_team(name: str, *, execute: bool = True) -> tuple[Member[Any], dict[str, Any]]:
    """The team, and what a run records about where it came from."""

    def on_load(path: Path) -> None:
        say(f"Loading code from {path}" if execute else f"Not loading the code in {path}")

    if is_reference(name):
        team = Code(Path.cwd(), execute=execute, on_load=on_load).find(name)
        file, _, attribute = name.rpartition(":")
        try:
            return check_member(team), {"python": f"{Path(file).absolute()}:{attribute}"}
        except ValueError as error:
            raise ConfigError(f"{name}: {error}") from None
    if name.lower().endswith(".py"):
        raise ConfigError(f"Say which team in {name} to use, as in {name}:team.")
    path = Path(name).expanduser()
    return from_text(read_text(path, MAX_BYTES), path, execute=execute, on_load=on_load), {}


def read_task(text: str) -> str:
    if text == "-":
        given = sys.stdin.buffer.read(MAX_TASK + 1) if sys.stdin else b""
        if len(given) > MAX_TASK:
            raise ConfigError(f"The task is over the limit of {MAX_TASK // 2**20} MiB.")
        text = decode_text(given, "standard input").removesuffix("\n")
    if not text.strip():
        raise ConfigError("The task is empty.")
    return text


def typed_task(team: Member[Any], task: Any) -> Any:
    """A function that asks for something other than text gets its task from JSON."""
    team = team.team if isinstance(team, TeamFile) else team
    if isinstance(team, Declared):
        return task
    function = describe(team)
    wanted = function.parameters[0].annotation
    if isinstance(wanted, Unresolved):
        return task
    try:
        return decode(task, wanted)
    except ValueError as error:
        problem = str(error)
    try:
        return decode(json.loads(task), wanted)
    except (json.JSONDecodeError, TypeError, RecursionError):
        pass
    except ValueError as error:
        problem = str(error)
    shown = wanted.__name__ if type(wanted) is type else wanted
    raise ConfigError(f"{function.name} takes {shown}, so give the task as JSON: {problem}.")
