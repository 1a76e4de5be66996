"""Building the Typer application from the command functions, and running it."""

from __future__ import annotations

import gc
import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import update_wrapper
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from coterie._cli.errors import ExitCode, exit_on_error
from coterie._cli.output import prepare_streams, redirect_to_null
from coterie._foundation.environment import export_dotenv

# The help lists the commands in this order.
COMMANDS = (
    "run",
    "chat",
    "resume",
    "answer",
    "rerun",
    "replay",
    "runs",
    "show",
    "diff",
    "apply",
    "cancel",
    "rm",
    "erase",
    "usage",
    "backup",
    "restore",
    "migrate",
    "ui",
    "serve",
    "worker",
    "batch",
    "compare",
    "eval",
    "tune",
    "memory",
    "account",
    "mcp",
    "new",
    "check",
    "schema",
)

_DEBUG_PARAMETER = inspect.Parameter(
    "debug",
    inspect.Parameter.KEYWORD_ONLY,
    default=False,
    annotation=Annotated[bool, typer.Option("--debug", help="Show the traceback of an error.")],
)


def main() -> None:
    """Run the command that `sys.argv` names."""
    prepare_streams()
    try:
        try:
            app = make_app(_commands_needed(sys.argv[1:]))
            # What has been imported lives until exit, so the garbage collector need not visit it again.
            gc.freeze()
            # At Python's default, a batch's rows and a long run's events set off many full collections.
            gc.set_threshold(10_000)
            app(prog_name="coterie")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        # The reader has left, as `head` does. Python flushes once more at exit, and that must not fail too.
        redirect_to_null(sys.stdout.fileno())
        sys.exit(ExitCode.FAILED)


def make_app(names: Iterable[str] = COMMANDS) -> typer.Typer:
    """Return an application with these commands. The modules of the others are not imported."""
    app = typer.Typer(
        callback=_global_options,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in names:
        function = getattr(import_module(f"coterie._cli.commands.{name}"), name)
        register = app.command(
            cls=_Command,
            short_help=function.__doc__.partition("\n")[0],
            # An answer may be a negative number, which looks like an option.
            context_settings={"ignore_unknown_options": name == "answer"},
        )
        register(_wrap_command(function))
    return app


def _commands_needed(arguments: Sequence[str]) -> Sequence[str]:
    """Return the commands that these arguments can reach. One starts sooner without the others' imports."""
    if list(arguments) == ["--version"]:
        return []
    if arguments and arguments[0] in COMMANDS:
        return [arguments[0]]
    return COMMANDS


def _wrap_command(function: Callable[..., None]) -> Callable[..., None]:
    """Give a command what they all have: the settings in `.env`, `--debug`, and the handling of errors."""

    def command(*, debug: bool, **arguments: Any) -> None:
        with exit_on_error(debug=debug, json=arguments.get("json", False)):
            export_dotenv()  # A team's own tools may need these settings too.
            function(**arguments)

    # Typer finds the options in a function's signature and annotations, so `debug` is added to both.
    signature = inspect.signature(function, eval_str=True)
    parameters = [*signature.parameters.values(), _DEBUG_PARAMETER]
    update_wrapper(command, function)
    command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


class _Command(TyperCommand):
    """A command that answers surplus arguments with their usual cause: a text without quotes."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.allow_extra_args = True
        extra = super().parse_args(ctx, args)
        is_completing = ctx.resilient_parsing
        if extra and not is_completing:
            ctx.fail(f"Too many arguments, from {extra[0]!r} on. Put quotes around a text that has spaces.")
        return extra


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"coterie {version('coterie')}")
        raise typer.Exit


def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run teams of LLM agents."""
