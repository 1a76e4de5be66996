"""The `coterie` command."""

from __future__ import annotations

import io
import os
import sys

import typer

from .check import check
from .run import run
from .runs import runs
from .schema import schema
from .shared import command
from .show import show

app = typer.Typer(
    help="Run teams of LLM agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _each in (run, check, runs, show, schema):
    app.command()(command(_each))


def main() -> None:
    # Programs get UTF-8, whatever the locale. A console shows what it can, and an escape for the rest.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    try:
        try:
            app(prog_name="coterie")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
