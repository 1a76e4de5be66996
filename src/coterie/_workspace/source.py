"""Reading the user's folder, from which a run's copy begins."""

from __future__ import annotations

import os
import stat
from base64 import b64decode
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from coterie._foundation.cache_folder import cache_folder
from coterie._foundation.errors import ConfigError
from coterie._foundation.extras import require_extra
from coterie._foundation.redaction import redact
from coterie._workspace.left_out import CACHES, holds_keys
from coterie._workspace.limits import TooLarge, check_size
from coterie._workspace.tree import FOLDER, Blobs, Entry, Tree, file_entry


class Snapshot(NamedTuple):
    """A folder as it is now. `with_keys` names the files that were left out because they hold a key."""

    tree: Tree
    contents: Blobs
    with_keys: list[str]


def take_snapshot(root: Path | None, store_path: str) -> Snapshot:
    """Read a folder, or none. This and `list_folder` block, and may raise `ConfigError`."""
    entries = {}
    contents: Blobs = {}
    with_keys = []
    for path, status in list_folder(root, store_path).items() if root else ():
        assert root
        blobs: Blobs = {}
        try:
            entry = read_entry(root / path, status, blobs)
        except OSError as error:
            raise _unreadable(root, error) from None
        if entry.is_file and _holds_a_key(entry, *blobs.values()):
            with_keys.append(path)
        else:
            entries[path] = entry
            contents |= blobs
    return Snapshot(Tree(entries), contents, with_keys)


def _holds_a_key(entry: Entry, blob: str) -> bool:
    """A key is ASCII, which any other encoding has as it is, or with zero bytes between."""
    text = blob if entry.kind == "text" else b64decode(blob).replace(b"\0", b"").decode("latin-1")
    return redact(text) != text


def read_entry(path: Path, status: os.stat_result, blobs: Blobs) -> Entry:
    """Return the entry for a file, a link or a folder, without following a link."""
    if stat.S_ISLNK(status.st_mode):
        return Entry("link", os.readlink(path))  # noqa: PTH115 (A `Path` would tidy the target.)
    if stat.S_ISDIR(status.st_mode):
        return FOLDER
    return file_entry(path.read_bytes(), blobs, is_executable=bool(status.st_mode & stat.S_IXUSR))


def is_recordable(status: os.stat_result) -> bool:
    """A pipe, a socket or a device has no content."""
    return stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode) or stat.S_ISDIR(status.st_mode)


def list_folder(root: Path, store_path: str) -> dict[str, os.stat_result]:
    """Return the files, links and empty folders that a copy takes, by path."""
    require_extra("workspace", "A workspace's folder", "pathspec")
    ours = [os.path.realpath(path) for path in (store_path, cache_folder()) if path]
    found = {}
    size = 0
    try:
        for path, status in _walk(root, ours):
            found[path] = status
            size += status.st_size if stat.S_ISREG(status.st_mode) else 0
            check_size(len(found), size)
    except TooLarge as error:
        raise ConfigError(
            f"The workspace {root} has {error}, which is its limit. The count passed that at {path!r}. "
            "Name a smaller folder, or list what the team does not need in .gitignore. To let commands "
            "read large files, put those in `mounts`."
        ) from None
    except OSError as error:
        raise _unreadable(root, error) from None
    return found


def _walk(root: Path, ours: Sequence[str]) -> Iterator[tuple[str, os.stat_result]]:
    from coterie._workspace.ignoring import GitIgnore, tracked_paths  # It needs an extra.

    tracked = tracked_paths(root)
    # A store has further files, whose names begin with its own.
    beside_ours = tuple(f"{path}{mark}" for path in ours for mark in "-.")
    folders = [(root, "", GitIgnore.above(root))]
    while folders:
        folder, prefix, ignore = folders.pop()
        ignore = ignore.within(folder)
        with os.scandir(folder) as listing:
            children = sorted(listing, key=lambda child: child.name)
        if prefix and not children:
            yield prefix[:-1], folder.lstat()
        for child in children:
            is_folder = child.is_dir(follow_symlinks=False)
            is_ignored = prefix + child.name not in tracked and ignore.covers(child.path, is_folder=is_folder)
            if is_ignored or child.name in CACHES or holds_keys(child.name):
                continue
            if child.path in ours or child.path.startswith(beside_ours):
                continue
            status = child.stat(follow_symlinks=False)
            if not is_folder and is_recordable(status):
                yield prefix + child.name, status
            elif is_folder and not Path(child.path, "pyvenv.cfg").exists():
                folders.append((Path(child.path), f"{prefix}{child.name}/", ignore))


def _unreadable(root: Path, error: OSError) -> ConfigError:
    return ConfigError(f"The workspace {root} cannot be copied. {error.filename}: {error.strerror}.")
