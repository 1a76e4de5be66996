"""Loading the team that an argument or a recorded run names, and reading its task.

A run's first event has an `origin`, which says how to find its team again. These keys are used here:

- "cli" is true if the command line began the run.
- "python" is the `file.py:name` of a team that is written in Python.
- "make_deps" is the `file.py:name` that `--make-deps` gave.
- "file" and "text" are the path and the contents of a team file. The runtime adds them.
- "hidden" names the lines of "text" from which a secret was left out.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from coterie._cli.output import print_message, reserve_stdout
from coterie._foundation.callbacks import can_take
from coterie._foundation.errors import ConfigError
from coterie._foundation.file_copy import restore_copy
from coterie._foundation.textfile import MIB, decode_text, read_text
from coterie._runtime import MakeDeps
from coterie._store.defaults import CURRENT_DEFAULTS, DEFAULTS_BY_NUMBER, Defaults
from coterie._team.member import Member, check_member
from coterie._teamfile.code import ReferenceFinder, is_reference
from coterie._teamfile.loading import MAX_BYTES, load_from_text
from coterie._types.events import Event, RunStarted
from coterie._types.record import RunRecord

# The most bytes that are read from standard input.
MAX_INPUT = 16 * MIB


class LoadedTeam(NamedTuple):
    """A team, and the origin that its new runs record."""

    member: Member[Any]
    origin: dict[str, Any]


# Teams that an argument names


def load_team(name: str, *, execute: bool = True, defaults: Defaults = CURRENT_DEFAULTS) -> LoadedTeam:
    """Load a team file or a `file.py:name`. Without `execute`, Python files are read but not run."""
    on_load = _announce_code if execute else _announce_skipped_code

    if is_reference(name):
        found = ReferenceFinder(Path.cwd(), execute=execute, on_load=on_load).find(name)
        try:
            member = check_member(found)
        except ValueError as error:
            raise ConfigError(f"{name}: {error}") from None
        return LoadedTeam(member, {"cli": True, "python": absolute_reference(name)})

    if name.lower().endswith(".py"):
        raise ConfigError(f"Say which team in {name} to use, as in {name}:team.")
    path = Path(name).expanduser()
    member = load_from_text(
        read_text(path, MAX_BYTES), path, execute=execute, on_load=on_load, defaults=defaults
    )
    return LoadedTeam(member, {"cli": True})


def load_named_teams(arguments: list[str]) -> dict[str, LoadedTeam]:
    """Load several teams, and name each for its file. Those whose files share a name keep their arguments."""
    stems = [_file_stem(argument) for argument in arguments]
    argument_by_name: dict[str, str] = {}
    for argument, stem in zip(arguments, stems, strict=True):
        name = stem if stems.count(stem) == 1 else argument
        if name in argument_by_name:
            raise ConfigError("A team is named twice.")
        argument_by_name[name] = argument
    return {name: load_team(argument) for name, argument in argument_by_name.items()}


def load_python_object(reference: str) -> Any:
    """Return the object that a `file.py:name` refers to."""
    return ReferenceFinder(Path.cwd(), execute=True, on_load=_announce_code).find(reference)


def load_make_deps(reference: str | None) -> MakeDeps | None:
    """Return the function that `--make-deps` names, or None if it names none."""
    if reference is None:
        return None
    function: MakeDeps = load_python_object(reference)
    if not can_take(function, 1):
        raise ConfigError(f"--make-deps should name a function that takes a run's summary, not {reference}.")
    return function


def absolute_reference(reference: str) -> str:
    """Return a `file.py:name` that names the same object from any folder."""
    file, _, attribute = reference.rpartition(":")
    return f"{Path(file).expanduser().absolute()}:{attribute}"


def recorded_make_deps(started: RunStarted) -> str | None:
    """Return the `--make-deps` that a run was begun with, if any."""
    reference: str | None = started.origin.get("make_deps")
    return reference


def _file_stem(argument: str) -> str:
    file = argument
    if is_reference(argument):
        file = argument.rpartition(":")[0]
    return Path(file).stem


@cache  # One file may hold both a team and its `make_deps`.
def _announce_code(path: Path) -> None:
    reserve_stdout()  # The code may print as soon as it is loaded.
    print_message(f"Loading code from {path}")


def _announce_skipped_code(path: Path) -> None:
    print_message(f"Not loading the code in {path}")


# The teams of recorded runs


def start_as_changed(events: Sequence[Event]) -> RunStarted:
    """Return a run's first event, with the team that it last took on by `--allow-changes` as its origin."""
    record = RunRecord(events)
    return replace(record.started, origin=record.origin)


def load_current_team(
    started: RunStarted, override: str | None = None, *, for_new_run: bool = False
) -> LoadedTeam:
    """Load a run's team from its file as that is today, or else the team that `--team` names.

    The file is read as it was when the run began, unless it is for a new run.
    """
    name = override or started.origin.get("python") or started.origin.get("file")
    if not name:
        raise ConfigError(f"Run {started.id} was begun from Python. Name its team with --team file.py:name.")
    defaults = CURRENT_DEFAULTS if for_new_run else DEFAULTS_BY_NUMBER[started.defaults]
    return load_team(name, defaults=defaults)


def load_recorded_team(started: RunStarted, override: str | None = None) -> Member[Any]:
    """Load a run's team from the copy of its team file that the run stores, unless `--team` names another.

    A run stores no Python, so that is always read from its file.
    """
    if override or "text" not in started.origin:
        return load_current_team(started, override).member
    path = Path(started.origin["file"])
    current_text = ""
    if "hidden" in started.origin and path.is_file():
        current_text = read_text(path, MAX_BYTES)
    text = restore_copy(started.origin, current_text)
    if text is None:
        raise ConfigError(
            f"Run {started.id} stores its team file without the lines that may hold a secret, and {path} no "
            "longer has those lines. Put them back, or name the team to use with --team."
        )
    return load_from_text(text, path, on_load=_announce_code, defaults=DEFAULTS_BY_NUMBER[started.defaults])


def team_file_of(started: RunStarted) -> Path | None:
    """Return the path of a run's team file, or None if its team did not come from one."""
    if "file" not in started.origin:
        return None
    return Path(started.origin["file"])


def edited_team_file(started: RunStarted) -> Path | None:
    """Return the path of a run's team file, if it is still there and differs from the run's copy."""
    path = team_file_of(started)
    if path is None or "text" not in started.origin:
        return None
    try:
        current_text = read_text(path, MAX_BYTES)
    except ConfigError:
        return None
    if current_text == restore_copy(started.origin, current_text):
        return None
    return path


def is_from_command_line(started: RunStarted) -> bool:
    """Return whether the command line began a run, as opposed to a program."""
    return bool(started.origin.get("cli"))


# Tasks and answers


def read_argument(argument: str) -> str:
    """Return an argument as it is, or standard input if the argument is "-"."""
    if argument != "-":
        return argument
    data = b""
    if sys.stdin:
        data = sys.stdin.buffer.read(MAX_INPUT + 1)
    if len(data) > MAX_INPUT:
        raise ConfigError(f"Standard input is over the limit of {MAX_INPUT // MIB} MiB.")
    return decode_text(data, "standard input").removesuffix("\n")


def read_task(argument: str) -> str:
    """Return the text of a TASK argument, which may not be blank."""
    task = read_argument(argument)
    if not task.strip():
        raise ConfigError("The task is empty.")
    return task
