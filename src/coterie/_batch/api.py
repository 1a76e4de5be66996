"""`batch`: running a team on each row of a table."""

from __future__ import annotations

import asyncio
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, overload

from coterie._batch.conversations import check_new_conversation
from coterie._batch.identity import BatchSource
from coterie._batch.jobs import Job, RowMaker
from coterie._batch.names import slug, table_slug
from coterie._batch.options import RunOptions
from coterie._batch.results import Batch, RowResult, count_reused
from coterie._batch.results_file import ResultsFile, write_batch
from coterie._batch.rows import OnChange, Repeat, RowRunner
from coterie._batch.state import MAX_CONCURRENCY, BatchState, open_batch
from coterie._batch.warnings import log_row_warnings
from coterie._foundation.concurrency import for_each_limited
from coterie._foundation.counts import check_count
from coterie._foundation.errors import ConfigError, StoreError
from coterie._foundation.jsonvalue import as_text
from coterie._runtime import MakeDeps, OnEvent, check_run_options
from coterie._store.open import StoreName
from coterie._tables.doubts import name_rows
from coterie._tables.options import RowChoice, read_options
from coterie._tables.table import Data
from coterie._team.member import AsyncMember, Member, T, defaults_of, title_of
from coterie._types.budget import Budget
from coterie._types.model import ModelChoice


def _ignore_progress(state: BatchState, done: int, total: int) -> None:
    pass


progress_callback: ContextVar[Callable[[BatchState, int, int], None]] = ContextVar(
    "coterie_progress", default=_ignore_progress
)
"""How a command follows the work. It is called with the batch, the runs dealt with, and the runs in all."""

team_reference: ContextVar[str] = ContextVar("coterie_team_reference", default="")
"""The `file.py:name` from which a command has loaded its team, which the team itself does not know."""


@overload
async def batch(
    team: AsyncMember[T],
    data: Data,
    *,
    task: str | None = None,
    attach: str | Sequence[str] | None = None,
    set_from: str | Sequence[str] | None = None,
    flatten: bool = False,
    out: str | os.PathLike[str] | None = None,
    id: str | None = None,
    budget: Budget | str | None = None,
    concurrency: int = 8,
    keep: bool = False,
    rerun: bool = False,
    model: ModelChoice | None = None,
    values: Mapping[str, Any] | None = None,
    store: StoreName = None,
    temporal: str | None = None,
    owner: str | None = None,
    account: str | None = None,
    tags: Mapping[str, str] | None = None,
    deps: Any = None,
    make_deps: MakeDeps | None = None,
    on_event: OnEvent | None = None,
    encoding: str | None = None,
    columns: str | Sequence[str] | None = None,
    blanks: RowChoice | None = None,
    hidden: RowChoice | None = None,
    uncalculated: RowChoice | None = None,
) -> Batch[T]: ...


@overload
async def batch(
    team: Member[T],
    data: Data,
    *,
    task: str | None = None,
    attach: str | Sequence[str] | None = None,
    set_from: str | Sequence[str] | None = None,
    flatten: bool = False,
    out: str | os.PathLike[str] | None = None,
    id: str | None = None,
    budget: Budget | str | None = None,
    concurrency: int = 8,
    keep: bool = False,
    rerun: bool = False,
    model: ModelChoice | None = None,
    values: Mapping[str, Any] | None = None,
    store: StoreName = None,
    temporal: str | None = None,
    owner: str | None = None,
    account: str | None = None,
    tags: Mapping[str, str] | None = None,
    deps: Any = None,
    make_deps: MakeDeps | None = None,
    on_event: OnEvent | None = None,
    encoding: str | None = None,
    columns: str | Sequence[str] | None = None,
    blanks: RowChoice | None = None,
    hidden: RowChoice | None = None,
    uncalculated: RowChoice | None = None,
) -> Batch[T]: ...


