"""Letting one request fill a vendor's cache before others with the same long beginning are sent.

A cache has its entry only once the first reply begins. Requests sent together would each pay to write it.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager, suppress
from weakref import WeakValueDictionary

# No vendor caches fewer than 512 tokens, and most take 1,024. This is about as many characters.
MIN_CACHED_LENGTH = 4096
# The others wait at most this many seconds. A model that reasons in silence has read its prompt by then.
MAX_WAIT = 10.0
# The shortest that a vendor keeps an entry, in seconds, with some to spare.
_LIFETIME = 240.0
_MAX_REMEMBERED = 1000


class WarmUp:
    """Knows which beginnings of prompts one model has lately been sent. Use it on one event loop."""

    def __init__(self) -> None:
        self._warm_until: dict[Hashable, float] = {}
        self._first_requests: dict[Hashable, asyncio.Event] = {}

    @asynccontextmanager
    async def turn(self, beginning: Hashable) -> AsyncIterator[None]:
        """Wait until the first request with this beginning is being answered, unless this is that one."""
        if time.monotonic() < self._warm_until.get(beginning, 0.0):
            yield
            return
        first = self._first_requests.get(beginning)
        if first:
            with suppress(TimeoutError):
                await asyncio.wait_for(first.wait(), MAX_WAIT)
            yield
            return
        ours = asyncio.Event()
        self._first_requests[beginning] = ours
        try:
            yield
        finally:
            del self._first_requests[beginning]
            ours.set()

    def note_reply(self, beginning: Hashable) -> None:
        """Take note that a reply has begun."""
        if len(self._warm_until) >= _MAX_REMEMBERED:
            self._warm_until.clear()
        self._warm_until[beginning] = time.monotonic() + _LIFETIME
        if beginning in self._first_requests:
            self._first_requests[beginning].set()


_in_use: WeakValueDictionary[Hashable, WarmUp] = WeakValueDictionary()


def warm_up_for(url: str, model: str) -> WarmUp:
    """Return the `WarmUp` that all the runs on this event loop share for a model. It lasts while one does."""
    return _in_use.setdefault((id(asyncio.get_running_loop()), url, model), WarmUp())
