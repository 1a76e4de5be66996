"""coterie batch"""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from coterie import _batch as batching
from coterie._cli.progress import BatchId, BatchProgress, Concurrency, TaskColumn, WholeBudget, spent
from coterie._cli.shared import (
    FAILED,
    PAUSED,
    ModelOption,
    QuietOption,
    SetOption,
    StoreOption,
    Team,
    TemporalOption,
    read_values,
    say,
    suggested,
)
from coterie._cli.status import count
from coterie._cli.teams import open_team
from coterie._trace.data import question_text
from coterie._trace.terminal import one_line

_SHOWN = 5


def batch(
    team: Team,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="CSV, TSV, JSON, JSON Lines or xlsx.")],
    task: TaskColumn,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The results: .csv, .xlsx or .jsonl.")],
    concurrency: Concurrency = 8,
    budget: WholeBudget = None,
    id: BatchId = None,
    keep: Annotated[
        bool, typer.Option("--keep", help="Keep finished rows though the team has changed.")
    ] = False,
    model: ModelOption = None,
    values: SetOption = None,
    quiet: QuietOption = False,
    store: StoreOption = None,
    temporal: TemporalOption = None,
) -> None:
    """Run a team on each row of a file. The same command again continues."""
    member, meter = open_team(team)[0], BatchProgress(quiet)
    done = meter.follow(
        lambda: batching.batch(
            member,
            data,
            task=task,
            out=out,
            id=id,
            budget=budget,
            concurrency=concurrency,
            keep=keep,
            model=model,
            values=read_values(values),
            store=store,
            temporal=temporal,
        )
    )
    statuses = Counter(row.status for row in done.rows)
    unfinished = [row for row in done.rows if row.error or row.questions]
    for row in unfinished[:_SHOWN]:
        say(
            f"Row {row.number} failed: {one_line(row.error, 300)}"
            if row.error
            else f"Row {row.number} asks: {one_line(question_text(row.questions[0]), 300)}"
        )
        if not row.error:
            say(f"  {suggested('answer', str(row.id), row.questions[0].id, 'ANSWER', store=store)}")
    if len(unfinished) > _SHOWN:
        say(f"For {len(unfinished) - _SHOWN:,} more, see {out}.")
    if done.needs:
        say(f"Out of budget: {done.needs}")
    elif statuses["out_of_budget"]:
        say("Some rows reached the cap on one run. Raise `budget` in the team file.")
    assert meter.book
    tally = ", ".join(f"{number:,} {status.replace('_', ' ')}" for status, number in statuses.most_common())
    say(f"Wrote {count(len(done.rows), 'row')} to {out}: {tally}.")
    say(f"Batch {done.id} has used {spent(done.usage)}; {count(meter.book.bought.calls, 'call')} just now.")
    if statuses["done"] < len(done.rows):
        say("The same command again continues, and buys nothing twice.")
        raise typer.Exit(FAILED if statuses["failed"] else PAUSED)
