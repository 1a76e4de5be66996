"""`Servers`: what is known of how models' servers bill, which every run on a store shares."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict

from coterie._budget.estimate import NO_OVERRUN, Overrun
from coterie._store import Store
from coterie._store.servers import add_excess, read_excess

# Quick calls in a row ask the store about their server only once in this many seconds.
_FRESH_SECONDS = 1.0


class Servers:
    """The servers that a store has seen, by the names that `BoundProvider.server_name` gives them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._overruns: dict[str, Overrun] = {}
        self._fresh_until: dict[str, float] = {}
        self._first_calls: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def overrun(self, name: str) -> Overrun:
        """Return how far a server has billed past a reservation, as far as this process has heard."""
        return self._overruns.get(name, NO_OVERRUN)

    def is_fresh(self, name: str) -> bool:
        """Return whether a server is known, and the store was asked about it a moment ago."""
        return name in self._overruns and time.monotonic() < self._fresh_until.get(name, 0.0)

    async def refresh(self, name: str) -> None:
        """Read what any process has learned of a server."""
        self._fresh_until[name] = time.monotonic() + _FRESH_SECONDS
        before = self._overruns.get(name)
        excess = await self._store.submit(read_excess, self._store.database, name)
        if self._overruns.get(name) != before:
            await self.refresh(name)  # A call has ended meanwhile, and what it showed must not be lost.
        elif excess is None:
            self._overruns.pop(name, None)
        else:
            self._overruns[name] = Overrun(*excess)

    def learn(self, name: str, overrun: Overrun) -> None:
        """Take note that a server has answered a call, and of how far it billed past the reservation."""
        worst = self.overrun(name).worse(overrun)
        if self._overruns.get(name) != worst:
            self._overruns[name] = worst
            # Nothing waits for this write, which the store does before it commits the call's outcome.
            self._store.submit(add_excess, self._store.database, name, overrun).cancel()

    async def wait_unless_first(self, name: str) -> bool:
        """Return False once a server is known, or True if the caller is to make the call that goes alone.

        After True, the caller must call `end_first_call`.
        """
        if name in self._overruns:
            return False
        await self._first_calls[name].acquire()
        if name not in self._overruns:
            return True
        self.end_first_call(name)
        return False

    def end_first_call(self, name: str) -> None:
        self._first_calls[name].release()
