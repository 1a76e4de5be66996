"""`coterie batch`: the command for `coterie.batch`."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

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
    TeamArgument,
    TemporalOption,
    UncalculatedOption,
    parse_tags,
    parse_values,
)
from coterie._cli.output import format_count, format_status, print_json, print_message, reserve_stdout
from coterie._cli.teams import load_make_deps, load_team
from coterie._trace.continuing import format_command
from coterie._trace.data import question_text, usage_data
from coterie._trace.formatting import one_line
from coterie._types.accounts import is_short_in_account

if TYPE_CHECKING:
    from coterie._batch import Batch

# The most failed or waiting rows that are described. The others are in the file of results.
_MAX_LISTED_ROWS = 5
_DETAIL_WIDTH = 300
_TASK_HELP = "A column, or a template such as 'Translate: {text}'. Beside files, it may be a plain text."


def batch(
    team: TeamArgument,
    data: Annotated[
        Path,
        typer.Argument(metavar="DATA", help="CSV, TSV, JSON, JSON Lines or xlsx, also .gz; or a folder."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The results: .csv, .xlsx or .jsonl.")],
    task: Annotated[str | None, typer.Option("--task", metavar="COLUMN", help=_TASK_HELP)] = None,
    attach: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column of files to attach. Repeatable.")
    ] = None,
    set_from: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Columns that fill the team's placeholders.")
    ] = None,
    flatten: Annotated[
        bool, typer.Option("--flatten", help="Give each field of the output a column.")
    ] = False,
    concurrency: ConcurrencyOption = 8,
    budget: BatchBudgetOption = None,
    id: BatchIdOption = None,
    keep: Annotated[
        bool, typer.Option("--keep", help="Keep finished rows though the team has changed.")
    ] = False,
    rerun: Annotated[
        bool, typer.Option("--rerun", help="After a change, run rows again though they had side effects.")
    ] = False,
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
    """Run a team on each row of a file, or each file of a folder. The same command again continues."""
    from coterie._batch import batch as run_batch
    from coterie._batch.api import team_reference
    from coterie._batch.results import describe_reuse
    from coterie._cli.batch_progress import BatchProgress, format_spending

    if json:
        reserve_stdout()
    member, origin = load_team(team)
    deps_maker = load_make_deps(make_deps)
    team_reference.set(origin.get("python", ""))
    progress = BatchProgress(quiet=quiet)
    result = progress.run(
        lambda: run_batch(
            member,
            data,
            task=task,
            attach=attach,
            set_from=",".join(set_from) if set_from else None,
            flatten=flatten,
            out=out,
            id=id,
            budget=budget,
            concurrency=concurrency,
            keep=keep,
            rerun=rerun,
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

    _print_unfinished_rows(result, out, store, is_folder=data.is_dir())
    _print_totals(result, out)
    print_message(describe_reuse(result.reused, result.reused_from))
    bought = format_count(progress.calls_bought, "call")
    print_message(f"Batch {result.id} has used {format_spending(result.usage)}; {bought} just now.")
    if json:
        print_json(_batch_data(result))
    _exit_if_unfinished(result, was_interrupted=progress.was_interrupted)


def _batch_data(result: Batch[Any]) -> dict[str, Any]:
    """Return what `--json` prints."""
    from coterie._batch.results_file import row_data
    from coterie._batch.warnings import group_warnings

    return {
        "id": result.id,
        "statuses": Counter(row.status for row in result.rows),
        "reused": result.reused,
        "reused_from": result.reused_from.isoformat(timespec="seconds") if result.reused_from else None,
        "changed": result.changed,
        "usage": usage_data(result.usage),
        "budget": str(result.budget) if result.budget else None,
        "needs": result.needs,
        "warnings": [
            {**asdict(group.first), "rows": group.row_numbers} for group in group_warnings(result.rows)
        ],
        "earlier_out": str(result.earlier_out) if result.earlier_out else None,
        "rows": [{"row": row.number, **row_data(row), "reused": row.reused} for row in result.rows],
    }


def _print_unfinished_rows(result: Batch[Any], out: Path, store: str | None, *, is_folder: bool) -> None:
    """Print the errors and the questions of the first few rows that have any."""
    from coterie._tables.folder_rows import FILE_COLUMN

    rows = [row for row in result.rows if row.error or row.questions]
    for row in rows[:_MAX_LISTED_ROWS]:
        if row.error:
            file = f" ({one_line(row.input[FILE_COLUMN], _DETAIL_WIDTH)})" if is_folder else ""
            print_message(f"Row {row.number}{file} failed: {one_line(row.error, _DETAIL_WIDTH)}")
        else:
            question = row.questions[0]
            answer = format_command("answer", str(row.id), question.id, "ANSWER", store=store)
            print_message(f"Row {row.number} asks: {one_line(question_text(question), _DETAIL_WIDTH)}")
            print_message(f"  {answer}")
    if len(rows) > _MAX_LISTED_ROWS:
        print_message(f"For {len(rows) - _MAX_LISTED_ROWS:,} more, see {out}.")


def _print_totals(result: Batch[Any], out: Path) -> None:
    """Print which budget ran out, if one did, and how many rows have each status."""
    statuses = Counter(row.status for row in result.rows)
    if result.needs:
        print_message(f"Out of budget: {result.needs}")
    elif statuses["out_of_budget"]:
        print_message("Some rows reached the cap on one run. Raise `budget` in the team file.")
    counts = [f"{count:,} {format_status(status)}" for status, count in statuses.most_common()]
    print_message(f"Wrote {format_count(len(result.rows), 'row')} to {out}: {', '.join(counts)}.")


def _exit_if_unfinished(result: Batch[Any], *, was_interrupted: bool) -> None:
    if all(row.status == "done" for row in result.rows):
        return
    command = "The same command again"
    if is_short_in_account(result.needs):
        command = "Once the account has room, the same command"
    elif result.needs:
        command = "With a larger --budget, the same command"
    has_failures = any(row.status == "failed" for row in result.rows)
    retries = " It asks again for whatever failed." if has_failures else ""
    print_message(f"{command} continues, and buys no finished work twice.{retries}")
    if was_interrupted:
        raise typer.Exit(ExitCode.INTERRUPTED)
    if has_failures:
        raise typer.Exit(ExitCode.FAILED)
    raise typer.Exit(ExitCode.PAUSED)
