"""A store's SQL, as SQLite and PostgreSQL share it. All of this runs on the store's one thread."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

from coterie._foundation.errors import StoreError
from coterie._foundation.usage import Usage
from coterie._store.codec import Unpacker, reachable
from coterie._store.memories import Memories
from coterie._store.records import FORMAT_VERSION, Commit, InboxMessage, Lease, RunSummary
from coterie._types.events import Event

T = TypeVar("T")

_TOTALS = "UPDATE runs SET updated = ?, calls = ?, input_tokens = ?, output_tokens = ?, cost = ?"
_FENCE = "WHERE number = ? AND epoch = ? AND id = ?"
# Setting the status rewrites a page of its index even if it stays the same, so most commits leave it alone.
_GO_ON = f"{_TOTALS} {_FENCE} AND holder = ? AND status = 'running'"
_CHANGE_STATUS = f"{_TOTALS}, holder = ?, status = ? {_FENCE} AND (holder = ? OR updated = ?)"


class Database(ABC):
    LOCKING = ""  # what a SELECT ends in, to hold its rows until its transaction ends
    _HAS_WORD: str

    def __init__(self, name: str, token: str, memories: Memories) -> None:
        self.name, self.memories = name, memories
        self._token = token  # names this process as a holder of runs
        self._held: dict[str, int] = {}  # their epochs

    @abstractmethod
    def execute(self, statement: str, *values: Any) -> Iterable[Any]: ...

    @abstractmethod
    def changed(self, statement: str, *values: Any) -> int:
        """How many rows it changed. In SQLite, RETURNING costs a temporary table."""

    @abstractmethod
    def many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None: ...

    @abstractmethod
    def is_set_up(self) -> bool:
        """False if it is empty. Raises for one that is not ours, before anything is written to it."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]: ...

    @abstractmethod
    def reading(self) -> AbstractContextManager[None]: ...

    @abstractmethod
    def exclusive(self, what: str) -> AbstractContextManager[object]:
        """Raises TimeoutError on entry if another holds it."""

    @abstractmethod
    def explain(self, error: Exception) -> str: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _is_alive(self, holder: str) -> bool: ...

    def _announce(self) -> None:  # noqa: B027
        """Show other processes that this holder is alive."""

    def _forget(self, holder: str) -> None:  # noqa: B027
        """Remove the sign of a holder that is gone."""

    def attempt(self, work: Callable[[], T]) -> T:
        return work()

    def rows(self, statement: str, *values: Any) -> list[Any]:
        return list(self.execute(statement, *values))

    def _check_version(self, version: int) -> None:
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{self.name} was written by a newer Coterie (format {version}; this one reads up to "
                f"{FORMAT_VERSION}), and was left as it is. Upgrade Coterie to open it."
            )

    def create(self, id: str, team: str, task: str, first: Commit) -> Lease | None:
        with self.transaction():
            self._announce()
            added = self.rows(
                "INSERT INTO runs (id, team, task, epoch, holder, status, started)"
                " VALUES (?, ?, ?, 1, ?, 'running', ?) ON CONFLICT DO NOTHING RETURNING number",
                *(id, team, task, self._token, first.at),
            )
            if not added:
                return None
            lease = Lease(id, added[0][0], 1)
            self._write([(lease, first)])
        self._held[id] = 1
        return lease

    def acquire(self, id: str, ticket: float | None) -> Lease:
        with self.transaction():
            self._announce()
            if not (
                found := self.rows(f"SELECT number, epoch, holder FROM runs WHERE id = ? {self.LOCKING}", id)
            ):
                raise StoreError(f"Run {id} is no longer in {self.name}.")
            number, epoch, holder = found[0]
            if self._is_held(id, holder) if ticket is None else not self._outranks(number, ticket):
                raise StoreError(f"Run {id} is being run right now. Wait for it, or cancel it.")
            # A request to cancel was meant for the last holder.
            self.rows("DELETE FROM letters WHERE run = ? AND question IS NULL", id)
            if holder and holder != self._token:
                self._forget(holder)
            self.rows(
                "UPDATE runs SET epoch = ?, holder = ? WHERE number = ?", epoch + 1, self._token, number
            )
        self._held[id] = epoch + 1
        return Lease(id, number, epoch + 1)

    def _outranks(self, number: int, ticket: float) -> bool:
        raise StoreError(f"Workers need a PostgreSQL store, and {self.name} is none.")

    def _is_held(self, id: str, holder: str | None, is_alive: Callable[[str], bool] | None = None) -> bool:
        return (
            id in self._held
            if holder == self._token
            else bool(holder and (is_alive or self._is_alive)(holder))
        )

    def append(self, appends: Sequence[tuple[Lease, Commit]]) -> list[StoreError | None]:
        """In one commit. A fenced writer gets an error back, and the others are unharmed."""
        with self.transaction():
            return self._write(appends)

    def _write(self, appends: Sequence[tuple[Lease, Commit]]) -> list[StoreError | None]:
        errors = [self._update(*each) for each in appends]
        allowed = [each for each, error in zip(appends, errors, strict=True) if not error]
        if taken := [(number,) for _, batch in allowed for number in batch.taken]:
            self.many("DELETE FROM letters WHERE number = ?", taken)
        # In one order, or two writers of the same blobs could each wait for the other.
        self.many(
            "INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING",
            sorted(each for _, batch in allowed for each in batch.blobs),
        )
        self.many(
            "INSERT INTO events VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",  # one in doubt is made again
            [(lease.number, *row) for lease, batch in allowed for row in batch.rows],
        )
        return errors

    def _update(self, lease: Lease, batch: Commit) -> StoreError | None:
        usage = batch.usage
        totals = batch.at, usage.calls, usage.input_tokens, usage.output_tokens, usage.cost
        fence = lease.number, lease.epoch, lease.id, self._token
        is_running = batch.status == "running"
        mine = (is_running and self.changed(_GO_ON, *totals, *fence)) or self.changed(
            _CHANGE_STATUS, *totals, self._token if is_running else None, batch.status, *fence, batch.at
        )
        return None if mine else StoreError(f"Run {lease.id} was taken over or removed by another process.")

    def release(self, lease: Lease) -> None:
        if self._held.get(lease.id) == lease.epoch:
            del self._held[lease.id]
        mine, values = "number = ? AND epoch = ? AND holder = ?", (lease.number, lease.epoch, self._token)
        if self.rows(f"SELECT 1 FROM runs WHERE {mine}", *values):
            with self.transaction():
                self.rows(f"UPDATE runs SET holder = NULL WHERE {mine}", *values)

    def post(self, id: str, letter: InboxMessage) -> bool:
        with self.transaction():
            insert = "INSERT INTO letters (run, at, question, value) VALUES (?, ?, ?, ?)"
            row = id, letter.at, letter.question, json.dumps(letter.value)
            return bool(self.rows(f"{insert} ON CONFLICT DO NOTHING RETURNING 1", *row))

    def letters(self, test: str, *values: Any) -> list[tuple[str, InboxMessage]]:
        select = f"SELECT run, at, question, value, number FROM letters WHERE {test} ORDER BY number"
        return [
            (run, InboxMessage(at, question, json.loads(value), number))
            for run, at, question, value, number in (self.rows(select, *values) if self.is_set_up() else ())
        ]

    def fresh_letters(self, ids: Collection[str], seen: set[int]) -> list[tuple[str, InboxMessage]]:
        """Those not yet in `seen`, which this keeps up. Some may be for other runs."""
        found = self.letters("number > ?", max(seen, default=0))
        if found:
            seen.clear()
            seen.add(found[-1][1].number)
        return found

    def remove(self, ids: Sequence[str]) -> None:
        with self.transaction():
            self._before_removing()
            for id in ids:
                for number, holder in self.rows("SELECT number, holder FROM runs WHERE id = ?", id):
                    if self._is_held(id, holder):
                        raise StoreError(f"Run {id} is being run right now. Cancel it first.")
                    if holder and holder != self._token:
                        self._forget(holder)
                    self.rows("DELETE FROM events WHERE run = ?", number)
                    self.rows("DELETE FROM letters WHERE run = ?", id)
                    self.rows("DELETE FROM runs WHERE number = ?", number)
            used = reachable((data for (data,) in self.execute("SELECT data FROM events")), self._blob)
            unused = [row for row in self.execute("SELECT hash FROM blobs") if row[0] not in used]
            self.many("DELETE FROM blobs WHERE hash = ?", unused)

    def _before_removing(self) -> None:  # noqa: B027
        """Keep out any writer that would count on a blob which is about to go."""

    def read(self, id: str, start: int, stop: int | None) -> list[Event]:
        if not self.is_set_up():
            return []
        with self.reading():
            rows = self.rows(
                "SELECT type, data FROM events WHERE run = (SELECT number FROM runs WHERE id = ?)"
                " AND position >= ? AND position < ? ORDER BY position",
                *(id, start, 2**62 if stop is None else stop),
            )
            unpacker = Unpacker(self._blobs_of([data for _, data in rows]))
            try:
                return [unpacker.unpack(kind, data) for kind, data in rows]
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
                raise StoreError(f"Run {id} in {self.name} is damaged: {error!r}.") from None

    def _blobs_of(self, rows: list[str]) -> Callable[[str], str]:
        return self._blob

    def _blob(self, key: str) -> str:
        for (text,) in self.execute("SELECT text FROM blobs WHERE hash = ?", key):
            return str(text)
        raise LookupError(f"no blob {key}")

    def runs(self, prefix: str, limit: int, skip: int, words: Sequence[str], status: str) -> list[RunSummary]:
        if not self.is_set_up():
            return []
        tests = [("id >= ?", prefix), ("id < ?", prefix + "\U0010ffff")] if prefix else []
        if status:  # with the index's own test, or it would not be used
            tests.append(("status = ?" if status == "done" else "status <> 'done' AND status = ?", status))
        tests += [(self._HAS_WORD, each) for each in words]
        rows = self.rows(
            "SELECT id, team, task, status, holder, started, updated, calls, input_tokens, output_tokens,"
            f" cost FROM runs WHERE {' AND '.join([test for test, _ in tests]) or 'TRUE'}"
            f" ORDER BY {'id' if prefix else 'number DESC'} LIMIT ? OFFSET ?",
            *(*(value for _, value in tests), limit, skip),
        )
        listings, is_alive = [], cache(self._is_alive)
        for id, team, task, state, holder, started, updated, *usage in rows:
            if state == "running" and not self._is_held(id, holder, is_alive):
                state = "crashed"
            elif state == "queued" and self._is_held(id, holder, is_alive):
                state = "running"
            listings.append(RunSummary(id, team, task, state, started, updated, Usage(*usage)))
        return listings
