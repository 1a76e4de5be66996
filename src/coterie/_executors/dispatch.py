"""Carry out an effect: call the model, run the step, ask the question or wait for the timer."""

from __future__ import annotations

from coterie._budget.accounts import RunAccount
from coterie._budget.ledger import ROOT_PATH, Shortfall
from coterie._executors.embedding import EmbeddingExecutor
from coterie._executors.live_run import LiveRun
from coterie._executors.model_call import ModelCallExecutor, error_for_member
from coterie._executors.pause import Blockers
from coterie._executors.question import Questions
from coterie._executors.step import StepExecutor
from coterie._executors.timer import TimerExecutor
from coterie._foundation.usage import Usage
from coterie._journal.request_hash import PendingEffect
from coterie._types.effects import Ask, Effect, ModelCall, Step, tool_needing_deps
from coterie._types.events import Failure, Outcome, StepEnded
from coterie._types.tool_context import missing_deps_error


class EffectDispatcher:
    """Hands each effect to the executor for its kind."""

    def __init__(
        self,
        live: LiveRun,
        account: RunAccount,
        model_calls: ModelCallExecutor,
        steps: StepExecutor,
        questions: Questions,
        timers: TimerExecutor,
        embeddings: EmbeddingExecutor,
        blockers: Blockers,
    ) -> None:
        self._embeddings = embeddings
        self._blockers = blockers
        self._live = live
        self._account = account
        self._model_calls = model_calls
        self._steps = steps
        self._questions = questions
        self._timers = timers

    async def perform(self, pending: PendingEffect) -> Outcome:
        """Return an effect's outcome, which may be a failure. Raise only what must stop the whole run."""
        effect = pending.effect
        self.check_deps(effect)
        if isinstance(effect, ModelCall):
            assert pending.provider
            return await self._model_calls.call(effect, pending.hash, pending.provider)
        if isinstance(effect, Step):
            return await self._run_step(effect, pending.hash)
        if isinstance(effect, Ask):
            answer = await self._questions.ask(effect, pending.hash)
            return StepEnded(self._live.now(), effect.path, pending.hash, answer)
        return await self._timers.wait(effect, pending.hash)

    def check_deps(self, effect: Effect) -> None:
        """Raise `ConfigError` if an effect needs deps, and the run has none."""
        name = tool_needing_deps(effect)
        if name and not self._steps.has_deps:
            raise missing_deps_error(name)

    async def recheck(self, step: Step, earlier: StepEnded) -> bool:
        """Return whether a step that checks its earlier results accepts this one."""
        with self._embeddings.metering(step):
            return await self._steps.recheck(step, earlier)

    async def _run_step(self, step: Step, hash: str) -> StepEnded:
        try:
            with self._embeddings.metering(step) as meter:
                outcome = await self._steps.run(step, hash)
        except Shortfall as shortfall:  # There is no room for its price, so it has not been called.
            if shortfall.path == ROOT_PATH:
                await self._blockers.wait_for_pause(step.path, shortfall)
            return StepEnded(self._live.now(), step.path, hash, error=Failure.of(error_for_member(shortfall)))
        # A step whose embeddings were refused has no outcome, so a resume takes it up again.
        if isinstance(meter.stop, Shortfall):
            await self._blockers.wait_for_pause(step.path, meter.stop)
        if meter.stop:
            raise meter.stop
        if meter.member_error and outcome.error:
            outcome.error = Failure.of(meter.member_error)  # It is no fault in the function, to be traced.
        return outcome

    def record_reused(self, outcome: Outcome) -> None:
        """Record an outcome that stands in for an effect, which is then not carried out."""
        self._live.record(outcome)
        if outcome.type == "reply":
            self._account.charge(outcome.path, outcome.usage, reused=True)

    def charge_members(self, path: str, usage: Usage) -> None:
        """Count a call that the run has paid for already against the budgets of the members above it."""
        self._account.charge(path, usage, reused=True)

    def is_in_thread(self, path: str) -> bool:
        """Return whether the effect at `path` is running in a thread, where it cannot be cancelled."""
        return path in self._steps.in_threads
