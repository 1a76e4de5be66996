"""A folder as a table, which has a row for each of its files."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NoReturn

from coterie._foundation.errors import ConfigError
from coterie._tables.grids import MAX_ROWS, Record

FILE_COLUMN = "file"

# Office's lock files, and what Windows and macOS put in a folder, are nobody's data.
_LEFT_OUT_PREFIXES = (".", "~$", "__MACOSX")
_LEFT_OUT_NAMES = ("thumbs.db", "desktop.ini")


def read_folder(folder: Path, results: Path | None) -> list[Record]:
    """Return a row for each file under a folder, in order. The file of results, and its copies, are none."""
    paths: list[str] = []
    for parent, subfolders, names in os.walk(folder, onerror=_refuse):
        subfolders[:] = filter(_is_data, subfolders)
        for path in (Path(parent, name) for name in names if _is_data(name)):
            # A link that leads nowhere is a row, which fails. Reading a pipe would wait for ever.
            if (path.is_file() or not path.exists()) and not (results and _is_results(path, results)):
                paths.append(path.relative_to(folder).as_posix())
        if len(paths) > MAX_ROWS:
            raise ConfigError(f"{folder} has over the limit of {MAX_ROWS:,} files.")
    return [Record(number, {FILE_COLUMN: path}) for number, path in enumerate(sorted(paths), start=1)]


def _is_data(name: str) -> bool:
    return not name.startswith(_LEFT_OUT_PREFIXES) and name.lower() not in _LEFT_OUT_NAMES


def _is_results(path: Path, results: Path) -> bool:
    is_named_alike = path.suffix == results.suffix and path.name.startswith(f"{results.stem}.")
    return is_named_alike and path.parent.resolve() == results.parent.resolve()


def _refuse(error: OSError) -> NoReturn:
    raise ConfigError(f"Cannot read the folder {error.filename}: {error.strerror}.")
