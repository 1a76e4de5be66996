"""Keeping the files that hold tasks, answers or keys from the other accounts of a machine."""

from __future__ import annotations

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

PRIVATE_FILE = 0o600
PRIVATE_FOLDER = 0o700
_RIGHTS_OF_OTHERS = 0o077


def is_open_to_others(path: Path) -> bool:
    """Return whether other accounts have any right to a file or a folder."""
    if sys.platform == "win32":
        return False  # There, a file takes its rights from its folder, and its mode says nothing.
    return bool(path.stat().st_mode & _RIGHTS_OF_OTHERS)


def make_private(path: Path) -> None:
    """Take away all rights of other accounts, and leave the owner's. Raise `OSError` if that fails."""
    if is_open_to_others(path):
        path.chmod(stat.S_IMODE(path.stat().st_mode) & ~_RIGHTS_OF_OTHERS)


def make_private_if_new(stream: IO[str]) -> None:
    """If a stream leads to an empty file, as after a shell's `>`, keep other accounts out of that file."""
    if sys.platform == "win32":
        return
    with suppress(OSError):
        status = os.fstat(stream.fileno())
        if stat.S_ISREG(status.st_mode) and status.st_size == 0:
            os.fchmod(stream.fileno(), PRIVATE_FILE)
