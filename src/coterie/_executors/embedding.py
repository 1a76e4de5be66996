"""Metering the hosted embeddings that a step asks for, as a recall from memory does.

Each request is reserved, recorded, limited and retried as a model call is. It is no outcome, since the step's
own result is what team code sees.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from coterie._budget.estimate import CallEstimate, cost_of
from coterie._budget.ledger import ROOT_PATH, Shortfall
from coterie._budget.reservation import Budgets, Reservation
from coterie._executors.live_run import LiveRun
from coterie._executors.model_call import error_for_member
from coterie._foundation.errors import BudgetExceeded, ConfigError, ModelError, StoreError
from coterie._foundation.jsonvalue import digest, encode_json
from coterie._foundation.redaction import redact
from coterie._foundation.usage import Usage, with_cost
from coterie._providers import ProviderRegistry
from coterie._providers.embeddings import EmbeddingModel, EmbeddingRequest, current_meter, is_backlog
from coterie._providers.retry import RetryPolicy
from coterie._types.effects import Step
from coterie._types.events import CANCELLED, EMBEDDINGS_AGENT, Abandoned, Embedded, Reserved


class EmbeddingExecutor:
    """Meters the embeddings of one run."""

    def __init__(self, live: LiveRun, budgets: Budgets) -> None:
        self.live = live
        self.budgets = budgets
        self.numbers = count(1)

    @contextmanager
    def metering(self, step: Step) -> Iterator[StepMeter]:
        """Charge the run for whatever is embedded within the block, in this task or any that it starts."""
        meter = StepMeter(self, step)
        token = current_meter.set(meter)
        try:
            yield meter
        finally:
            current_meter.reset(token)


class StepMeter:
    """Makes the embedding requests of one step.

    A request that cannot be made raises, so that the step lets go of whatever it holds.

    Attributes:
        stop: Why the step's outcome must not be recorded, if the run is to pause or fail in its place.
        member_error: How a member's own budget refused a request, if one did.
    """

    def __init__(self, executor: EmbeddingExecutor, step: Step) -> None:
        self.loop = asyncio.get_running_loop()
        self.stop: Shortfall | ConfigError | StoreError | None = None
        self.member_error: BudgetExceeded | ModelError | None = None
        self._live = executor.live
        self._budgets = executor.budgets
        self._numbers = executor.numbers
        self._step = step

    async def send(self, model: EmbeddingModel, texts: list[str]) -> list[Any]:
        """Return the vectors of one request's texts."""
        try:
            return await self._send_with_retries(model, texts)
        except Shortfall as shortfall:
            if shortfall.path != ROOT_PATH:
                self.member_error = error_for_member(shortfall)
                raise self.member_error from None
            self.stop = shortfall
            raise BudgetExceeded(f"The run's budget has no room for embeddings: {shortfall}.") from None
        except (ConfigError, StoreError) as error:
            self.stop = error
            raise

    async def _send_with_retries(self, model: EmbeddingModel, texts: list[str]) -> list[Any]:
        counted = self._budgets.counted(self._step.limits)
        if counted.dollars:
            ProviderRegistry.require_price(model)
        path = f"{self._step.path}/embedding#{next(self._numbers)}"
        hash = digest(encode_json([model.label, texts]))
        policy = RetryPolicy(model.retries)
        while True:
            request = EmbeddingRequest(texts)
            estimate = CallEstimate(
                model, path, self._step.limits, counted, request.max_tokens, 0, 0, model.server_name({})
            )
            try:
                usage = await self._make_attempt(model, request, estimate, hash)
            except ModelError as error:
                delay = policy.delay_after(error)
                if delay is None:
                    raise
                await asyncio.sleep(delay)
            else:
                embedded = Embedded(self._live.now(), path, hash, EMBEDDINGS_AGENT, usage, model.label)
                embedded.is_backlog = is_backlog.get()
                self._live.record(embedded)
                return request.vectors

    async def _make_attempt(
        self, model: EmbeddingModel, request: EmbeddingRequest, estimate: CallEstimate, hash: str
    ) -> Usage:
        """Reserve, send and settle one attempt, and return what it used. A failed one is recorded here."""
        live = self._live
        async with self._budgets.reserve(estimate) as reservation, model.request_slot():
            call = (estimate.path, hash, EMBEDDINGS_AGENT)
            reservation.is_recorded = True
            sent_at = None
            try:
                worst_case = _priced(reservation, None, seconds=0.0)
                await live.record_durably(Reserved(live.now(), *call, worst_case, model.label))
                sent_at = live.now()
                billed = await model.embed(request)
            except BaseException as error:
                is_failure = isinstance(error, ModelError)
                if sent_at:
                    known = error.usage if isinstance(error, ModelError) else None
                    reservation.used = _priced(reservation, known, live.now() - sent_at)
                reservation.is_lost = is_failure
                reason = redact(str(error)) if is_failure else CANCELLED
                live.record(Abandoned(live.now(), *call, reservation.used, reason, model.label))
                raise
            reservation.learn(billed)
            reservation.used = _priced(reservation, billed, live.now() - sent_at)
            return reservation.used


def _priced(reservation: Reservation, billed: Usage | None, seconds: float) -> Usage:
    """Return what an attempt is charged. If its usage is not known, that is its worst case."""
    usage = billed or reservation.worst_usage
    cost = billed.cost if billed else cost_of(reservation.estimate.provider, usage)
    return with_cost(usage, cost, round(seconds, 3))
