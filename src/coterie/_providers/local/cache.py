"""The cache of fetched and converted models, which no crash or race can leave broken.

Each model has a folder. Whoever holds its lock works in `work/`, moves the result up, and writes `ready.json`
last. A model without a `ready.json` that matches its files is not in the cache.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from coterie._providers.local import pipe

PARTIAL = ".incomplete"  # The hub client's suffix too.


def get(root: Path, name: str, build: Callable[[Path], list[Path]], stamp: str = "") -> Path:
    """The first file of the model `name`, which `build` makes in a work folder unless it is cached.

    A different `stamp` means that the source has changed, and the model is built again.
    """
    label = re.sub(r"[^\w.]+", "-", name, flags=re.ASCII)[-60:].strip("-.")
    folder = root / "models" / f"{label}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:8]}"
    _sweep(folder.parent)
    if file := _ready(folder, stamp):
        return file
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        pipe.Meter(f"Waiting for another process that is preparing {name}", 0)
        lock.acquire()
    try:
        return _ready(folder, stamp) or _build(folder, build, stamp)
    finally:
        lock.release()


def _ready(folder: Path, stamp: str) -> Path | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        record = json.loads((folder / "ready.json").read_bytes())
        files = {folder / str(name): size for name, size in record["files"]}
        if record["stamp"] == stamp and all(file.stat().st_size == size for file, size in files.items()):
            return next(iter(files), None)
    return None


def _build(folder: Path, build: Callable[[Path], list[Path]], stamp: str) -> Path:
    work, record = folder / "work", folder / "ready.json"
    record.unlink(missing_ok=True)
    work.mkdir(exist_ok=True)
    _tidy(folder)
    try:
        kept = []
        for file in build(work):
            size = file.stat().st_size
            if file.is_relative_to(work):
                with file.open("r+b") as written:
                    os.fsync(written.fileno())
                kept.append((file.replace(folder / file.name).name, size))
            else:  # It was in the hub client's cache already, and is used where it lies.
                kept.append((str(file), size))
        draft = work / f"ready{PARTIAL}"
        draft.write_text(json.dumps({"stamp": stamp, "files": kept}), encoding="utf-8")
        draft.replace(record)
        return folder / kept[0][0]
    finally:
        _tidy(folder)


def _sweep(models: Path) -> None:
    """Tidy up after every start that was killed."""
    for work in models.glob("*/work"):
        with suppress(OSError), FileLock(work.with_name("lock"), timeout=0):  # Timeout is an OSError.
            _tidy(work.parent)


def _tidy(folder: Path) -> None:
    if (folder / "ready.json").exists():
        shutil.rmtree(folder / "work", ignore_errors=True)
    # Until then whole downloads stay, so that an interrupted conversion does not cost them again.
    for partial in list((folder / "work").rglob(f"*{PARTIAL}")):
        with suppress(OSError):
            partial.unlink()
