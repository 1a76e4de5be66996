"""Driving a run from the command line: progress to standard error, and the answer to standard output."""

from __future__ import annotations

import asyncio
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import typer

from coterie._cli.shared import INTERRUPTED, PAUSED, answers, print_output, say
from coterie._cli.status import reuse_report, way_on, work_so_far
from coterie._cli.tracing import prepare, write_traces
from coterie._cluster import cluster_at
from coterie._foundation.blocking import block_on, cancel_on_sigterm
from coterie._foundation.errors import CoterieError, StoreError
from coterie._foundation.jsonvalue import dumps
from coterie._runtime import ConsoleInput, HostOptions, Runner, RunRequest, is_interactive
from coterie._trace.data import run_result
from coterie._trace.live import Live, heading
from coterie._trace.terminal import make_console, usage_table
from coterie._types.events import Event
from coterie._types.run import Run, record_of


class Watcher:
    """Shows one run. Raises its error, or `typer.Exit` if it is interrupted."""

    def __init__(
        self,
        order: RunRequest,
        *,
        store: str | None,
        origin: dict[str, Any] | None = None,
        json: bool = False,
        quiet: bool = False,
        temporal: str | None = None,
    ) -> None:
        self._temporal = temporal
        self._order, self._json, self._quiet = order, json, quiet
        self._run: Run[Any] | None = None
        self._out, self._console = answers(), make_console(sys.stderr)
        self.live = Live(self._console)
        self._store, self._id = store, order.id
        self._host = HostOptions(
            origin=origin or {},
            on_event=self._listen,
            input_handler=ConsoleInput(self.live.floor) if is_interactive() and not json else None,
            on_queued=self._remember_id,
        )
        self._is_connected = False

    def _remember_id(self, id: str) -> None:
        self._id = id

    def drive(self) -> Run[Any]:
        try:
            return block_on(self._conduct)
        except (KeyboardInterrupt, asyncio.CancelledError):
            if self._run:
                self.answer(self._run)
                self.summary(self._run)
            elif self._is_connected and (id := self._id):
                say(
                    f"\nRun {id} goes on without this command. "
                    "`coterie resume` with --temporal attaches to it again, "
                    "and `coterie cancel` stops it."
                )
            raise typer.Exit(INTERRUPTED) from None
        except CoterieError as error:
            if self._run:
                self._bill(self._run)
            stopped = self._run or (error.run if isinstance(error, StoreError) else None)
            if stopped and not self._quiet:
                vars(error)["_hints"] = way_on(stopped, self._store, self._temporal)
            raise

    async def _conduct(self) -> Run[Any]:
        cancel_on_sigterm()
        async with Runner(self._store, backend=cluster_at(self._temporal)) as runner:
            self._is_connected = runner.is_remote
            return await runner.run(self._order, self._host)

    def _listen(self, event: Event) -> None:
        if event.type == "run_ended":
            self._run = event.run
        if not self._quiet:
            with suppress(OSError, SystemExit):  # rich exits when its pipe breaks
                self.live(event)
        elif event.type == "note" and event.kind == "warning":
            say(f"Warning: {event.text}")

    def answer(self, run: Run[Any]) -> None:
        if self._json:
            print(dumps(run_result(run)), file=self._out, flush=True)
        elif run.status == "done":
            if not self._quiet:
                with suppress(OSError, SystemExit):
                    heading(self._console, "Answer")
            print_output(run.output)

    def summary(self, run: Run[Any]) -> None:
        if run.status == "out_of_budget" and not self._quiet:
            say(work_so_far(run))
        self._bill(run)
        if record_of(run).started.reuse:
            say(reuse_report(run, brief=self._quiet))
        for line in way_on(run, self._store, self._temporal):
            say(line)

    def _bill(self, run: Run[Any]) -> None:
        if not self._quiet:
            if run.usage.calls:
                with suppress(OSError, SystemExit):
                    self._console.print()
                    self._console.print(usage_table(run))
            say(f"\nRun {run.id}: {run.status.replace('_', ' ')}.")


def watch(
    order: RunRequest,
    *,
    store: str | None,
    origin: dict[str, Any] | None = None,
    json: bool,
    quiet: bool,
    trace: Path | None = None,
    temporal: str | None = None,
) -> None:
    watcher = Watcher(order, store=store, origin=origin, json=json, quiet=quiet, temporal=temporal)
    if trace:
        prepare(trace)
    try:
        run = watcher.drive()
    finally:
        if trace and watcher._run:
            write_traces(watcher._run, trace)
    watcher.answer(run)
    watcher.summary(run)
    if run.status != "done":
        raise typer.Exit(INTERRUPTED if run.status == "cancelled" else PAUSED)
