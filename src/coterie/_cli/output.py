"""What the commands print. Standard output holds a command's result, and standard error everything else."""

from __future__ import annotations

import atexit
import codecs
import io
import logging
import os
import sys
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any, TextIO

from coterie._foundation.jsonvalue import as_shown_json, as_text, to_json_text
from coterie._foundation.redaction import redact
from coterie._foundation.terminal import escape_for_terminal, escape_json

_STDOUT_FD = 1
_STDERR_FD = 2


# Printing


def print_message(text: str) -> None:
    """Print a message for the user on standard error, without any key. A broken stream is ignored."""
    with suppress(OSError):
        print(escape_for_terminal(redact(text)), file=sys.stderr, flush=True)


def print_secret(text: str, *, instead: str) -> None:
    """Show a message that holds a key, if standard error is a terminal. A log or a pipe gets `instead`."""
    if not sys.stderr.isatty():
        print_message(instead)
        return
    with suppress(OSError):
        print(escape_for_terminal(text), file=sys.stderr, flush=True)


def print_output(output: Any) -> None:
    """Print a team's output. A pipe gets a text as it is, and a terminal with its controls escaped."""
    stdout = reserve_stdout()
    text = as_text(output)
    if not isinstance(as_shown_json(output), str):
        text = _escape_json_for(stdout, text)
    elif stdout.isatty():
        text = escape_for_terminal(text)
    print(text, file=stdout, flush=True)


def print_json(value: Any) -> None:
    """Print one line of JSON on the real standard output, even if that has been reserved."""
    write_json(value, reserve_stdout())


def write_json(value: Any, stream: TextIO, *, indent: int | None = None) -> None:
    """Write a value as JSON that is harmless on a terminal, which is where even a pipe may end."""
    print(_escape_json_for(stream, to_json_text(value, indent)), file=stream, flush=True)


def _escape_json_for(stream: TextIO, text: str) -> str:
    # A console in another encoding would write what it lacks as Python's escapes, which are not JSON's.
    is_utf8 = codecs.lookup(stream.encoding).name == "utf-8"
    return escape_json(text, only_ascii=not is_utf8)


class JsonLinesStream(io.StringIO):
    """Passes on the JSON that a library writes, escaped as `write_json` escapes it."""

    def __init__(self, destination: TextIO) -> None:
        super().__init__()
        self._destination = destination

    def write(self, text: str) -> int:
        self._destination.write(_escape_json_for(self._destination, text))
        return len(text)

    def flush(self) -> None:
        self._destination.flush()


def print_logged_warnings() -> None:
    """From here on, print whatever Coterie logs as a warning for the user."""
    logging.getLogger("coterie").addHandler(_WarningHandler())


class _WarningHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(f"Warning: {record.getMessage()}")


# Parts of messages


def format_count(number: int, noun: str, plural: str = "") -> str:
    """Return a number with its noun, such as "1 call" or "1,200 calls"."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {plural or noun + 's'}"


def format_status(status: str) -> str:
    """Return a run's status as words, such as "out of budget"."""
    return status.replace("_", " ")


def format_time(timestamp: float) -> str:
    """Return a moment in local time, short enough for a table, such as "Mar 04 15:30"."""
    return f"{datetime.fromtimestamp(timestamp):%b %d %H:%M}"


# The streams


def prepare_streams() -> None:
    """Make standard output and standard error able to take any text."""
    # Python has None for a stream that the parent process closed.
    if sys.stdout is None:
        sys.stdout = _open_null_stream(_STDOUT_FD)
    if sys.stderr is None:
        sys.stderr = _open_null_stream(_STDERR_FD)

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Programs get UTF-8, whatever the locale. A console shows what it can, and escapes the rest.
            encoding = None if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


@cache
def reserve_stdout() -> TextIO:
    """Keep standard output for the command's result, and return the only stream that still leads there.

    After the first call, whatever a team's code or its child processes print goes to standard error.
    """
    sys.stdout.flush()
    reserved = os.fdopen(os.dup(_STDOUT_FD), "w", encoding=sys.stdout.encoding, errors=sys.stdout.errors)
    atexit.register(_close_quietly, reserved)
    os.dup2(_STDERR_FD, _STDOUT_FD)
    sys.stdout = sys.stderr
    return reserved


def redirect_to_null(descriptor: int) -> None:
    """Discard whatever is written to a file descriptor."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _open_null_stream(descriptor: int) -> TextIO:
    redirect_to_null(descriptor)
    return os.fdopen(descriptor, "w", encoding="utf-8", closefd=False)


def _close_quietly(stream: TextIO) -> None:
    with suppress(OSError):
        stream.close()
