"""Looking after a store while the user waits, with the progress of each stage on standard error."""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import typer
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from coterie._cli.errors import ExitCode
from coterie._cli.output import print_logged_warnings, print_message
from coterie._foundation.blocking import block_on, cancel_on_sigterm
from coterie._foundation.errors import ConfigError
from coterie._operations.progress import OnProgress
from coterie._store import Store
from coterie._trace.formatting import make_console

T = TypeVar("T")

# Where there is no terminal for a bar, a line is printed at most this often, in seconds.
_LINE_INTERVAL = 15.0


class _Stages:
    """Shows a bar on a terminal, and elsewhere a line now and then."""

    def __init__(self, *, quiet: bool) -> None:
        self._quiet = quiet
        console = make_console(sys.stderr)
        self._has_bar = console.is_terminal and not quiet
        columns = (TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
        self.bar = Progress(
            *columns, console=console, transient=True, redirect_stdout=False, disable=not self._has_bar
        )
        self._stage = ""
        self._shown_at = time.monotonic()

    def update(self, stage: str, done: int, total: int | None) -> None:
        if stage != self._stage:
            self._stage = stage
            for finished in self.bar.task_ids:
                self.bar.remove_task(finished)
            self.bar.add_task(stage, total=total)
        self.bar.update(self.bar.task_ids[0], completed=done)
        if not (self._has_bar or self._quiet) and time.monotonic() > self._shown_at + _LINE_INTERVAL:
            self._shown_at = time.monotonic()
            print_message(f"{stage}: {done / total:.0%}" if total else f"{stage}.")


def run_in_stages(work: Callable[[OnProgress], Awaitable[T]], *, quiet: bool) -> T:
    """Call `work`, and show the progress that it reports until it returns."""
    stages = _Stages(quiet=quiet)

    async def main() -> T:
        cancel_on_sigterm()
        return await work(stages.update)

    print_logged_warnings()
    try:
        with stages.bar:
            return block_on(main)
    except (KeyboardInterrupt, asyncio.CancelledError):
        print_message("Interrupted. The store is whole, and the same command again finishes the job.")
        raise typer.Exit(ExitCode.INTERRUPTED) from None


async def require_store(store: Store) -> None:
    """Raise `ConfigError` if there is no such store, or a job in the wrong folder would seem to work."""
    if not await store.submit(store.database.is_set_up):
        raise ConfigError(f"There is no store at {store.name}. Name one with --store or COTERIE_STORE.")
