"""Performing effects for real."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace

from ..effects import ModelCall, Step, Timer
from ..errors import ModelError
from ..events import Event, Failure, Outcome, Replied, StepEnded, StepStarted, Text, TimerFired
from ..jsonvalue import plain
from ..model import Provider, Reply, Request
from ..models import Catalog
from ..usage import Usage
from .journal import Journal
from .past import Past
from .steps import MAX_THREADS, call_step
from .work import Work

Listener = Callable[[Event], None]


class Clock:
    """Seconds since the epoch, to the millisecond, on the loop's clock, which never runs backwards."""

    def __init__(self) -> None:
        self._ticks = asyncio.get_running_loop().time
        self._offset = time.time() - self._ticks()

    def __call__(self) -> float:
        return round(self._offset + self._ticks(), 3)


class World:
    def __init__(
        self, journal: Journal, catalog: Catalog, past: Past, now: Clock, listener: Listener | None
    ) -> None:
        self.journal = journal
        self.now = now
        self._catalog = catalog
        self.past = past
        self._listener = listener
        self._threads = asyncio.Semaphore(MAX_THREADS)

    def record(self, event: Event) -> None:
        self.journal.write(event)
        self.announce(event)

    def announce(self, event: Event) -> None:
        if self._listener:
            self._listener(event)

    async def perform(self, work: Work) -> Outcome:
        """The outcome, which may be a failure. Raises only what must stop the whole run."""
        effect = work.effect
        if isinstance(effect, ModelCall):
            assert work.provider
            return await self._ask(effect, work.hash, work.provider)
        if isinstance(effect, Step):
            return await self._call(effect, work.hash)
        return await self._wait(effect, work.hash)

    async def _ask(self, call: ModelCall, hash: str, provider: Provider) -> Replied:
        request, listener = call.request, self._listener
        self._catalog.check(provider)

        def on_text(text: str) -> None:
            if listener:
                listener(Text(self.now(), call.path, request.agent, plain(text)))

        sent = request if request.max_tokens else replace(request, max_tokens=provider.default_max_tokens)
        try:
            await provider.prepare()
            began = self.now()
            reply, usage = await provider.reply(sent, on_text)
        except ModelError as error:
            return Replied(
                self.now(), call.path, hash, provider.label, request, Usage(), error=Failure.of(error)
            )
        now = self.now()
        usage = usage or _estimate(request, reply)
        usage = replace(usage, cost=provider.cost(usage), seconds=round(now - began, 3))
        return Replied(now, call.path, hash, provider.label, request, usage, reply)

    async def _call(self, step: Step, hash: str) -> StepEnded:
        self.record(StepStarted(self.now(), step.path, hash, step.name, step.arguments))
        await self.journal.durable()
        result, error = await call_step(step, self._threads)
        return StepEnded(self.now(), step.path, hash, result, error)

    async def _wait(self, timer: Timer, hash: str) -> TimerFired:
        # A time-out that ended the run would be due at once, so trying it again starts it afresh.
        afresh = timer.path in self.past.retried
        await asyncio.sleep(timer.delay if afresh else min(timer.delay, timer.deadline - self.now()))
        return TimerFired(self.now(), timer.path, hash)


def _estimate(request: Request, reply: Reply) -> Usage:
    read = len(request.system) + sum(len(str(message.parts)) for message in request.messages)
    return Usage(1, read // 4 + 1, len(str(reply.message.parts)) // 4 + 1, estimated=True)
