"""Following a path within a tree. No file system is asked, so no link can lead to the host's files."""

from __future__ import annotations

from collections.abc import Mapping

from coterie._workspace.tree import Entry

# Commands see the workspace here, so a model may write paths that begin with it.
ROOT = "/workspace"

_MAX_LINKS = 40
_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 1000


def resolve(entries: Mapping[str, Entry], path: str) -> str:
    """Return the path that one leads to, which is "" for the top. Raise ValueError if it leads outside."""
    outside = ValueError(f"{path!r:.200} leads outside the workspace. Give a path within it.")
    reached: list[str] = []
    ahead = _parts_of(path if path in entries else path.replace("\\", "/"), reached, outside)
    links = 0
    while ahead:
        part = ahead.pop(0)
        if part == "..":
            if not reached:
                raise outside
            reached.pop()
            continue
        entry = entries.get("/".join([*reached, part]))
        if entry and entry.kind == "link":
            links += 1
            if links > _MAX_LINKS:
                raise ValueError(f"{path!r:.200} leads through a circle of links.")
            ahead = _parts_of(entry.content, reached, outside) + ahead
        elif entry and entry.is_file and ahead:
            raise ValueError(f"{'/'.join([*reached, part])} is a file, and not a folder.")
        else:
            reached.append(part)
    return "/".join(reached)


def _parts_of(path: str, reached: list[str], outside: ValueError) -> list[str]:
    """Return a path's parts. An absolute one begins at the top, so it empties `reached`."""
    if path.startswith("~/") or path[1:3] == ":/":
        raise outside
    if path.startswith("/"):
        if not f"{path}/".startswith(f"{ROOT}/"):
            raise outside
        reached.clear()
        path = path.removeprefix(ROOT)
    return [part for part in path.split("/") if part not in ("", ".")]


def check_new_path(path: str) -> None:
    """Raise ValueError unless a file can have this path on any disk."""
    if not path.isprintable():
        raise ValueError(f"A file cannot be called {path!r:.200}.")
    is_name_too_long = any(len(part.encode()) > _MAX_NAME_BYTES for part in path.split("/"))
    if is_name_too_long or len(path.encode()) > _MAX_PATH_BYTES:
        raise ValueError(f"The path {path!r:.80} is too long.")
