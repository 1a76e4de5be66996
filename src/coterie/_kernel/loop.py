"""An asyncio event loop that does no I/O.

It takes one outcome, runs every task until all are blocked, and shows which effects are now wanted and which
were withdrawn. The same outcomes in the same order always give the same run, races included.
"""

from __future__ import annotations

import asyncio
import contextvars
import itertools
import sys
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine
from functools import partial
from typing import Any, NamedTuple, NoReturn

from coterie._foundation.errors import TeamError
from coterie._kernel.deadlock import deadlock
from coterie._kernel.ordered import Future, Task, batch_of
from coterie._kernel.paths import Place, current_place
from coterie._types.effects import Effect, Timer

# How often tasks may wake each other between two outcomes before it counts as polling for ever.
MAX_ROUNDS = 1_000_000


class Ending(NamedTuple):
    output: Any
    error: BaseException | None


class Kernel(asyncio.AbstractEventLoop):
    """Call `start`, then `settle` for each outcome, from the host loop's callbacks and not its tasks."""

    def __init__(self, now: float) -> None:
        self.now = now
        self.root = Place()
        self.number = itertools.count(1).__next__
        self.main: Task | None = None
        self.failure: BaseException | None = None
        """What went wrong outside of any task."""
        self.wanted: dict[str, Effect] = {}
        self.added: list[Effect] = []
        self.withdrawn: list[Effect] = []
        """Like `added`, the changes to `wanted` since the driver last emptied the list."""
        self.yielding: dict[Future, None] = {}
        """The waits that fail, newest first, rather than let the whole run end in a deadlock."""
        self._waiters: dict[str, Future | asyncio.TimerHandle] = {}
        self._timers: dict[int, str] = {}
        self._ready: deque[asyncio.Handle] = deque()
        self._tasks: dict[Task, contextvars.Context] = {}
        self._failed: list[tuple[str, Task]] = []
        self._early: dict[Any, Task] = {}

    # What the driver calls.

    def start(self, main: Coroutine[Any, Any, Any]) -> None:
        context = contextvars.copy_context()
        context.run(current_place.set, self.root)
        self.main = self._spawn(main, context=context)
        self._drain()

    def settle(self, path: str, outcome: Any, at: float) -> None:
        """Deliver the outcome of a wanted effect, and run until every task is blocked again."""
        effect, waiter = self.wanted.pop(path), self._waiters.pop(path)
        self.now = max(self.now, at)
        if isinstance(waiter, Future):
            waiter.set_result(outcome)
        else:
            assert isinstance(effect, Timer)
            self.now = max(self.now, effect.deadline)
            del self._timers[id(waiter)]
            self._ready.append(waiter)
        self._drain()

    @property
    def finished(self) -> bool:
        return self.failure is not None or (self.main is not None and self.main.done())

    def ending(self) -> Ending:
        """How team code ended, once it has `finished`."""
        assert self.main
        if self.failure:
            return Ending(None, self.failure)
        if self.main.cancelled():
            return Ending(None, TeamError("Team code awaited a task that it had cancelled."))
        error = self.main.exception()
        return Ending(None if error else self.main.result(), error)

    def unheard(self) -> list[tuple[str, BaseException]]:
        """The errors of tasks that nobody has awaited, by path."""
        silent = [
            (path, task) for path, task in self._failed if task._log_traceback and task is not self.main
        ]
        return [(path, error) for path, task in silent if (error := task.exception())]

    def close(self) -> None:
        """Cancel whatever still runs, so that its `finally` blocks run now and not at garbage collection."""
        for task in list(self._tasks):
            task.cancel()
        self._drain()
        self._ready.clear()

    # What team code calls, through `Context`.

    def require_team_code(self) -> None:
        if asyncio._get_running_loop() is not self:
            raise TeamError(
                "A Context works only in its own run's team code, and not within a step or a plain tool. "
                "For a tool that runs members, make `ctx: Context` its first parameter."
            )

    def perform(self, effect: Effect) -> Future:
        self.require_team_code()
        future = self.create_future()
        future.on_cancel = partial(self._withdraw, effect.path)
        self._want(effect, future)
        return future

    def _want(self, effect: Effect, waiter: Future | asyncio.TimerHandle) -> None:
        self.wanted[effect.path] = effect
        self._waiters[effect.path] = waiter
        self.added.append(effect)

    def _withdraw(self, path: str) -> None:
        del self._waiters[path]
        self.withdrawn.append(self.wanted.pop(path))

    def _drain(self) -> None:
        host = asyncio._get_running_loop()
        asyncio._set_running_loop(self)
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, self._finalise)
        ready = self._ready
        try:
            for _ in range(MAX_ROUNDS):
                if not ready and not (self.yielding and self._break_a_wait()):
                    break
                for _ in range(len(ready)):
                    handle = ready.popleft()
                    if not handle._cancelled:
                        handle._run()
            else:
                self.failure = TeamError(
                    "Team code polls without ever waiting, as `while ...: await asyncio.sleep(0)` does, "
                    "so no outcome can reach it. Await the task or an asyncio.Event instead."
                )
        except SystemExit as error:  # asyncio lets this one through, but it must not end the host
            self.failure = error
        finally:
            asyncio._set_running_loop(host)
            sys.set_asyncgen_hooks(*hooks)
        if not self.wanted and not self.finished:
            self.failure = self._deadlock()

    def _deadlock(self) -> TeamError:
        return deadlock((self._path(context), task) for task, context in self._tasks.items())

    def _break_a_wait(self) -> bool:
        if self.finished or not all(
            isinstance(each, Timer) and each.running for each in self.wanted.values()
        ):
            return False
        self.yielding.popitem()[0].set_exception(self._deadlock())
        return True

    def _finalise(self, generator: AsyncGenerator[Any, Any]) -> None:
        """An async generator that team code has let go of is closed here, and not on the host loop."""
        if asyncio._get_running_loop() is self:
            self._spawn(generator.aclose())

    def _path(self, context: contextvars.Context) -> str:
        return context.get(current_place, self.root).path

    # What asyncio calls.

    def time(self) -> float:
        return self.now

    def create_future(self) -> Future:
        future = Future(loop=self)
        future.number = self.number()
        return future

    def create_task(self, coro: Any, **options: Any) -> Task:
        if coro not in self._early:
            batch = batch_of(coro)
            if batch is None:
                return self._spawn(coro, **options)
            self._early.update((each, self._spawn(each)) for each in batch)
        return self._early.pop(coro)

    def _spawn(self, coroutine: Any, context: contextvars.Context | None = None, **options: Any) -> Task:
        if context is None:
            context = contextvars.copy_context()
        task = Task(self.number(), coroutine, loop=self, context=context, **options)
        self._tasks[task] = context
        task.add_done_callback(self._forget, context=context)
        return task

    def _forget(self, task: Task) -> None:
        context = self._tasks.pop(task)
        if task._log_traceback:
            self._failed.append((self._path(context), task))

    def call_soon(self, callback: Callable[..., Any], *args: Any, context: Any = None) -> asyncio.Handle:  # type: ignore[override]
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append(handle)
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:  # type: ignore[override]
        return self.call_at(self.now + delay, callback, *args, context=context)

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:  # type: ignore[override]
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        path = current_place.get(self.root).effect("timer")
        self._timers[id(handle)] = path
        is_sleep = callback is vars(asyncio.futures)["_set_result_unless_cancelled"]
        self._want(Timer(path, round(when - self.now, 4), when, not is_sleep), handle)
        return handle

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        if path := self._timers.pop(id(handle), None):
            self._withdraw(path)

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        # Reports without a handle come from the garbage collector, at no fixed time; `unheard` covers those.
        if "handle" in context and self.failure is None:
            self.failure = context.get("exception")

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def get_task_factory(self) -> None:
        return None


def _refuse(name: str, *args: Any, **options: Any) -> NoReturn:
    raise TeamError(
        f"Team code cannot use sockets, threads or processes ({name} was called), since it is run again on "
        "replay. Move that work into a plain function and call `await ctx.step(function, ...)`."
    )


for _name in vars(asyncio.AbstractEventLoop).keys() - vars(Kernel).keys():
    if not _name.startswith("_"):
        setattr(Kernel, _name, staticmethod(partial(_refuse, _name)))
