"""Calling a user's plain function on the real event loop."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import threading
import traceback
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from typing import Any

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import to_jsonable
from coterie._team.step_resources import StepResources, current_resources, current_step_key
from coterie._types.effects import Step
from coterie._types.events import Failure
from coterie._types.taint import Taint, set_taint

MAX_THREADS = 256


def idempotency_key() -> str:
    """Within a step or a tool: a key that is the same each time this one call is tried, and for no other.

    Pass it to a service that takes one, and declare the function idempotent. Raises `ConfigError` elsewhere.
    """
    if key := current_step_key.get():
        return key
    raise ConfigError("idempotency_key() can only be called within a step or a tool.")


async def call_step(step: Step, key: str, trust: Taint, lent: StepResources) -> tuple[Any, Failure | None]:
    """The step's result as JSON, or how it failed."""
    current_step_key.set(key)
    set_taint(trust)
    current_resources.set(lent)
    assert step.call
    limit = asyncio.timeout(step.timeout)
    try:
        async with limit:
            result, raised = (step.call(), None) if step.function.is_async else await _in_thread(step.call)
            if raised:
                return None, _failure(raised)
            if inspect.isawaitable(result):
                result = await result
            if isinstance(result, AsyncIterator):
                result = [item async for item in result]
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise asyncio.CancelledError from None
        if limit.expired():
            return None, Failure("TimeoutError", f"no result within {step.timeout:g} s")
        return None, _failure(error)
    try:
        return to_jsonable(result, lossless=True), None
    except ValueError as error:
        return None, Failure("Unrecordable", f"its result cannot be recorded as JSON: {error}")


def _failure(error: BaseException) -> Failure:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
    return Failure.of(error, "".join(traceback.format_list(frames[-8:])).rstrip())


def _in_thread(call: Callable[[], Any]) -> asyncio.Future[tuple[Any, BaseException | None]]:
    """A thread cannot be stopped, so each call gets a daemon: a hung one blocks no pool and no exit."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def work() -> None:
        outcome: tuple[Any, BaseException | None]
        try:
            result = call()
            lazy = isinstance(result, Iterator) and not inspect.isawaitable(result)
            outcome = list(result) if lazy else result, None
        except BaseException as error:
            outcome = None, error
        with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            loop.call_soon_threadsafe(lambda: None if future.done() else future.set_result(outcome))

    threading.Thread(
        target=contextvars.copy_context().run, args=(work,), name="coterie-step", daemon=True
    ).start()
    return future
