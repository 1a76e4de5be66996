"""coterie rerun"""

from __future__ import annotations

import asyncio
from typing import Annotated

import typer

from coterie._cli.shared import (
    BudgetOption,
    JsonOption,
    ModelOption,
    QuietOption,
    RunName,
    SetOption,
    StoreOption,
    TeamOption,
    TemporalOption,
    TraceOption,
    read_values,
)
from coterie._cli.teams import team_as_it_is
from coterie._cli.watching import watch
from coterie._runtime import RunRequest
from coterie._store.open import read_run
from coterie._team.task import recorded_task
from coterie._types.record import start_of


def rerun(
    run: RunName,
    fork: Annotated[
        str | None, typer.Option("--from", metavar="PATH", help="Buy this step, and what follows it, again.")
    ] = None,
    team: TeamOption = None,
    model: ModelOption = None,
    budget: BudgetOption = None,
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help="Name the new run.")] = None,
    values: SetOption = None,
    trace: TraceOption = None,
    json: JsonOption = False,
    quiet: QuietOption = False,
    store: StoreOption = None,
    temporal: TemporalOption = None,
) -> None:
    """Run a task again with its team as it is now, paying only for what changed."""
    listing, events = asyncio.run(read_run(store, run, stop=1))
    member, origin = team_as_it_is(start_of(events), team)
    order = RunRequest(
        member,
        recorded_task(member, start_of(events)),
        model=model,
        budget=budget,
        id=id,
        values=read_values(values),
        reuse=listing.id,
        fork=fork,
    )
    watch(order, store=store, origin=origin, json=json, quiet=quiet, trace=trace, temporal=temporal)
