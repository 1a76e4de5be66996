"""Opening the store that a user means, and finding in it the run that a user means.

All the runs of a process that name the same store share one `Store`, so that their commits can be written
together.
"""

from __future__ import annotations

import os
import re
import threading
import weakref
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ConfigError, StoreError
from coterie._foundation.extras import require_extra
from coterie._foundation.jsonvalue import to_jsonable
from coterie._store.records import RunSummary
from coterie._store.sqlite import IN_MEMORY, SQLite
from coterie._store.store import Store
from coterie._types.answers import MIN_PREFIX_LENGTH
from coterie._types.events import Event
from coterie._types.record import start_of

# A file's path, ":memory:", a postgresql:// URL, or None for the default.
StoreName = str | os.PathLike[str] | None

DEFAULT_PATH = Path(".coterie/runs.db")
# An error lists at most this many of the runs that a prefix could mean.
_MAX_LISTED_MATCHES = 5
# The garbage collector waits this many seconds for the pool.
_DROP_TIMEOUT = 0.1

_POSTGRES_SCHEMES = ("postgresql://", "postgres://")
# These are the settings of PostgreSQL's driver, and the usual ones of other drivers.
_KEYWORD = (
    r"(?:host|hostaddr|port|dbname|user|service|passfile|options|ssl\w+|gss\w+|krbsrvname|channel_binding"
    r"|require\w+|connect_timeout|client_encoding|\w*application_name|keepalives\w*|tcp_user_timeout"
    r"|target_session_attrs|load_balance_hosts|server|database|driver|dsn|uid|username|data\ source|user\ id)"
)
# A folder on the way to a file may have such a name as "pwd=1".
_PASSWORD_SETTING = re.compile(r"""(?:^|[\s;:?&"']|/(?!.*/))(?:\w*password|pwd)\s*=""", re.IGNORECASE)
# A password may have an "&" that was not escaped, so it is taken to go on until the next known setting.
_PASSWORD_IN_A_QUERY = re.compile(rf"[?&]\w*password=.*?(?=&{_KEYWORD}=|\Z)", re.IGNORECASE | re.DOTALL)
_HOST_AND_PORT = r"(?:\[[^\]/@]*\]|[^:/@,?]*)(?::\d+)?"
# This is all that comes before the query in a well-formed URL. An "@" after it does not end a password.
_BEFORE_A_QUERY = re.compile(
    rf"(?:[^/@]*@)?{_HOST_AND_PORT}(?:,{_HOST_AND_PORT})*/[^/@?&]*(?=[?&]{_KEYWORD}=)"
)
# `Path` turns the two slashes of a URL into one.
_URL_IN_A_PATH = re.compile(
    r"(?:^|[/\\])(?:postgres(?:ql)?(?:\+\w+)?:[/\\]|\w\w+:/[^/:]*:[^/]*@)", re.IGNORECASE
)
_CONNECTION_STRING = re.compile(
    rf"""[\s"']*(?:
        # host=db dbname=agents, or Server=db;Database=agents, after any other settings
        (?:\w[\w ]*=.*[\s;])?{_KEYWORD}\s*=
        # sqlite:runs.db, or file:runs.db?mode=ro
        | (?:postgres|postgresql|pgsql|sqlite3?|file|jdbc|odbc|mysql|mariadb|mssql)(?:\+\w+)?:
        # me:secret@db/agents. One letter before the colon would be a drive.
        | [^/\\:]{{2,}}:.*@
        # me@db/agents, or me@db. With an ending such as ".db", it would be a file.
        | [^/\\@]+@(?:[^/\\]+/)?[\w-]+(?:\?.*)?$
        # db:5432/agents
        | [\w.@-]{{2,}}:\d{{4,5}}(?:/|$)
    )""",
    re.IGNORECASE | re.VERBOSE,
)


@asynccontextmanager
async def open_store(name: StoreName, *, create: bool = True) -> AsyncIterator[Store]:
    """Open a store for the length of an `async with` block.

    Args:
        name: The store. Without one, it is the store in `COTERIE_STORE`, or else `DEFAULT_PATH`.
        create: Whether to create a file that is missing. If not, such a store reads as empty.
    """
    loan = _borrow(name, create=create)
    try:
        yield loan.store
    finally:
        if _pool.give_back(loan):
            await loan.store.close()


class HeldStore:
    """A store that is opened on first use, and stays open for as long as this object lives."""

    def __init__(self, name: StoreName) -> None:
        self._name = name
        self._opened_by_process: int | None = None

    @property
    def store(self) -> Store:
        """The open store. A forked process gets one of its own."""
        with _pool.lock:
            process_id = os.getpid()
            if self._opened_by_process != process_id:
                self._loan = _borrow(self._name, create=True)
                self._opened_by_process = process_id
                weakref.finalize(self, _finalize_loan, self._loan, process_id)
        return self._loan.store


