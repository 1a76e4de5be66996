"""Ending the work that a run has left on an event loop, while the loop and its connections stay usable."""

from __future__ import annotations

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from weakref import WeakSet

# The tasks of these packages only keep a pool of connections filled, and the pool is of no use without them.
# Nothing tells such a task from a tool's own in general, so any other is taken for a tool's.
_UPKEEP_PACKAGES = ("psycopg_pool",)
# A task may start another as it ends. This many generations of them are cancelled.
_MAX_GENERATIONS = 10


class Leftovers:
    """Watches a loop for the tasks, timers and threads that could act after their run has ended."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._upkeep: WeakSet[asyncio.Task[Any]] = WeakSet()
        self._timers: WeakSet[asyncio.TimerHandle] = WeakSet()
        self._use_new_threads()
        loop.set_task_factory(self._create_task)
        # A loop has no public list of its timers. Each of them is made by `call_at`.
        self._call_at = loop.call_at
        loop.call_at = self._set_timer  # type: ignore[method-assign, assignment]

    async def end(self) -> bool:
        """Cancel tasks and timers, wait for the tasks and for threads, and return whether all have ended."""
        await self._cancel_tasks()
        await self._wait_for_threads()
        for timer in list(self._timers):
            timer.cancel()
        return not self._stray_tasks()

    async def _cancel_tasks(self) -> None:
        for _ in range(_MAX_GENERATIONS):
            tasks = self._stray_tasks()
            if not tasks:
                return
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _wait_for_threads(self) -> None:
        """The loop goes on meanwhile, since a thread may be waiting for it."""
        threads = self._threads
        self._use_new_threads()
        with ThreadPoolExecutor(1) as waiter:
            await self._loop.run_in_executor(waiter, threads.shutdown)

    def _use_new_threads(self) -> None:
        self._threads = ThreadPoolExecutor(thread_name_prefix="asyncio")
        self._loop.set_default_executor(self._threads)

    def _stray_tasks(self) -> set[asyncio.Task[Any]]:
        return asyncio.all_tasks() - {asyncio.current_task(), *self._upkeep}

    def _create_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        task = asyncio.Task(coroutine, loop=loop, **options)
        if self._is_in_upkeep() or _package_of(coroutine) in _UPKEEP_PACKAGES:
            self._upkeep.add(task)
        return task

    def _set_timer(self, *args: Any, **options: Any) -> asyncio.TimerHandle:
        timer = self._call_at(*args, **options)
        if not self._is_in_upkeep():
            self._timers.add(timer)
        return timer

    def _is_in_upkeep(self) -> bool:
        return self._loop.is_running() and asyncio.current_task(self._loop) in self._upkeep


def _package_of(coroutine: Any) -> str:
    frame = getattr(coroutine, "cr_frame", None)
    module: str = frame.f_globals.get("__name__", "") if frame else ""
    return module.partition(".")[0]
