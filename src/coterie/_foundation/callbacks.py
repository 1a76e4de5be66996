"""Looking at a function that an application hands over, such as `on_event` or `make_deps`."""

from __future__ import annotations

import asyncio
import inspect
from functools import partial
from typing import Any


def can_take(function: Any, count: int) -> bool:
    """Return whether a value can be called with this many arguments, as far as its signature tells."""
    if not callable(function):
        return False
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # Some built-in functions have no signature.
        return True
    try:
        signature.bind(*[None] * count)
    except TypeError:
        return False
    return True


def is_async(function: Any) -> bool:
    """Return whether a function, or an object's `__call__`, is declared with `async def`."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def call_sync_or_async(function: Any, *arguments: Any) -> Any:
    """Return what a sync or async function gives. A plain one gets a thread, so it holds up no other work."""
    if is_async(function):
        return await function(*arguments)
    result = await asyncio.to_thread(function, *arguments)
    if inspect.iscoroutine(result):  # A lambda may only pass the call on to an async function.
        return await result
    return result


def name_of_callback(function: Any) -> str:
    """Return a name for messages. A repr would not do, since that of a partial shows its arguments."""
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))
