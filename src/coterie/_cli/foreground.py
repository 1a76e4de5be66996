"""Driving one run as the user waits, with progress on standard error and the answer on standard output."""

from __future__ import annotations

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import typer

from coterie._cli.errors import ExitCode, RunFailure
from coterie._cli.output import format_status, print_json, print_message, print_output, reserve_stdout
from coterie._cli.run_report import describe_finished_work, describe_reuse, next_steps
from coterie._cli.teams import absolute_reference, load_make_deps
from coterie._cli.trace_files import prepare_trace_folder, write_trace_files
from coterie._cluster import backend_for
from coterie._foundation.blocking import block_on, cancel_on_sigterm, stop_politely
from coterie._foundation.errors import CoterieError, StoreError
from coterie._foundation.jsonvalue import as_text
from coterie._foundation.terminal import escape_for_terminal
from coterie._runtime import ConsoleInput, Drain, Engine, HostOptions, RunRequest, StopReason, is_interactive
from coterie._store.damage import StoreLost
from coterie._team.member import Member
from coterie._trace.data import run_result
from coterie._trace.formatting import make_console, usage_table
from coterie._trace.live import LivePrinter, print_heading
from coterie._types.budget import Budget
from coterie._types.events import Event
from coterie._types.run import Run, record_of

# What printing to a broken standard error raises. The run outlives it. Rich exits when its pipe breaks.
_CONSOLE_ERRORS = (OSError, SystemExit)

_RunnerCall = Callable[[Engine], Awaitable[Run[Any]]]


