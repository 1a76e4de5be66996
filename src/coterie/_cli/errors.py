"""How a command ends: its exit code, and the message for an error."""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum

import typer

from coterie._cli.output import print_json, print_message
from coterie._foundation.errors import ConfigError, CoterieError, StoreError
from coterie._trace.data import run_result
from coterie._types.events import Failure


class ExitCode(IntEnum):
    """The exit codes other than 0. Scripts depend on these numbers."""

    FAILED = 1
    BAD_INPUT = 2
    PAUSED = 3
    INTERRUPTED = 130


class RunFailure(Exception):
    """The error that stopped a run, with the lines that tell the user how to go on."""

    def __init__(self, error: CoterieError, hints: Sequence[str]) -> None:
        super().__init__(error)
        self.error = error
        self.hints = hints


@contextmanager
def exit_on_error(*, debug: bool, json: bool) -> Iterator[None]:
    """Turn any error into one message and an exit code.

    Args:
        debug: Whether to print the traceback before the message.
        json: Whether to print a failed result on standard output too.
    """
    try:
        yield
    except (typer.Exit, BrokenPipeError):
        raise
    except KeyboardInterrupt:
        raise typer.Exit(ExitCode.INTERRUPTED) from None
    except RunFailure as failure:
        _print_error(failure.error, failure.hints, debug=debug, json=json)
        raise typer.Exit(_exit_code(failure.error)) from None
    except Exception as error:
        _print_error(error, hints=(), debug=debug, json=json)
        raise typer.Exit(_exit_code(error)) from None


def _print_error(error: Exception, hints: Sequence[str], *, debug: bool, json: bool) -> None:
    if debug:
        print_message("".join(traceback.format_exception(error)))

    message = str(Failure.of(error))
    if isinstance(error, CoterieError):
        run = error.run
    else:
        run = None
        message = f"Unexpected {message}. Run it again with --debug to see where."

    print_message(f"Error: {message}")
    for hint in hints:
        print_message(hint)
    if json:
        print_json(run_result(run, message))


def _exit_code(error: Exception) -> ExitCode:
    if isinstance(error, ConfigError):
        return ExitCode.BAD_INPUT
    if isinstance(error, StoreError) and error.run is None:  # The store was refused before any run began.
        return ExitCode.BAD_INPUT
    return ExitCode.FAILED
