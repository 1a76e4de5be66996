"""Finding the store that a user means, and sharing it among the runs of one process."""

from __future__ import annotations

import os
import re
import threading
import weakref
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ConfigError, StoreError
from coterie._foundation.extras import require_extra
from coterie._foundation.jsonvalue import to_jsonable
from coterie._store.records import RunSummary
from coterie._store.sqlite import SQLite
from coterie._store.store import Store
from coterie._types.events import Event

DEFAULT = Path(".coterie/runs.db")
StoreName = str | os.PathLike[str] | None

_lock = threading.RLock()  # the garbage collector may let go of a store at any point
_open: dict[object, Store] = {}
_users: Counter[object] = Counter()


@asynccontextmanager
async def open_store(name: StoreName, *, create: bool = True) -> AsyncIterator[Store]:
    """`name`, else COTERIE_STORE, else the default. Without `create`, a missing store reads as empty."""
    key, store = _take(name, create)
    try:
        yield store
    finally:
        if _let_go(key):
            await store.close()


class HeldStore:
    """A store that stays open for as long as this object lives."""

    def __init__(self, name: StoreName) -> None:
        self._name, self._process = name, 0

    @property
    def store(self) -> Store:
        with _lock:
            if self._process != os.getpid():
                key, self._store = _take(self._name, True)
                self._process = os.getpid()
                weakref.finalize(self, _close_unused, key, self._store, self._process)
        return self._store


def _close_unused(key: object, store: Store, process: int) -> None:
    if process == os.getpid() and _let_go(key):
        store.close_without_a_loop()


def _take(name: StoreName, create: bool) -> tuple[object, Store]:
    if is_url(url := name or read_setting("COTERIE_STORE")):
        return _take_postgres(str(url))
    path = _locate(name, create)
    missing = path and not create and not path.exists()
    # A forked process has none of its parent's threads, and so cannot share its stores.
    key = (os.getpid(), path) if path and not missing else object()
    with _lock:
        _users[key] += 1
        if key not in _open:
            _open[key] = Store(SQLite(None if missing else path))
            _open[key].name = str(path or ":memory:")
        return key, _open[key]


def _take_postgres(url: str) -> tuple[object, Store]:
    if not url.startswith(("postgresql://", "postgres://")):  # not echoed, since a URL may hold a password
        raise ConfigError(
            "store should be a file path, ':memory:' or a postgresql:// URL, not a URL of another kind."
        )
    require_extra("cluster", "A PostgreSQL store", "psycopg")
    from coterie._store.postgres import Postgres

    with _lock:
        if (key := (os.getpid(), url)) not in _open:
            _open[key] = Store(Postgres(url, public_name(url)))
        _users[key] += 1
        return key, _open[key]


def is_url(name: object) -> bool:
    return isinstance(name, str) and "://" in name


def public_name(name: str | os.PathLike[str]) -> str:
    """A store's name as it may be shown and recorded: a URL without its password."""
    if not is_url(name):
        return os.fspath(name)
    scheme, _, rest = str(name).partition("://")
    rest = re.sub(r"(?i)[?&]\w*password=[^&]*", "", rest)
    user, at, place = rest.rpartition("@")
    place = place if "?" in place else place.replace("&", "?", 1)
    return f"{scheme}://{user.partition(':')[0]}{at}{place}"


def _let_go(key: object) -> bool:
    """Whether that was its last user."""
    with _lock:
        _users[key] -= 1
        if unused := not _users[key]:
            del _open[key], _users[key]
    return unused


def _locate(name: StoreName, create: bool) -> Path | None:
    if not isinstance(name, str | os.PathLike | None):
        raise ConfigError(f"store should be a file path or ':memory:', not {type(name).__name__}.")
    given = os.fspath(name or read_setting("COTERIE_STORE"))
    if given == ":memory:":
        return None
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


async def find_run(store: Store, name: str) -> RunSummary:
    """By its id, a unique prefix of it, or "last". Raises `ConfigError`."""
    if name == "last":
        if newest := await store.list_runs(limit=1):
            return newest[0]
        raise ConfigError(f"There are no runs in {store.name}.")
    found = await store.list_runs(prefix=to_jsonable(name), limit=6) if name else []
    if not found:
        raise ConfigError(
            f"There is no run {name!r:.80} in {store.name}. "
            "`coterie runs` lists them, and 'last' names the newest."
        )
    if len(found) > 1 and found[0].id != name:
        ids = ", ".join(each.id for each in found[:5]) + (", ..." if len(found) > 5 else "")
        raise ConfigError(f"{name!r} could be any of: {ids}. Give more of the id.")
    return found[0]


async def read_run(store: StoreName, name: str, stop: int | None = None) -> tuple[RunSummary, list[Event]]:
    async with open_store(store, create=False) as opened:
        listing = await find_run(opened, name)
        if events := await opened.read(listing.id, stop=stop):
            return listing, events
        raise ConfigError(f"Run {listing.id} has just been removed.")
