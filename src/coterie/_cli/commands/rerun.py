"""`coterie rerun`: start a new run that reuses what an earlier one paid for."""

from __future__ import annotations

import asyncio
from typing import Annotated

import typer

from coterie._cli.foreground import ForegroundRun
from coterie._cli.options import (
    AccountOption,
    BudgetOption,
    JsonOption,
    MakeDepsOption,
    ModelOption,
    OverrideOption,
    OwnerOption,
    QuietOption,
    RunArgument,
    SetOption,
    StoreOption,
    TagOption,
    TeamOption,
    TemporalOption,
    TraceOption,
    parse_overrides,
    parse_tags,
    parse_values,
)
from coterie._cli.teams import load_current_team, recorded_make_deps, start_as_changed
from coterie._runtime import RunRequest
from coterie._store.open import read_run
from coterie._team.task import recorded_task


def rerun(
    run: RunArgument,
    fork: Annotated[
        str | None, typer.Option("--from", metavar="PATH", help="Buy this step, and what follows it, again.")
    ] = None,
    team: TeamOption = None,
    model: ModelOption = None,
    budget: BudgetOption = None,
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help="Name the new run.")] = None,
    values: SetOption = None,
    overrides: OverrideOption = None,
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
    """Run a task again with its team as it is now, paying only for what changed."""
    summary, events = asyncio.run(read_run(store, run))
    started = start_as_changed(events)
    if not temporal:
        make_deps = make_deps or recorded_make_deps(started)
    member, origin = load_current_team(started, override=team, for_new_run=True)
    request = RunRequest(
        member,
        recorded_task(member, started),
        model=model,
        budget=budget,
        id=id,
        values=parse_values(values),
        overrides=parse_overrides(overrides),
        owner=owner,
        account=account,
        tags=parse_tags(tags),
        reuse=summary.id,
        fork=fork,
    )
    foreground = ForegroundRun(
        store=store, temporal=temporal, trace=trace, json=json, quiet=quiet, make_deps=make_deps
    )
    result = foreground.start(request, origin)
    foreground.finish(result)