async def batch(
    team: Member[Any],
    data: Data,
    *,
    task: str | None = None,
    attach: str | Sequence[str] | None = None,
    set_from: str | Sequence[str] | None = None,
    flatten: bool = False,
    out: str | os.PathLike[str] | None = None,
    id: str | None = None,
    budget: Budget | str | None = None,
    concurrency: int = 8,
    keep: bool = False,
    rerun: bool = False,
    model: ModelChoice | None = None,
    values: Mapping[str, Any] | None = None,
    store: StoreName = None,
    temporal: str | None = None,
    owner: str | None = None,
    account: str | None = None,
    tags: Mapping[str, str] | None = None,
    deps: Any = None,
    make_deps: MakeDeps | None = None,
    on_event: OnEvent | None = None,
    encoding: str | None = None,
    columns: str | Sequence[str] | None = None,
    blanks: RowChoice | None = None,
    hidden: RowChoice | None = None,
    uncalculated: RowChoice | None = None,
) -> Batch[Any]:
    """Run a team on each row of a file or of a list of mappings, or on each file in a folder.

    Making the same call again continues the batch: it retries what failed, and buys nothing twice. A row that
    fails does not stop the others, so look at each row's `status`.

    Args:
        team: The agent, pattern or function to run.
        data: The path of a CSV, TSV, JSON, JSON Lines or xlsx file, gzipped or not, or a list of mappings. A
            folder gives a row for each file under it, whose path is the column `file`, and attaches that.
        task: The column that holds each row's task, or a template such as `"Translate: {text}"`. Where rows
            have files, it may be a plain text for them all, or be left out.
        attach: The columns that hold the paths of files to attach. Those begin at the data file's folder.
        set_from: The columns whose cells fill the team's placeholders of the same names.
        flatten: Whether `out` gives each field of a typed output a column.
        out: A .csv, .xlsx or .jsonl file to write the rows and their results to.
        id: The batch's name. A new name starts afresh, with a new budget. By default, the same file continues
            its batch, as does a list that has a row in common with an earlier one.
        budget: A cap on all that the batch ever spends, such as `"$5"`. Later calls keep it, unless they give
            another of the same kind.
        concurrency: The most rows that run at once.
        keep: Whether to keep finished rows though the team has changed since. Otherwise they are run again,
            paying only for the calls that changed.
        rerun: Whether a change may also run those rows again that have had a side effect, which is any step
            or tool that is not idempotent.
        model: The model of every agent that names none.
        values: Values for the placeholders in the agents' instructions and prompts.
        store: Where the runs are recorded: a file, a PostgreSQL URL or ":memory:". By default it is
            COTERIE_STORE, or `.coterie/runs.db`.
        temporal: The address of a cluster whose workers do the runs, in place of this process.
        owner: The person whose data the runs hold. Each owner has batches of their own.
        account: The account that pays for the runs, beside the batch's `budget`. Later calls keep it.
        tags: Labels by which the runs can be found.
        deps: What tools get as `call.deps`, in every row. It is never stored.
        make_deps: Without `deps`, a function that builds it for each run from the run's `RunSummary`.
        on_event: A function that is told of each event of each run, as for `Runner`.
        encoding: The file's encoding, such as "cp1250". By default it is guessed.
        columns: The names of the columns, for a file that has no header: a list, or text with commas.
        blanks: Whether to "run" or "skip" the rows in which a cell of the task's template is blank.
        hidden: Whether to "run" or "skip" the rows that a sheet hides, as a filter does.
        uncalculated: Whether to "run" or "skip" the rows in which a wanted cell is a formula with no result.
            Without its option, a row of any of these three kinds is an error.

    Returns:
        A `Batch`, with a `Row` for each row of the data.

    Raises:
        ConfigError: For a mistake in the options or the data, before any model is called, or if `out` cannot
            be written. Also if a change could repeat a side effect, without `keep` or `rerun`.
        StoreError: If the store fails, or the batch is being run elsewhere.

    Example:
        ```python
        import asyncio

        from coterie import Agent, batch

        translator = Agent("translator", "Translate into French.")
        data = [{"text": "Good morning"}, {"text": "Good night"}]

        result = asyncio.run(batch(translator, data, task="text", out="french.csv"))
        for row in result.rows:
            print(row.status, row.output)
        ```
    """
    check_count("concurrency", concurrency, MAX_CONCURRENCY)
    check_run_options(team, model, values)
    if flatten and out is None:
        raise ConfigError("flatten says how `out` is written, so it needs that.")
    on_change = _on_change(keep=keep, rerun=rerun)
    options = read_options(encoding, columns, blanks=blanks, hidden=hidden, uncalculated=uncalculated)
    maker = RowMaker(team, data, options, task=task, attach=attach, set_from=set_from, values=values, out=out)
    table = maker.table
    results_file = None if out is None else ResultsFile(out, table)
    jobs = await asyncio.to_thread(maker.jobs) if maker.has_files else maker.jobs()
    reference = team_reference.get()
    source = BatchSource(
        kind="batch",
        name=f"{slug(title_of(team))}-{table_slug(table)}",
        table=table,
        keys={job.position: job.key for job in jobs if as_text(job.task).strip()},
        team_file=defaults_of(team).origin.get("file") or reference.rpartition(":")[0],
        variable=reference.rpartition(":")[2],
    )

    run_options = RunOptions(owner, account, tags, deps, make_deps, on_event)
    async with open_batch(id, store, budget, temporal, source, run_options) as state:
        for job in jobs:
            check_new_conversation(state, team, job.task, job.key, f"{table.source}: row {job.number}")
        origin = {"python": reference} if reference else {}
        row_runner = RowRunner(
            state, team, model, values, on_change=on_change, origin=origin, values_of=maker.values_of
        )
        await row_runner.check_workers()
        if on_change is OnChange.RERUN_IF_HARMLESS:
            await _refuse_repeats(row_runner, maker, jobs, concurrency)
        results = await _run_rows(state, row_runner, maker, jobs, concurrency)
        rows = [result.row for result in results]
        counts = Counter(row.status.replace("_", " ") for row in rows).most_common()
        ending = ", ".join(f"{count:,} {status}" for status, count in counts)
        await state.notes.set_verdict(f"Its last call ended with {ending}.")
        usage = await state.batch_cap.read_spent()
        log_row_warnings(state, rows)
        earlier_out = write_batch(results_file, rows, flatten=flatten) if results_file else None
        if earlier_out:
            state.warn(f"The earlier {out} had results that the new one lacks, and is kept as {earlier_out}.")

    reused, reused_from = count_reused(results)
    ran_out = any(row.status == "out_of_budget" for row in rows)
    return Batch(
        state.name,
        rows,
        usage=usage,
        needs=state.needs if ran_out else None,
        changed=row_runner.changed_rows,
        reused=reused,
        reused_from=reused_from,
        budget=state.budget,
        earlier_out=earlier_out,
    )


