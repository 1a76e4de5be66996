"""Finding the store that a user means, and sharing it among the runs of one process."""

from __future__ import annotations

import os
import threading
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from ..environment import setting
from ..errors import ConfigError, StoreError
from .protocol import Store
from .sqlite import SQLiteStore

DEFAULT = Path(".coterie/runs.db")
StoreName = str | os.PathLike[str] | None

_lock = threading.Lock()
_open: dict[object, SQLiteStore] = {}
_users: Counter[object] = Counter()


@asynccontextmanager
async def open_store(name: StoreName, *, create: bool = True) -> AsyncIterator[Store]:
    """`name`, else COTERIE_STORE, else the default. Without `create`, a missing store reads as empty."""
    path = _locate(name, create)
    missing = path and not create and not path.exists()
    # A forked process has none of its parent's threads, and so cannot share its stores.
    key = (os.getpid(), path) if path and not missing else object()
    with _lock:
        if key not in _open:
            _open[key] = SQLiteStore(None if missing else path)
            _open[key].name = str(path or ":memory:")
        store = _open[key]
        _users[key] += 1
    try:
        yield store
    finally:
        with _lock:
            _users[key] -= 1
            if unused := not _users[key]:
                del _open[key], _users[key]
        if unused:
            await store.close()


def _locate(name: StoreName, create: bool) -> Path | None:
    if not isinstance(name, str | os.PathLike | None):
        raise ConfigError(f"store should be a file path or ':memory:', not {type(name).__name__}.")
    given = os.fspath(name or setting("COTERIE_STORE"))
    if given == ":memory:":
        return None
    if "://" in given:  # not echoed, since a URL may hold a password
        raise ConfigError("store should be a file path or ':memory:', not a URL.")
    try:
        path = Path(given or DEFAULT).expanduser().resolve()
        if path.is_dir():
            raise StoreError(f"The store {path} is a folder. Name a file, such as {path / 'runs.db'}.")
        if create and not path.parent.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if create and not given and not (ignore := path.with_name(".gitignore")).exists():
            ignore.write_text("*\n", encoding="utf-8")
    except (OSError, ValueError, RuntimeError) as error:
        raise StoreError(f"Cannot use the store {given or DEFAULT}: {error}.") from None
    return path
