"""Telling an application's `on_event` functions of stored events, so that none of them can affect a run.

A run only adds its events to a backlog. Each observer works through its own, and gets copies.
"""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import logging
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from coterie._foundation.callbacks import can_take, is_async, name_of_callback
from coterie._foundation.errors import ConfigError
from coterie._foundation.terminal import escape_for_terminal
from coterie._runtime.summary import summarise
from coterie._store import RunSummary
from coterie._types.events import Event, Failure
from coterie._types.record import RunRecord

OnEvent = Callable[[Event], object] | Callable[[Event, RunSummary], object]

# An observer that is this many events behind misses the next ones, until it has room again.
MAX_BACKLOG = 10_000
# An observer that spends this many seconds on one event is taken to be stuck, and its backlog is dropped.
STUCK_AFTER = 60.0
# On closing, observers have this many seconds for their backlogs.
CLOSE_TIMEOUT = 5.0
# An async observer that never waits lets other tasks go on after this many events.
_EVENTS_IN_A_TURN = 50
# A thread waits this many seconds for more events before it ends, since starting one costs the loop time.
_THREAD_LINGER = 0.01
# This many of an observer's errors are logged. After that, only each thousandth is.
_LOGGED_ERRORS = 10

_log = logging.getLogger("coterie")


def check_observer(on_event: Any) -> None:
    """Raise `ConfigError` unless this is None, or can be called with an event or also with a summary."""
    if on_event is not None and not (can_take(on_event, 1) or can_take(on_event, 2)):
        raise ConfigError(
            "on_event is a function that takes an event, or an event and its run's summary, which "
            f"{name_of_callback(on_event)} is not."
        )


def _wants_summary(function: Callable[..., object]) -> bool:
    """An optional second parameter must ask for it, since that of `pprint` or `Queue.put` has another use."""
    if not can_take(function, 1):
        return True
    if not can_take(function, 2):
        return False
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # Some built-in functions have no signature.
        return False
    if len(parameters) < 2 or parameters[1].default is not None:
        return False
    return parameters[1].name in ("run", "summary") or "RunSummary" in str(parameters[1].annotation)


class Observers:
    """The observers of one `Runner` or batch. A function has one backlog, however many calls name it."""

    def __init__(self, of_every_run: OnEvent | None) -> None:
        # An observer may serve many callers, so it sees the context variables of none of them.
        self._context = contextvars.copy_context()
        # An observer is forgotten once no call names it and its backlog is done.
        self._observers: WeakValueDictionary[Hashable, _Observer] = WeakValueDictionary()
        self._of_every_run = [] if of_every_run is None else [self._observer_for(of_every_run)]

    def feed(self, of_this_call: OnEvent | None = None) -> Feed:
        """Return what tells the observers of the events of one call."""
        observers = list(self._of_every_run)
        if of_this_call is not None:
            observers.append(self._observer_for(of_this_call))
        return Feed(list(dict.fromkeys(observers)))

    async def aclose(self) -> None:
        """Wait until the backlogs are done, and drop what is left of them after `CLOSE_TIMEOUT`."""
        observers = list(self._observers.values())
        deliveries = [observer.delivery for observer in observers if observer.delivery]
        try:
            if deliveries:
                await asyncio.wait(deliveries, timeout=CLOSE_TIMEOUT)
        finally:
            for observer in observers:
                observer.close()

    def _observer_for(self, function: OnEvent) -> _Observer:
        # A method is a new object each time that it is looked up, but those objects are equal.
        key = function if inspect.isroutine(function) else id(function)
        observer = self._observers.get(key)
        if observer is None:
            observer = _Observer(function, self._context)
            self._observers[key] = observer
        return observer


@dataclass
class _Progress:
    """How many of a run's events an observer has been sent. Calls that follow the same run share this."""

    sent: int


class Feed:
    """The `on_stored` of one call, which passes its run's new events on to the call's observers.

    Attributes:
        run_id: The id of the run, once any of its events is stored.
    """

    def __init__(self, observers: list[_Observer]) -> None:
        self.run_id: str | None = None
        self._observers = observers
        self._progress: dict[_Observer, _Progress] = {}

    def __call__(self, record: RunRecord, first_new: int, stored: int) -> None:
        self.run_id = record.id
        if not self._observers:
            return
        summary = summarise(record)
        context = contextvars.copy_context()
        for observer in self._observers:
            if observer not in self._progress:
                # An id can be used again once its run is deleted, so the time of the start is in the key.
                key = (record.id, record.started.at)
                self._progress[observer] = observer.progress.setdefault(key, _Progress(first_new))
            progress = self._progress[observer]
            for event in record.events[progress.sent : stored]:
                observer.add(_Notice(event, summary, context))
            progress.sent = max(progress.sent, stored)


class _Notice(NamedTuple):
    """An event that waits in a backlog."""

    event: Event
    run: RunSummary
    context: contextvars.Context
    """That of the run, which knows the run's secrets."""


