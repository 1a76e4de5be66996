"""The two files that `--trace` asks for: a log of every prompt, and a Markdown account of the run."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from coterie._cli.output import print_message
from coterie._foundation.errors import ConfigError
from coterie._foundation.private_files import PRIVATE_FOLDER
from coterie._tables.writing import atomic_replace, check_output_path
from coterie._trace.log import log_lines
from coterie._trace.markdown import markdown_lines
from coterie._types.run import Run, record_of

# File systems allow 255 bytes in a name. This leaves room for the endings.
_MAX_STEM_BYTES = 200
# A leading dot would hide the file.
_UNSAFE_IN_FILE_NAME = re.compile(r"[^\w.-]|^\.")


def prepare_trace_folder(folder: Path) -> None:
    """Make the folder and check that it takes files, so that a mistake shows before a run is paid for."""
    try:
        folder.mkdir(mode=PRIVATE_FOLDER, parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise ConfigError(f"Cannot make the folder {folder}: {reason}.") from None
    check_output_path(folder / "trace.log", [])


def write_trace_files(run: Run[Any], folder: Path) -> None:
    """Write both files. A failure is only a warning, so that it hides neither an answer nor a run's error."""
    events = record_of(run).events
    stem = _file_stem(run.id)
    log_path = folder / f"{stem}.log"
    markdown_path = folder / f"{stem}_trace.md"
    try:
        _write_lines(log_path, log_lines(events, run.status))
        _write_lines(markdown_path, markdown_lines(events, run.status))
    except ConfigError as error:
        print_message(f"Warning: {error}")
    else:
        print_message(f"Wrote {log_path} and {markdown_path}.")


def _file_stem(run_id: str) -> str:
    safe_name = _UNSAFE_IN_FILE_NAME.sub("_", run_id)
    return safe_name.encode()[:_MAX_STEM_BYTES].decode(errors="ignore")


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    advice = "`coterie show` has the same."
    with atomic_replace(path, advice=advice) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)
