"""Running a step: getting any approval that it needs, and seeing that no side effect is repeated unasked."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

from coterie._executors.changed_arguments import with_changed_arguments
from coterie._executors.live_run import LiveRun
from coterie._executors.question import Questions
from coterie._executors.step_call import StepCall, StepResult
from coterie._executors.step_questions import question_after_restore, question_before
from coterie._executors.step_sharing import SharedSteps
from coterie._executors.tool_price import ToolPrices
from coterie._fingerprint import watch_step
from coterie._foundation.errors import ConfigError, CoterieError
from coterie._foundation.given_values import record_given_result
from coterie._foundation.recorded import PlainJson
from coterie._foundation.redaction import redact_value
from coterie._foundation.references import AttachmentTable, current_attachments
from coterie._journal.likeness import variant_of
from coterie._journal.recording import Recording
from coterie._journal.unsure_steps import call_identity, is_same_call
from coterie._memory.step_reads import is_still_remembered
from coterie._store.defaults import DEFAULTS_BY_NUMBER
from coterie._team.step_resources import (
    StepReport,
    StepResources,
    current_resources,
    current_step,
    current_step_key,
)
from coterie._types.answers import AlreadyDone, Approved, Denied, Verdict, verdict_from_json
from coterie._types.approval import ApprovalReason
from coterie._types.builtin_steps import as_builtin
from coterie._types.effects import REFUSED, Ask, Outdated, Step
from coterie._types.events import Failure, StepEnded, StepStarted
from coterie._types.taint import Taint
from coterie._types.tool_context import record_uses

# The most sync functions that one run has running at once.
MAX_THREADS = 256


class _AllowedCall(NamedTuple):
    step: Step
    was_approved: bool


class StepExecutor:
    """Runs the steps of one run. Every approval is asked for here."""

    def __init__(
        self,
        live: LiveRun,
        questions: Questions,
        recording: Recording,
        resources: StepResources,
        prices: ToolPrices,
    ) -> None:
        self.in_threads: set[str] = set()
        """The paths of the sync functions that are running."""
        self._live = live
        self._questions = questions
        self._started = recording.record.started
        self._defaults = DEFAULTS_BY_NUMBER[self._started.defaults]
        self._unsure = recording.unsure_steps
        self._attachments = recording.record.attachments
        self._is_restored = recording.is_restored
        self._resources = resources
        self._prices = prices
        self._threads = asyncio.Semaphore(MAX_THREADS)
        self._tasks: dict[str, asyncio.Task[Any] | None] = {}  # Of the steps being run or asked about.
        self._as_asked: dict[str, Step] = {}  # The same steps, without any approver's changes.
        self._calls: dict[str, StepCall] = {}  # Those that are running or were left running, by path.
        self._shared = SharedSteps(resources.store, recording.record) if self._started.trial else None

    @property
    def has_deps(self) -> bool:
        return self._resources.deps is not None

    async def run(self, step: Step, hash: str) -> StepEnded:
        """Return a step's outcome: its result, its failure, or what a person said in its place."""
        outcome = StepEnded(0.0, step.path, hash)
        current_resources.set(self._resources)
        current_attachments.set(AttachmentTable(outer=self._attachments))
        self._tasks[step.path] = asyncio.current_task()
        self._as_asked[step.path] = step
        try:
            earlier_tries = await self._earlier_tries(step, hash)
            running = self._call_to_join(step, earlier_tries)
            if running:
                outcome.changes = earlier_tries[0].changes
                await self._join(running, step, outcome)
            elif self._shared and self._shared.covers(step) and (step.path, hash) not in self._unsure:
                await self._share_or_run(self._shared, step, outcome, earlier_tries)
            else:
                await self._ask_and_run(step, outcome, earlier_tries)
        finally:
            self._tasks.pop(step.path, None)
            self._as_asked.pop(step.path, None)

        if not outcome.unsure:
            outcome.settles = [[start.path, start.hash] for start in earlier_tries if start.path != step.path]
        if step.outdated:
            outcome.replaces = step.outdated.number
        if not outcome.source:  # The function was not called, so nothing has watched it.
            with watch_step(step, outcome):
                pass
        outcome.at = self._live.now()
        self._unsure.add(outcome)
        return outcome

    async def recheck(self, step: Step, earlier: StepEnded) -> bool:
        """Return whether a step that checks its earlier results, or that read a memory, accepts this one."""
        current_resources.set(self._resources)
        current_attachments.set(AttachmentTable(outer=self._attachments))
        if step.recheck:
            return await step.recheck(earlier.result)
        with suppress(CoterieError):  # A memory that cannot be read now cannot vouch for the result.
            if await is_still_remembered(earlier.memory_uses):
                return True
        if step.may_act and not self._started.may_repeat:
            change = "a memory that it read has been forgotten, or is another user's"
            step.outdated = Outdated(earlier, f"{step.function.name} has run before, but {change}.")
        return False

    # Earlier tries at the same call.

    async def _earlier_tries(self, step: Step, hash: str) -> list[StepStarted]:
        """Return the starts of the same call, at this path or another, whose outcomes are not known."""
        own_start = self._unsure.start_of((step.path, hash))
        tries = [own_start] if own_start else []
        names = (step.function.name, *step.function.was)
        if all(self._is_under_way(start.path) for start in self._unsure.starts_of(names)):
            return tries
        # Steps that a crash cut off together are taken up together, and each answers for its own earlier try.
        await asyncio.sleep(0)
        for start in self._unsure.starts_of(names):
            if is_same_call(start, step) and not self._is_under_way(start.path):
                tries.append(start)
        return tries

    def _is_under_way(self, path: str) -> bool:
        """A step that team code has given up on is not under way, however long it takes to tidy up."""
        task = self._tasks.get(path)
        return task is not None and not task.cancelling()

    def _call_to_join(self, step: Step, earlier_tries: list[StepStarted]) -> StepCall | None:
        """Return an earlier try whose thread went on after its time-out, if it can serve for this step."""
        if step.function.idempotent:  # A fresh call does no harm, and the earlier one may hang for good.
            return None
        for start in earlier_tries:
            call = self._calls.get(start.path)
            if call and call.was_left_running and call.step.function.call == step.function.call:
                return call
        return None

    async def _join(self, call: StepCall, step: Step, outcome: StepEnded) -> None:
        self.in_threads.add(step.path)
        self._fill_in(outcome, call, await call.result(step.timeout))

    # Asking first.

    async def _ask_and_run(self, step: Step, outcome: StepEnded, earlier_tries: list[StepStarted]) -> None:
        may_have_run = bool(earlier_tries) or (step.path, outcome.hash) in self._unsure
        # A question about an earlier call shows that call as it was made, with its approver's changes.
        earlier = earlier_tries[0] if earlier_tries else step.outdated and step.outdated.outcome
        if earlier and earlier.changes and (earlier_tries or earlier.hash == outcome.hash):
            step = _change_arguments(step, earlier.changes, outcome)
        allowed = await self._ask_if_needed(step, outcome, may_have_run=may_have_run)
        if allowed and allowed.step is not step and not may_have_run:
            # The approver's changes may have made it the same call as one that is in doubt.
            earlier_tries += await self._earlier_tries(allowed.step, outcome.hash)
            if earlier_tries:
                allowed = await self._ask_if_needed(allowed.step, outcome, may_have_run=True)
        if allowed:
            await self._execute(allowed, outcome, earlier_tries)

    async def _share_or_run(
        self, shared: SharedSteps, step: Step, outcome: StepEnded, earlier_tries: list[StepStarted]
    ) -> None:
        """Take the result of the same call in another run of the trial, or else claim and make the call."""
        while True:
            others = await shared.find(step)
            if others.outcome:
                self._questions.withdraw_at(step.path)
                _copy_result(others.outcome, outcome)
                outcome.shared_from = others.outcome.shared_from
                return
            if others.of_other_code and step.is_tool:
                reason = f"Another version of {step.function.name} has run with these arguments for this row."
                step.outdated = Outdated(others.of_other_code, reason)
            may_have_run = others.may_have_run or bool(earlier_tries)
            allowed = await self._ask_if_needed(step, outcome, may_have_run=may_have_run)
            if allowed is None:
                return
            if await shared.claim(step, others):
                await self._execute(allowed, outcome, earlier_tries)
                return

    async def _ask_if_needed(
        self, step: Step, outcome: StepEnded, *, may_have_run: bool
    ) -> _AllowedCall | None:
        """Return the call that is to be made. If none is, fill in what a person said."""
        reason = step.approval_reason()
        # Once a person has been asked, their answer counts, even if the reason for asking has gone since.
        if reason is None and self._questions.standing_question(step.path, outcome.hash, "approval"):
            reason = ApprovalReason.ALWAYS
        may_repeat = self._questions.standing_question(step.path, outcome.hash, "repeat")
        if may_repeat and may_repeat.text == question_after_restore(step).text:
            may_repeat = None  # That question follows any approval, and does not stand in for it.
        ask = question_before(
            step, reason, may_have_run=may_have_run or bool(may_repeat and not step.outdated)
        )
        allowed = await self._call_after(ask, step, outcome, may_have_run=may_have_run)
        has_been_warned = ask is not None and ask.kind == "repeat"
        if allowed and self._is_restored and not (step.function.idempotent or has_been_warned):
            allowed = await self._call_after(
                question_after_restore(allowed), allowed, outcome, may_have_run=True
            )
        return _AllowedCall(allowed, was_approved=reason is not None) if allowed else None

    async def _call_after(
        self, ask: Ask | None, step: Step, outcome: StepEnded, *, may_have_run: bool
    ) -> Step | None:
        """Ask any question, and return the step as it is to be called. If it is not, fill in `outcome`."""
        verdict: Verdict = Approved()
        if ask:
            verdict = verdict_from_json(await self._questions.ask(ask, outcome.hash, step))
        match verdict:
            case Denied() if step.outdated and not may_have_run:
                _copy_result(step.outdated.outcome, outcome)
            case Denied(feedback):
                outcome.error = Failure(REFUSED, f"A person did not allow this call. {feedback}".strip())
                outcome.unsure = may_have_run
            case AlreadyDone(result):
                outcome.result, outcome.exact = record_given_result(result, self._result_type(step))
                outcome.acted = step.function.name
            case Approved(changes):
                if changes:
                    step = _change_arguments(step, changes, outcome)
                if step.call:
                    return step
        return None

    # Calling the function.

    async def _execute(
        self, allowed: _AllowedCall, outcome: StepEnded, earlier_tries: list[StepStarted]
    ) -> None:
        """Call the step's function, and fill in `outcome`."""
        step = allowed.step
        function = step.function
        key = earlier_tries[0].key if earlier_tries else self._new_key(step.path, outcome.hash)
        call = StepCall(
            step, _taint_for(allowed), self._result_type(step), self._defaults, self._resources.deps
        )
        async with (
            nullcontext() if function.is_async else self._threads,
            self._prices.charging(step, outcome.hash),
        ):
            # The start is committed first, so that after a crash we know that the step may have run.
            started = StepStarted(
                self._live.now(), step.path, outcome.hash, function.name, key, step.arguments
            )
            started.identity = call_identity(step)
            started.idempotent = function.idempotent
            started.variant = variant_of(step)
            started.changes = outcome.changes
            if outcome.changes:
                started.asked_identity = call_identity(self._as_asked[step.path])
            self._unsure.add(started)
            await self._live.record_durably(started)
            if not function.is_async:
                self.in_threads.add(step.path)
            current_step_key.set(key)
            report = StepReport(outcome.memory_uses, [] if as_builtin(function.body) else outcome.folders)
            report.files = step.files
            current_step.set(report)
            self._calls[step.path] = call
            try:
                with watch_step(step, outcome, rerun=self._started.id if self._started.reuse else ""):
                    result = await call.result(step.timeout)
            finally:
                if not call.was_left_running:
                    del self._calls[step.path]
        self._fill_in(outcome, call, result)
        for warning in report.warnings:
            self._live.warn(step.path, f"In a run that {function.name} started, at {warning}", warning.kind)

    def _fill_in(self, outcome: StepEnded, call: StepCall, result: StepResult) -> None:
        function = call.step.function
        self.in_threads.discard(outcome.path)
        outcome.result = redact_value(result.value)
        if outcome.result is not result.value:
            self._live.warn(outcome.path, f"A key was removed from the result of {function.name}.")
        if result.warning:
            self._live.warn(outcome.path, result.warning)
        outcome.exact = redact_value(result.exact)
        outcome.error = result.error
        outcome.unsure = result.unsure
        outcome.price = function.price
        if call.step.files and not result.error:
            outcome.files = call.step.files.after
        if call.context:
            record_uses(call.context, outcome)
        outcome.attachments = call.attachments.named_in(
            [outcome.result, outcome.exact, outcome.writes, outcome.carried]
        )
        outcome.untrusted = call.taint.first_source
        if not function.idempotent and (result.error is None or result.unsure):
            outcome.acted = function.name

    def _result_type(self, step: Step) -> Any:
        """Return the type as which a step's result is recorded."""
        if self._defaults.reads_values_as_json:
            return PlainJson
        return step.returns

    def _new_key(self, path: str, hash: str) -> str:
        seed = f"{self._started.id} {self._started.at} {path} {hash}"
        return str(uuid.uuid5(uuid.NAMESPACE_OID, seed))


