"""Following a batch or a comparison from the command line."""

from __future__ import annotations

import asyncio
import gc
import logging
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Annotated, TypeVar

import typer
from rich.progress import BarColumn, Progress, TextColumn

from coterie._batch.api import on_progress
from coterie._batch.state import BatchState
from coterie._cli.shared import INTERRUPTED, say
from coterie._foundation.blocking import block_on, cancel_on_sigterm
from coterie._foundation.usage import Usage
from coterie._trace.terminal import format_dollars, format_duration, make_console

T = TypeVar("T")

TaskColumn = Annotated[
    str, typer.Option("--task", metavar="COLUMN", help="A column, or a template such as 'Translate: {text}'.")
]
Concurrency = Annotated[int, typer.Option(metavar="N", help="The most runs at once.")]
WholeBudget = Annotated[
    str | None, typer.Option("--budget", metavar="CAPS", help="One total for all its runs, past and present.")
]
BatchId = Annotated[
    str | None,
    typer.Option("--id", metavar="ID", help="Name it. A new name starts afresh, with a new budget."),
]
_EVERY = 15.0  # seconds between two lines, where there is no terminal


def spent(usage: Usage) -> str:
    return f"{usage.calls:,} calls, {usage.tokens:,} tokens, cost {format_dollars(usage.cost)}"


class BatchProgress(logging.Handler):
    """A bar on a terminal, and elsewhere a line now and then. Warnings show above it."""

    def __init__(self, quiet: bool) -> None:
        super().__init__()
        self.book: BatchState | None = None
        self._quiet, self._console = quiet, make_console(sys.stderr)
        is_live = self._console.is_terminal and not quiet
        columns = BarColumn(20), TextColumn("{task.description}", markup=False)
        self._bar = Progress(*columns, console=self._console, transient=True, disable=not is_live)
        self._task = self._bar.add_task("", total=None)
        self._shown = self._began = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        say(f"Warning: {record.getMessage()}")

    def follow(self, work: Callable[[], Awaitable[T]]) -> T:
        async def main() -> T:
            cancel_on_sigterm()
            on_progress.set(self._show)
            return await work()

        # At the default, runs in flight live to be old, and set off full collections that visit every row.
        gc.set_threshold(10_000)
        logging.getLogger("coterie").addHandler(self)
        try:
            with self._bar:
                return block_on(main)
        except (KeyboardInterrupt, asyncio.CancelledError):
            say("Interrupted. What was recorded is kept, and the same command again continues.")
            raise typer.Exit(INTERRUPTED) from None

    def _show(self, book: BatchState, done: int, total: int) -> None:
        self.book, now = book, time.monotonic()
        if self._quiet or (self._bar.disable and now < self._shown + _EVERY):
            return
        text, self._shown = f"{done:,} of {total:,} runs, {spent(book.spent)}", now
        if book.worked and done < total:
            text += f", about {format_duration((now - self._began) / book.worked * (total - done))} left"
        if self._bar.disable:
            say(text)
        self._bar.update(self._task, description=text, completed=done, total=total)