def _finalize_loan(loan: _Loan, process_id: int) -> None:
    # A forked process inherits this finalizer, but the store is its parent's to close.
    if process_id == os.getpid():
        for store in _pool.drop(loan):
            store.close_without_a_loop()


# Sharing open stores


class _Loan(NamedTuple):
    """One use of a store in the pool, to be given back when it ends."""

    key: Hashable
    store: Store


class _StorePool:
    """The open stores, each with a count of its users."""

    def __init__(self) -> None:
        # The lock is reentrant, since the garbage collector may give a store back at any point.
        self.lock = threading.RLock()
        self._stores: dict[Hashable, Store] = {}
        self._users: Counter[Hashable] = Counter()
        self._dropped: list[_Loan] = []

    def borrow(self, location: Hashable, make_store: Callable[[], Store]) -> _Loan:
        """Return the store that is open at a location, calling `make_store` if there is none."""
        # A forked process has none of its parent's threads, and so cannot share its stores.
        key = (os.getpid(), location)
        with self.lock:
            # We count ourselves first, so that the garbage collector cannot close the store under us.
            self._users[key] += 1
            if key not in self._stores:
                try:
                    self._stores[key] = make_store()
                except BaseException:
                    del self._users[key]
                    raise
            return _Loan(key, self._stores[key])

    def give_back(self, loan: _Loan) -> bool:
        """End a loan. Return True if that was the store's last user, who must then close it."""
        with self.lock:
            self._users[loan.key] -= 1
            if self._users[loan.key] > 0:
                return False
            del self._stores[loan.key]
            del self._users[loan.key]
            return True

    def drop(self, loan: _Loan) -> list[Store]:
        """End a loan for the garbage collector. Return the stores that the caller must then close."""
        self._dropped.append(loan)
        # The collector may be running on a store's new thread, which the lock's holder is waiting for. The
        # loan is then left for the next call.
        if not self.lock.acquire(timeout=_DROP_TIMEOUT):
            return []
        try:
            unused = []
            while self._dropped:
                dropped = self._dropped.pop()
                if self.give_back(dropped):
                    unused.append(dropped.store)
            return unused
        finally:
            self.lock.release()


_pool = _StorePool()


def _borrow(name: StoreName, *, create: bool) -> _Loan:
    chosen = name or read_setting("COTERIE_STORE")
    if not isinstance(name, str | os.PathLike | None):
        raise ConfigError(f"store should be a file path or ':memory:', not {type(name).__name__}.")
    if is_url(chosen):
        return _borrow_postgres(os.fspath(chosen))
    return _borrow_sqlite(os.fspath(chosen), create=create)


def _borrow_sqlite(name: str, *, create: bool) -> _Loan:
    # A store in memory is never shared, so it is pooled under a new object that nobody else can name.
    if name == IN_MEMORY:
        return _pool.borrow(object(), lambda: Store(SQLite(None)))
    path = _prepare_path(name, create=create)
    if not create and not path.exists():
        return _pool.borrow(object(), lambda: Store(SQLite(None), name=str(path)))
    return _pool.borrow(path, lambda: Store(SQLite(path)))


def _borrow_postgres(url: str) -> _Loan:
    name = public_name(url)
    require_extra("cluster", "A PostgreSQL store", "psycopg")
    from coterie._store.postgres import Postgres

    return _pool.borrow(url, lambda: Store(Postgres(url, name)))


# The names of stores


def _prepare_path(name: str, *, create: bool) -> Path:
    """Return the absolute path of a SQLite store, or of the default one if `name` is empty.

    With `create`, its folder is made, and git is told to ignore the default store's folder.
    """
    try:
        path = Path(name or DEFAULT_PATH).expanduser().resolve()
        if path.is_dir():
            raise StoreError(f"The store {path} is a folder. Name a file, such as {path / 'runs.db'}.")
        if create and not path.parent.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if create and not name:
            gitignore = path.with_name(".gitignore")
            if not gitignore.exists():
                gitignore.write_text("*\n", encoding="utf-8")
    except (OSError, ValueError, RuntimeError) as error:
        raise StoreError(f"Cannot use the store {name or DEFAULT_PATH}: {error}.") from None
    return path


def is_url(name: str | os.PathLike[str]) -> bool:
    """Return whether a store's name is no file's, but a URL or another kind of connection string."""
    text = os.fspath(name)
    if text.startswith(("./", "../")) and "://" not in text:
        return False
    if "://" in text or _PASSWORD_SETTING.search(text) or _URL_IN_A_PATH.search(text):
        return True
    # A `Path` has said that it is a file, and cannot keep the "./" by which a text says so.
    return isinstance(name, str) and bool(_CONNECTION_STRING.match(name))


