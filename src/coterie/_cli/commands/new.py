"""`coterie new`: list the examples that come with the package, or copy one."""

from __future__ import annotations

from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Annotated

import typer

from coterie._cli.output import print_message
from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean


def _complete_pattern() -> list[str]:
    return list(_find_examples())


def new(
    pattern: Annotated[
        str | None,
        typer.Argument(
            metavar="PATTERN", help="Leave it out to list them.", autocompletion=_complete_pattern
        ),
    ] = None,
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="By default, named after it.")] = None,
) -> None:
    """Write a commented example of a pattern, to start from."""
    examples = _find_examples()
    if pattern is None:
        _print_examples(examples)
        return

    name = pattern.lower().replace("-", "_").replace("roundtable", "round_table")
    if name not in examples:
        raise ConfigError(f"There is no example {pattern!r:.60}. {did_you_mean(name, examples)}")
    example = examples[name]
    path = file or Path(example.name)
    _copy_example(example, path)
    print_message(f"Wrote {path}. The command that runs it is at its top.")


def _find_examples() -> dict[str, Traversable]:
    """Return each example's file by its name without the extension, in alphabetical order."""
    entries = sorted(files("coterie").joinpath("examples").iterdir(), key=lambda entry: entry.name)
    return {Path(entry.name).stem: entry for entry in entries if not entry.name.startswith("_")}


def _print_examples(examples: dict[str, Traversable]) -> None:
    for name, example in examples.items():
        first_line = example.read_text(encoding="utf-8").splitlines()[0]
        print(f"{name:13}{first_line.lstrip('# ')}")


def _copy_example(example: Traversable, path: Path) -> None:
    """Write an example to a file that does not exist yet."""
    # The command at the top of an example names its file.
    text = example.read_text(encoding="utf-8").replace(example.name, path.name)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise ConfigError(
            f"Cannot write {path}: {error.strerror}. Name another file after the pattern."
        ) from None
