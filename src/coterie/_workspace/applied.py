"""Remembering which changes have been applied, so that a chat brings back none that was then undone.

This is kept in the cache of the machine that has the folder.
"""

from __future__ import annotations

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from coterie._documents.index_file import private_cache


def note_applied(folder: str, base: str, tree: str) -> None:
    with suppress(OSError):
        _marker(folder, base, tree).touch()


def take_applied(folder: str, base: str, tree: str) -> bool:
    """Return whether these changes have been applied. Only one turn is told, as it may redo them."""
    with suppress(OSError):
        _marker(folder, base, tree).unlink()
        return True
    return False


def _marker(folder: str, base: str, tree: str) -> Path:
    return private_cache("applied") / sha256(os.fsencode(f"{base} {tree} {folder}")).hexdigest()[:32]
