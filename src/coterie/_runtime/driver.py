"""The driver: it performs what the kernel wants, commits each outcome, and only then delivers it.

A new run, a resume, a rerun and a replay all take this one path. They differ only in how many outcomes are
due from the start, which are spare, and whether there is a world to turn to once those run out.
"""

from __future__ import annotations

import asyncio
import contextvars
from collections import deque
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from coterie._kernel import Ending, Kernel
from coterie._providers import ProviderRegistry
from coterie._runtime import divergence
from coterie._runtime.past import Past
from coterie._runtime.reuse import Spares
from coterie._runtime.stage import Pause
from coterie._runtime.work import Work, prepare
from coterie._runtime.world import World
from coterie._types.events import Event, Failure, Note, Outcome, Remark

_TURN = 256  # outcomes to deliver before the host loop gets a turn
_GRACE = 2.0  # seconds for cancelled work to end


class Driver:
    def __init__(
        self, kernel: Kernel, catalog: ProviderRegistry, past: Past, world: World | None, fork: str | None
    ) -> None:
        self.held: list[Event] | None = []
        """Written only once the past has replayed, so that a refused resume changes nothing. Then None."""
        self.unheard: list[str] = []
        """The paths of recorded failures that team code never looked at."""
        self.timed_out: list[str] = []
        """The paths of the timers that cancelled something."""
        self.wanted: dict[str, Work] = {}
        self._kernel, self._catalog, self._past, self._world = kernel, catalog, past, world
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._ended: asyncio.Future[Ending] = self._loop.create_future()
        self._due: deque[Outcome] = deque(past.order)
        self._spares = Spares(past, fork)
        self._committing = 0
        self._asked: dict[str, str] = {}
        self._unstarted: dict[str, Work] = {}
        self._overdue: Work | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._muted = False

    async def drive(self, main: Callable[[], Coroutine[Any, Any, Any]]) -> Ending:
        """Return how team code ended. Raises what stops the run from outside of it, a `Pause` included."""
        if world := self._world:
            world.stage.journal.on_error = self.stop
            world.stage.on_holdup = self._advance
            self._tasks.add(self._loop.create_task(self._watch_time(world)))
            if world.draining:
                self._tasks.add(self._loop.create_task(self._watch_drain(world.draining)))
        self._loop.call_soon(self._advance, main)
        try:
            return await self._ended
        finally:
            await self._wind_down()

    def stop(self, error: BaseException) -> None:
        if not self._ended.done():
            self._ended.set_exception(error)

    def remark(self, event: Remark) -> None:
        if self._muted or not self._world or (event.type, event.path, event.at) in self._past.remarks:
            return
        if self.held is None:
            self._world.stage.record(event)
        else:
            self.held.append(event)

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
            self.stop(error)

    def _step(self) -> bool:
        """Do the next thing, and say whether there may be another."""
        self._take_changes()
        if self._due:
            self._deliver(self._due.popleft())
            return True
        world = self._world
        if world and self.held is not None:
            world.desk.vet(self.wanted)
            held, self.held = self.held, None
            for event in held:
                world.stage.record(event)
            world.desk.withdraw(self.wanted)
        if self._kernel.finished:
            self._ended.set_result(self._kernel.ending())
        elif not world:
            raise Pause("running")
        elif self._spares:
            if self._committing:  # a spare is delivered at once, so those ahead of it in the journal go first
                return False
            if outcome := self._spares.take(self.wanted, world.stage.now()):
                world.reuse(outcome)
                self._deliver(outcome)
            return True
        else:
            self._start_work(world)
        return False

    def _take_changes(self) -> None:
        kernel = self._kernel
        for effect in kernel.added:
            work = self.wanted[effect.path] = self._unstarted[effect.path] = prepare(effect, self._catalog)
            self._asked[effect.path] = work.hash
            self._spares.consider(work)
        for effect in kernel.withdrawn:
            self._unstarted.pop(effect.path, None)
            if task := self.wanted.pop(effect.path).task:
                task.cancel()
        if kernel.withdrawn and self._world and self.held is None:
            self._world.desk.withdraw(self.wanted)
        kernel.added.clear()
        kernel.withdrawn.clear()

    def _deliver(self, outcome: Outcome) -> None:
        path = outcome.path
        if self._asked.get(path) != outcome.hash:
            if work := self.wanted.get(path):
                raise divergence.changed(outcome, work)
            failure = self._kernel.ending().error if self._kernel.finished else None
            raise divergence.missing(outcome, self.wanted, failure) from failure
        if path not in self.wanted or self._kernel.finished:
            # It was withdrawn between its commit and its turn.
            if outcome.error:
                self.unheard.append(path)
            return
        del self.wanted[path]
        self._unstarted.pop(path, None)
        self._spares.delivered(path)
        self._kernel.settle(path, outcome, outcome.at)
        if outcome.type == "timer" and self._kernel.withdrawn:
            self.timed_out.append(path)

    def _start_work(self, world: World) -> None:
        if world.draining and world.draining.is_set():
            busy = (work.task and not world.stage.is_held_up(path) for path, work in self.wanted.items())
            if not (self._committing or any(busy)):
                raise Pause("running")
            return
        if self._overdue and self._overdue.effect.path in self.wanted:
            return
        if self._unstarted and (pause := world.out_of_time()):
            raise pause
        self._overdue = world.overdue(self._unstarted.values())
        for work in [self._overdue] if self._overdue else list(self._unstarted.values()):
            del self._unstarted[work.effect.path]
            work.task = self._loop.create_task(self._perform(world, work), context=self._context.copy())
            self._tasks.add(work.task)
        if not self._committing and (pause := world.stage.standstill(self.wanted)):
            raise pause

    async def _perform(self, world: World, work: Work) -> None:
        try:
            outcome = await world.perform(work)
            world.stage.journal.write(outcome)
            self._committing += 1
            world.stage.journal.when_durable(partial(self._committed, world, outcome))
        except (asyncio.CancelledError, KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:  # a test's own failure, too, must end the run and not hang it
            self.stop(error)
        finally:
            self._tasks.discard(work.task)

    def _committed(self, world: World, outcome: Outcome) -> None:
        self._committing -= 1
        self._due.append(outcome)
        try:
            world.stage.announce(outcome)
        except Exception as error:
            self.stop(error)
        self._advance()

    async def _watch_time(self, world: World) -> None:
        await world.time_is_up()
        while self.held is not None:  # a run with no time left may still replay to its end
            await asyncio.sleep(0.01)
        self.stop(world.out_of_time() or Pause("out_of_budget"))

    async def _watch_drain(self, draining: asyncio.Event) -> None:
        await draining.wait()
        self._loop.call_soon(self._advance)

    async def _wind_down(self) -> None:
        """Stop all work. A run that has not finished will go on, so its members are not shown as ended."""
        self._muted = not self._kernel.finished
        closed = self._loop.create_future()
        self._loop.call_soon(self._close_kernel, closed)
        # A thread cannot be stopped. If it ends soon, its result spares a person a question later.
        busy = self._world.in_threads if self._world and self._muted else ()
        threads = {work.task for path, work in self.wanted.items() if path in busy}
        for task in self._tasks - threads:
            task.cancel()
        await asyncio.wait([closed, *self._tasks], timeout=_GRACE)
        for task in self._tasks:
            task.cancel()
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
