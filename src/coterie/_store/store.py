"""`Store`, the async interface to a database.

One thread does all of a database's work, in the order in which it was asked for, so no event loop waits for a
disk or a server. Appends that arrive together share one transaction, and so one wait for the disk.
"""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar

from coterie._foundation.cancellation import uninterrupted
from coterie._foundation.errors import ConfigError, StoreError
from coterie._store.chats import Chat
from coterie._store.database import Database
from coterie._store.listing import Listing, RunQuery
from coterie._store.memories import Memories
from coterie._store.records import Commit, InboxMessage, Lease, RunSummary
from coterie._store.runs import Runs
from coterie._store.search import LAG, RUNS_PER_PART, RunSearch
from coterie._types.events import Event, StepEnded

T = TypeVar("T")

# An idle store polls the inbox after this many seconds. A busy one polls at most twice as often.
INBOX_POLL_INTERVAL = 0.2
# `close_without_a_loop` waits this many seconds for the store's thread to end.
_CLOSE_TIMEOUT = 2.0
# A limit that stands for none.
NO_LIMIT = 10**9
# A holder's heartbeat is read this often while we wait for it, and a user is told after this many seconds.
_HEARTBEAT_POLL_INTERVAL = 0.2
_QUIET_WAIT = 5.0
_LOCK_POLL_INTERVAL = 0.05

_log = logging.getLogger("coterie")


class _Append(NamedTuple):
    """A commit that waits to be written, and the function to call on `loop` afterwards."""

    lease: Lease
    commit: Commit
    loop: asyncio.AbstractEventLoop
    done: Callable[[StoreError | None], None]


class _Listener(NamedTuple):
    """The function to call on `loop` with each inbox message for a run that we hold."""

    lease: Lease
    loop: asyncio.AbstractEventLoop
    on_message: Callable[[InboxMessage], None]


# The store's thread is sent commits to write, functions to call, and at last None, which ends it.
_Job = _Append | Callable[[], None] | None


