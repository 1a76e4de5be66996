"""From the TEAM and TASK of a command line to a member and its task."""

from __future__ import annotations

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from coterie._cli.shared import answers, say
from coterie._foundation.errors import ConfigError
from coterie._foundation.textfile import decode_text, read_text
from coterie._team.member import Member, check_member
from coterie._teamfile.code import Code, is_reference
from coterie._teamfile.loading import MAX_BYTES, load_from_text
from coterie._types.events import RunStarted

Teams = Annotated[list[str], typer.Argument(metavar="TEAM...", help="Team files, or file.py:name.")]
MAX_INPUT = 16 * 2**20


def open_team(name: str, *, execute: bool = True) -> tuple[Member[Any], dict[str, Any]]:
    """The team, and what a run records about where it came from."""
    on_load = _loading if execute else lambda path: say(f"Not loading the code in {path}")
    if is_reference(name):
        team = Code(Path.cwd(), execute=execute, on_load=on_load).find(name)
        file, _, attribute = name.rpartition(":")
        try:
            return check_member(team), {"cli": True, "python": f"{Path(file).absolute()}:{attribute}"}
        except ValueError as error:
            raise ConfigError(f"{name}: {error}") from None
    if name.lower().endswith(".py"):
        raise ConfigError(f"Say which team in {name} to use, as in {name}:team.")
    path = Path(name).expanduser()
    return load_from_text(read_text(path, MAX_BYTES), path, execute=execute, on_load=on_load), {"cli": True}


def open_code(reference: str) -> Any:
    return Code(Path.cwd(), execute=True, on_load=_loading).find(reference)


def team_as_it_is(started: RunStarted, instead: str | None) -> tuple[Member[Any], dict[str, Any]]:
    name = instead or started.origin.get("python") or started.origin.get("file")
    if not name:
        raise ConfigError(f"Run {started.id} was begun from Python. Name its team with --team file.py:name.")
    return open_team(name)


def team_as_it_was(started: RunStarted, instead: str | None = None) -> Member[Any]:
    """A team file is stored with its run. Any Python that it names is read as it is now."""
    if "text" in started.origin and not instead:
        return load_from_text(started.origin["text"], Path(started.origin["file"]), on_load=_loading)
    return team_as_it_is(started, instead)[0]


def edited_file(started: RunStarted) -> str | None:
    """The name of the run's team file, if it is still there and no longer what the run stored."""
    with suppress(ConfigError, KeyError):
        path = Path(started.origin["file"])
        if read_text(path, MAX_BYTES) != started.origin["text"]:
            return path.name
    return None


def _loading(path: Path) -> None:
    answers()
    say(f"Loading code from {path}")


def read_input(text: str) -> str:
    """An argument, or standard input if it is "-"."""
    if text != "-":
        return text
    given = sys.stdin.buffer.read(MAX_INPUT + 1) if sys.stdin else b""
    if len(given) > MAX_INPUT:
        raise ConfigError(f"Standard input is over the limit of {MAX_INPUT // 2**20} MiB.")
    return decode_text(given, "standard input").removesuffix("\n")


def read_task(text: str) -> str:
    text = read_input(text)
    if not text.strip():
        raise ConfigError("The task is empty.")
    return text


def open_teams(teams: list[str]) -> dict[str, Any]:
    """By the stems of their files, or where two share one, as they were given."""
    stems = [Path(team.rpartition(":")[0] if is_reference(team) else team).stem for team in teams]
    names = [stem if stems.count(stem) == 1 else team for stem, team in zip(stems, teams, strict=True)]
    if len({*names}) < len(names):
        raise ConfigError("A team is named twice.")
    return {name: open_team(team)[0] for name, team in zip(names, teams, strict=True)}
