"""One limiter for each endpoint, shared by every run, thread and event loop of the process."""

from __future__ import annotations

import asyncio
import math
import os
import threading
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

_PROBING, _FORGIVEN = 10.0, 60.0  # seconds after a 429: growing with care; then as if there had been none


class Limiter:
    """A 429 lowers the limit to what the server is still serving. Successes raise it again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._active = 0
        self._cap = self._limit = math.inf
        self._spacing = 0.0
        self._next_start = self._closed_until = 0.0
        self._throttled_at = self._served_at = -math.inf

    def configure(self, concurrency: int | None, requests_per_minute: float | None) -> None:
        """The caps that were set last hold for all of the endpoint's models."""
        self._cap = concurrency or self._cap
        self._spacing = 60 / requests_per_minute if requests_per_minute else self._spacing

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        await self._enter()
        try:
            while (wait := self._take_start()) > 0:
                await asyncio.sleep(wait)
            yield
        finally:
            self._leave()

    def succeeded(self) -> None:
        with self._lock:
            self._served_at = time.monotonic()
            self._limit += 1 if time.monotonic() > self._throttled_at + _PROBING else 1 / 8

    def is_serving(self) -> bool:
        """Whether the server has lately answered anyone."""
        return time.monotonic() < self._served_at + _PROBING

    def throttled(self, wait: float | None) -> None:
        """Called from within a turn."""
        with self._lock:
            self._throttled_at = time.monotonic()
            self._limit = max(min(self._limit, self._active - 1), 1)
            self._closed_until = max(self._closed_until, self._throttled_at + (wait or 0))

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
        return self._active + 1 <= min(self._cap, self._limit)

    def _take_start(self) -> float:
        """How long to wait before asking again, or zero to go ahead."""
        with self._lock:
            now = time.monotonic()
            wait = max(self._closed_until, self._next_start) - now
            if wait <= 0:
                self._next_start = now + self._spacing
            return wait


_limiters: dict[tuple[int, str], Limiter] = {}


def limiter_for(url: str) -> Limiter:
    key = os.getpid(), url  # a fork has none of its parent's requests in flight
    return _limiters.get(key) or _limiters.setdefault(key, Limiter())
