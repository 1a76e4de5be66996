"""Driving a batch or a comparison while the user waits, with its progress on standard error."""

from __future__ import annotations

import asyncio
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import typer
from rich.progress import BarColumn, Progress, TextColumn

from coterie._cli.errors import ExitCode
from coterie._cli.output import format_count, print_logged_warnings, print_message
from coterie._foundation.blocking import block_on, stop_politely
from coterie._foundation.usage import Usage
from coterie._trace.formatting import format_dollars, format_duration, make_console

if TYPE_CHECKING:
    from coterie._batch.state import BatchState

T = TypeVar("T")

# Where there is no terminal for a bar, a line is printed at most this often, in seconds.
_LINE_INTERVAL = 15.0
_BAR_WIDTH = 20


def format_spending(usage: Usage) -> str:
    """Return the calls, the tokens and the cost of a usage, as a phrase."""
    calls = format_count(usage.calls, "call")
    return f"{calls}, {format_count(usage.tokens, 'token')}, cost {format_dollars(usage.cost)}"


def _words_to_repeat(arguments: Sequence[str]) -> list[str]:
    """Return a command without `--rerun`, and without the options that the viewer fills in afresh."""
    words = []
    remaining = iter(arguments)
    for word in remaining:
        if word in ("--store", "--budget", "--id"):
            next(remaining, None)
        elif not word.startswith(("--store=", "--budget=", "--id=")) and word != "--rerun":
            words.append(word)
    return words


class BatchProgress:
    """Shows a bar on a terminal, and elsewhere a line now and then. Warnings appear above the bar."""

    def __init__(self, *, quiet: bool) -> None:
        self._quiet = quiet
        self._state: BatchState | None = None

        console = make_console(sys.stderr)
        self._has_bar = console.is_terminal and not quiet
        self._bar = Progress(
            BarColumn(_BAR_WIDTH),
            TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            disable=not self._has_bar,
        )
        self._bar_task = self._bar.add_task("", total=None)
        self._started_at = time.monotonic()
        self._shown_at = self._started_at

    @property
    def calls_bought(self) -> int:
        """The model calls that this command has paid for, without those of the batch's earlier tries."""
        assert self._state
        return self._state.bought.calls

    @property
    def was_interrupted(self) -> bool:
        """Whether a signal stopped the work early."""
        return self._state is not None and self._state.is_interrupted

    def run(self, start: Callable[[], Awaitable[T]]) -> T:
        """Call `start`, and show progress until it returns.

        After a first Ctrl-C or SIGTERM it returns early, once the calls under way have ended. A second one
        raises `typer.Exit`.
        """
        # The import is late, since commands that run no batch use `format_spending`.
        from coterie._batch.api import progress_callback
        from coterie._batch.notes import command_words

        async def main() -> T:
            task = asyncio.current_task()
            assert task
            stop_politely(lambda: self._interrupt(task), signal.SIGINT, signal.SIGTERM)
            progress_callback.set(self._update)
            command_words.set(_words_to_repeat(sys.argv[1:]))
            return await start()

        print_logged_warnings()
        try:
            with self._bar:
                return block_on(main)
        except (KeyboardInterrupt, asyncio.CancelledError):
            print_message("Interrupted. What was recorded is kept, and the same command again continues.")
            raise typer.Exit(ExitCode.INTERRUPTED) from None

    def _interrupt(self, task: asyncio.Task[Any]) -> None:
        if self._state is None:  # No row has begun, so there is nothing to wait for.
            task.cancel()
        else:
            print_message(self._state.interrupt())

    def _update(self, state: BatchState, done: int, total: int) -> None:
        if self._state is None:
            for notice in state.notices:
                print_message(notice)
        self._state = state
        if self._quiet:
            return
        now = time.monotonic()
        if not self._has_bar and now < self._shown_at + _LINE_INTERVAL:
            return
        self._shown_at = now

        text = f"{done:,} of {total:,} runs, {format_spending(state.spent)}"
        if state.worked and done < total:
            seconds_per_run = (now - self._started_at) / state.worked
            text += f", about {format_duration(seconds_per_run * (total - done))} left"
        if self._has_bar:
            self._bar.update(self._bar_task, description=text, completed=done, total=total)
        else:
            print_message(text)