def public_name(name: str | os.PathLike[str]) -> str:
    """Return a store's name as it may be shown and recorded: a path as it is, a URL without its password.

    Raises:
        ConfigError: It is any other kind of connection string, in which a password could be anywhere.
    """
    text = os.fspath(name)
    if not is_url(name):
        return text
    if text.startswith(_POSTGRES_SCHEMES):
        shown = _without_password(text)
        if not _PASSWORD_SETTING.search(shown):
            return shown
    # The message does not repeat the name, which may hold a password.
    raise ConfigError(
        "store should be a file path, ':memory:' or a postgresql:// URL, not another kind of URL or "
        "connection string. Write a database as the text postgresql://USER@HOST:PORT/DATABASE, with its "
        "password in PGPASSWORD. If you mean a file, give its path alone, as a text that begins with ./."
    )


def _without_password(url: str) -> str:
    scheme, _, rest = url.partition("://")
    rest = _PASSWORD_IN_A_QUERY.sub("", rest)
    before_query = _BEFORE_A_QUERY.match(rest)
    query_start = before_query.end() if before_query else len(rest)
    credentials, at_sign, address = rest[:query_start].rpartition("@")
    address += rest[query_start:]
    user = credentials.partition(":")[0]
    # If the password was the first parameter of the query, the "?" went with it.
    if "?" not in address:
        address = address.replace("&", "?", 1)
    return f"{scheme}://{user}{at_sign}{address}"


# The names of runs


async def summary_of(store: Store, id: str) -> RunSummary | None:
    """Return the run that has exactly this id, or None if there is none."""
    # Matches are in the order of their ids, so an exact one comes first.
    matches = await store.list_runs(prefix=id, limit=1)
    if matches and matches[0].id == id:
        return matches[0]
    return None


async def find_run(store: Store, name: str, *, any_prefix: bool = False) -> RunSummary:
    """Return the run that a name means: its id, the start of a random id, or "last".

    The start of an id that a user chose is not enough, since "cust-1" is another customer than "cust-12".

    Args:
        store: The store to look in.
        name: What the user wrote.
        any_prefix: Whether any start that only one id has will do, as it may where a run is only shown.

    Raises:
        ConfigError: No run has that name, or several do.
    """
    if name == "last":
        newest = await store.list_runs(limit=1)
        if not newest:
            raise ConfigError(f"There are no runs in {store.name}.")
        return newest[0]

    matches = []
    if name:
        matches = await store.list_runs(prefix=to_jsonable(name), limit=_MAX_LISTED_MATCHES + 1)
    if not matches:
        raise ConfigError(
            f"There is no run {name!r:.80} in {store.name}. "
            "`coterie runs` lists them, and 'last' names the newest."
        )
    first = matches[0]
    if first.id == name:
        return first
    if len(matches) == 1:
        if any_prefix or await _stands_for_random_id(store, name, first.id):
            return first
        raise ConfigError(
            f"There is no run {name!r:.80} in {store.name}. If you mean {first.id!r}, give its whole id."
        )

    ids = [match.id for match in matches[:_MAX_LISTED_MATCHES]]
    if len(matches) > _MAX_LISTED_MATCHES:
        ids.append("...")
    raise ConfigError(f"{name!r} could be any of: {', '.join(ids)}. Give the whole id.")


async def _stands_for_random_id(store: Store, prefix: str, id: str) -> bool:
    """Return whether Coterie made an id, and the prefix has too much of it to be a name of its own."""
    # The form of an id proves nothing, since a user may choose one such as "20261229173601".
    events = await store.read(id, stop=1)
    if not events:
        return False
    started = start_of(events)
    if not started.id_is_random and "served" not in started.origin:
        return False
    # The random digits of a served run follow a word and a hyphen.
    random_part_start = id.rfind("-") + 1
    return len(prefix) - random_part_start >= MIN_PREFIX_LENGTH


async def read_run(
    store: StoreName, name: str, stop: int | None = None, *, any_prefix: bool = False
) -> tuple[RunSummary, list[Event]]:
    """Open a store, and return the summary and the events of the run that `find_run` finds in it.

    With `stop`, only the events before that position are read.
    """
    async with open_store(store, create=False) as opened:
        summary = await find_run(opened, name, any_prefix=any_prefix)
        return summary, await read_events(opened, summary.id, stop)


async def read_events(store: Store, id: str, stop: int | None = None) -> list[Event]:
    """Return the events of a run that was found a moment ago. Raise `ConfigError` if it is gone."""
    events = await store.read(id, stop=stop)
    if not events:
        raise ConfigError(f"Run {id} has just been removed.")
    return events
