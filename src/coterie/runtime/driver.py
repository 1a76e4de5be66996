"""The driver: it performs what the kernel wants, commits each outcome, and only then delivers it.

A new run, a resumed run and a replay all take this one path. They differ only in how many outcomes are due
from the start, and in whether there is a world to turn to once those run out.
"""

from __future__ import annotations

import asyncio
import contextvars
import heapq
from collections import deque
from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import partial
from typing import Any

from ..errors import Diverged
from ..events import Event, Failure, Note, Outcome, Remark
from ..kernel import Ending, Kernel
from ..models import Catalog
from ..usage import Usage
from . import divergence
from .past import Past
from .work import Work, prepare
from .world import World

_TURN = 256  # outcomes to deliver before the host loop gets a turn
_GRACE = 2.0  # seconds for cancelled work to end


class Driver:
    def __init__(self, kernel: Kernel, catalog: Catalog, past: Past, world: World | None) -> None:
        self.held: list[Event] | None = []
        """Written only once the past has replayed, so that a refused resume changes nothing. Then None."""
        self.unheard: list[str] = []
        """The paths of recorded failures that team code never looked at."""
        self.timed_out: list[str] = []
        """The paths of the timers that cancelled something."""
        self._kernel, self._catalog, self._past, self._world = kernel, catalog, past, world
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._ended: asyncio.Future[Ending] = self._loop.create_future()
        self._due: deque[Outcome] = deque(past.order)
        self._committing = 0
        self._asked: dict[str, str] = {}
        self._wanted: dict[str, Work] = {}
        self._unstarted: dict[str, Work] = {}
        self._spare: list[tuple[int, Outcome]] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._muted = False

    async def drive(self, main: Callable[[], Coroutine[Any, Any, Any]]) -> Ending:
        """Return how team code ended. Raises what stops the run from outside of it."""
        if self._world:
            self._world.journal.on_error = self._stop
        self._loop.call_soon(self._advance, main)
        try:
            return await self._ended
        finally:
            await self._wind_down()

    def remark(self, event: Remark) -> None:
        if self._muted or not self._world or (event.type, event.path, event.at) in self._past.remarks:
            return
        if self.held is None:
            self._world.record(event)
        else:
            self.held.append(event)

    def _stop(self, error: BaseException) -> None:
        if not self._ended.done():
            self._ended.set_exception(error)

    def _advance(self, main: Callable[[], Coroutine[Any, Any, Any]] | None = None) -> None:
        """Runs as a callback of the host loop, since the kernel cannot be entered from within a task."""
        if self._ended.done():
            return
        try:
            if main:
                self._kernel.start(main())
            for _ in range(_TURN):
                if not self._step():
                    return
            self._loop.call_soon(self._advance)
        except Exception as error:
            self._stop(error)

    def _step(self) -> bool:
        """Do the next thing, and say whether there may be another."""
        self._take_changes()
        if self._due:
            self._deliver(self._due.popleft())
            return True
        if self.held is not None and self._world:
            held, self.held = self.held, None
            for event in held:
                self._world.record(event)
        if self._kernel.finished:
            self._ended.set_result(self._kernel.ending())
        elif not self._world:
            path = next(iter(self._wanted))
            raise Diverged(f"The recording ends before this. {divergence.ADVICE}", path=path)
        elif self._spare:
            # A spare outcome is delivered at once, so those ahead of it in the journal must go first.
            return not self._committing and self._reuse(self._world)
        else:
            for work in self._unstarted.values():
                work.task = self._loop.create_task(
                    self._perform(self._world, work), context=self._context.copy()
                )
                self._tasks.add(work.task)
            self._unstarted.clear()
        return False

    def _take_changes(self) -> None:
        kernel = self._kernel
        for effect in kernel.added:
            work = self._wanted[effect.path] = self._unstarted[effect.path] = prepare(effect, self._catalog)
            self._asked[effect.path] = work.hash
            if spare := self._past.spare.get((effect.path, work.hash)):
                heapq.heappush(self._spare, spare)
        for effect in kernel.withdrawn:
            self._unstarted.pop(effect.path, None)
            if task := self._wanted.pop(effect.path).task:
                task.cancel()
        kernel.added.clear()
        kernel.withdrawn.clear()

    def _deliver(self, outcome: Outcome) -> None:
        path = outcome.path
        if self._asked.get(path) != outcome.hash:
            if work := self._wanted.get(path):
                raise divergence.changed(outcome, work)
            failure = self._kernel.ending().error if self._kernel.finished else None
            raise divergence.missing(outcome, self._wanted, failure) from failure
        if path not in self._wanted or self._kernel.finished:
            # It was withdrawn between its commit and its turn.
            if outcome.error:
                self.unheard.append(path)
            return
        del self._wanted[path]
        self._unstarted.pop(path, None)
        self._kernel.settle(path, outcome, outcome.at)
        if outcome.type == "timer" and self._kernel.withdrawn:
            self.timed_out.append(path)

    def _reuse(self, world: World) -> bool:
        _, outcome = heapq.heappop(self._spare)
        if outcome.path in self._unstarted:
            outcome = replace(outcome, at=world.now(), reused=True)
            if outcome.type == "reply":
                outcome.usage = Usage()
            world.record(outcome)
            self._deliver(outcome)
        return True

    async def _perform(self, world: World, work: Work) -> None:
        try:
            outcome = await world.perform(work)
            world.journal.write(outcome)
            self._committing += 1
            world.journal.when_durable(partial(self._committed, world, outcome))
        except Exception as error:
            self._stop(error)
        finally:
            self._tasks.discard(work.task)

    def _committed(self, world: World, outcome: Outcome) -> None:
        self._committing -= 1
        self._due.append(outcome)
        world.announce(outcome)
        self._advance()

    async def _wind_down(self) -> None:
        """Stop all work. An interrupted run will go on, so its members are not shown as ended."""
        self._muted = not self._kernel.finished
        closed = self._loop.create_future()
        self._loop.call_soon(self._close_kernel, closed)
        for task in self._tasks:
            task.cancel()
        await asyncio.wait([closed, *self._tasks], timeout=_GRACE)
        self._muted = True

    def _close_kernel(self, closed: asyncio.Future[None]) -> None:
        kernel = self._kernel
        try:
            for path, error in kernel.unheard():
                text = f"A task failed and nothing awaited it: {Failure.of(error)}"
                self.remark(Note(kernel.now, f"{path}/unheard#{kernel.number()}", text, "error"))
            kernel.close()
        finally:
            closed.set_result(None)
