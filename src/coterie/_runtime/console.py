"""Asking a person at the terminal, while the run goes on."""

from __future__ import annotations

import asyncio
import select
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib import import_module
from typing import Any

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_text
from coterie._foundation.terminal import escape_for_terminal
from coterie._types.answers import expected_answer
from coterie._types.events import Question

_POLL_INTERVAL = 0.05
# These are Ctrl-D and Ctrl-Z.
_END_OF_INPUT = ("\x04", "\x1a")
_SPECIAL_KEY_MARKS = ("\x00", "\xe0")


def is_interactive() -> bool:
    """Return whether a person can both see a question and type an answer."""
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))


def describe_question(question: Question) -> str:
    """Return a question with all that it shows, since an approval must not hide any part of its subject."""
    shown = "" if question.show is None else f"{as_text(question.show)}\n"
    if question.kind == "question":
        return escape_for_terminal(f"{shown}{question.text}")
    return escape_for_terminal(f"{question.text}\n{shown}".rstrip())


class ConsoleInput:
    """An `InputHandler` that asks one question at a time. After Ctrl-D it asks no more, so the run waits."""

    def __init__(
        self, pause_output: Callable[[Question], AbstractContextManager[object]] = nullcontext
    ) -> None:
        """`pause_output` keeps other output off the screen while a question is being asked."""
        self._pause_output = pause_output
        self._one_at_a_time = asyncio.Lock()
        self._input_has_ended = False

    async def __call__(self, question: Question, accept: Callable[[Any], None]) -> None:
        async with self._one_at_a_time:
            if self._input_has_ended:
                return
            with self._pause_output(question):
                _write(f"{describe_question(question)}\n")
                await self._ask_until_accepted(question, accept)

    async def _ask_until_accepted(self, question: Question, accept: Callable[[Any], None]) -> None:
        while True:
            _write(escape_for_terminal(f"({expected_answer(question)}) > "))
            try:
                line = await _read_line()
            except asyncio.CancelledError:
                _discard_typing()  # Otherwise half an answer to this question would begin the next answer.
                _write("\n(No longer asked.)\n")
                raise
            if not line:
                self._input_has_ended = True
                _write("\n")
                return
            try:
                accept(line.rstrip("\r\n"))
            except ConfigError as error:
                _write(escape_for_terminal(f"{error}\n"))
            else:
                return


def _write(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)


async def _read_line() -> str:
    # Input is polled, since a thread that waited for it could not be stopped if the question is withdrawn.
    if sys.platform == "win32":
        return await _read_keys()
    while not select.select([sys.stdin], [], [], 0)[0]:
        await asyncio.sleep(_POLL_INTERVAL)
    return sys.stdin.readline()


async def _read_keys() -> str:
    """Read a line from a console on Windows, which can be polled only for a key, and not for a whole line."""
    console: Any = import_module("msvcrt")
    line = ""
    while True:
        while not console.kbhit():
            await asyncio.sleep(_POLL_INTERVAL)
        key = console.getwch()
        if key == "\r":
            _write("\n")
            return line.encode("utf-16", "surrogatepass").decode("utf-16", "replace") + "\n"
        if key in _END_OF_INPUT and not line:
            return ""
        if key in _SPECIAL_KEY_MARKS and console.kbhit():
            console.getwch()  # An arrow or a function key comes as a mark and a code.
        elif key == "\b":
            _write("\b \b" if line else "")
            line = line[:-1]
        elif key >= " ":
            console.putwch(key)
            line += key


def _discard_typing() -> None:
    if sys.platform != "win32":
        import termios

        with suppress(termios.error):
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
