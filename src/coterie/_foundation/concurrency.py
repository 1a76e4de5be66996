"""Running several things at once, so that the first error cancels the rest and is raised as itself."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


def is_being_stopped(task: asyncio.Task[Any] | None) -> bool:
    """Return whether the exception at hand in a task's coroutine is meant to end it, and is no failure.

    The task may have been cancelled. Or it is not running at all, and the garbage collector is closing it.
    """
    loop = asyncio._get_running_loop()
    if task is None or loop is None or asyncio.current_task(loop) is not task:
        return True
    return task.cancelling() > 0


async def for_each_limited(jobs: Iterable[T], work: Callable[[T], Awaitable[None]], concurrency: int) -> None:
    """Await `work(job)` for each job, starting them in order and running at most `concurrency` at once."""
    unstarted = iter(jobs)

    async def worker() -> None:
        for job in unstarted:
            await work(job)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(concurrency):
                group.create_task(worker())
    except ExceptionGroup as failures:
        first_failure = failures.exceptions[0]
    else:
        return
    # The error is raised outside the `except` block, so that it keeps its own cause and context.
    raise first_failure


async def gather_fail_fast(calls: Sequence[Coroutine[Any, Any, T]], limit: int | None = None) -> list[T]:
    """Await the calls, at most `limit` at once, and return their results in order."""
    results: list[Any] = [None] * len(calls)
    unstarted = enumerate(calls)

    async def store_result(job: tuple[int, Awaitable[T]]) -> None:
        index, call = job
        results[index] = await call

    concurrency = min(limit, len(calls)) if limit else len(calls)
    try:
        await for_each_limited(unstarted, store_result, concurrency)
    finally:
        # Python warns of a coroutine that is dropped without being awaited or closed.
        for _, call in unstarted:
            call.close()
    return results
