"""`Signal`: waiting for something that other team code will do."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TypeVar

from coterie._foundation.errors import ConfigError
from coterie._kernel.loop import Kernel
from coterie._kernel.ordered import KernelFuture

T = TypeVar("T")


class Signal:
    """Wakes all the tasks that wait on it, in the order in which they began to wait."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._waiters: dict[KernelFuture, None] = {}

    def wake(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def wait_until(
        self,
        is_ready: Callable[[], object],
        description: str,
        timeout: float | None = None,
        *,
        breaks_deadlock: bool = False,
    ) -> None:
        """Wait until a condition holds. It is checked now, and each time that the signal is woken.

        Args:
            is_ready: The condition.
            description: What is waited for, for the message of a time-out or a deadlock.
            timeout: The most seconds to wait.
            breaks_deadlock: Whether this wait takes a deadlock's error for itself, so the run can go on.
        """
        if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
            raise ConfigError(f"A timeout is a number of seconds, not {timeout!r:.40}.")
        if is_ready():
            return
        try:
            async with asyncio.timeout(timeout) as time_limit:
                while not is_ready():
                    await self._wait_for_wake(description, breaks_deadlock)
        except TimeoutError:
            if not time_limit.expired():
                raise
            raise TimeoutError(f"Waited {timeout:g} s for {description}.") from None

    async def follow(self, log: Sequence[T], position: int, description: str) -> AsyncIterator[T]:
        """Yield each item of a growing list from `position` on. A slow reader misses none."""

        def has_next() -> bool:
            return position < len(log)

        while True:
            await self.wait_until(has_next, description)
            yield log[position]
            position += 1

    async def _wait_for_wake(self, description: str, breaks_deadlock: bool) -> None:
        waiter = self._kernel.create_future()
        waiter.waits_for = description
        self._waiters[waiter] = None
        if breaks_deadlock:
            self._kernel.deadlock_breakers[waiter] = None
        try:
            await waiter
        finally:
            del self._waiters[waiter]
            self._kernel.deadlock_breakers.pop(waiter, None)
