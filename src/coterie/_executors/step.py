"""Running a step: getting any approval that it needs, and calling the user's function on the real loop."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import threading
import traceback
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

from coterie._executors.live_run import LiveRun
from coterie._executors.question import Questions
from coterie._fingerprint import watch_step
from coterie._foundation.jsonvalue import to_jsonable
from coterie._foundation.redaction import redact_value
from coterie._journal.recording import Recording
from coterie._team.step_resources import StepResources, current_resources, current_step_key
from coterie._types.answers import AlreadyDone, Approved, Denied, Verdict, verdict_from_json
from coterie._types.effects import REFUSED, Ask, Step
from coterie._types.events import Failure, StepEnded, StepStarted
from coterie._types.taint import Taint, set_taint
from coterie._types.tool import ApprovalReason

# The most sync functions that one run has running at once.
MAX_THREADS = 256
_MAX_TRACEBACK_FRAMES = 8
# The kinds of failure after which nobody knows whether the step took effect.
_UNSURE_KINDS = ("TimeoutError", "Unrecordable", "ConnectionLost")

_QUESTIONS = {
    ApprovalReason.ALWAYS: "May {name} run with these arguments?",
    ApprovalReason.UNTRUSTED_TEXT: (
        "Untrusted text from {source} has entered this run. May {name} run with these arguments?"
    ),
}
_REPEAT_QUESTION = "{name} began with these arguments, and whether it took effect is not known. Run it again?"


class _Result(NamedTuple):
    value: Any = None  # As JSON.
    error: Failure | None = None


class StepExecutor:
    """Runs the steps of one run. Every approval is asked for here."""

    def __init__(
        self, live: LiveRun, questions: Questions, recording: Recording, resources: StepResources
    ) -> None:
        self.in_threads: set[str] = set()
        """The paths of the sync functions that are running."""
        self._live = live
        self._questions = questions
        self._started = recording.record.started
        self._unsure_steps = recording.unsure_steps
        self._resources = resources
        self._threads = asyncio.Semaphore(MAX_THREADS)

    async def run(self, step: Step, hash: str) -> StepEnded:
        """Return a step's outcome: its result, its failure, or what a person said in its place."""
        outcome = StepEnded(0.0, step.path, hash)
        may_have_run = (step.path, hash) in self._unsure_steps
        match await self._request_approval(step, hash, may_have_run):
            case Denied(feedback):
                outcome.error = Failure(REFUSED, f"A person did not allow this call. {feedback}".strip())
                outcome.unsure = may_have_run
            case AlreadyDone(result):
                outcome.result = result
            case Approved():
                if step.call is not None:
                    await self._execute(step, outcome)
        if not outcome.source:
            with watch_step(step, outcome):
                pass
        outcome.at = self._live.now()
        return outcome

    async def _request_approval(self, step: Step, hash: str, may_have_run: bool) -> Verdict:
        """Ask a person if the step needs approval, or if running it may repeat a side effect."""
        function = step.function
        reason = function.approval_reason(step.untrusted)
        # An approval covers the closure's values too, so the approver is shown them.
        shown = step.arguments
        if reason and step.closure.shown:
            shown = {"arguments": step.arguments, "and": step.closure.shown}

        if may_have_run and not function.idempotent:
            text = _REPEAT_QUESTION.format(name=function.name)
            ask = Ask(step.path, text, shown, "repeat", {}, step.returns)
        elif reason:
            text = _QUESTIONS[reason].format(name=function.name, source=step.untrusted)
            ask = Ask(step.path, text, shown, "approval", {}, step.returns)
        else:
            return Approved()
        return verdict_from_json(await self._questions.ask(ask, hash, step.closure.hash))

    async def _execute(self, step: Step, outcome: StepEnded) -> None:
        """Call the step's function, and fill in `outcome`."""
        live = self._live
        function = step.function
        key = self._idempotency_key(step.path, outcome.hash)
        taint = _taint_for(step)
        async with nullcontext() if function.is_async else self._threads:
            # The start is committed first, so that after a crash we know that the step may have run.
            started = StepStarted(live.now(), step.path, outcome.hash, function.name, key, step.arguments)
            await live.record_durably(started)
            if not function.is_async:
                self.in_threads.add(step.path)
            current_step_key.set(key)
            current_resources.set(self._resources)
            set_taint(taint)
            with watch_step(step, outcome):
                result = await _call_function(step)
        self.in_threads.discard(step.path)

        outcome.result = redact_value(result.value)
        if outcome.result is not result.value:
            live.warn(step.path, f"A key was removed from the result of {function.name}.")
        outcome.error = result.error
        outcome.unsure = result.error is not None and result.error.kind in _UNSURE_KINDS
        outcome.untrusted = taint.first_source

    def _idempotency_key(self, path: str, hash: str) -> str:
        earlier = self._unsure_steps.get((path, hash))
        if earlier:
            return earlier
        seed = f"{self._started.id} {self._started.at} {path} {hash}"
        return str(uuid.uuid5(uuid.NAMESPACE_OID, seed))


def _taint_for(step: Step) -> Taint:
    """Return what the flagged tools that a step calls directly need to know about it."""
    function = step.function
    source = step.untrusted
    if not source and function.untrusted:
        source = function.name
    was_approved = function.approval_reason(step.untrusted) is not None
    return Taint(source, approved=was_approved, allowed_as_sensitive=function.sensitive)


async def _call_function(step: Step) -> _Result:
    assert step.call
    time_limit = asyncio.timeout(step.timeout)
    try:
        async with time_limit:
            if step.function.is_async:
                value = step.call()
            else:
                value, error = await _call_in_thread(step.call)
                if error:
                    return _Result(error=_as_failure(error))
            if inspect.isawaitable(value):
                value = await value
            if isinstance(value, AsyncIterator):
                value = [item async for item in value]
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        task = asyncio.current_task()
        if task and task.cancelling():  # The run cancelled the step, whatever the function made of that.
            raise asyncio.CancelledError from None
        if time_limit.expired():
            return _Result(error=Failure("TimeoutError", f"no result within {step.timeout:g} s"))
        return _Result(error=_as_failure(error))
    try:
        return _Result(to_jsonable(value, lossless=True))
    except ValueError as error:
        return _Result(error=Failure("Unrecordable", f"its result cannot be recorded as JSON: {error}"))


def _call_in_thread(call: Callable[[], Any]) -> asyncio.Future[tuple[Any, BaseException | None]]:
    """Return a future of a sync function's result and of what it raised.

    A thread cannot be stopped, so each call gets a daemon thread: a hung one blocks no pool and no exit.
    """
    loop = asyncio.get_running_loop()
    future: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def deliver(value: Any, error: BaseException | None) -> None:
        if not future.done():
            future.set_result((value, error))

    def work() -> None:
        value = None
        error = None
        try:
            value = call()
            if isinstance(value, Iterator) and not inspect.isawaitable(value):
                value = list(value)
        except BaseException as raised:
            error = raised
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(deliver, value, error)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(work,), name="coterie-step", daemon=True).start()
    return future


def _as_failure(error: BaseException) -> Failure:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
    return Failure.of(error, "".join(traceback.format_list(frames[-_MAX_TRACEBACK_FRAMES:])).rstrip())
