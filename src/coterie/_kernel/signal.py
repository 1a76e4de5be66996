"""Waiting for something that other team code will do."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TypeVar

from coterie._foundation.errors import ConfigError
from coterie._kernel.loop import Kernel
from coterie._kernel.ordered import Future

T = TypeVar("T")


class Signal:
    """Wakes all who wait, in the order in which they began to."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._waiters: dict[Future, None] = {}

    def wake(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def until(
        self, ready: Callable[[], object], what: str, timeout: float | None = None, *, yields: bool = False
    ) -> None:
        """A waiter that `yields` takes a deadlock's error for itself, so that the run can go on."""
        if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
            raise ConfigError(f"A timeout is a number of seconds, not {timeout!r:.40}.")
        if ready():
            return
        try:
            async with asyncio.timeout(timeout) as limit:
                while not ready():
                    waiter = self._kernel.create_future()
                    waiter.waits_for = what
                    self._waiters[waiter] = None
                    if yields:
                        self._kernel.yielding[waiter] = None
                    try:
                        await waiter
                    finally:
                        del self._waiters[waiter]
                        self._kernel.yielding.pop(waiter, None)
        except TimeoutError:
            if not limit.expired():
                raise
            raise TimeoutError(f"Waited {timeout:g} s for {what}.") from None

    async def follow(self, log: Sequence[T], position: int, what: str) -> AsyncIterator[T]:
        """Each item of a growing list from `position` on. A slow reader misses none."""
        while True:
            await self.until(lambda: position < len(log), what)  # noqa: B023
            yield log[position]
            position += 1
