"""`coterie compare`: the command for `coterie.compare`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from coterie._cli import scoring
from coterie._cli.errors import ExitCode
from coterie._cli.options import (
    AccountOption,
    BatchBudgetOption,
    BatchIdOption,
    BlanksOption,
    ColumnsOption,
    ConcurrencyOption,
    EncodingOption,
    HiddenOption,
    JsonOption,
    MakeDepsOption,
    ModelOption,
    OwnerOption,
    QuietOption,
    SetOption,
    StoreOption,
    TagOption,
    TaskColumnOption,
    TeamsArgument,
    TemporalOption,
    UncalculatedOption,
    parse_tags,
    parse_values,
)
from coterie._cli.output import format_count, print_json, print_message, reserve_stdout
from coterie._cli.teams import load_make_deps, load_named_teams, load_team
from coterie._teamfile.code import is_reference
from coterie._trace.data import usage_data

if TYPE_CHECKING:
    from coterie._evaluation import Comparison


def compare(
    teams: TeamsArgument,
    data: scoring.DataOption,
    task: TaskColumnOption,
    score: scoring.ScoreOption,
    expect: scoring.ExpectOption = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="AGENT", help="The one agent: its name in a team, or a TEAM.")
    ] = None,
    no_baselines: Annotated[bool, typer.Option("--no-baselines", help="Compare the teams alone.")] = False,
    keep_task: Annotated[
        bool, typer.Option("--keep-task", help="Show baselines a task that the team hides.")
    ] = False,
    rubric: scoring.RubricOption = None,
    judge_model: scoring.JudgeModelOption = None,
    repeats: Annotated[int, typer.Option(metavar="N", help="Runs of each arm on each row.")] = 1,
    limit: scoring.LimitOption = None,
    seed: scoring.SampleOption = None,
    report: scoring.ReportOption = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Each arm's answers and scores: .csv, .xlsx or .jsonl."),
    ] = None,
    concurrency: ConcurrencyOption = 8,
    budget: BatchBudgetOption = None,
    id: BatchIdOption = None,
    encoding: EncodingOption = None,
    columns: ColumnsOption = None,
    blanks: BlanksOption = None,
    hidden: HiddenOption = None,
    uncalculated: UncalculatedOption = None,
    model: ModelOption = None,
    values: SetOption = None,
    owner: OwnerOption = None,
    account: AccountOption = None,
    tags: TagOption = None,
    make_deps: MakeDepsOption = None,
    json: JsonOption = False,
    quiet: QuietOption = False,
    store: StoreOption = None,
    temporal: TemporalOption = None,
) -> None:
    """Find out whether a team beats one agent, and a vote that spends as much."""
    from coterie._cli.batch_progress import BatchProgress, format_spending
    from coterie._evaluation import compare as run_comparison

    reserve_stdout()
    named_teams = {name: team.member for name, team in load_named_teams(teams).items()}
    baseline_agent = _load_baseline(baseline)
    scorer = scoring.load_scorer(score)
    deps_maker = load_make_deps(make_deps)
    progress = BatchProgress(quiet=quiet)
    comparison = progress.run(
        lambda: run_comparison(
            named_teams,
            data,
            task=task,
            score=scorer,
            expect=expect,
            baseline=baseline_agent,
            baselines=not no_baselines,
            keep_task=keep_task,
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
            values=parse_values(values),
            owner=owner,
            account=account,
            tags=parse_tags(tags),
            make_deps=deps_maker,
            store=store,
            temporal=temporal,
            encoding=encoding,
            columns=columns,
            blanks=blanks,
            hidden=hidden,
            uncalculated=uncalculated,
        )
    )

    scoring.print_notes(comparison.notes, comparison.questions, store)
    if comparison.earlier_out:
        print_message(
            f"The earlier {out} had rows that this one lacks. It is kept as {comparison.earlier_out}."
        )
    if not quiet:
        spending = format_spending(comparison.usage)
        bought = format_count(progress.calls_bought, "call")
        files = scoring.describe_files(report, out)
        print_message(f"Comparison {comparison.id} has used {spending}; {bought} just now.{files}")
    if json:
        print_json(asdict(comparison) | {"usage": usage_data(comparison.usage)})
    else:
        _print_comparison(comparison)

    if progress.was_interrupted:
        raise typer.Exit(ExitCode.INTERRUPTED)
    if comparison.dropped:
        raise typer.Exit(ExitCode.FAILED if comparison.lost else ExitCode.PAUSED)


def _load_baseline(argument: str | None) -> Any:
    """Load `--baseline` if it names a file. Otherwise return it as it is, since it is an agent's name."""
    if not argument:
        return argument
    if is_reference(argument) or argument.lower().endswith((".yaml", ".yml")):
        return load_team(argument).member
    return argument


def _print_comparison(comparison: Comparison) -> None:
    from coterie._evaluation import tables

    if comparison.arms[0].rows:
        scoring.print_table(tables.ARM_HEADINGS, tables.arm_rows(comparison))
        scoring.print_table(tables.PAIR_HEADINGS, tables.pair_rows(comparison))
    scoring.print_verdict(comparison.verdict)
