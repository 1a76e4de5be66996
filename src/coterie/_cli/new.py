"""coterie new"""

from __future__ import annotations

from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Annotated

import typer

from coterie._cli.shared import say
from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean


def _examples() -> dict[str, Traversable]:
    listed = sorted(files("coterie").joinpath("examples").iterdir(), key=lambda each: each.name)
    return {Path(each.name).stem: each for each in listed if not each.name.startswith("_")}


def new(
    pattern: Annotated[
        str | None,
        typer.Argument(
            metavar="PATTERN", help="Leave it out to list them.", autocompletion=lambda: [*_examples()]
        ),
    ] = None,
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="By default, named after it.")] = None,
) -> None:
    """Write a commented example of a pattern, to start from."""
    found = _examples()
    texts = {name: each.read_text(encoding="utf-8") for name, each in found.items()}
    if pattern is None:
        for name, text in texts.items():
            print(f"{name:13}{text.splitlines()[0].lstrip('# ')}")
        return
    name = pattern.lower().replace("-", "_").replace("roundtable", "round_table")
    if name not in found:
        raise ConfigError(f"There is no example {pattern!r:.60}. {did_you_mean(name, texts)}")
    path = file or Path(found[name].name)
    try:
        with path.open("x", encoding="utf-8") as written:
            written.write(texts[name].replace(found[name].name, path.name))
    except OSError as error:
        raise ConfigError(
            f"Cannot write {path}: {error.strerror}. Name another file after the pattern."
        ) from None
    say(f"Wrote {path}. The command that runs it is at its top.")
