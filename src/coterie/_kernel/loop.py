"""`Kernel`: an asyncio event loop that does no I/O.

It takes one outcome, runs every task until all are blocked, and shows which effects team code has asked for
and which it has withdrawn. The same outcomes in the same order always give the same run, races included.
"""

from __future__ import annotations

import asyncio
import contextvars
import itertools
import sys
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine
from functools import partial
from typing import Any, NamedTuple, NoReturn, TypeVar

from coterie._foundation.errors import TeamCodeMisused, TeamError
from coterie._kernel.deadlock import deadlock_error
from coterie._kernel.ordered import Call, KernelFuture, KernelTask, as_completed_siblings
from coterie._kernel.paths import Place, current_place
from coterie._types.effects import Effect, Timer

T = TypeVar("T")

# Tasks may wake each other this many times between two outcomes. After that, they are taken to poll for ever.
MAX_ROUNDS = 1_000_000
# The callback by which `asyncio.sleep` can be told from a time-out.
_SLEEP_CALLBACK = vars(asyncio.futures)["_set_result_unless_cancelled"]


class Ending(NamedTuple):
    """How team code ended: with an output, or with an error."""

    output: Any
    error: BaseException | None


class Kernel(asyncio.AbstractEventLoop):
    """The event loop of one run's team code.

    Call `start`, and then `settle` for each outcome. Call both from a callback of the host's loop and not
    from one of its tasks, since asyncio allows only one current task at a time.
    """

    def __init__(self, now: float) -> None:
        self.now = now
        """The time of the last outcome. It is all that team code knows of time."""
        self.root = Place()
        self.next_number = itertools.count(1).__next__
        self.pending: dict[str, Effect] = {}
        """The effects that team code is waiting for, by path."""
        self.deadlock_breakers: dict[KernelFuture, None] = {}
        """The waits that fail, the newest first, so that the whole run does not end in a deadlock."""
        self._main: KernelTask | None = None
        self._failure: BaseException | None = None  # What went wrong outside any task.
        self._added: list[Effect] = []
        self._withdrawn: list[Effect] = []
        self._waiters: dict[str, KernelFuture | asyncio.TimerHandle] = {}
        self._timer_paths: dict[int, str] = {}  # By the id of the timer's handle.
        self._ready: deque[asyncio.Handle] = deque()
        self._tasks: dict[KernelTask, contextvars.Context] = {}
        self._failed_tasks: list[tuple[str, KernelTask]] = []
        self._started_early: dict[Any, KernelTask] = {}  # By coroutine. See `create_task`.

    # What the driver calls.

    def start(self, main: Coroutine[Any, Any, Any]) -> None:
        """Start team code, and run it until every task is blocked."""
        context = contextvars.copy_context()
        context.run(current_place.set, self.root)
        self._main = self._spawn(main, context=context)
        self._run_until_blocked()

    def settle(self, path: str, outcome: Any, at: float) -> None:
        """Deliver the outcome of a pending effect, and run until every task is blocked again."""
        effect = self.pending.pop(path)
        waiter = self._waiters.pop(path)
        self.now = max(self.now, at)
        if isinstance(waiter, KernelFuture):
            waiter.set_result(outcome)
        else:
            assert isinstance(effect, Timer)
            self.now = max(self.now, effect.deadline)
            del self._timer_paths[id(waiter)]
            self._ready.append(waiter)
        self._run_until_blocked()

    def take_changes(self) -> tuple[list[Effect], list[Effect]]:
        """Return the effects that were added and those that were withdrawn since this was last called."""
        changes = (self._added, self._withdrawn)
        self._added = []
        self._withdrawn = []
        return changes

    @property
    def has_withdrawn(self) -> bool:
        """Whether team code has withdrawn an effect since the changes were last taken."""
        return bool(self._withdrawn)

    @property
    def finished(self) -> bool:
        return self._failure is not None or (self._main is not None and self._main.done())

    def ending(self) -> Ending:
        """Return how team code ended, once it has `finished`."""
        assert self._main
        if self._failure:
            return Ending(None, self._failure)
        if self._main.cancelled():
            return Ending(None, TeamError("Team code awaited a task that it had cancelled."))
        error = self._main.exception()
        if error is not None:
            return Ending(None, error)
        return Ending(self._main.result(), None)

    def unawaited_errors(self) -> list[tuple[str, BaseException]]:
        """Return the errors of the tasks that nothing has awaited, each with its task's path."""
        errors = []
        for path, task in self._failed_tasks:
            if task is not self._main and task.has_unread_error():
                error = task.exception()
                assert error is not None
                errors.append((path, error))
        return errors

    def close(self) -> None:
        """Cancel whatever still runs, so that its `finally` blocks run now and not at garbage collection."""
        for task in list(self._tasks):
            task.cancel()
        self._run_until_blocked()
        self._ready.clear()

    # What team code calls, through its `Context`.

    def require_team_code(self) -> None:
        """Raise `TeamError` unless the caller is running on this kernel."""
        if asyncio._get_running_loop() is not self:
            raise TeamCodeMisused(
                "A Context works only in its own run's team code, and not within a step or a plain tool. "
                "A tool takes a `ToolContext`, or if it runs members, a `Context` and `tool(team=True)`."
            )

    def perform(self, effect: Effect) -> KernelFuture:
        """Ask for an effect, and return the future of its outcome. Cancelling the future withdraws it."""
        self.require_team_code()
        future = self.create_future()
        future.on_cancel = partial(self._withdraw, effect.path)
        self._add(effect, future)
        return future

    def ordered(self, coroutine: Coroutine[Any, Any, T]) -> Call[T]:
        """Wrap a coroutine for team code, so that asyncio handles it in the same order in every process."""
        return Call(self.next_number(), coroutine)

    def _add(self, effect: Effect, waiter: KernelFuture | asyncio.TimerHandle) -> None:
        self.pending[effect.path] = effect
        self._waiters[effect.path] = waiter
        self._added.append(effect)

    def _withdraw(self, path: str) -> None:
        del self._waiters[path]
        self._withdrawn.append(self.pending.pop(path))

    # Running tasks.

    def _run_until_blocked(self) -> None:
        """Be the thread's running loop until no task can go on."""
        host_loop = asyncio._get_running_loop()
        host_hooks = sys.get_asyncgen_hooks()
        asyncio._set_running_loop(self)
        sys.set_asyncgen_hooks(None, self._close_generator)
        try:
            self._run_ready_callbacks()
        except SystemExit as error:  # asyncio lets this one through, but it must not end the host.
            self._failure = error
        finally:
            asyncio._set_running_loop(host_loop)
            sys.set_asyncgen_hooks(*host_hooks)
        if not self.pending and not self.finished:
            self._failure = self._deadlock_error()

    def _run_ready_callbacks(self) -> None:
        ready = self._ready
        for _ in range(MAX_ROUNDS):
            if not ready and not self._break_deadlock():
                return
            for _ in range(len(ready)):
                handle = ready.popleft()
                if not handle._cancelled:
                    handle._run()
        self._failure = TeamError(
            "Team code polls without ever waiting, as `while ...: await asyncio.sleep(0)` does, "
            "so no outcome can reach it. Await the task or an asyncio.Event instead."
        )

    def _break_deadlock(self) -> bool:
        """If nothing can wake team code, fail the newest wait that allows it. Return whether one failed."""
        if not self.deadlock_breakers or self.finished:
            return False
        # A member's budget in seconds is a timer too, but nothing is waiting for it to run out.
        if not all(isinstance(effect, Timer) and effect.running for effect in self.pending.values()):
            return False
        waiter, _ = self.deadlock_breakers.popitem()
        waiter.set_exception(self._deadlock_error())
        return True

    def _deadlock_error(self) -> TeamError:
        return deadlock_error((self._path_in(context), task) for task, context in self._tasks.items())

    def _spawn(
        self, coroutine: Any, context: contextvars.Context | None = None, **options: Any
    ) -> KernelTask:
        if context is None:
            context = contextvars.copy_context()
        task = KernelTask(self.next_number(), coroutine, loop=self, context=context, **options)
        self._tasks[task] = context
        task.add_done_callback(self._forget, context=context)
        return task

    def _forget(self, task: KernelTask) -> None:
        context = self._tasks.pop(task)
        if task.has_unread_error():
            self._failed_tasks.append((self._path_in(context), task))

    def _close_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        """An async generator that team code has let go of is closed here, and not on the host's loop."""
        if asyncio._get_running_loop() is self:
            self._spawn(generator.aclose())

    def _path_in(self, context: contextvars.Context) -> str:
        return context.get(current_place, self.root).path

    # What asyncio calls. The rest of its interface is refused, at the end of this file.

    def time(self) -> float:
        return self.now

    def create_future(self) -> KernelFuture:
        future = KernelFuture(loop=self)
        future.number = self.next_number()
        return future

    def create_task(self, coro: Any, **options: Any) -> KernelTask:
        if coro not in self._started_early:
            siblings = as_completed_siblings(coro)
            if siblings is None:
                return self._spawn(coro, **options)
            # `as_completed` would start these in the order of a set, so they are all started now, in order.
            for sibling in siblings:
                self._started_early[sibling] = self._spawn(sibling)
        return self._started_early.pop(coro)

    def call_soon(self, callback: Callable[..., Any], *args: Any, context: Any = None) -> asyncio.Handle:  # type: ignore[override]
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append(handle)
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:  # type: ignore[override]
        return self.call_at(self.now + delay, callback, *args, context=context)

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:  # type: ignore[override]
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        path = current_place.get(self.root).effect("timer")
        self._timer_paths[id(handle)] = path
        timer = Timer(path, round(when - self.now, 4), when, is_limit=callback is not _SLEEP_CALLBACK)
        self._add(timer, handle)
        return handle

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        path = self._timer_paths.pop(id(handle), None)
        if path:
            self._withdraw(path)

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        # A report without a handle comes from the garbage collector, at no fixed time. `unawaited_errors`
        # covers those.
        if "handle" in context and self._failure is None:
            self._failure = context.get("exception")

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def get_task_factory(self) -> None:
        return None


def _refuse(name: str, *args: Any, **options: Any) -> NoReturn:
    raise TeamCodeMisused(
        f"Team code cannot use sockets, threads or processes ({name} was called), since it is run again on "
        "replay. Move that work into a plain function and call `await ctx.step(function, ...)`."
    )


for _name in vars(asyncio.AbstractEventLoop).keys() - vars(Kernel).keys():
    if not _name.startswith("_"):
        setattr(Kernel, _name, staticmethod(partial(_refuse, _name)))
