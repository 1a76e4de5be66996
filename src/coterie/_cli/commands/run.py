"""`coterie run`: start a run, or continue the one that `--id` names."""

from __future__ import annotations

from typing import Annotated

import typer

from coterie._cli.foreground import ForegroundRun
from coterie._cli.options import (
    AccountOption,
    BudgetOption,
    JsonOption,
    MakeDepsOption,
    ModelOption,
    OwnerOption,
    QuietOption,
    SetOption,
    StoreOption,
    TagOption,
    TeamArgument,
    TemporalOption,
    TraceOption,
    parse_tags,
    parse_values,
)
from coterie._cli.teams import load_team, read_task
from coterie._runtime import RunRequest
from coterie._team.task import NO_TASK, typed_task

_TASK_HELP = "What to do, or - to read it from standard input. A team that needs only --set can go without."


def run(
    team: TeamArgument,
    task: Annotated[str | None, typer.Argument(help=_TASK_HELP, metavar="TASK")] = None,
    model: ModelOption = None,
    budget: BudgetOption = None,
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Name the run, or continue it.")
    ] = None,
    values: SetOption = None,
    owner: OwnerOption = None,
    account: AccountOption = None,
    tags: TagOption = None,
    make_deps: MakeDepsOption = None,
    trace: TraceOption = None,
    json: JsonOption = False,
    quiet: QuietOption = False,
    store: StoreOption = None,
    temporal: TemporalOption = None,
) -> None:
    """Run a team on a task."""
    member, origin = load_team(team)
    request = RunRequest(
        member,
        NO_TASK if task is None else typed_task(member, read_task(task)),
        model=model,
        budget=budget,
        id=id,
        values=parse_values(values),
        owner=owner,
        account=account,
        tags=parse_tags(tags),
    )
    foreground = ForegroundRun(
        store=store, temporal=temporal, trace=trace, json=json, quiet=quiet, make_deps=make_deps
    )
    result = foreground.start(request, origin)
    foreground.finish(result)
