"""The `coterie` command."""

from __future__ import annotations

import io
import os
import sys

import typer

from .answer import answer
from .batch import batch
from .cancel import cancel
from .chat import chat
from .check import check
from .compare import compare
from .memory import memory
from .new import new
from .replay import replay
from .rerun import rerun
from .resume import resume
from .rm import rm
from .run import run
from .runs import runs
from .schema import schema
from .serve import serve as serve
from .shared import command
from .show import show
from .ui import ui as ui
from .worker import worker

app = typer.Typer(
    help="Run teams of LLM agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _each in (
    run,
    chat,
    resume,
    answer,
    rerun,
    replay,
    runs,
    show,
    cancel,
    rm,
    ui,
    serve,
    worker,
    batch,
    compare,
    memory,
    new,
    check,
    schema,
):
    # An answer may be a negative number.
    app.command(context_settings={"ignore_unknown_options": _each is answer})(command(_each))


def main() -> None:
    for number, name in ((1, "stdout"), (2, "stderr")):
        if getattr(sys, name) is None:  # closed by whoever started us
            os.dup2(os.open(os.devnull, os.O_WRONLY), number)
            setattr(sys, name, os.fdopen(number, "w", encoding="utf-8", closefd=False))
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
