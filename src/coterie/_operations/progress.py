"""How a long operation says how far it is, and learns on another thread that its caller has gone."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from coterie._foundation.cancellation import uninterrupted

T = TypeVar("T")

# It is given what is being done, how much of that is done, and how much there is if that is known. Any
# thread may call it.
OnProgress = Callable[[str, int, int | None], None]


def ignore_progress(stage: str, done: int, total: int | None) -> None:
    """Take no notice of progress."""


class _CallerHasGone(Exception):
    """Ends the work of a thread whose caller was cancelled."""


async def stoppable(start: Callable[[OnProgress], Awaitable[T]], on_progress: OnProgress) -> T:
    """Return the result of work on another thread. If cancelled, stop the work when it next reports."""
    is_cancelled = threading.Event()

    def report(stage: str, done: int, total: int | None) -> None:
        if is_cancelled.is_set():
            raise _CallerHasGone
        on_progress(stage, done, total)

    work = asyncio.ensure_future(start(report))
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        is_cancelled.set()
        with suppress(Exception):
            await uninterrupted(work)
        raise
