"""The event loop that `run_sync` keeps between its calls.

An async client belongs to the loop on which it first connected, so tools can share one only if each call runs
on the same loop. The loop runs only during a call, and on the caller's thread, so it needs no thread of its
own and Ctrl-C reaches it. Work that a call leaves on it is ended before that call returns.
"""

from __future__ import annotations

import asyncio
import atexit
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from coterie._foundation.leftovers import Leftovers

T = TypeVar("T")

# At exit, the tasks of connection pools get this many seconds to end.
_EXIT_TIMEOUT = 2.0


def run_on_new_loop(start: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Run the coroutine that `start` makes on a loop that is closed afterwards."""
    with _new_runner() as runner:
        return runner.run(start())


class _KeptLoop:
    def __init__(self) -> None:
        self._in_use = threading.Lock()
        self._runner: asyncio.Runner | None = None
        self._leftovers: Leftovers
        self._inherited: list[asyncio.Runner] = []

    def run(self, start: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run the coroutine that `start` makes. While another call has the kept loop, use a new one."""
        if not self._in_use.acquire(blocking=False):
            return run_on_new_loop(start)
        in_use = self._in_use  # A fork replaces the attribute.
        try:
            return self._run(start)
        finally:
            in_use.release()

    def _run(self, start: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if self._runner is None:
            self._runner = _new_runner()
            self._leftovers = Leftovers(self._runner.get_loop())
        runner = self._runner
        leftovers = self._leftovers
        has_ended = False

        async def main() -> T:
            nonlocal has_ended
            try:
                return await start()
            finally:
                has_ended = True

        try:
            return runner.run(main(), context=contextvars.copy_context())
        finally:
            is_clear = False
            try:
                # A second Ctrl-C leaves the run halfway. It must end now, and not go on during the next call.
                is_clear = has_ended and runner.run(leftovers.end())
            finally:
                if not is_clear:
                    self._runner = None
                    runner.close()

    def close_at_exit(self) -> None:
        """End the tasks that were kept. `Runner.close` would need a thread, which cannot start now."""
        if self._runner is None or not self._in_use.acquire(blocking=False):
            return
        loop = self._runner.get_loop()
        self._runner = None
        tasks = asyncio.all_tasks(loop)
        for task in tasks:
            task.cancel()
        if tasks:
            loop.run_until_complete(asyncio.wait(tasks, timeout=_EXIT_TIMEOUT))
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
        self._in_use.release()

    def leave_to_parent(self) -> None:
        """After a fork, give up the loop. Its selector is shared, so closing it would break the parent's."""
        self._in_use = threading.Lock()
        if self._runner:
            # The garbage collector closes any loop that does not say that it is closed.
            self._runner.get_loop().is_closed = lambda: True  # type: ignore[method-assign]
            self._inherited.append(self._runner)
            self._runner = None


def _new_runner() -> asyncio.Runner:
    # Given a factory, the runner leaves this thread's current loop as it found it.
    return asyncio.Runner(loop_factory=asyncio.new_event_loop)


_kept_loop = _KeptLoop()
run_on_kept_loop = _kept_loop.run

atexit.register(_kept_loop.close_at_exit)
if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(after_in_child=_kept_loop.leave_to_parent)
