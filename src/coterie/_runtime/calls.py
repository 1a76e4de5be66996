"""A model call: attempts, the waits between them, and falling back to another model."""

from __future__ import annotations

import asyncio
from dataclasses import replace

from coterie._foundation.errors import ContentFiltered, ContextOverflow, ModelError, ModelRefused
from coterie._foundation.usage import Usage
from coterie._providers import ProviderRegistry
from coterie._providers.retry import RetryPolicy
from coterie._runtime.attempts import Attempt, Attempts
from coterie._runtime.ledger import Shortfall
from coterie._runtime.purse import Purse
from coterie._runtime.stage import Stage
from coterie._types.budget import Budget
from coterie._types.effects import ModelCall
from coterie._types.events import Failure, Replied
from coterie._types.provider import Provider, Request, request_size


class Calls:
    def __init__(
        self, stage: Stage, catalog: ProviderRegistry, budget: Budget | None, purse: Purse | None
    ) -> None:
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
        policy = RetryPolicy(provider.retries)
        while True:
            attempt = Attempt(call, hash, provider, request)
            try:
                await provider.prepare()
            except ModelError as error:
                return replace(attempt, error=error)
            await self.attempts.make(attempt)
            if attempt.reply and attempt.reply.paused:
                request = replace(asked, messages=(*asked.messages, attempt.reply.message))
                attempt.reply, attempt.error = None, ModelError(f"{provider.label} paused its turn.")
                delay = policy.delay_after_pause(attempt.error)
            elif attempt.error:
                delay = policy.delay_after(attempt.error)
            else:
                break
            if delay is None:
                break
            self.attempts.abandon(attempt, f"{attempt.error} Trying again in {delay:.1f} s.")
            await asyncio.sleep(delay)
        return attempt


def _is_near_window(request: Request, provider: Provider) -> bool:
    tokens = request_size(request) / 4
    if tokens < 500 or not (window := provider.window()):
        return False
    return tokens + min(request.max_tokens or provider.default_max_tokens, window / 4) > 0.9 * window
