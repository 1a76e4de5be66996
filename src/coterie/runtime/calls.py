"""A model call: attempts, the waits between them, and falling back to another model."""

from __future__ import annotations

import asyncio
import random
from dataclasses import replace

from ..budget import Budget
from ..effects import ModelCall
from ..errors import ContentFiltered, ContextOverflow, ModelError, ModelRefused
from ..events import Failure, Replied
from ..model import LONGEST_WAIT, Provider, Request, size_of
from ..models import Catalog
from ..usage import Usage
from .attempts import Attempt, Attempts
from .ledger import Shortfall
from .purse import Purse
from .stage import Stage

FIRST_DELAY, LONGEST_DELAY = 0.5, 8.0
MOST_ATTEMPTS = 40  # with one model, whatever the reasons

_jitter = random.Random()  # its own, so that programs that seed `random` do not retry in step


class Calls:
    def __init__(self, stage: Stage, catalog: Catalog, budget: Budget | None, purse: Purse | None) -> None:
        self._stage = stage
        self._catalog = catalog
        self.attempts = Attempts(stage, budget, purse)

    async def make(self, call: ModelCall, hash: str, provider: Provider) -> Replied:
        """If the run's budget has no room, this waits for ever, and the run pauses."""
        stage = self._stage
        try:
            attempt = await self._persist(call, hash, provider)
            # What one model would not say is not put to another.
            while (
                attempt.error
                and provider.fallback
                and not isinstance(attempt.error, ModelRefused | ContentFiltered)
            ):
                provider = provider.fallback
                self.attempts.abandon(attempt, f"{attempt.error} Falling back to {provider.label}.")
                stage.warn(
                    call.path, f"{attempt.provider.label} failed, so {provider.label} is used in its place."
                )
                attempt = await self._persist(call, hash, provider)
        except Shortfall as shortfall:
            if not shortfall.path:
                with stage.held_up(call.path, shortfall):
                    await asyncio.Future()
            failure = Failure("BudgetExceeded", f"The budget of {shortfall.path} ran out: {shortfall}.")
            return Replied(stage.now(), call.path, hash, provider.label, call.request, Usage(), error=failure)
        error = Failure.of(attempt.error) if attempt.error else None
        return Replied(
            stage.now(), call.path, hash, provider.label, attempt.request, attempt.usage, attempt.reply, error
        )

    async def _persist(self, call: ModelCall, hash: str, provider: Provider) -> Attempt:
        """The last attempt with one model. The earlier ones are recorded as abandoned."""
        self._catalog.check(provider, priced=self.attempts.is_priced(call))
        asked = request = provider.adapt(call.request)
        if call.can_shrink and _is_near_window(request, provider):
            return Attempt(
                call, hash, provider, request, error=ContextOverflow("It is nearing the model's window.")
            )
        for text in provider.warnings(request):
            self._stage.warn(call.path, text)
        failures = 0
        for number in range(1, MOST_ATTEMPTS + 1):
            attempt = Attempt(call, hash, provider, request)
            try:
                await provider.prepare()
            except ModelError as error:
                return replace(attempt, error=error)
            await self.attempts.make(attempt)
            if attempt.reply and attempt.reply.paused:
                request = replace(asked, messages=(*asked.messages, attempt.reply.message))
                attempt.reply, attempt.error = None, ModelError(f"{provider.label} paused its turn.")
                delay: float | None = 0.0
            elif attempt.error:
                # Being turned away while others are served is waiting in line, and not a failure.
                failures += not attempt.error._is_queueing
                delay = _delay(attempt.error, failures, provider.retries)
            else:
                break
            if delay is None or number == MOST_ATTEMPTS:
                if number > 1:
                    attempt.error.message += f" Gave up after {number} attempts."
                break
            self.attempts.abandon(attempt, f"{attempt.error} Trying again in {delay:.1f} s.")
            await asyncio.sleep(delay)
        return attempt


def _is_near_window(request: Request, provider: Provider) -> bool:
    tokens = size_of(request) / 4
    if tokens < 500 or not (window := provider.window()):
        return False
    return tokens + min(request.max_tokens or provider.default_max_tokens, window / 4) > 0.9 * window


def _delay(error: ModelError, failures: int, retries: int) -> float | None:
    """Seconds until the next attempt, or None if there is to be none."""
    if not (retries and error._retries) or failures > min(retries, error._retries):
        return None
    if error._wait is None:
        return min(FIRST_DELAY * 2.0 ** max(failures - 1, 0), LONGEST_DELAY) * _jitter.uniform(0.5, 1)
    if error._wait > LONGEST_WAIT:
        error.message += f" It asks for a wait of {error._wait:,.0f} s."
        return None
    return error._wait * _jitter.uniform(1, 1.25)
