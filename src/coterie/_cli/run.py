"""coterie run"""

from __future__ import annotations

from typing import Annotated

import typer

from coterie._cli.shared import (
    BudgetOption,
    JsonOption,
    ModelOption,
    QuietOption,
    SetOption,
    StoreOption,
    Team,
    TemporalOption,
    TraceOption,
    read_values,
)
from coterie._cli.teams import open_team, read_task
from coterie._cli.watching import watch
from coterie._runtime import RunRequest
from coterie._team.task import typed_task


def run(
    team: Team,
    task: Annotated[
        str, typer.Argument(help="What to do, or - to read it from standard input.", metavar="TASK")
    ],
    model: ModelOption = None,
    budget: BudgetOption = None,
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Name the run, or continue it.")
    ] = None,
    values: SetOption = None,
    trace: TraceOption = None,
    json: JsonOption = False,
    quiet: QuietOption = False,
    store: StoreOption = None,
    temporal: TemporalOption = None,
) -> None:
    """Run a team on a task."""
    member, origin = open_team(team)
    given = typed_task(member, read_task(task))
    order = RunRequest(
        member,
        given,
        model=model,
        budget=budget,
        id=id,
        values=read_values(values),
    )
    watch(order, store=store, origin=origin, json=json, quiet=quiet, trace=trace, temporal=temporal)
