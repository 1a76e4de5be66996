"""The `coterie` command."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from coterie._cli.shared import command

# Each is a function in a module of the same name.
COMMANDS = (
    *("run", "chat", "resume", "answer", "rerun", "replay", "runs", "show", "cancel", "rm"),
    *("ui", "serve", "worker", "batch", "compare", "memory", "new", "check", "schema"),
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"coterie {version('coterie')}")
        raise typer.Exit


def _coterie(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run teams of LLM agents."""


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.allow_extra_args = True
        if (extra := super().parse_args(ctx, args)) and not ctx.resilient_parsing:
            ctx.fail(f"Too many arguments, from {extra[0]!r} on. Put quotes around a text that has spaces.")
        return extra


def make_app(names: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        callback=_coterie,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in names:
        function = getattr(import_module(f".{name}", __name__), name)
        settings = {"ignore_unknown_options": name == "answer"}  # an answer may be a negative number
        summary = function.__doc__.partition("\n")[0]
        app.command(cls=_Command, short_help=summary, context_settings=settings)(command(function))
    return app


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
            # A command starts sooner without the imports of the others.
            make_app([name for name in sys.argv[1:2] if name in COMMANDS] or COMMANDS)(prog_name="coterie")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
