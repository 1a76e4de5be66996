"""Saying who waits for what, when a run can go no further."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from coterie._foundation.errors import TeamError
from coterie._foundation.package import PACKAGE_FOLDER

_ASYNCIO_FOLDER = Path(asyncio.__file__).parent
_MAX_SHOWN = 10


class _Wait(NamedTuple):
    path: str
    what: str | None  # None if all that is known is that it awaits some task or future.
    where: str

    def __str__(self) -> str:
        return f"{self.path} waits {self.what or 'for another task or a future'}{self.where}"


def deadlock_error(tasks: Iterable[tuple[str, asyncio.Task[Any]]]) -> TeamError:
    """Return the error for these blocked tasks, each of which is given with its path."""
    waits = [_wait_of(path, task) for path, task in tasks]
    waits.sort(key=lambda wait: wait.what is None)  # The most telling come first.
    described = "; ".join(str(wait) for wait in waits[:_MAX_SHOWN])
    if len(waits) > _MAX_SHOWN:
        described += f"; and {len(waits) - _MAX_SHOWN} more"
    return TeamError(f"Deadlock: every task is waiting and nothing is under way. {described}.")


def _wait_of(path: str, task: asyncio.Task[Any]) -> _Wait:
    what = None
    where = ""
    for frame in _awaiting_frames(task):
        file = Path(frame.f_code.co_filename)
        if file.is_relative_to(_ASYNCIO_FOLDER):
            what = f"in {frame.f_code.co_qualname}()"
            break
        if not file.is_relative_to(PACKAGE_FOLDER):  # It is the user's own code.
            where = f" at {file.name}:{frame.f_lineno}"
    awaited_future = getattr(task, "_fut_waiter", None)
    description = getattr(awaited_future, "waits_for", "")
    if description:
        what = f"for {description}"
    return _Wait(path, what, where)


def _awaiting_frames(task: asyncio.Task[Any]) -> Iterator[FrameType]:
    """Yield the frames of a task's chain of awaits, from the outermost inwards."""
    coroutine: Any = task.get_coro()
    while coroutine is not None:
        frame = getattr(coroutine, "cr_frame", None)
        if frame:
            yield frame
        coroutine = getattr(coroutine, "cr_await", None)
