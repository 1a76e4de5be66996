"""What the commands have in common: their options, and how they end."""

from __future__ import annotations

import asyncio
import atexit
import inspect
import os
import shlex
import sys
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Annotated, Any, TextIO, TypeVar

import typer

from coterie._cli.completing import models, run_names
from coterie._foundation.environment import read_dotenv
from coterie._foundation.errors import ConfigError, CoterieError, StoreError
from coterie._foundation.jsonvalue import as_text, dumps
from coterie._foundation.redaction import redact
from coterie._foundation.terminal import escape_for_terminal
from coterie._runtime import Runner
from coterie._store import Store, open_store
from coterie._store.open import StoreName, public_name
from coterie._trace.data import run_result
from coterie._types.events import Failure

T = TypeVar("T")

Team = Annotated[str, typer.Argument(help="A team file, or file.py:name.", metavar="TEAM")]
RunName = Annotated[
    str,
    typer.Argument(
        help="A run's id, a unique prefix of it, or 'last'.", metavar="RUN", autocompletion=run_names
    ),
]
StoreOption = Annotated[
    str | None,
    typer.Option(
        metavar="STORE", help="A file or a PostgreSQL URL; by default COTERIE_STORE or .coterie/runs.db."
    ),
]
ModelOption = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="MODEL",
        help="The model for agents that have none of their own.",
        autocompletion=models,
    ),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Fill {NAME} in templates; repeatable."),
]
BudgetOption = Annotated[
    str | None,
    typer.Option("--budget", metavar="CAPS", help="The run's total, such as '$0.50' or '40 calls, 5 min'."),
]
TeamOption = Annotated[
    str | None, typer.Option("--team", metavar="TEAM", help="In place of the run's own team.")
]
HostOption = Annotated[
    str, typer.Option("--host", metavar="ADDRESS", help="Any but loopback needs COTERIE_API_KEY.")
]
TemporalOption = Annotated[
    str | None, typer.Option("--temporal", metavar="ADDRESS", help="Have a cluster's workers do the runs.")
]
TraceOption = Annotated[
    Path | None, typer.Option("--trace", metavar="DIR", help="Also write ID.log and ID_trace.md there.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
QuietOption = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")]
_Debug = Annotated[bool, typer.Option("--debug", help="Show the traceback of an error.")]

FAILED, BAD_INPUT, PAUSED, INTERRUPTED = 1, 2, 3, 130


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Add `--debug`, and end any error in one message and the right exit status."""

    @wraps(function)
    def guarded(*, debug: bool, **arguments: Any) -> None:
        try:
            for name, value in read_dotenv().items():  # a team's own tools may need these too
                os.environ.setdefault(name, value)
            function(**arguments)
        except (typer.Exit, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            raise typer.Exit(INTERRUPTED) from None
        except Exception as error:
            if debug:
                say(traceback.format_exc())
            message = str(Failure.of(error))
            if not isinstance(error, CoterieError):
                message = f"Unexpected {message}. Run it again with --debug to see where."
            run = error.run if isinstance(error, CoterieError) else None
            say(f"Error: {message}")
            for note in getattr(error, "_hints", ()):
                say(note)
            if arguments.get("json"):
                print(dumps(run_result(run, message)), file=answers(), flush=True)
            refused = isinstance(error, ConfigError) or (isinstance(error, StoreError) and run is None)
            raise typer.Exit(BAD_INPUT if refused else FAILED) from None

    signature = inspect.signature(function, eval_str=True)
    debug = inspect.Parameter("debug", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_Debug)
    parameters = [*signature.parameters.values(), debug]
    vars(guarded)["__signature__"] = signature.replace(parameters=parameters)
    guarded.__annotations__ = {each.name: each.annotation for each in parameters}
    return guarded


def say(text: str) -> None:
    """Tell the person something, leaving standard output to the answer."""
    with suppress(OSError):
        print(escape_for_terminal(redact(text)), file=sys.stderr, flush=True)


@cache
def answers() -> TextIO:
    """Standard output, for the answer alone. From now on, a team's own prints go to standard error."""
    sys.stdout.flush()
    kept = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors=sys.stdout.errors)
    atexit.register(_close, kept)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return kept


def print_output(output: Any) -> None:
    """A pipe gets it as it is, and a terminal with nothing that it would obey."""
    text = as_text(output)
    print(escape_for_terminal(text) if answers().isatty() else text, file=answers(), flush=True)


def _close(file: TextIO) -> None:
    with suppress(OSError):
        file.close()


def with_runner(store: str | None, work: Callable[[Runner], Awaitable[T]]) -> T:
    async def main() -> T:
        async with Runner(store, create_store=False) as runner:
            return await work(runner)

    return asyncio.run(main())


def in_store(name: str | None, work: Callable[[Store], Awaitable[T]]) -> T:
    """Do something with a store, without making one."""

    async def main() -> T:
        async with open_store(name, create=False) as store:
            return await work(store)

    return asyncio.run(main())


def suggested(*words: str, store: StoreName) -> str:
    """A command to paste, without any password in its store's URL."""
    return shlex.join(["coterie", *words, *(["--store", public_name(store)] if store else [])])


def read_values(pairs: list[str] | None) -> dict[str, str] | None:
    values = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals or not name.strip():
            raise ConfigError(f"--set takes NAME=VALUE, not {pair!r:.60}.")
        values[name.strip()] = value
    return values or None
