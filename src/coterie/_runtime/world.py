"""Performing effects for real."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from coterie._foundation.redaction import redact_value
from coterie._providers import ProviderRegistry
from coterie._runtime.calls import Calls
from coterie._runtime.consent import objection
from coterie._runtime.desk import Desk
from coterie._runtime.ledger import more_than
from coterie._runtime.order import Order
from coterie._runtime.reuse import source_of
from coterie._runtime.stage import Pause, Stage
from coterie._runtime.steps import MAX_THREADS, call_step
from coterie._runtime.work import Work
from coterie._team.step_resources import StepResources
from coterie._types.budget import Budget, format_amount
from coterie._types.effects import Ask, ModelCall, Step, Timer
from coterie._types.events import Outcome, StepEnded, StepStarted, TimerFired
from coterie._types.run import Run, record_of
from coterie._types.taint import Taint


class World:
    def __init__(
        self,
        stage: Stage,
        run: Run[Any],
        catalog: ProviderRegistry,
        budget: Budget | None,
        order: Order,
        premises: StepResources,
    ) -> None:
        self.stage = stage
        self.desk = Desk(stage, run, order.attendant)
        self.in_threads: set[str] = set()
        """The paths of the sync functions that have been started."""
        self.draining = order.series.draining if order.series else None
        self._run = run
        self._premises = premises
        self._seconds = budget.seconds if budget else None
        self._calls = Calls(stage, catalog, budget, order.series.purse if order.series else None)
        self._threads = asyncio.Semaphore(MAX_THREADS)

    async def perform(self, work: Work) -> Outcome:
        """The outcome, which may be a failure. Raises only what must stop the whole run."""
        effect = work.effect
        if isinstance(effect, ModelCall):
            assert work.provider
            return await self._calls.make(effect, work.hash, work.provider)
        if isinstance(effect, Step):
            return await self._call(effect, work.hash)
        if isinstance(effect, Ask):
            answer = await self.desk.ask(effect, work.hash)
            return StepEnded(self.stage.now(), effect.path, work.hash, answer)
        return await self._wait(effect, work.hash)

    def overdue(self, works: Collection[Work]) -> Work | None:
        """The first timer that came due while the run was away, and before any answer did. It goes first."""
        deadlines = {
            self._deadline(work.effect): work
            for work in reversed(list(works))
            if isinstance(work.effect, Timer) and not work.effect.running
        }
        if deadlines and min(deadlines) < min(self.stage.now(), self.desk.earliest()):
            return deadlines[min(deadlines)]
        return None

    def reuse(self, outcome: Outcome) -> None:
        self.stage.record(outcome)
        if outcome.type == "reply":
            self._calls.attempts.ledger.charge(outcome.path, outcome.usage, True)

    def out_of_time(self) -> Pause | None:
        if self._seconds is None or self.stage.stopwatch.since() < self._seconds:
            return None
        enough = more_than("seconds", 2 * self._seconds)
        return Pause(
            "out_of_budget", f"All of its {format_amount('seconds', self._seconds)} is used.", enough
        )

    async def time_is_up(self) -> None:
        await (asyncio.Future() if self._seconds is None else self.stage.run_for(self._seconds))

    async def _call(self, step: Step, hash: str) -> StepEnded:
        stage, function, started = self.stage, step.function, record_of(self._run).started
        ended = StepEnded(0.0, step.path, hash, source=source_of(step))
        instead = await objection(self.desk, step, hash, lost=(step.path, hash) in stage.past.unsure)
        if instead or step.call is None:
            return replace(ended, at=stage.now(), **instead or {})
        seed = f"{started.id} {started.at} {step.path} {hash}"
        key = stage.past.unsure.get((step.path, hash)) or str(uuid.uuid5(uuid.NAMESPACE_OID, seed))
        async with nullcontext() if function.is_async else self._threads:
            stage.record(StepStarted(stage.now(), step.path, hash, function.name, key, step.arguments))
            await stage.journal.durable()
            if not function.is_async:
                self.in_threads.add(step.path)
            trust = Taint(
                step.untrusted or function.name * function.untrusted,
                approved=function.needs_approval(step.untrusted),
                cleared=function.sensitive,
            )
            result, error = await call_step(step, key, trust, self._premises)
        self.in_threads.discard(step.path)
        if (cleaned := redact_value(result)) is not result:
            stage.warn(step.path, f"A key was removed from the result of {function.name}.")
        unsure = error is not None and error.kind in ("TimeoutError", "Unrecordable", "ConnectionLost")
        return replace(
            ended, at=stage.now(), result=cleaned, error=error, unsure=unsure, untrusted=trust.brought
        )

    def _deadline(self, timer: Timer) -> float:
        # Work that is tried again gets its time limits afresh.
        afresh = self.stage.past.retried_at + timer.delay if timer.is_limit else 0.0
        # Once a rerun has skipped a long wait, team code's time is ahead of the wall's.
        return min(max(timer.deadline, afresh), self.stage.now() + timer.delay)

    async def _wait(self, timer: Timer, hash: str) -> TimerFired:
        stage, timer = self.stage, replace(timer, deadline=self._deadline(timer))
        with stage.held_up(timer.path, timer):
            if timer.running:
                await stage.run_for(timer.delay, since=timer.deadline - timer.delay)
            else:
                await asyncio.sleep(timer.deadline - stage.now())
        stage.stopwatch.start()
        return TimerFired(stage.now(), timer.path, hash)
