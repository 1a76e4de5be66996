"""`coterie resume`: continue a run that paused, failed or crashed."""

from __future__ import annotations

import asyncio
from typing import Annotated, Any

import typer

from coterie._cli.foreground import ForegroundRun
from coterie._cli.options import (
    BudgetOption,
    JsonOption,
    MakeDepsOption,
    QuietOption,
    RunArgument,
    StoreOption,
    TeamOption,
    TemporalOption,
    TraceOption,
)
from coterie._cli.output import print_message
from coterie._cli.teams import (
    edited_team_file,
    load_current_team,
    load_recorded_team,
    recorded_make_deps,
    start_as_changed,
)
from coterie._store.open import read_run
from coterie._trace.continuing import format_command
from coterie._types.budget import require_budget
from coterie._types.events import RunStarted


def resume(
    run: RunArgument,
    budget: BudgetOption = None,
    team: TeamOption = None,
    allow_changes: Annotated[
        bool,
        typer.Option("--allow-changes", help="Go on with the team as it is today, though it has changed."),
    ] = False,
    make_deps: MakeDepsOption = None,
    trace: TraceOption = None,
    json: JsonOption = False,
    quiet: QuietOption = False,
    store: StoreOption = None,
    temporal: TemporalOption = None,
) -> None:
    """Continue a run, with its team file as it was unless you allow changes."""
    summary, events = asyncio.run(read_run(store, run))
    started = start_as_changed(events)
    if summary.status == "done" and not quiet:
        print_message(f"Run {summary.id} is already done, so nothing is bought.")
    origin: dict[str, Any] = {}
    if allow_changes:
        member, origin = load_current_team(started, override=team)
    else:
        if not team:
            _warn_if_edited(started, store)
        member = load_recorded_team(started, override=team)
    if summary.status != "done" and not temporal:
        make_deps = make_deps or recorded_make_deps(started)
    # The budget is read here so that a mistake in it shows before a folder is made or a cluster is reached.
    new_budget = None if budget is None else require_budget(budget)

    foreground = ForegroundRun(
        store=store, temporal=temporal, trace=trace, json=json, quiet=quiet, make_deps=make_deps
    )
    result = foreground.resume(
        member, summary.id, budget=new_budget, allow_changes=allow_changes, origin=origin
    )
    foreground.finish(result)


def _warn_if_edited(started: RunStarted, store: str | None) -> None:
    path = edited_team_file(started)
    if path:
        rerun = format_command("rerun", started.id, store=store)
        print_message(
            f"{path.name} has changed, but this run keeps it as it was. To use the changes: {rerun}\n"
            "To use them only from here on, add --allow-changes."
        )
