"""Driving a run from the command line: progress to standard error, and the answer to standard output."""

from __future__ import annotations

import asyncio
import signal
import sys
from contextlib import suppress
from typing import Any

import typer

from ..events import Event
from ..jsonvalue import as_text
from ..record import Run
from ..runtime.blocking import block_on
from ..runtime.order import Order
from ..runtime.session import conduct
from ..trace import data
from ..trace.live import Live, heading
from ..trace.terminal import console, safe, usage_table
from .shared import INTERRUPTED, say


class _Watcher:
    def __init__(self, json: bool, quiet: bool) -> None:
        self.run: Run[Any] | None = None
        self._json, self._quiet = json, quiet
        self._console = console(sys.stderr)
        self._live = Live(self._console)

    def __call__(self, event: Event) -> None:
        if event.type == "run_ended":
            self.run = event.run
        if not self._quiet:
            self._live(event)

    def answer(self, run: Run[Any]) -> None:
        if self._json:
            print(data.dumps(data.result(run)), flush=True)
        elif run.status == "done":
            if not self._quiet:
                heading(self._console, "Answer")
            text = as_text(run.output)
            print(safe(text) if sys.stdout.isatty() else text, flush=True)

    def summary(self) -> None:
        if self.run and not self._quiet:
            if self.run.usage.calls:
                self._console.print()
                self._console.print(usage_table(self.run))
            say(f"\nRun {self.run.id}: {self.run.status.replace('_', ' ')}.")


def watch(order: Order, *, json: bool, quiet: bool) -> None:
    watcher = _Watcher(json, quiet)

    async def main() -> Run[Any]:
        task = asyncio.current_task()
        assert task
        with suppress(NotImplementedError):  # Windows
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        return await conduct(order, watcher)

    try:
        run = block_on(main)
    except (KeyboardInterrupt, asyncio.CancelledError):
        watcher.summary()
        if watcher.run:
            watcher.answer(watcher.run)
            say(f"Interrupted. What was recorded is kept; to go on, run it again with --id {watcher.run.id}")
        raise typer.Exit(INTERRUPTED) from None
    except Exception:
        watcher.summary()
        raise
    watcher.answer(run)
    watcher.summary()
