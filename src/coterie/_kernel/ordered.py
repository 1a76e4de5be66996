"""Awaitables that hash by the order of their creation.

`wait`, `as_completed` and `TaskGroup` keep their tasks in sets. Hashed by address, as usual, those would
come out in a different order in each process, and a run would not replay.
"""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable, Coroutine, Generator, Mapping, Sequence
from types import FrameType
from typing import Any, TypeVar

from coterie._foundation.errors import TeamError

T = TypeVar("T")


class KernelFuture(asyncio.Future[Any]):
    """A future of the kernel."""

    number: int
    on_cancel: Callable[[], None] | None = None
    waits_for = ""  # What it stands for, in words, for the report of a deadlock.

    def __hash__(self) -> int:
        return self.number

    def cancel(self, msg: Any = None) -> bool:
        cancelled = super().cancel(msg)
        if cancelled and self.on_cancel:
            self.on_cancel()
        return cancelled


class KernelTask(asyncio.Task[Any]):
    """A task of the kernel."""

    def __init__(self, number: int, coroutine: Any, **options: Any) -> None:
        self.number = number
        super().__init__(coroutine, **options)
        # Every run has a task 1, and they would all collide in asyncio's process-wide set of tasks.
        asyncio.tasks._unregister_task(self)
        self._log_destroy_pending = False

    def __hash__(self) -> int:
        return self.number

    def has_unread_error(self) -> bool:
        """Return whether the task has failed, and nothing has looked at its error."""
        return self._log_traceback


class Call(Coroutine[Any, Any, T]):
    """What `ctx.run` and `ctx.step` return: a coroutine in every way but its hash."""

    __slots__ = ("_number", "cr_await")

    def __init__(self, number: int, coroutine: Coroutine[Any, Any, T]) -> None:
        self._number = number
        self.cr_await = coroutine

    def __hash__(self) -> int:
        return self._number

    def __await__(self) -> Generator[Any, None, T]:
        return self

    __iter__ = __await__

    def __next__(self) -> Any:
        return self.cr_await.send(None)

    def send(self, value: Any) -> Any:
        return self.cr_await.send(value)

    def throw(self, *error: Any) -> Any:
        return self.cr_await.throw(*error)

    def close(self) -> None:
        self.cr_await.close()


def as_completed_siblings(coroutine: Any) -> list[Any] | None:
    """If `asyncio.as_completed` is starting this coroutine, return all those that it was given, in order.

    It puts them in a set before it makes their tasks, and nothing can change the hash of an `async def`
    coroutine. So the order in which they were written is read from its own argument.
    """
    frame: FrameType | None = sys._getframe(2)  # The caller of `Kernel.create_task`.
    while frame and frame.f_globals is vars(asyncio.tasks):
        if frame.f_code.co_qualname in ("as_completed", "_AsCompletedIterator.__init__"):
            given = frame.f_locals.get("fs", frame.f_locals.get("aws"))
            if isinstance(given, Sequence | Mapping):
                return [item for item in dict.fromkeys(given) if asyncio.iscoroutine(item)]
            if isinstance(coroutine, Call):
                return None
            raise TeamError("Give asyncio.as_completed a list: a set or an iterator has no order to replay.")
        frame = frame.f_back
    return None
