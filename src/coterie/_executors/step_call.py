"""Calling a step's function: on the real loop if it is async, and otherwise in a thread."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import threading
import traceback
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from coterie._executors.step_errors import leaves_outcome_unknown
from coterie._foundation.json_reader import reader_of_twins
from coterie._foundation.recorded import PlainJson, record_result
from coterie._types.effects import Step
from coterie._types.events import Failure
from coterie._types.taint import Taint, set_taint

_MAX_TRACEBACK_FRAMES = 8

_ThreadResult = tuple[Any, BaseException | None]  # What a function returned, and what it raised.


class StepResult(NamedTuple):
    value: Any = None  # As JSON.
    error: Failure | None = None
    unsure: bool = False  # The failure does not tell whether the function took effect.
    exact: Any = None


class StepCall:
    """One call of a step's function.

    A thread cannot be stopped, so a sync function goes on after a time-out. Its result can then be waited for
    again.
    """

    def __init__(self, step: Step, taint: Taint, returns: Any, *, tags_twins: bool) -> None:
        self._tags_twins = tags_twins
        self._returns = returns
        self.step = step
        self.taint = taint
        self._thread: asyncio.Future[_ThreadResult] | None = None

    @property
    def was_left_running(self) -> bool:
        """Whether the function's thread has a result, now or later, that nobody has taken."""
        return self._thread is not None

    async def result(self, timeout: float | None) -> StepResult:
        """Call the function, unless it was left running, and wait for its result."""
        set_taint(self.taint)
        time_limit = asyncio.timeout(timeout)
        try:
            async with time_limit:
                value, error = await self._call()
                if error:
                    return _failed(error)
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
                return StepResult(
                    error=Failure("TimeoutError", f"no result within {timeout:g} s"), unsure=True
                )
            return _failed(error)
        try:
            recorded = record_result(value, self._returns, self.step.function.body)
        except ValueError as error:
            failure = Failure("Unrecordable", f"its result cannot be recorded as JSON: {error}")
            return StepResult(error=failure, unsure=True)
        # A model is shown only the JSON of a tool's result, which must then tell twins apart.
        is_for_a_model = self._returns is PlainJson and isinstance(recorded.json, dict | list)
        reader = reader_of_twins(self.step.function.returns) if is_for_a_model else None
        if reader and self._tags_twins:
            return StepResult(reader.as_written(value, recorded.json))
        return StepResult(recorded.json, exact=recorded.exact)

    async def _call(self) -> _ThreadResult:
        assert self.step.call
        if self.step.function.is_async:
            return self.step.call(), None
        if self._thread is None:
            self._thread = _call_in_thread(self.step.call)
        result = await asyncio.shield(self._thread)
        self._thread = None
        return result


def _call_in_thread(call: Callable[[], Any]) -> asyncio.Future[_ThreadResult]:
    """Each call gets a daemon thread of its own, so that a hung one blocks no pool and no exit."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[_ThreadResult] = loop.create_future()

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
            loop.call_soon_threadsafe(future.set_result, (value, error))

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(work,), name="coterie-step", daemon=True).start()
    return future


def _failed(error: BaseException) -> StepResult:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
    printed = "".join(traceback.format_list(frames[-_MAX_TRACEBACK_FRAMES:])).rstrip()
    return StepResult(error=Failure.of(error, printed), unsure=leaves_outcome_unknown(error))