class _Observer:
    """One function and its backlog. An async function is called on this loop, and any other in a thread."""

    def __init__(self, function: Callable[..., object], context: contextvars.Context) -> None:
        self.progress: WeakValueDictionary[tuple[str, float], _Progress] = WeakValueDictionary()
        self.delivery: asyncio.Task[None] | None = None
        """The task that works through the backlog, while there is one."""
        self._function = function
        self._name = name_of_callback(function)
        self._takes_run = _wants_summary(function)
        self._is_async = is_async(function)
        self._loop = asyncio.get_running_loop()
        self._context = context
        self._backlog: deque[_Notice] = deque()
        self._watchdog: asyncio.TimerHandle | None = None
        self._is_closed = False
        self._taken = 0
        self._missed = 0
        self._errors = 0

    # On the event loop.

    def add(self, notice: _Notice) -> None:
        """Have the function told of an event, without waiting for that."""
        if self._is_closed:
            return
        if len(self._backlog) >= MAX_BACKLOG:
            if not self._missed:
                _log.warning(
                    "on_event (%s) is %s events behind, and misses new ones.", self._name, MAX_BACKLOG
                )
            self._missed += 1
            return
        self._backlog.append(notice)
        if self._watchdog is None:
            self._watch()
        if self.delivery is None:
            self.delivery = self._loop.create_task(self._deliver(), context=self._context.copy())

    def close(self) -> None:
        """Tell the function of nothing more. A thread cannot be stopped, so a call in one goes on."""
        self._is_closed = True
        self._drop_backlog()
        self._stop_watching()
        if self.delivery:
            self.delivery.cancel()

    async def _deliver(self) -> None:
        try:
            while self._backlog:
                if self._is_async:
                    await self._deliver_on_loop()
                else:
                    await self._deliver_in_thread()
        finally:
            self.delivery = None
            self._stop_watching()
            self._report_missed()

    async def _deliver_on_loop(self) -> None:
        for _ in range(_EVENTS_IN_A_TURN):
            notice = self._take()
            if notice is None:
                return
            await self._finish(self._call(notice), notice)
        await asyncio.sleep(0)

    async def _finish(self, result: object, notice: _Notice) -> None:
        """Wait for what the function returned, if that is something to wait for."""
        if not isinstance(result, Awaitable):
            return
        try:
            await result
        except asyncio.CancelledError as error:
            task = asyncio.current_task()
            if task and task.cancelling():
                raise
            self._log_error(error, notice)  # The function awaited something that was cancelled.
        except (Exception, SystemExit) as error:
            self._log_error(error, notice)

    async def _deliver_in_thread(self) -> None:
        finished = asyncio.Event()

        def work() -> None:
            try:
                self._work_through_backlog()
            finally:
                with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
                    self._loop.call_soon_threadsafe(finished.set)

        # The thread is a daemon, so that a function which hangs cannot keep the process from ending.
        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=(work,), name="coterie-observer", daemon=True).start()
        await finished.wait()

    def _watch(self) -> None:
        self._watchdog = self._loop.call_later(STUCK_AFTER, self._check_progress, self._taken)

    def _stop_watching(self) -> None:
        if self._watchdog:
            self._watchdog.cancel()
            self._watchdog = None

    def _check_progress(self, taken_before: int) -> None:
        self._watchdog = None
        if self._taken != taken_before:
            self._watch()
        else:
            self._drop_backlog()

    def _drop_backlog(self) -> None:
        self._missed += len(self._backlog)
        self._backlog.clear()
        self._report_missed()

    def _report_missed(self) -> None:
        if self._missed:
            _log.warning(
                "on_event (%s) was too slow, and was not told of %s events. They are in the store.",
                self._name,
                self._missed,
            )
            self._missed = 0

    # On the event loop or in the thread.

    def _work_through_backlog(self) -> None:
        while True:
            if not self._backlog:
                time.sleep(_THREAD_LINGER)
            notice = self._take()
            if notice is None:
                return
            result = self._call(notice)
            if isinstance(result, Awaitable):  # A lambda may only pass the call on to an async function.
                with suppress(Exception):  # The loop has closed, or is closing.
                    asyncio.run_coroutine_threadsafe(self._finish(result, notice), self._loop).result()

    def _take(self) -> _Notice | None:
        try:
            notice = self._backlog.popleft()
        except IndexError:
            return None
        self._taken += 1
        return notice

    def _call(self, notice: _Notice) -> object:
        try:
            event = _copy_of(notice.event)
            if self._takes_run:
                return self._function(event, replace(notice.run, tags=dict(notice.run.tags)))
            return self._function(event)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            self._log_error(error, notice)
            return None

    def _log_error(self, error: BaseException, notice: _Notice) -> None:
        self._errors += 1
        if self._errors > _LOGGED_ERRORS and self._errors % 1000:
            return
        # No traceback is logged, since a handler would print the error's message with any secret in it.
        failure = notice.context.copy().run(Failure.of, error)
        _log.warning(
            "on_event (%s) failed on the %s event of run %s (its error number %s): %s",
            self._name,
            notice.event.type,
            notice.run.id,
            self._errors,
            escape_for_terminal(str(failure)),
        )


def _copy_of(event: Event) -> Event:
    """Return an event as it is stored, in a copy that shares nothing with the run that can be changed."""
    if event.type == "run_ended":
        return deepcopy(replace(event, run=None))
    if event.type == "reply":
        # Messages cannot be changed, and copying a long conversation for each reply would be slow.
        copy = deepcopy(replace(event, request=replace(event.request, messages=())))
        copy.request = replace(copy.request, messages=tuple(event.request.messages))
        return copy
    return deepcopy(event)