class Store:
    """The runs and memories in one database. Get one from `open_store`.

    Any number of threads and event loops may share a store. Every method raises `StoreError` if the database
    cannot do what is asked.

    Attributes:
        name: The path or URL to show to a user. It holds no password.
        database: The database, which may be used only within a function that is passed to `submit`.
        runs: The SQL for runs, of which the same is true.
    """

    def __init__(self, database: Database, name: str | None = None) -> None:
        self.name = name or database.name
        self.database = database
        self.runs = Runs(database)
        self._listing = Listing(database, self.runs.is_held)
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._listeners: dict[str, _Listener] = {}
        self._next_poll = 0.0
        self._is_closing = False
        self._thread = threading.Thread(target=self._run_jobs, name="coterie-store", daemon=True)
        self._thread.start()

    @property
    def is_shared(self) -> bool:
        """Whether processes on several hosts can use this store, as they can PostgreSQL."""
        return self.database.IS_SHARED

    # Writing a run

    async def create(self, id: str, team: str, task: str, first: Commit) -> Lease | None:
        """Add a run with its first events, and hold it. Return None if the id is taken."""
        lease = await self._wait_for_lease(self.submit(self.runs.create, id, team, task, first))
        if lease and lease.number % RUNS_PER_PART == 0 and lease.number > LAG:
            self._jobs.put(self._index_runs)
        return lease

    async def acquire(self, id: str, ticket: float | None = None) -> Lease:
        """Hold a run that no live process holds.

        A worker passes a `ticket`, and takes the run even from a live holder unless that has a newer one.
        """
        if ticket is None:
            await self._wait_until_holder_is_known(f"Run {id}", partial(self.database.heartbeat_of_run, id))
        return await self._wait_for_lease(self.submit(self.runs.acquire, id, ticket))

    async def _wait_until_holder_is_known(self, what: str, heartbeat: Callable[[], float | None]) -> None:
        """Wait until a holder's heartbeat is renewed or expires, since it may have been killed just now."""
        if not self.is_shared:
            return
        first = await self.submit(heartbeat)
        if first is None:
            return
        message = "%s is held by a process that has fallen silent. Waiting up to half a minute for it."
        notice = asyncio.get_running_loop().call_later(_QUIET_WAIT, _log.warning, message, what)
        try:
            while await self.submit(heartbeat) == first:
                await asyncio.sleep(_HEARTBEAT_POLL_INTERVAL)
        finally:
            notice.cancel()

    async def _wait_for_lease(self, request: asyncio.Future[T]) -> T:
        """Wait for a lease. If the caller is cancelled meanwhile, release it, since nobody else would."""
        try:
            return await asyncio.shield(request)
        except asyncio.CancelledError:
            await uninterrupted(self._release_when_granted(request))
            raise

    async def _release_when_granted(self, request: asyncio.Future[T]) -> None:
        with suppress(StoreError):
            lease = await request
            if isinstance(lease, Lease):
                await self.release(lease)

    def append(self, lease: Lease, commit: Commit, done: Callable[[StoreError | None], None]) -> None:
        """Write a commit durably, then call `done` on the caller's loop with the error, or with None.

        This takes a callback because a task for each commit would cost more.
        """
        self._jobs.put(_Append(lease, commit, asyncio.get_running_loop(), done))

    async def release(self, lease: Lease) -> None:
        """Stop holding a run, and stop listening to its inbox."""
        listener = self._listeners.get(lease.id)
        if listener is not None and listener.lease == lease:
            self._listeners.pop(lease.id, None)
        await self.submit(self.runs.release, lease)

    # Reading runs

    async def read(self, id: str, start: int = 0, stop: int | None = None) -> list[Event]:
        """Return a run's events in order, or a slice of them. There are none if there is no such run."""
        return await self.submit(self.runs.read, id, start, stop)

    async def later_steps(self, id: str) -> list[StepEnded]:
        """Return the newest steps, without their results, of the other runs of a team since a run began."""
        return await self.submit(self.runs.later_steps, id)

    async def is_restored(self, id: str) -> bool:
        """Return whether a run is unfinished, and was so when its store was restored from a backup."""
        return await self.submit(self.runs.is_restored, id)

    async def list_runs(
        self,
        *,
        prefix: str = "",
        limit: int = NO_LIMIT,
        skip: int = 0,
        search: str = "",
        status: str | None = None,
        team: str | None = None,
        owner: str | None = None,
        account: str | None = None,
        tags: Mapping[str, str] | None = None,
        before: str | None = None,
        chat: Chat | None = None,
        message_id: str | None = None,
        ids: Sequence[str] = (),
        only_turns: bool = False,
        reuse: str | None = None,
        since: float | None = None,
        until: float | None = None,
    ) -> list[RunSummary]:
        """Return summaries of the runs that pass every filter that is given, newest first.

        Args:
            prefix: Keep the runs whose id begins with this, and order them by id instead.
            limit: The most runs to return. By default all are.
            skip: How many matching runs to pass over first.
            search: Keep the runs that have each of its words in their id, team, task, values or answer.
            status: Keep the runs whose summary shows this status.
            team: Keep the runs whose summary shows this team.
            owner: Keep this owner's runs.
            account: Keep the runs that spend from this account.
            tags: Keep the runs that have all of these tags, with these values.
            before: Keep the runs that are older than the one with this id, such as the last of a page.
            chat: Keep this chat's turns. It names their owner, in place of `owner`.
            message_id: With `chat`, keep the turn whose message has this key.
            ids: With `chat`, keep the turns that have these ids, if any are given.
            only_turns: Keep the runs whose id is of the form that a chat's turn has.
            reuse: Keep the reruns of the run with this id.
            since: Keep the runs that began at this time or later.
            until: Keep those that began before this time.

        Raises:
            ConfigError: If there is no such status, or `before` is the id of no run, or of none of `owner`'s.
        """
        query = RunQuery(
            limit=limit,
            skip=skip,
            before=before,
            prefix=prefix,
            search=search,
            status=status or None,
            team=team,
            owner=owner,
            account=account,
            tags=dict(tags or {}),
            chat=chat,
            message_id=message_id,
            ids=ids,
            only_turns=only_turns,
            reuse=reuse,
            since=since,
            until=until,
        )
        return await self.submit(self._listing.list_runs, query)

    # Inboxes

    async def add_to_inbox(self, id: str, message: InboxMessage) -> bool:
        """Leave a message for a run's present or next holder.

        Returns:
            False if the message answers a question that already has an answer.
        """
        return await self.submit(self.database.inbox.add, id, message)

    async def read_inbox(self, id: str) -> list[InboxMessage]:
        """Return the messages that a run has not dealt with, oldest first."""
        return await self.submit(self.database.inbox.read, id)

    async def runs_with_answers(self) -> dict[str, int]:
        """Return the number of the newest waiting answer, by the id of each run that has any."""
        return await self.submit(self.database.inbox.runs_with_answers)

    def listen(self, lease: Lease, on_message: Callable[[InboxMessage], None]) -> None:
        """Call `on_message` on the caller's loop soon after a message arrives, until the lease is released.

        A message may be passed more than once.
        """
        self._listeners[lease.id] = _Listener(lease, asyncio.get_running_loop(), on_message)

    # Other work

    async def catch_up(self) -> None:
        """Wait until the work that is queued now has been done."""
        loop = asyncio.get_running_loop()
        reached: asyncio.Future[None] = loop.create_future()
        self._jobs.put(partial(_call_on_loop, loop, _set_result, reached, None))
        await reached

    async def migrate(self) -> None:
        """Create the tables or bring them up to date, as the first write does."""

        def write_nothing() -> None:
            with self.database.transaction():
                pass

        await self.submit(write_nothing)

    async def memories(self, work: Callable[[Memories], T]) -> T:
        """Call `work` with the long-term memories, on the store's thread, and return its result."""
        return await self.submit(work, self.database.memories)

    @asynccontextmanager
    async def exclusive(self, what: str, *, wait: bool = False) -> AsyncIterator[None]:
        """Keep everyone else from a named piece of work. If it is under way already, wait or else raise."""
        if not wait:
            await self._wait_until_holder_is_known(what, partial(self.database.heartbeat_of_lock, what))
        lock = ExitStack()

        def take_lock() -> bool:
            try:
                lock.enter_context(self.database.exclusive(what))
            except TimeoutError:
                return False
            return True

        try:
            while not await self.submit(take_lock):
                if not wait:
                    raise StoreError(f"{what} is being run right now. Wait for it to end.", code="run_busy")
                await asyncio.sleep(_LOCK_POLL_INTERVAL)
            yield
        finally:
            with suppress(StoreError):
                await self.submit(lock.close)

    def submit(self, work: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        """Call `work(*args)` on the store's thread, in its turn, even if the future is cancelled."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()

        def job() -> None:
            try:
                result = self.database.attempt(partial(work, *args))
            except ConfigError as error:
                _call_on_loop(loop, _set_exception, future, error)
            except Exception as error:
                _call_on_loop(loop, _set_exception, future, self.as_store_error(error))
            else:
                _call_on_loop(loop, _set_result, future, result)

        self._jobs.put(job)
        return future

    # Closing

    async def close(self) -> None:
        """Finish the work that is queued, close the database, and end the store's thread."""
        self._is_closing = True
        closed = self.submit(self.database.close)
        self._jobs.put(None)
        await closed

    def close_without_a_loop(self) -> None:
        """Do as `close` does, for a finalizer: this needs no event loop, and raises nothing."""

        def close_quietly() -> None:
            with suppress(Exception):
                self.database.close()

        self._is_closing = True
        self._jobs.put(close_quietly)
        self._jobs.put(None)
        # The garbage collector may call this on the store's own thread, which cannot wait for itself.
        if threading.current_thread() is not self._thread:
            self._thread.join(_CLOSE_TIMEOUT)

    # On the store's thread

    def _run_jobs(self) -> None:
        """Take jobs in order, until None comes. Appends that follow one another are written together."""
        appends: list[_Append] = []
        while True:
            # If the store is broken, the next job will report it.
            with suppress(Exception):
                self.database.keep_alive()
            self._poll_inbox()
            try:
                job = self._jobs.get(timeout=INBOX_POLL_INTERVAL)
            except Empty:
                continue

            if isinstance(job, _Append):
                appends.append(job)
                if self._jobs.empty():
                    self._write(appends)
                    appends = []
                continue

            # Any other job must see the commits that were queued before it.
            if appends:
                self._write(appends)
                appends = []
            if job is None:
                return
            job()

    def _write(self, appends: list[_Append]) -> None:
        """Write commits in one transaction, and tell each sender how its own went."""
        commits = [(append.lease, append.commit) for append in appends]
        try:
            errors = self.database.attempt(partial(self.runs.append, commits))
        except Exception as error:
            errors = [self.as_store_error(error) for _ in appends]
        for append, outcome in zip(appends, errors, strict=True):
            _call_on_loop(append.loop, append.done, outcome)

    def _index_runs(self) -> None:
        """Add one part to the index of runs, and leave any others until the waiting jobs have had a turn."""
        # A search reads whatever the index lacks, so a failure here loses nothing.
        with suppress(Exception):
            with self.database.transaction():
                has_more = RunSearch(self.database).add_some()
            if has_more and not self._is_closing:
                self._jobs.put(self._index_runs)

    def _poll_inbox(self) -> None:
        """Pass new messages to their listeners, if a poll is due. One query serves every run that we hold."""
        if not self._listeners or time.monotonic() < self._next_poll:
            return
        # If the store is broken, the next append will report it.
        with suppress(Exception):
            for run_id, message in self.database.inbox.poll(list(self._listeners)):
                listener = self._listeners.get(run_id)
                if listener is not None:
                    _call_on_loop(listener.loop, listener.on_message, message)
        self._next_poll = time.monotonic() + INBOX_POLL_INTERVAL / 2

    def as_store_error(self, error: Exception) -> StoreError:
        """Return an error from the database's driver as one that a user can act on."""
        if isinstance(error, StoreError):
            return error
        return StoreError(f"Cannot use the store {self.name}: {self.database.explain(error)}")


def _call_on_loop(loop: asyncio.AbstractEventLoop, callback: Callable[..., Any], *args: Any) -> None:
    # A loop that has closed raises RuntimeError, and then nobody is waiting for the call.
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback, *args)


def _set_result(future: asyncio.Future[T], result: T) -> None:
    if not future.done():
        future.set_result(result)


def _set_exception(future: asyncio.Future[Any], error: Exception) -> None:
    if not future.done():
        future.set_exception(error)
