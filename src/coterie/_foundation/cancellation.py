"""Letting work tidy up, however often the task that waits for it is cancelled.

asyncio cancels a task once, but anyio, which Starlette uses, does so again on every turn of the loop. Each
`await` in a `finally` block would then be cut short. A second Ctrl-C still stops such work at once, since
`asyncio.run` then cancels every task directly.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


async def uninterrupted(work: Awaitable[T]) -> T:
    """Return the result of some work. If the caller is cancelled, raise that only once the work has ended."""
    future = asyncio.ensure_future(work)
    try:
        await asyncio.wait([future])
    except asyncio.CancelledError:
        await _outlast_cancellations(future)
        raise
    return future.result()


async def cancelling_once(task: asyncio.Task[T]) -> T:
    """Return a task's result. If the caller is cancelled, cancel the task once, and wait for it to end."""
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError as cancellation:
        task.cancel(*cancellation.args[:1])
        await _outlast_cancellations(task)
        raise
    return task.result()


async def _outlast_cancellations(future: asyncio.Future[T]) -> None:
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError:
            continue
    if not future.cancelled():
        future.exception()  # The cancellation is raised in its place, so asyncio need not log it.
