"""The parts of a path, such as "pipeline/writer/model#1", which says where in a run something happened."""

from __future__ import annotations


def parent_path(path: str) -> str:
    """Return a path without its last part. The parent of the outermost member is ""."""
    return path.rpartition("/")[0]


def last_part(path: str) -> str:
    """Return what follows the last slash of a path, such as "model#1"."""
    return path.rpartition("/")[2]


def is_under(path: str, top: str | None) -> bool:
    """Return whether `path` is `top` or lies beneath it."""
    return top is not None and f"{path}/".startswith(f"{top}/")
