"""Limit the requests to a server. Every run, thread and event loop of a process shares one limiter for it."""

from __future__ import annotations

import asyncio
import math
import os
import threading
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import NamedTuple

from coterie._types.outage import Outage

# The most requests at once to one server, unless a model sets `concurrency`. With many more, connections
# time out while the event loop serves the others.
DEFAULT_CONCURRENCY = 1000

# For this many seconds after a 429, a success raises the limit by only a fraction of a request.
_CAUTIOUS_SECONDS = 10.0
_CAUTIOUS_GROWTH = 1 / 8
# This many seconds after a 429, the limit is lifted as if there had been none.
_RECOVERY_SECONDS = 60.0
# A model that has answered within this many seconds counts as serving.
_SERVING_SECONDS = 10.0


class _Caps(NamedTuple):
    """The limits that one model sets on its server."""

    concurrency: int | None
    seconds_between_starts: float


class RateLimiter:
    """Decides when each request to one server may start.

    Two limits bound the requests in flight. One is the user's, set with `capped`. The other is learned:
    a 429 lowers it to the number that the server is still serving, and successes raise it again.

    Requests come from several event loops, so a thread lock guards the state, and each waiting request is
    woken on its own loop.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiters: deque[asyncio.Future[None]] = deque()
        self._in_flight = 0

        # How many of the models in use have each set of caps, and the strictest caps among them.
        self._caps: Counter[_Caps] = Counter()
        self._max_concurrency = DEFAULT_CONCURRENCY
        self._seconds_between_starts = 0.0
        self._next_start_at = 0.0

        self._learned_limit = math.inf
        self._throttled_at = -math.inf

        # Vendors set their rates by model, so a model that is turned away does not hold up its fallback.
        self._blocked_until: dict[str, float] = {}
        self._last_success_at: dict[str, float] = {}
        self.outages: dict[str, Outage] = {}
        """Whether each of the server's models is down, which all of a process's runs learn together."""

    @contextmanager
    def capped(self, concurrency: int | None, requests_per_minute: float | None) -> Iterator[None]:
        """Apply a model's caps inside the block. The lowest caps of any model hold for the whole server."""
        seconds_between_starts = 60 / requests_per_minute if requests_per_minute else 0.0
        caps = _Caps(concurrency, seconds_between_starts)
        with self._lock:
            self._caps[caps] += 1
            self._apply_strictest_caps()
        try:
            yield
        finally:
            with self._lock:
                self._caps[caps] -= 1
                if not self._caps[caps]:
                    del self._caps[caps]
                self._apply_strictest_caps()

    @asynccontextmanager
    async def slot(self, model: str = "") -> AsyncIterator[None]:
        """Wait until a request to this model may start, and count it as in flight inside the block."""
        # A blocked model waits before it takes a slot, which another model could be using.
        while (wait := self._blocked_until.get(model, 0) - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        await self._acquire_slot()
        try:
            while (wait := self._try_to_start(model)) > 0:
                await asyncio.sleep(wait)
            yield
        finally:
            self._release_slot()

    def record_success(self, model: str = "") -> None:
        """Note that the model answered, and raise the learned limit."""
        with self._lock:
            now = time.monotonic()
            self._last_success_at[model] = now
            if now > self._throttled_at + _CAUTIOUS_SECONDS:
                self._learned_limit += 1
            else:
                self._learned_limit += _CAUTIOUS_GROWTH

    def record_throttling(self, retry_after: float | None, model: str = "") -> None:
        """Note a 429: lower the learned limit, and block the model for `retry_after` seconds.

        Call this inside the turn of the request that was refused.
        """
        with self._lock:
            self._throttled_at = time.monotonic()
            still_served = self._in_flight - 1
            self._learned_limit = max(min(self._learned_limit, still_served), 1)
            reopens_at = self._throttled_at + (retry_after or 0)
            self._blocked_until[model] = max(self._blocked_until.get(model, 0), reopens_at)

    def is_serving(self, model: str) -> bool:
        """Return whether this model has lately answered any of our requests."""
        return time.monotonic() < self._last_success_at.get(model, -math.inf) + _SERVING_SECONDS

    def _apply_strictest_caps(self) -> None:
        concurrencies = [caps.concurrency for caps in self._caps if caps.concurrency]
        self._max_concurrency = min(concurrencies, default=DEFAULT_CONCURRENCY)
        self._seconds_between_starts = max((caps.seconds_between_starts for caps in self._caps), default=0.0)

    def _has_free_slot(self) -> bool:
        if time.monotonic() > self._throttled_at + _RECOVERY_SECONDS:
            self._learned_limit = math.inf
        # The learned limit may have a fraction, which is not room for a request.
        return self._in_flight + 1 <= min(self._learned_limit, self._max_concurrency)

    async def _acquire_slot(self) -> None:
        with self._lock:
            if not self._waiters and self._has_free_slot():
                self._in_flight += 1
                return
            waiter = asyncio.get_running_loop().create_future()
            self._waiters.append(waiter)
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():
                # The request was given its slot in the same moment as it was cancelled.
                self._release_slot()
            raise

    def _release_slot(self) -> None:
        """Give up a slot, and hand every free one to the requests that have waited longest."""
        with self._lock:
            self._in_flight -= 1
            while self._waiters and self._has_free_slot():
                waiter = self._waiters.popleft()
                if waiter.cancelled():
                    continue
                with suppress(RuntimeError):  # The waiter's loop has closed.
                    waiter.get_loop().call_soon_threadsafe(self._wake, waiter)
                    self._in_flight += 1

    def _wake(self, waiter: asyncio.Future[None]) -> None:
        """Tell a waiter, on its own loop, that it has a slot. If it was cancelled since, pass the slot on."""
        if waiter.cancelled():
            self._release_slot()
        else:
            waiter.set_result(None)

    def _try_to_start(self, model: str = "") -> float:
        """Claim the next start, or return the seconds to wait for it. Zero or less means that it is ours."""
        with self._lock:
            now = time.monotonic()
            wait = max(self._blocked_until.get(model, 0), self._next_start_at) - now
            if wait <= 0:
                self._next_start_at = now + self._seconds_between_starts
            return wait


_limiters: dict[tuple[int, str], RateLimiter] = {}


def limiter_for(url: str) -> RateLimiter:
    """Return this process's limiter for a server."""
    # The key holds the process id, because a fork has none of its parent's requests in flight.
    key = (os.getpid(), url)
    if key in _limiters:
        return _limiters[key]
    # If two threads get here at once, `setdefault` gives both the same limiter.
    return _limiters.setdefault(key, RateLimiter())
