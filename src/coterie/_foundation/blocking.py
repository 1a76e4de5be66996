"""Waiting for a coroutine from code that is not async, and stopping it with a signal."""

from __future__ import annotations

import asyncio
import contextvars
import signal
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

from coterie._foundation.kept_loop import run_on_kept_loop, run_on_new_loop

T = TypeVar("T")

# After a polite request to stop, the work under way has this many seconds to end. Container platforms
# usually kill a process 30 seconds after they have asked it to stop.
DRAIN_TIMEOUT = 25.0


def block_on(start: Callable[[], Coroutine[Any, Any, T]], *, keep_loop: bool = False) -> T:
    """Run the coroutine that `start` makes, and return its result.

    Ctrl-C cancels the coroutine, waits for it to tidy up, and then raises KeyboardInterrupt. With
    `keep_loop`, it runs on the same event loop as the last such call did.
    """
    run: Callable[..., T] = run_on_kept_loop if keep_loop else run_on_new_loop
    if asyncio._get_running_loop() is not None:
        # This thread's loop is busy running the caller, as in Jupyter.
        return _run_on_another_thread(run, start)
    return run(start)


def on_signal(number: int, callback: Callable[[], object]) -> None:
    """Call back from the running loop when a signal comes. On Windows, which cannot, this does nothing."""
    with suppress(NotImplementedError):
        asyncio.get_running_loop().add_signal_handler(number, callback)


def cancel_on_sigterm() -> None:
    """Make SIGTERM end the current task in the way that Ctrl-C does."""
    task = asyncio.current_task()
    assert task
    on_signal(signal.SIGTERM, task.cancel)


def stop_politely(drain: Callable[[], object], *signals: int) -> None:
    """Call `drain` at the first of these signals. Cancel the current task at the second, or after a wait."""
    task = asyncio.current_task()
    assert task
    has_been_asked = False

    def stop() -> None:
        nonlocal has_been_asked
        if has_been_asked:
            task.cancel()
            return
        has_been_asked = True
        drain()
        task.get_loop().call_later(DRAIN_TIMEOUT, task.cancel)

    for number in signals:
        on_signal(number, stop)


def _run_on_another_thread(run: Callable[..., T], start: Callable[[], Coroutine[Any, Any, T]]) -> T:
    result: Future[T] = Future()
    main_task: Future[asyncio.Task[Any]] = Future()

    async def main() -> T:
        task = asyncio.current_task()
        assert task
        main_task.set_result(task)
        return await start()

    def work() -> None:
        try:
            result.set_result(run(main))
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), name="coterie-run").start()
    try:
        wait([result])
    except KeyboardInterrupt:
        task = main_task.result()
        with suppress(RuntimeError):  # The task has just finished, and its loop has closed.
            task.get_loop().call_soon_threadsafe(task.cancel)
        wait([result])
        raise
    return result.result()
