"""Calling a step's function: on the real loop if it is async, and otherwise in a thread."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import threading
import traceback
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from coterie._documents.attachment import Attachment
from coterie._documents.content_parts import with_inline_files
from coterie._executors.step_errors import leaves_outcome_unknown
from coterie._foundation.concurrency import is_being_stopped
from coterie._foundation.enum_names import with_enum_names
from coterie._foundation.errors import first_error
from coterie._foundation.json_reader import reader_of_twins
from coterie._foundation.plain_values import for_a_model, lost_result_text, with_plain_numbers
from coterie._foundation.recorded import PlainJson, record_result
from coterie._foundation.references import AttachmentTable, current_attachments
from coterie._foundation.run_secrets import refresh_secrets
from coterie._store.defaults import Defaults
from coterie._types.effects import Step
from coterie._types.events import Failure
from coterie._types.taint import Taint, set_taint
from coterie._types.tool_context import ToolContext

_MAX_TRACEBACK_FRAMES = 8

_ThreadResult = tuple[Any, BaseException | None]  # What a function returned, and what it raised.


class StepResult(NamedTuple):
    value: Any = None  # As JSON.
    error: Failure | None = None
    unsure: bool = False  # The failure does not tell whether the function took effect.
    exact: Any = None
    warning: str = ""


class _Returned(NamedTuple):
    value: Any
    shown: StepResult | None = None  # What a model is shown, if the function is its tool.


class StepCall:
    """One call of a step's function.

    A thread cannot be stopped, so a sync function goes on after a time-out. Its result can then be waited for
    again.
    """

    def __init__(self, step: Step, taint: Taint, returns: Any, defaults: Defaults, deps: Any) -> None:
        self._defaults = defaults
        self._returns = returns
        self.step = step
        self.taint = taint
        self.attachments = AttachmentTable[Attachment](outer=current_attachments.get())
        """Those that the function has written a reference to. Only the ones in its outcome are stored."""
        assert step.call
        self._function = step.call
        self.context: ToolContext[Any] | None = None
        if step.surroundings:
            self.context = step.surroundings.make_context(step.path, deps)
            self._function = step.function.with_context(step.call, self.context)
        self._thread: asyncio.Future[_ThreadResult] | None = None

    @property
    def was_left_running(self) -> bool:
        """Whether the function's thread has a result, now or later, that nobody has taken."""
        return self._thread is not None

    async def result(self, timeout: float | None) -> StepResult:
        """Call the function, unless it was left running, and wait for its result."""
        set_taint(self.taint)
        current_attachments.set(self.attachments)
        time_limit = asyncio.timeout(timeout)
        # The function gets a task of its own. Otherwise it could end ours by cancelling its task, or by
        # awaiting one that raises GeneratorExit.
        call = asyncio.create_task(self._call())
        with suppress(TimeoutError, asyncio.CancelledError):
            async with time_limit:
                await call
        refresh_secrets()  # The function may have put a new token in the run's deps.
        outcome = asyncio.CancelledError() if call.cancelled() else call.result()
        if isinstance(outcome, _Returned):
            return self._record(outcome)
        # If the run cancelled the step, it does not matter what the function made of that.
        if is_being_stopped(asyncio.current_task()):
            raise asyncio.CancelledError
        if time_limit.expired():
            return StepResult(error=Failure("TimeoutError", f"no result within {timeout:g} s"), unsure=True)
        return _failed(outcome)

    async def _call(self) -> _Returned | BaseException:
        """Return what the function returned, or what it raised."""
        try:
            if self.step.function.is_async:
                value = self._function()
            else:
                self._thread = self._thread or _call_in_thread(self._call_sync)
                value, error = await asyncio.shield(self._thread)
                self._thread = None
                if error is not None:
                    return error
                if isinstance(value, _Returned):
                    return value
            if inspect.isawaitable(value):
                value = await value
            if isinstance(value, AsyncIterator):
                value = [item async for item in value]
            return self._read_whole(value)
        except KeyboardInterrupt:
            raise
        except BaseException as raised:
            return raised

    def _call_sync(self) -> Any:
        """The result is read on the function's own thread, since a database's cursor may work on no other."""
        value = self._function()
        if inspect.isawaitable(value) or isinstance(value, AsyncIterator):
            return value
        return self._read_whole(value)

    def _read_whole(self, value: Any) -> _Returned:
        """Run an iterator to its end, and put a tool's result in the form that a model is shown."""
        is_for_a_model = self.step.returns is PlainJson
        if isinstance(value, Generator) and is_for_a_model:
            value = _items_and_result(value)
        elif isinstance(value, Iterator):
            value = list(value)
        if not is_for_a_model:
            return _Returned(value)
        try:
            if not self._defaults.sends_pictures_as_text:
                with suppress(RecursionError):  # `for_a_model` says what is wrong with it.
                    value = with_inline_files(value)
            return _Returned(value, StepResult(for_a_model(value)))
        except Exception as error:  # The value's own methods may raise anything.
            warning = (
                f"{self.step.function.name} ran, but the model was not shown its result, "
                f"of type {type(value).__name__}. Have it return plain data."
            )
            return _Returned(value, StepResult(lost_result_text(error), warning=warning))

    def _record(self, returned: _Returned) -> StepResult:
        value, shown = returned
        if shown is None:
            return self._record_exactly(value)
        # A model is shown only the JSON of a tool's result, which must then tell twins apart and name enums.
        if not self._defaults.leaves_twins_untagged and isinstance(shown.value, dict | list):
            reader = reader_of_twins(self.step.function.returns)
            if reader:
                shown = shown._replace(value=reader.as_written(value, shown.value))
        if not self._defaults.reads_types_by_pydantic:
            shown = shown._replace(value=with_enum_names(value, shown.value))
        return shown

    def _record_exactly(self, value: Any) -> StepResult:
        body = self.step.function.body
        try:
            try:
                recorded = record_result(value, self._returns, body)
            except ValueError:
                with suppress(RecursionError):  # The second try then says what is wrong.
                    value = with_plain_numbers(value)
                recorded = record_result(value, self._returns, body)
        except Exception as error:  # The value's own methods may raise anything.
            message = f"it ran, but its result cannot be recorded as JSON: {Failure.of(error).message}"
            return StepResult(error=Failure("Unrecordable", message), unsure=True)
        return StepResult(recorded.json, exact=recorded.exact)


def _items_and_result(generator: Generator[Any, Any, Any]) -> Any:
    """Return what a generator yields as a list, or what it returns, or both if it does both."""
    items = []
    try:
        while True:
            items.append(next(generator))
    except StopIteration as end:
        if end.value is None:
            return items
        return {"yielded": items, "returned": end.value} if items else end.value


def _call_in_thread(call: Callable[[], Any]) -> asyncio.Future[_ThreadResult]:
    """Each call gets a daemon thread of its own, so that a hung one blocks no pool and no exit."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[_ThreadResult] = loop.create_future()

    def work() -> None:
        value = None
        error = None
        try:
            value = call()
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
    failure = Failure.of(error, printed)
    if isinstance(error, BaseExceptionGroup):  # A group's own message does not say what went wrong.
        failure = replace(failure, message=f"{failure.message}. The first: {Failure.of(first_error(error))}")
    return StepResult(error=failure, unsure=leaves_outcome_unknown(error))
