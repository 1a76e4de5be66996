"""coterie compare"""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from coterie import _evaluation as comparing
from coterie._cli.progress import BatchId, BatchProgress, Concurrency, TaskColumn, WholeBudget, spent
from coterie._cli.shared import (
    FAILED,
    PAUSED,
    JsonOption,
    ModelOption,
    QuietOption,
    SetOption,
    StoreOption,
    TemporalOption,
    answers,
    read_values,
    say,
)
from coterie._cli.teams import Teams, open_code, open_team, open_teams
from coterie._evaluation import figures
from coterie._foundation.jsonvalue import dumps
from coterie._foundation.terminal import escape_for_terminal
from coterie._teamfile.code import is_reference
from coterie._trace.data import usage_data
from coterie._trace.terminal import make_console, make_table, one_line


def compare(
    teams: Teams,
    data: Annotated[Path, typer.Option(metavar="FILE", help="CSV, TSV, JSON, JSON Lines or xlsx.")],
    task: TaskColumn,
    score: Annotated[
        str, typer.Option(metavar="SCORER", help="exact, number, contains, judge or file.py:function.")
    ],
    expect: Annotated[str | None, typer.Option(metavar="COLUMN", help="The right answers.")] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="AGENT", help="The one agent: its name in a team, or a TEAM.")
    ] = None,
    no_baselines: Annotated[bool, typer.Option("--no-baselines", help="Compare the teams alone.")] = False,
    rubric: Annotated[str | None, typer.Option(metavar="TEXT", help="What the judge marks by.")] = None,
    judge_model: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The judge's; by default the team's.")
    ] = None,
    repeats: Annotated[int, typer.Option(metavar="N", help="Runs of each arm on each row.")] = 1,
    limit: Annotated[int | None, typer.Option(metavar="N", help="Use only the first rows.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Make those a random sample.")] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write an HTML page with a plot.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Each arm's answers and scores: .csv, .xlsx or .jsonl."),
    ] = None,
    concurrency: Concurrency = 8,
    budget: WholeBudget = None,
    id: BatchId = None,
    model: ModelOption = None,
    values: SetOption = None,
    json: JsonOption = False,
    quiet: QuietOption = False,
    store: StoreOption = None,
    temporal: TemporalOption = None,
) -> None:
    """Find out whether a team beats one agent, and a vote that spends as much."""
    stdout, named = answers(), open_teams(teams)
    is_file = baseline and (is_reference(baseline) or baseline.lower().endswith((".yaml", ".yml")))
    one: Any = open_team(baseline)[0] if baseline and is_file else baseline
    scorer = open_code(score) if is_reference(score) else score
    found = BatchProgress(quiet).follow(
        lambda: comparing.compare(
            named,
            data,
            task=task,
            score=scorer,
            expect=expect,
            baseline=one,
            baselines=not no_baselines,
            rubric=rubric,
            judge_model=judge_model,
            repeats=repeats,
            limit=limit,
            seed=seed,
            report=report,
            out=out,
            id=id,
            budget=budget,
            concurrency=concurrency,
            model=model,
            values=read_values(values),
            store=store,
            temporal=temporal,
        )
    )
    for note in found.notes:
        say(one_line(note, 500))
    if not quiet:
        written = " and ".join(str(path) for path in (report, out) if path)
        say(f"Comparison {found.id} has used {spent(found.usage)}.{f' Wrote {written}.' if written else ''}")
    if json:
        print(dumps(asdict(found) | {"usage": usage_data(found.usage)}), file=stdout, flush=True)
    else:
        shown = make_console(stdout)
        for heads, rows in (figures.ARMS, figures.arm_rows(found)), (figures.PAIRS, figures.pair_rows(found)):
            if rows and found.arms[0].rows:
                listed = make_table(*heads)
                for row in rows:
                    listed.add_row(*map(escape_for_terminal, row))
                shown.print("", listed)
        shown.out(f"\n{escape_for_terminal(found.verdict)}")
    if found.dropped:
        raise typer.Exit(FAILED if found.lost else PAUSED)
