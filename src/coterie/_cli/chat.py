"""coterie chat"""

from __future__ import annotations

import secrets
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from coterie._cli.shared import (
    PAUSED,
    BudgetOption,
    ModelOption,
    QuietOption,
    SetOption,
    StoreOption,
    Team,
    answers,
    read_values,
    say,
    suggested,
    with_runner,
)
from coterie._cli.status import count
from coterie._cli.teams import open_team
from coterie._cli.watching import Watcher
from coterie._foundation.errors import ConfigError, CoterieError, Diverged, StoreError
from coterie._foundation.jsonvalue import as_text
from coterie._foundation.terminal import escape_for_terminal
from coterie._runtime import RunRequest, is_interactive
from coterie._team.task import recorded_task, typed_task
from coterie._trace.terminal import format_dollars, one_line
from coterie._types.run import Run, record_of


def chat(
    team: Team,
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Name the chat, or pick it up.")
    ] = None,
    model: ModelOption = None,
    budget: BudgetOption = None,
    values: SetOption = None,
    quiet: QuietOption = False,
    store: StoreOption = None,
) -> None:
    """Talk with a team, a message a line. Each turn is a run, with a budget of its own. Ctrl-D leaves."""
    member, origin = open_team(team)
    name = id or secrets.token_hex(4)
    given = read_values(values)

    def order(task: Any) -> Watcher:
        request = RunRequest(member, task, chat=name, model=model, budget=budget, values=given)
        return Watcher(request, store=store, origin=origin, quiet=quiet)

    order("")  # refuses a bad option before anything is typed
    last = with_runner(store, lambda runner: runner.last_turn(name))
    try:
        if last:
            for message in last.history[-4:] if not quiet else ():
                say(f"{'you' if message.role == 'user' else 'team'}> {one_line(message.text, 300)}")
            if last.status not in ("done", "failed", "cancelled"):
                say(f"Continuing the last turn: {one_line(record_of(last).started.task, 200)}")
                _continue(order(recorded_task(member, record_of(last).started)), quiet)
        for text in _messages():
            _turn(order(typed_task(member, text)), quiet)
    finally:
        say(f"\nTo pick this chat up: {suggested('chat', team, '--id', name, store=store)}")


def _continue(watcher: Watcher, quiet: bool) -> None:
    try:
        _turn(watcher, quiet)
    except (Diverged, typer.Exit) as stop:
        if isinstance(stop, typer.Exit) and stop.exit_code != PAUSED:
            raise
        why = ", and the team has changed since" if isinstance(stop, Diverged) else ""
        say(f"That turn is unfinished{why}. A new message leaves it behind.")


def _messages() -> Iterator[str]:
    while True:
        if is_interactive():
            print("\nyou> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline() if sys.stdin else ""):
            return
        if text := line.lstrip("\ufeff").strip():
            yield text


def _turn(watcher: Watcher, quiet: bool) -> None:
    try:
        run: Run[Any] = watcher.drive()
    except CoterieError as error:
        # A person can try again. A script must not go on as if the turn had been answered.
        if not is_interactive() or isinstance(error, ConfigError | StoreError):
            raise
        return say(f"Error: {error}\nSend the same message to try again.")
    if run.status != "done":
        watcher.summary(run)
        raise typer.Exit(PAUSED)
    if not (answers().isatty() and watcher.live.last == escape_for_terminal(as_text(run.output))):
        watcher.answer(run)
    if not quiet:
        cost = "" if run.usage.cost is None else f", {format_dollars(run.usage.cost)}"
        say(f"({run.id}: {count(run.usage.calls, 'call')}{cost})")
    return None
