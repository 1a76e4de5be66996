"""Saying who waits for what when a run can go no further."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from coterie._foundation.errors import TeamError
from coterie._foundation.package import PACKAGE_FOLDER

_ASYNCIO = Path(asyncio.__file__).parent
_SHOWN = 10


def deadlock(tasks: Iterable[tuple[str, asyncio.Task[Any]]]) -> TeamError:
    waits = [f"{path} waits {_waiting_at(task)}" for path, task in tasks]
    waits.sort(key=lambda wait: " waits for another task" in wait)
    more = f"; and {len(waits) - _SHOWN} more" if len(waits) > _SHOWN else ""
    return TeamError(
        f"Deadlock: every task is waiting and nothing is under way. {'; '.join(waits[:_SHOWN])}{more}."
    )


def _waiting_at(task: asyncio.Task[Any]) -> str:
    what, where = "for another task or a future", ""
    link: Any = task.get_coro()
    while link is not None:
        if frame := getattr(link, "cr_frame", None):
            file = Path(frame.f_code.co_filename)
            if file.is_relative_to(_ASYNCIO):
                what = f"in {frame.f_code.co_qualname}()"
                break
            if not file.is_relative_to(PACKAGE_FOLDER):
                where = f" at {file.name}:{frame.f_lineno}"
        link = getattr(link, "cr_await", None)
    known = getattr(getattr(task, "_fut_waiter", None), "waits_for", "")
    return (f"for {known}" if known else what) + where
