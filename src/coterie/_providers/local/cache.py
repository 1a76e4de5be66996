"""The cache of downloaded and converted models, which no crash or race can leave broken.

Each model has a folder. Whoever holds its lock works in `work/`, moves the result up, and writes `ready.json`
last. A model is in the cache only if it has a `ready.json` that matches its files.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from coterie._providers.local import pipe

# The suffix of a file that is still being written. The hub client uses the same one.
PARTIAL_SUFFIX = ".incomplete"

_MANIFEST = "ready.json"
_WORK_FOLDER = "work"
_LOCK_FILE = "lock"
# After waiting this many seconds for another process, the user is told why nothing is happening.
_QUIET_WAIT = 1

# Makes a model's files in the work folder that it is given, and returns them.
Build = Callable[[Path], list[Path]]


class _CachedFile(NamedTuple):
    """An entry of the manifest. The path is relative to the model's folder, or absolute."""

    path: str
    size: int


def get_or_build(root: Path, name: str, build: Build, stamp: str = "") -> Path:
    """Return the first file of a model, calling `build` unless the model is cached.

    A `stamp` that differs from the cached one means that the source has changed, so it is built again.
    """
    folder = root / "models" / _folder_name(name)
    _clean_up_after_killed_starts(folder.parent)
    cached_file = _find_cached(folder, stamp)
    if cached_file:
        return cached_file

    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK_FILE)
    try:
        lock.acquire(timeout=_QUIET_WAIT)
    except Timeout:
        pipe.send(pipe.ProgressUpdate(f"Waiting for another process that is preparing {name}", 0, 0))
        lock.acquire()
    try:
        # Another process may have built the model while we waited for the lock.
        return _find_cached(folder, stamp) or _build_into(folder, build, stamp)
    finally:
        lock.release()


def _folder_name(name: str) -> str:
    """Return a folder's name that a person can recognise, and that no other model has."""
    readable = re.sub(r"[^\w.]+", "-", name, flags=re.ASCII)[-60:].strip("-.")
    unique = hashlib.sha256(os.fsencode(name)).hexdigest()[:8]
    return f"{readable}-{unique}"


def _find_cached(folder: Path, stamp: str) -> Path | None:
    """Return the model's first file, if the manifest is whole and matches both the stamp and the files."""
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        if manifest["stamp"] != stamp:
            return None
        files = []
        for path, size in manifest["files"]:
            file = folder / str(path)
            if file.stat().st_size != size:
                return None
            files.append(file)
        return files[0]
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _build_into(folder: Path, build: Build, stamp: str) -> Path:
    """Build a model and record it as ready. The caller holds the folder's lock."""
    work_folder = folder / _WORK_FOLDER
    manifest = folder / _MANIFEST
    manifest.unlink(missing_ok=True)
    work_folder.mkdir(exist_ok=True)
    _clean_up(folder)
    try:
        files = [_keep(file, folder) for file in build(work_folder)]
        draft = work_folder / f"ready{PARTIAL_SUFFIX}"
        draft.write_text(json.dumps({"stamp": stamp, "files": files}), encoding="utf-8")
        draft.replace(manifest)
        return folder / files[0].path
    finally:
        _clean_up(folder)


def _keep(file: Path, folder: Path) -> _CachedFile:
    """Move a finished file from the work folder up into the model's folder, once it is safely on disk."""
    size = file.stat().st_size
    if not file.is_relative_to(folder / _WORK_FOLDER):
        # The hub client's cache had the file already, so it is used where it lies.
        return _CachedFile(str(file), size)
    with file.open("r+b") as opened:
        os.fsync(opened.fileno())
    file.replace(folder / file.name)
    return _CachedFile(file.name, size)


def _clean_up_after_killed_starts(models_folder: Path) -> None:
    """Clean the work folder of every model that no other process is building."""
    for work_folder in models_folder.glob(f"*/{_WORK_FOLDER}"):
        folder = work_folder.parent
        # A lock that is held raises `Timeout`, which is an `OSError`.
        with suppress(OSError), FileLock(folder / _LOCK_FILE, timeout=0):
            _clean_up(folder)


def _clean_up(folder: Path) -> None:
    """Delete a model's work folder if the model is ready, and otherwise only the unfinished files in it.

    Whole downloads stay until then, so that an interrupted conversion does not cost them again.
    """
    work_folder = folder / _WORK_FOLDER
    if (folder / _MANIFEST).exists():
        shutil.rmtree(work_folder, ignore_errors=True)
    for unfinished in list(work_folder.rglob(f"*{PARTIAL_SUFFIX}")):
        with suppress(OSError):
            unfinished.unlink()
