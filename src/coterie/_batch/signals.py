"""Putting off Ctrl-C and SIGTERM in a user's program until its batches have stopped politely.

The signal then has its usual effect. A program that handles a signal itself, as the command line does, is
left to do so.
"""

from __future__ import annotations

import asyncio
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any


class _SignalDeferrer:
    """Handles the signals for as long as any batch is running. A process has only one handler for each."""

    def __init__(self) -> None:
        self._callbacks: list[Callable[[], object]] = []
        self._usual_handlers: dict[int, Any] = {}
        self._deferred: int | None = None
        self._process_id = 0

    def add(self, callback: Callable[[], object]) -> None:
        if not self._callbacks:
            self._take_over()
        self._callbacks.append(callback)
        if self._deferred:
            callback()

    def remove(self, callback: Callable[[], object]) -> None:
        self._callbacks.remove(callback)
        if not self._callbacks:
            self._hand_back(self._deferred)

    def _take_over(self) -> None:
        self._process_id = os.getpid()
        for number in (signal.SIGINT, signal.SIGTERM):
            if _is_default(signal.getsignal(number)):
                self._usual_handlers[number] = signal.signal(number, self._handle)

    def _hand_back(self, signal_to_raise: int | None) -> None:
        for number, handler in self._usual_handlers.items():
            if signal.getsignal(number) == self._handle:
                signal.signal(number, handler)
        self._usual_handlers.clear()
        self._deferred = None
        if signal_to_raise:
            signal.raise_signal(signal_to_raise)

    def _handle(self, number: int, frame: object) -> None:
        # A process that a tool has forked inherits this handler, and has no batch to wait for.
        if self._deferred or os.getpid() != self._process_id:
            self._hand_back(number)
            return
        self._deferred = number
        for callback in self._callbacks:
            callback()


def _is_default(handler: Any) -> bool:
    """Return whether a handler is the system's, Python's, or the one that `asyncio.run` sets."""
    if isinstance(handler, partial):
        return isinstance(getattr(handler.func, "__self__", None), asyncio.Runner)
    return handler is signal.SIG_DFL or handler is signal.default_int_handler


_deferrer = _SignalDeferrer()


@contextmanager
def deferring_signals(stop: Callable[[], object]) -> Iterator[None]:
    """Call `stop` at a first signal, which takes effect when the block ends. A second does so at once."""
    if threading.current_thread() is not threading.main_thread():  # Only that thread can handle signals.
        yield
        return
    callback = partial(asyncio.get_running_loop().call_soon_threadsafe, stop)
    _deferrer.add(callback)
    try:
        yield
    finally:
        _deferrer.remove(callback)
