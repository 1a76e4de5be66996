"""Stopping a batch without losing the calls that it has already sent."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from coterie._foundation.blocking import DRAIN_TIMEOUT
from coterie._runtime import Drain, StopReason

# The work under way has this many seconds to end. The rest of a command's time is for writing its results.
GRACE_SECONDS = DRAIN_TIMEOUT - 5
# A cap on time must hold, so the grace comes before the deadline. It takes at most this share of the cap.
_MAX_GRACE_SHARE = 0.2


class Stopper:
    """Stops a batch in two stages. First nothing new starts, and later whatever still runs is cut off.

    Args:
        max_seconds: The batch's cap on time, counted from now.

    Attributes:
        drain: Set at the first stage. The batch's runs share it.
        is_interrupted: Whether the batch was asked to stop.
        is_out_of_time: Whether the cap on time has begun to stop it.
    """

    def __init__(self, max_seconds: float | None) -> None:
        self.drain = Drain(StopReason.CANCELLED)
        self.is_interrupted = False
        self.is_out_of_time = False
        self._loop = asyncio.get_running_loop()
        self._deadline: float | None = None
        self._timeouts: set[asyncio.Timeout] = set()
        self._timer: asyncio.TimerHandle | None = None
        if max_seconds is not None:
            self._deadline = self._loop.time() + max_seconds
            grace = min(GRACE_SECONDS, max_seconds * _MAX_GRACE_SHARE)
            self._timer = self._loop.call_at(self._deadline - grace, self._run_out_of_time)

    def interrupt(self, grace: float) -> None:
        """Start nothing new, and cut off whatever still runs after `grace` seconds."""
        self.is_interrupted = True
        self.drain.set()
        deadline = self._loop.time() + grace
        if self._deadline is not None and self._deadline <= deadline:
            return
        self._deadline = deadline
        for timeout in self._timeouts:
            if not timeout.expired():
                timeout.reschedule(deadline)

    @asynccontextmanager
    async def cutoff(self) -> AsyncIterator[None]:
        """Leave the block at the second stage, without an error."""
        timeout = asyncio.timeout_at(self._deadline)
        try:
            async with timeout:
                self._timeouts.add(timeout)
                yield
        except TimeoutError:
            if not timeout.expired():
                raise
        finally:
            self._timeouts.discard(timeout)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _run_out_of_time(self) -> None:
        self.is_out_of_time = True
        self.drain.set()
