"""Calling a user's plain function on the real event loop."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from ..effects import Step
from ..events import Failure
from ..jsonvalue import encode, plain
from ..keys import redact

MAX_THREADS = 256


async def call_step(step: Step, threads: asyncio.Semaphore) -> tuple[Any, Failure | None]:
    """The step's result as JSON, or how it failed."""
    if step.is_async:
        return await _within_limit(step)
    async with threads:
        return await _within_limit(step)


async def _within_limit(step: Step) -> tuple[Any, Failure | None]:
    limit = asyncio.timeout(step.timeout)
    try:
        async with limit:
            result, raised = (step.call(), None) if step.is_async else await _in_thread(step.call)
            if raised:
                return None, _failure(raised)
            if inspect.isawaitable(result):
                result = await result
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise asyncio.CancelledError from None
        if limit.expired():
            return None, Failure("TimeoutError", f"no result within {step.timeout:g} s")
        return None, _failure(error)
    try:
        return from_json(redact(encode(plain(result)).decode())), None
    except ValueError as error:
        return None, Failure("TypeError", f"its result cannot be recorded as JSON: {error}")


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
            outcome = call(), None
        except BaseException as error:
            outcome = None, error
        with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            loop.call_soon_threadsafe(lambda: None if future.done() else future.set_result(outcome))

    threading.Thread(
        target=contextvars.copy_context().run, args=(work,), name="coterie-step", daemon=True
    ).start()
    return future
