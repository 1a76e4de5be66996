"""`coterie tune`: the command for `coterie.tune`."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from coterie._cli import scoring
from coterie._cli.errors import ExitCode
from coterie._cli.options import (
    AccountOption,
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
    TeamArgument,
    UncalculatedOption,
    parse_tags,
    parse_values,
)
from coterie._cli.output import format_count, print_json, print_message, reserve_stdout
from coterie._cli.teams import load_make_deps, load_team
from coterie._teamfile.code import is_reference
from coterie._trace.data import usage_data


def tune(
    team: TeamArgument,
    data: scoring.DataOption,
    task: TaskColumnOption,
    score: scoring.ScoreOption,
    models: Annotated[
        str, typer.Option(metavar="A,B,...", help="The models to try, or keys of the file's models.")
    ],
    budget: Annotated[
        str, typer.Option(metavar="CAPS", help="One total for the whole search, such as '$5'.")
    ],
    expect: scoring.ExpectOption = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the tuned team file.")] = None,
    goal: Annotated[
        Literal["cost", "accuracy"], typer.Option(case_sensitive=False, help="What to seek.")
    ] = "cost",
    margin: Annotated[float, typer.Option(metavar="POINTS", help="The accuracy that you can spare.")] = 2,
    holdout: Annotated[
        int | None, typer.Option(metavar="N", help="Rows set aside; by default a quarter.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Picks those rows.")] = 0,
    report: scoring.ReportOption = None,
    rubric: scoring.RubricOption = None,
    judge_model: scoring.JudgeModelOption = None,
    concurrency: ConcurrencyOption = 8,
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
) -> None:
    """Find the cheapest team that is shown to be as good as yours."""
    from coterie._cli.batch_progress import BatchProgress, format_spending
    from coterie._tuning import api, results

    reserve_stdout()
    member = load_team(team).member
    scorer = scoring.load_scorer(score)
    deps_maker = load_make_deps(make_deps)
    progress = BatchProgress(quiet=quiet)

    async def search() -> results.Tuning:
        api.team_reference.set(team if is_reference(team) else None)
        return await api.tune(
            member,
            data,
            task=task,
            score=scorer,
            models=models,
            expect=expect,
            goal=goal,
            margin=margin,
            holdout=holdout,
            seed=seed,
            out=out,
            report=report,
            rubric=rubric,
            judge_model=judge_model,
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
            encoding=encoding,
            columns=columns,
            blanks=blanks,
            hidden=hidden,
            uncalculated=uncalculated,
        )

    tuning = progress.run(search)
    if not json:
        scoring.print_table(results.HEADINGS, results.table_rows(tuning))
    scoring.print_notes(tuning.notes, tuning.questions, store)
    if not quiet:
        files = scoring.describe_files(out, report) if tuning.finished else ""
        bought = format_count(progress.calls_bought, "call")
        print_message(
            f"Search {tuning.id} has used {format_spending(tuning.usage)}; {bought} just now.{files}"
        )
    if json:
        fields = asdict(replace(tuning, team=str))
        del fields["team"]
        print_json(fields | {"usage": usage_data(tuning.usage)})
    else:
        scoring.print_verdict(tuning.verdict)

    if progress.was_interrupted:
        raise typer.Exit(ExitCode.INTERRUPTED)
    if not tuning.finished:
        raise typer.Exit(ExitCode.FAILED if tuning.lost else ExitCode.PAUSED)
