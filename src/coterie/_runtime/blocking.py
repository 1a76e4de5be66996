"""Waiting for a run from code that is not async, and stopping it by a signal."""

from __future__ import annotations

import asyncio
import contextvars
import signal
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

from coterie._foundation.errors import TeamError
from coterie._kernel import Kernel

T = TypeVar("T")


def block_on(start: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Ctrl-C cancels the coroutine, waits for it to tidy up, and raises KeyboardInterrupt."""
    running = asyncio._get_running_loop()
    if running is None:
        # With a factory, the runner leaves this thread's current loop as it found it.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(start())
    if isinstance(running, Kernel):
        raise TeamError("Team code runs other members with `await ctx.run(member, task)`.")
    return _on_another_thread(start)


def _on_another_thread(start: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """This thread's loop is busy running the caller, as in Jupyter."""
    result: Future[T] = Future()
    task: Future[asyncio.Task[Any]] = Future()

    async def main() -> T:
        task.set_result(asyncio.current_task())  # type: ignore[arg-type]
        return await start()

    def work() -> None:
        try:
            result.set_result(asyncio.run(main()))
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), name="coterie-run").start()
    try:
        wait([result])
    except KeyboardInterrupt:
        with suppress(RuntimeError):  # it has just finished
            task.result().get_loop().call_soon_threadsafe(task.result().cancel)
        wait([result])
        raise
    return result.result()


def on_signal(number: int, callback: Callable[[], object]) -> None:
    with suppress(NotImplementedError):  # Windows
        asyncio.get_running_loop().add_signal_handler(number, callback)


def cancel_on_sigterm() -> None:
    """So that the current task ends as it does on Ctrl-C."""
    task = asyncio.current_task()
    assert task
    on_signal(signal.SIGTERM, task.cancel)
