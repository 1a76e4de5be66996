"""`coterie eval`: the command for `coterie.evaluate`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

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
    TeamArgument,
    TemporalOption,
    UncalculatedOption,
    parse_tags,
    parse_values,
)
from coterie._cli.output import print_json, print_message, reserve_stdout
from coterie._cli.teams import load_make_deps, load_team
from coterie._foundation.contrast import from_difference
from coterie._foundation.jsonvalue import as_shown_json, as_text
from coterie._trace.data import usage_data
from coterie._trace.formatting import one_line

# The most cases that are listed. `--json` has them all.
_MAX_LISTED = 20
_CELL_WIDTH = 40


def eval(
    team: TeamArgument,
    data: scoring.DataOption,
    task: TaskColumnOption,
    score: scoring.ScoreOption,
    expect: scoring.ExpectOption = None,
    fail_under: Annotated[
        float | None, typer.Option(metavar="SCORE", help="Exit 1 under this, such as 0.9.")
    ] = None,
    against: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Exit 1 if worse than this earlier --out.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save each case's score, as .jsonl.")
    ] = None,
    rubric: scoring.RubricOption = None,
    judge_model: scoring.JudgeModelOption = None,
    keep_task: Annotated[
        bool, typer.Option("--keep-task", help="Show the judge a task that the team hides.")
    ] = False,
    repeats: Annotated[int, typer.Option(metavar="N", help="Runs on each case.")] = 1,
    limit: scoring.LimitOption = None,
    seed: scoring.SampleOption = None,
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
    """Score a team on fresh answers, and fail if it is too low or has got worse."""
    from coterie._cli.batch_progress import BatchProgress, format_spending
    from coterie._evaluation.evaluating import evaluate

    reserve_stdout()
    member = load_team(team).member
    scorer = scoring.load_scorer(score)
    deps_maker = load_make_deps(make_deps)
    progress = BatchProgress(quiet=quiet)
    result = progress.run(
        lambda: evaluate(
            member,
            data,
            task=task,
            score=scorer,
            expect=expect,
            fail_under=fail_under,
            against=against,
            out=out,
            keep_task=keep_task,
            repeats=repeats,
            limit=limit,
            seed=seed,
            temporal=temporal,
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
    )

    is_complete = not (result.unfinished or result.lost)
    scoring.print_notes(result.notes, result.questions, store)
    if not quiet:
        files = scoring.describe_files(out if is_complete else None)
        print_message(f"Evaluation {result.id} has used {format_spending(result.usage)}.{files}")
    if json:
        print_json(as_shown_json(asdict(result)) | {"usage": usage_data(result.usage)})
    else:
        for case in result.worse[:_MAX_LISTED]:
            outputs = [as_text(case.output_before), as_text(case.output)]
            before, now = (
                one_line(from_difference(each, outputs, _CELL_WIDTH), _CELL_WIDTH) for each in outputs
            )
            scoring.print_line(f"Row {case.row} got worse: {one_line(as_text(case.task), 2 * _CELL_WIDTH)}")
            scoring.print_line(
                f"  It was {before} ({case.before:g}), and is {now} ({case.after:g}), in run {case.run}"
            )
        if len(result.worse) > _MAX_LISTED:
            scoring.print_line(f"So did {len(result.worse) - _MAX_LISTED:,} more, which --json lists.")
        scoring.print_verdict(result.verdict)

    if progress.was_interrupted:
        raise typer.Exit(ExitCode.INTERRUPTED)
    if not result.passed:
        raise typer.Exit(ExitCode.FAILED if is_complete or result.lost else ExitCode.PAUSED)