def _on_change(*, keep: bool, rerun: bool) -> OnChange:
    if keep and rerun:
        raise ConfigError("keep leaves finished rows alone, and rerun runs them again. Choose one.")
    if keep:
        return OnChange.KEEP
    return OnChange.RERUN if rerun else OnChange.RERUN_IF_HARMLESS


async def _task_of(maker: RowMaker, job: Job) -> Any:
    """Files are read only in their row's turn, so that a folder need not fit in memory."""
    return await asyncio.to_thread(maker.load, job) if maker.has_files else job.task


async def _refuse_repeats(
    row_runner: RowRunner, maker: RowMaker, jobs: Sequence[Job], concurrency: int
) -> None:
    """Raise `ConfigError` if running the rows could repeat a side effect."""
    repeats: dict[int, Repeat] = {}

    async def look_at(job: Job) -> None:
        try:
            task = await _task_of(maker, job)
        except ConfigError:
            return  # The row fails in the same way when its turn comes.
        repeat = await row_runner.find_repeat(job.cells, task, job.key)
        if repeat:
            repeats[job.number] = repeat

    await for_each_limited(jobs, look_at, concurrency)
    if not repeats:
        return
    numbers = sorted(repeats)
    first = repeats[numbers[0]]
    raise ConfigError(
        f"{name_rows(numbers)} would be run again, which could repeat what {first.step} did. "
        "Nothing has been run or bought.\n"
        f"Row {numbers[0]}: {first.cause}\n"
        "Pass --rerun to allow that, or --keep to keep what has been done "
        "(rerun=True or keep=True in Python). A function that can safely run twice can say so with "
        "tool(idempotent=True), which counts for the rows that are run from then on."
    )


async def _run_rows(
    state: BatchState, row_runner: RowRunner, maker: RowMaker, jobs: Sequence[Job], concurrency: int
) -> list[RowResult]:
    """Run each row, and return the results in the same order."""
    report_progress = progress_callback.get()
    results: dict[int, RowResult] = {}
    store_errors: list[StoreError] = []

    async def run_row(job: Job) -> None:
        if store_errors:
            return
        try:
            result = await row_runner.run(job.cells, await _task_of(maker, job), job.key)
        except ConfigError as error:
            result = row_runner.failed(job.cells, error)
        except StoreError as error:
            # The store may still take the replies that the other rows are waiting for.
            store_errors.append(error)
            state.interrupt()
            return
        result.row.number = job.number
        results[job.position] = result
        await state.notes.add(result.row, job.key)
        report_progress(state, len(results), len(jobs))

    report_progress(state, 0, len(jobs))
    await for_each_limited(jobs, run_row, concurrency)
    if store_errors:
        raise store_errors[0]
    return [results[job.position] for job in jobs]
