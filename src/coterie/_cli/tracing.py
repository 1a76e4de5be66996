"""The files that `--trace` asks for."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from coterie._cli.shared import say
from coterie._foundation.errors import ConfigError
from coterie._tables.writing import atomic_replace, check_output_path
from coterie._trace.document import markdown_lines
from coterie._trace.log import log_lines
from coterie._types.run import Run, record_of


def prepare(folder: Path) -> None:
    """Raises `ConfigError` now, and not once the run is paid for."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot make the folder {folder}: {getattr(error, 'strerror', error)}.") from None
    check_output_path(folder / "trace.log", [])


def write_traces(run: Run[Any], folder: Path) -> None:
    stem = re.sub(r"[^\w.-]|^\.", "_", run.id).encode()[:200].decode(errors="ignore")
    paths = {folder / f"{stem}.log": log_lines, folder / f"{stem}_trace.md": markdown_lines}
    try:
        for path, lines in paths.items():
            with atomic_replace(path) as scratch, scratch.open("w", encoding="utf-8") as file:
                file.writelines(f"{line}\n" for line in lines(record_of(run).events, run.status))
    except ConfigError as error:  # which must not hide the answer, or the run's own error
        say(f"Warning: {str(error).partition(' The runs')[0]} `coterie show` has the same.")
    else:
        say(f"Wrote {' and '.join(map(str, paths))}.")
