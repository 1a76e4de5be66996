"""Loading a team file, from its path or from its text."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from coterie._foundation.file_copy import blank_in_copy, hide_in_copy
from coterie._foundation.redaction import redact_words
from coterie._foundation.textfile import read_text
from coterie._store.defaults import CURRENT_DEFAULTS, Defaults
from coterie._team.member import name_of
from coterie._teamfile.team import TeamFile

MAX_BYTES = 256 * 1024


def load(path: str | os.PathLike[str]) -> TeamFile:
    """Read a team from a YAML file.

    Loading runs any Python that the file names as `file.py:name`, so load only files that you trust.

    Args:
        path: The team file. Relative paths within it start from its folder.

    Returns:
        The team, with the file's `model` and `budget` as its defaults. Pass it to `run`, or use it as a
        member of a larger team.

    Raises:
        ConfigError: The file cannot be read, it has a mistake, or its Python fails to load. The message
            for a mistake gives the file, the line and the cause.

    Example:
        ```python
        from pathlib import Path

        from coterie import load, run_sync

        text = '''
        agents:
          writer: Write one paragraph.
          editor: Make it shorter.
        team:
          pipeline: [writer, editor]
        '''
        Path("team.yaml").write_text(text, encoding="utf-8")

        team = load("team.yaml")
        print(run_sync(team, "Why is the sky blue?").output)
        ```
    """
    file = Path(path)
    return load_from_text(read_text(file, MAX_BYTES), file)


def load_from_text(
    text: str,
    path: Path,
    *,
    execute: bool = True,
    on_load: Callable[[Path], None] | None = None,
    defaults: Defaults = CURRENT_DEFAULTS,
) -> TeamFile:
    """Return the team that a text describes, or raise `ConfigError`.

    Args:
        text: The YAML.
        path: The file that the text stands for, which need not exist. Errors name it, and relative paths
            start from its folder.
        execute: Whether to run the Python that the text names. If not, the team can be checked but not run.
        on_load: A function to call with each Python file, before that file is loaded.
        defaults: The defaults of the run that the team is for. A run of format 1 has no variables.
    """
    # The imports are late, so that a team written in Python never pays for the YAML parser.
    from coterie._teamfile.building import TeamBuilder
    from coterie._teamfile.code import ReferenceFinder
    from coterie._teamfile.parsing import parse

    root = parse(text, str(path))
    code = ReferenceFinder(path.absolute().parent, execute=execute, on_load=on_load)
    contents = TeamBuilder(root, code, has_variables=not defaults.takes_settings_as_written).build()
    origin = {"title": path.stem, "file": str(path.absolute()), "text": text}
    origin = blank_in_copy(origin, contents.header_spans)
    return TeamFile(
        name=name_of(contents.team),
        description=getattr(contents.team, "description", ""),
        capabilities=getattr(contents.team, "capabilities", ()),
        team=contents.team,
        model=contents.model,
        budget=contents.budget,
        make_deps=contents.make_deps,
        models=contents.models,
        agents=contents.agents,
        overrides=contents.overrides,
        null_texts=contents.null_texts,
        origin=hide_in_copy(origin, lambda line: redact_words(line, contents.private_words)),
    )
