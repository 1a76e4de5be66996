"""`coterie resume`: continue a run that paused, failed or crashed."""

from __future__ import annotations

import asyncio

from coterie._cli.foreground import ForegroundRun
from coterie._cli.options import (
    BudgetOption,
    JsonOption,
    QuietOption,
    RunArgument,
    StoreOption,
    TeamOption,
    TemporalOption,
    TraceOption,
)
from coterie._cli.output import format_command, print_message
from coterie._cli.teams import edited_team_file, load_recorded_team
from coterie._store.open import read_run
from coterie._types.budget import require_budget
from coterie._types.events import RunStarted
from coterie._types.record import start_of


def resume(
    run: RunArgument,
    budget: BudgetOption = None,
    team: TeamOption = None,
    trace: TraceOption = None,
    json: JsonOption = False,
    quiet: QuietOption = False,
    store: StoreOption = None,
    temporal: TemporalOption = None,
) -> None:
    """Continue a run, with its team file as it was."""
    summary, events = asyncio.run(read_run(store, run, stop=1))
    started = start_of(events)
    if summary.status == "done" and not quiet:
        print_message(f"Run {summary.id} is already done, so nothing is bought.")
    if not team:
        _warn_if_edited(started, store)
    member = load_recorded_team(started, override=team)
    # The budget is read here so that a mistake in it shows before a folder is made or a cluster is reached.
    new_budget = None if budget is None else require_budget(budget)

    foreground = ForegroundRun(store=store, temporal=temporal, trace=trace, json=json, quiet=quiet)
    result = foreground.resume(member, summary.id, budget=new_budget)
    foreground.finish(result)


def _warn_if_edited(started: RunStarted, store: str | None) -> None:
    path = edited_team_file(started)
    if path:
        rerun = format_command("rerun", started.id, store=store)
        print_message(
            f"{path.name} has changed, but this run keeps it as it was. To use the changes: {rerun}"
        )
