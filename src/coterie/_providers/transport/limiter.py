"""One limiter for each endpoint, shared by every run, thread and event loop of the process."""

from __future__ import annotations

import asyncio
import math
import os
import threading
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

_PROBING, _FORGIVEN = 10.0, 60.0  # seconds after a 429: growing with care; then as if there had been none
# Unless a model says otherwise. With many more, connections time out while the loop serves the others.
CONCURRENCY = 1000


class Limiter:
    """A 429 lowers the limit to what the server is still serving. Successes raise it again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._active = 0
        self._limit = math.inf
        self._caps: Counter[tuple[int, float]] = Counter()  # of the models in use: concurrency, spacing
        self._most, self._spacing = CONCURRENCY, 0.0
        self._next_start, self._throttled_at = 0.0, -math.inf
        # Vendors set their rates by model, so one that is turned away does not hold up its fallback.
        self._closed_until: dict[str, float] = {}
        self._served_at: dict[str, float] = {}

    @contextmanager
    def capped(self, concurrency: int | None, requests_per_minute: float | None) -> Iterator[None]:
        """Meanwhile, the lowest caps of any model hold for the whole endpoint."""
        caps = concurrency or 0, 60 / requests_per_minute if requests_per_minute else 0.0
        self._count(caps, 1)
        try:
            yield
        finally:
            self._count(caps, -1)

    def _count(self, caps: tuple[int, float], change: int) -> None:
        with self._lock:
            self._caps += Counter({caps: change})
            self._most = min((most for most, _ in self._caps if most), default=CONCURRENCY)
            self._spacing = max((spacing for _, spacing in self._caps), default=0.0)

    @asynccontextmanager
    async def turn(self, model: str = "") -> AsyncIterator[None]:
        while (wait := self._closed_until.get(model, 0) - time.monotonic()) > 0:  # without taking up a place
            await asyncio.sleep(wait)
        await self._enter()
        try:
            while (wait := self._take_start(model)) > 0:
                await asyncio.sleep(wait)
            yield
        finally:
            self._leave()

    def succeeded(self, model: str = "") -> None:
        with self._lock:
            self._served_at[model] = time.monotonic()
            self._limit += 1 if time.monotonic() > self._throttled_at + _PROBING else 1 / 8

    def is_serving(self, model: str) -> bool:
        """Whether this model has lately answered anyone."""
        return time.monotonic() < self._served_at.get(model, -math.inf) + _PROBING

    def throttled(self, wait: float | None, model: str = "") -> None:
        """Called from within a turn."""
        with self._lock:
            self._throttled_at = time.monotonic()
            self._limit = max(min(self._limit, self._active - 1), 1)
            self._closed_until[model] = max(
                self._closed_until.get(model, 0), self._throttled_at + (wait or 0)
            )

    async def _enter(self) -> None:
        with self._lock:
            if not self._waiting and self._has_room():
                self._active += 1
                return
            turn = asyncio.get_running_loop().create_future()
            self._waiting.append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # admitted in the same moment
                self._leave()
            raise

    def _leave(self) -> None:
        with self._lock:
            self._active -= 1
            while self._waiting and self._has_room():
                turn = self._waiting.popleft()
                if not turn.cancelled():
                    with suppress(RuntimeError):  # its loop has closed
                        turn.get_loop().call_soon_threadsafe(self._admit, turn)
                        self._active += 1

    def _admit(self, turn: asyncio.Future[None]) -> None:
        self._leave() if turn.cancelled() else turn.set_result(None)

    def _has_room(self) -> bool:
        if time.monotonic() > self._throttled_at + _FORGIVEN:
            self._limit = math.inf
        return self._active + 1 <= min(self._limit, self._most)

    def _take_start(self, model: str = "") -> float:
        """How long to wait before asking again, or zero to go ahead."""
        with self._lock:
            now = time.monotonic()
            wait = max(self._closed_until.get(model, 0), self._next_start) - now
            if wait <= 0:
                self._next_start = now + self._spacing
            return wait


_limiters: dict[tuple[int, str], Limiter] = {}


def limiter_for(url: str) -> Limiter:
    key = os.getpid(), url  # a fork has none of its parent's requests in flight
    return _limiters.get(key) or _limiters.setdefault(key, Limiter())
