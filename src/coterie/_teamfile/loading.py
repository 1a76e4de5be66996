"""Loading a team file."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from coterie._foundation.textfile import read_text
from coterie._team.member import name_of
from coterie._teamfile.team import TeamFile

MAX_BYTES = 256 * 1024


def load(path: str | os.PathLike[str]) -> TeamFile:
    """A team file's team, ready for `run`. This runs any Python that the file names.

    Raises `ConfigError` with the file, the line and the cause of a mistake.
    """
    return load_from_text(read_text(Path(path), MAX_BYTES), Path(path))


def load_from_text(
    text: str, path: Path, *, execute: bool = True, on_load: Callable[[Path], None] | None = None
) -> TeamFile:
    # Imported late, so that a team written in Python never pays for the YAML parser.
    from coterie._teamfile.building import Builder
    from coterie._teamfile.code import Code
    from coterie._teamfile.parsing import parse

    built = Builder(parse(text, str(path)), Code(path.absolute().parent, execute=execute, on_load=on_load))
    return TeamFile(
        name=name_of(built.team),
        description=getattr(built.team, "description", ""),
        capabilities=getattr(built.team, "capabilities", ()),
        team=built.team,
        model=built.model,
        budget=built.budget,
        models=built.models,
        agents=tuple(built.agents.values()),
        origin={"title": path.stem, "file": str(path.absolute()), "text": text},
    )