def _copy_result(earlier: StepEnded, outcome: StepEnded) -> None:
    outcome.result = earlier.result
    outcome.exact = earlier.exact
    outcome.untrusted = earlier.untrusted
    outcome.acted = earlier.acted
    outcome.source = earlier.source
    outcome.depends_on = earlier.depends_on
    outcome.memory_uses = earlier.memory_uses
    outcome.error = earlier.error
    outcome.price = earlier.price
    outcome.changes = earlier.changes
    outcome.reads = earlier.reads
    outcome.writes = earlier.writes
    outcome.carried = earlier.carried
    outcome.attachments = earlier.attachments
    outcome.folders = earlier.folders
    if earlier.hash == outcome.hash:  # Otherwise it began with other files.
        outcome.files = earlier.files
    outcome.reused = True


def _change_arguments(step: Step, changes: Mapping[str, Any], outcome: StepEnded) -> Step:
    """Return a step with an approver's changes, and note them in its outcome."""
    outcome.changes = outcome.changes | dict(changes)
    try:
        return with_changed_arguments(step, changes)
    except ValueError as error:
        problem = f"{step.function.name} no longer takes the arguments that were approved: {error}"
        raise ConfigError(problem, path=step.path) from None


def _taint_for(allowed: _AllowedCall) -> Taint:
    """Return what the flagged tools that a step calls directly need to know about it."""
    step, was_approved = allowed
    function = step.function
    source = step.untrusted
    if not source and function.untrusted:
        source = function.name
    return Taint(
        source,
        approved=was_approved,
        allowed_as_sensitive=function.sensitive,
        is_paid_for=function.price > 0,
        is_trial=step.is_trial,
    )
