"""Several things at once, where the first error cancels the rest and is raised as itself."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


async def for_each_limited(jobs: Iterable[T], work: Callable[[T], Awaitable[None]], concurrency: int) -> None:
    """In order, and at most so many at once."""
    waiting = iter(jobs)

    async def worker() -> None:
        for job in waiting:
            await work(job)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(concurrency):
                group.create_task(worker())
    except ExceptionGroup as failures:
        first = failures.exceptions[0]
    else:
        return
    raise first  # out here, so that it keeps its own cause and context


async def gather_fail_fast(calls: Sequence[Coroutine[Any, Any, T]], limit: int | None = None) -> list[T]:
    """The results of calls, in order. Those that never had their turn are closed."""
    outputs: list[Any] = [None] * len(calls)
    waiting = enumerate(calls)

    async def keep(job: tuple[int, Awaitable[T]]) -> None:
        outputs[job[0]] = await job[1]

    try:
        await for_each_limited(waiting, keep, min(limit or len(calls), len(calls)))
    finally:
        for _, call in waiting:
            call.close()
    return outputs
