"""coterie resume"""

from __future__ import annotations

import asyncio
from typing import Any

from coterie._cli.shared import (
    BudgetOption,
    JsonOption,
    QuietOption,
    RunName,
    StoreOption,
    TeamOption,
    TemporalOption,
    TraceOption,
    say,
    suggested,
)
from coterie._cli.teams import edited_file, team_as_it_was
from coterie._cli.watching import watch
from coterie._runtime import RunRequest
from coterie._store.open import read_run
from coterie._team.task import recorded_task
from coterie._types.events import Event
from coterie._types.record import start_of


def resume(
    run: RunName,
    budget: BudgetOption = None,
    team: TeamOption = None,
    trace: TraceOption = None,
    json: JsonOption = False,
    quiet: QuietOption = False,
    store: StoreOption = None,
    temporal: TemporalOption = None,
) -> None:
    """Continue a run, with its team file as it was."""
    listing, events = asyncio.run(read_run(store, run, stop=1))
    if listing.status == "done" and not quiet:
        say(f"Run {listing.id} is already done, so nothing is bought.")
    if not team and (file := edited_file(start_of(events))):
        rerun = suggested("rerun", listing.id, store=store)
        say(f"{file} has changed, but this run keeps it as it was. To use the changes: {rerun}")
    watch(
        continuation(events, team, budget=budget),
        store=store,
        json=json,
        quiet=quiet,
        trace=trace,
        temporal=temporal,
    )


def continuation(events: list[Event], team: str | None, **options: Any) -> RunRequest:
    started = start_of(events)
    member = team_as_it_was(started, team)
    return RunRequest(member, recorded_task(member, started), id=started.id, **options)