class ForegroundRun:
    """Drives one run through an `Engine`, and shows it. The keywords are the options of `coterie run`.

    Call `start` or `resume`, and pass what it returns to `finish`. Both raise `RunFailure` for an error of
    Coterie's, and `typer.Exit` on Ctrl-C or SIGTERM.
    """

    def __init__(
        self,
        *,
        store: str | None,
        temporal: str | None = None,
        trace: Path | None = None,
        json: bool = False,
        quiet: bool = False,
        make_deps: str | None = None,
    ) -> None:
        self._make_deps = load_make_deps(make_deps)
        # A new run records where the function is, so that `resume` and `answer` find it.
        self._origin = {"make_deps": absolute_reference(make_deps)} if make_deps else {}
        self._store = store
        self._temporal = temporal
        self._trace_folder = trace
        self._json = json
        self._quiet = quiet

        self._stdout = reserve_stdout()
        self._console = make_console(sys.stderr)
        self._live = LivePrinter(self._console)

        self._run_id: str | None = None
        self._is_on_cluster = False
        self._drain = Drain(StopReason.CANCELLED)
        self._shown_warnings: set[str] = set()
        self._ended_run: Run[Any] | None = None
        """The run as its last event gave it. After an interrupt or an error, there is no other result."""

    # Driving the run

    def start(self, request: RunRequest, origin: Mapping[str, Any]) -> Run[Any]:
        """Start the requested run, or continue it if its id exists. Return it once it stops."""
        self._run_id = request.id
        host = self._host_options({**origin, **self._origin})
        return self._drive(lambda engine: engine.run(request, host))

    def resume(
        self,
        team: Member[Any],
        id: str,
        *,
        budget: Budget | None = None,
        answers: Mapping[str, Any] | None = None,
        allow_changes: bool = False,
        origin: Mapping[str, Any] | None = None,
    ) -> Run[Any]:
        """Continue a recorded run, and return it once it stops. `origin` is that of a changed team."""
        self._run_id = id
        host = self._host_options({**(origin or {}), **self._origin})
        return self._drive(
            lambda engine: engine.resume(
                team, id, host, budget=budget, answers=answers, allow_changes=allow_changes
            )
        )

    def _host_options(self, origin: Mapping[str, Any]) -> HostOptions:
        input_handler = None
        if is_interactive() and not self._json:
            input_handler = ConsoleInput(self._live.pause_for_question)
        return HostOptions(
            origin=origin,
            listener=self._on_event,
            make_deps=self._make_deps,
            input_handler=input_handler,
            on_queued=self._on_queued,
            draining=self._drain,
        )

    def _drive(self, call: _RunnerCall) -> Run[Any]:
        if self._trace_folder:
            prepare_trace_folder(self._trace_folder)
        try:
            return block_on(lambda: self._call_runner(call))
        except (KeyboardInterrupt, asyncio.CancelledError):
            self._print_interruption()
            raise typer.Exit(ExitCode.INTERRUPTED) from None
        except CoterieError as error:
            if self._ended_run:
                self._print_usage(self._ended_run)
            raise RunFailure(error, self._hints_for(error)) from error
        finally:
            if self._trace_folder and self._ended_run:
                write_trace_files(self._ended_run, self._trace_folder)

    async def _call_runner(self, call: _RunnerCall) -> Run[Any]:
        cancel_on_sigterm()
        async with Engine(self._store, backend=backend_for(self._temporal)) as engine:
            self._is_on_cluster = engine.is_remote
            if not engine.is_remote:
                stop_politely(self._begin_to_stop, signal.SIGTERM)
            return await call(engine)

    def _begin_to_stop(self) -> None:
        self._drain.set()
        print_message("Stopping once the calls under way have ended. A second signal stops at once.")

    def _on_queued(self, id: str) -> None:
        self._run_id = id

    def _on_event(self, event: Event) -> None:
        if event.type == "run_ended":
            self._ended_run = event.run
        if not self._quiet:
            with suppress(*_CONSOLE_ERRORS):
                self._live(event)
        elif event.type == "note" and event.kind == "warning":
            self._shown_warnings.add(event.text)
            print_message(f"Warning: {event.text}")

    def _hints_for(self, error: CoterieError) -> list[str]:
        run = self._ended_run
        if run is None and isinstance(error, StoreError):
            run = error.run  # A store that fails cannot record the run's end.
        if run is None or self._quiet or isinstance(error, StoreLost):
            return []
        return next_steps(run, self._store, self._temporal)

    # Showing how it went

    def finish(self, run: Run[Any]) -> None:
        """Print a run's result and summary. Unless it is done, end the command with the code that says so."""
        self.print_result(run)
        self.print_summary(run)
        if run.status == "cancelled":
            raise typer.Exit(ExitCode.INTERRUPTED)
        if run.status != "done":
            raise typer.Exit(ExitCode.PAUSED)

    def print_result(self, run: Run[Any]) -> None:
        """Print what belongs on standard output: the JSON result, or else the answer if there is one."""
        if self._json:
            print_json(run_result(run))
        elif run.status == "done":
            if not self._quiet:
                with suppress(*_CONSOLE_ERRORS):
                    print_heading(self._console, "Answer")
            print_output(run.output)

    def print_summary(self, run: Run[Any]) -> None:
        """Print what the run used and reused, and how to go on if it is not done."""
        if run.status == "out_of_budget" and not self._quiet:
            print_message(describe_finished_work(run))
        self._print_usage(run)
        self.print_warnings(run)
        if record_of(run).started.reuse:
            print_message(describe_reuse(run, brief=self._quiet))
        for line in next_steps(run, self._store, self._temporal):
            print_message(line)

    def print_warnings(self, run: Run[Any]) -> None:
        """Print the ways in which a run's result is less than was asked for, however quiet the command."""
        for warning in run.warnings:
            if warning.text not in self._shown_warnings:
                print_message(f"Warning: {warning}")

    def has_shown_answer(self, run: Run[Any]) -> bool:
        """Return whether a done run's answer is the last text that streamed to the user's terminal."""
        return self._stdout.isatty() and self._live.last_reply == escape_for_terminal(as_text(run.output))

    def _print_usage(self, run: Run[Any]) -> None:
        if self._quiet:
            return
        if run.usage.calls or run.usage.cost:
            with suppress(*_CONSOLE_ERRORS):
                self._console.print()
                self._console.print(usage_table(run))
        print_message(f"\nRun {run.id}: {format_status(run.status)}.")

    def _print_interruption(self) -> None:
        if self._ended_run:
            self.print_result(self._ended_run)
            self.print_summary(self._ended_run)
        elif self._is_on_cluster and self._run_id:
            print_message(
                f"\nRun {self._run_id} goes on without this command. "
                "`coterie resume` with --temporal attaches to it again, and `coterie cancel` stops it."
            )
