"""Asking a person at the terminal, there and then."""

from __future__ import annotations

import asyncio
import select
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_text
from coterie._foundation.terminal import escape_for_terminal
from coterie._types.answers import expected_answer
from coterie._types.events import Question


def is_attended() -> bool:
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))


def describe(question: Question) -> str:
    """All of what is shown, since an approval must not hide any part of what it approves."""
    shown = "" if question.show is None else f"{as_text(question.show)}\n"
    return escape_for_terminal(
        f"{shown}{question.text}" if question.kind == "question" else f"{question.text}\n{shown}".rstrip()
    )


class Prompter:
    """Asks one question at a time. After Ctrl-D it asks no more, so the run waits."""

    def __init__(self, floor: Callable[[Question], AbstractContextManager[object]] = nullcontext) -> None:
        self._floor = floor  # keeps other output off the screen meanwhile
        self._turn = asyncio.Lock()
        self._gone = False

    async def __call__(self, question: Question, accept: Callable[[Any], None]) -> None:
        async with self._turn:
            if self._gone:
                return
            with self._floor(question):
                _say(f"{describe(question)}\n")
                await self._until_accepted(question, accept)

    async def _until_accepted(self, question: Question, accept: Callable[[Any], None]) -> None:
        while True:
            _say(escape_for_terminal(f"({expected_answer(question)}) > "))
            try:
                line = await _read_line()
            except asyncio.CancelledError:
                _discard_typing()  # or half an answer to this question would begin the next one's
                _say("\n(No longer asked.)\n")
                raise
            if not line:
                self._gone = True
                return _say("\n")
            try:
                return accept(line.rstrip("\r\n"))
            except ConfigError as error:
                _say(escape_for_terminal(f"{error}\n"))


def _say(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)


async def _read_line() -> str:
    """Polled, since a thread that waits for input cannot be stopped when the question is withdrawn."""
    while not _has_input():
        await asyncio.sleep(0.05)
    return sys.stdin.readline()


def _discard_typing() -> None:
    if sys.platform != "win32":
        import termios

        with suppress(termios.error):
            termios.tcflush(sys.stdin, termios.TCIFLUSH)


def _has_input() -> bool:
    if sys.platform == "win32":
        import msvcrt

        return msvcrt.kbhit()
    return bool(select.select([sys.stdin], [], [], 0)[0])
