"""`batch`: running a team on each row of a table."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, overload

from coterie._batch.results import Batch, Row
from coterie._batch.results_file import BATCH_COLUMNS, ResultsFile, batch_line
from coterie._batch.rows import RowRunner
from coterie._batch.state import MAX_CONCURRENCY, BatchState, open_batch, row_keys, slug, table_slug
from coterie._foundation.concurrency import for_each_limited
from coterie._foundation.counts import check_count
from coterie._runtime import check_run_options
from coterie._store.open import StoreName
from coterie._tables.table import Data, Table, columns_of
from coterie._team.member import AsyncMember, Member, T, title_of
from coterie._types.budget import Budget
from coterie._types.model import ModelChoice


def _ignore_progress(state: BatchState, done: int, total: int) -> None:
    pass


progress_callback: ContextVar[Callable[[BatchState, int, int], None]] = ContextVar(
    "coterie_progress", default=_ignore_progress
)
"""How a command follows the work. It is called with the batch, the runs dealt with, and the runs in all."""


@overload
async def batch(
    team: AsyncMember[T],
    data: Data,
    *,
    task: str,
    out: str | os.PathLike[str] | None = None,
    id: str | None = None,
    budget: Budget | str | None = None,
    concurrency: int = 8,
    keep: bool = False,
    model: ModelChoice | None = None,
    values: Mapping[str, Any] | None = None,
    store: StoreName = None,
    temporal: str | None = None,
) -> Batch[T]: ...


@overload
async def batch(
    team: Member[T],
    data: Data,
    *,
    task: str,
    out: str | os.PathLike[str] | None = None,
    id: str | None = None,
    budget: Budget | str | None = None,
    concurrency: int = 8,
    keep: bool = False,
    model: ModelChoice | None = None,
    values: Mapping[str, Any] | None = None,
    store: StoreName = None,
    temporal: str | None = None,
) -> Batch[T]: ...


async def batch(
    team: Member[Any],
    data: Data,
    *,
    task: str,
    out: str | os.PathLike[str] | None = None,
    id: str | None = None,
    budget: Budget | str | None = None,
    concurrency: int = 8,
    keep: bool = False,
    model: ModelChoice | None = None,
    values: Mapping[str, Any] | None = None,
    store: StoreName = None,
    temporal: str | None = None,
) -> Batch[Any]:
    """Run a team on each row of a file, or of a list of mappings.

    Making the same call again continues the batch: it retries what failed, and buys nothing twice. A row that
    fails does not stop the others, so look at each row's `status`.

    Args:
        team: The agent, pattern or function to run.
        data: The path of a CSV, TSV, JSON, JSON Lines or xlsx file, or a list of mappings.
        task: The column that holds each row's task, or a template such as `"Translate: {text}"`.
        out: A .csv, .xlsx or .jsonl file to write the rows and their results to.
        id: The batch's name. By default it is made from the names of the team and the file. A new name starts
            afresh, with a new budget.
        budget: A cap on all that the batch ever spends, in this call and others, such as `"$5"`.
        concurrency: The most rows that run at once.
        keep: Whether to keep finished rows though the team has changed since. Otherwise they are run again,
            paying only for the calls that changed.
        model: The model of every agent that names none.
        values: Values for the placeholders in the agents' instructions and prompts.
        store: Where the runs are recorded: a file, a PostgreSQL URL or ":memory:". By default it is
            COTERIE_STORE, or `.coterie/runs.db`.
        temporal: The address of a cluster whose workers do the runs, in place of this process.

    Returns:
        A `Batch`, with a `Row` for each row of the data.

    Raises:
        ConfigError: For a mistake in the options or the data, before any model is called, or if `out` cannot
            be written.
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
    table = Table(data, columns_of(task))
    results_file = None if out is None else ResultsFile(out, table)
    if id is None:
        id = f"{slug(title_of(team))}-{table_slug(table)}"
    tasks = [table.task(cells, task) for cells in table.rows]

    async with open_batch(id, store, budget, temporal) as state:
        row_runner = RowRunner(state, team, model, values, keep_finished=keep)
        await row_runner.check_workers()
        rows = await _run_rows(state, row_runner, table, tasks, values, concurrency)
        needs = None
        if any(row.status == "out_of_budget" for row in rows):
            needs = state.needs

    if results_file:
        lines = (batch_line(position, row) for position, row in enumerate(rows))
        results_file.write(BATCH_COLUMNS, lines)
    return Batch(id, rows, usage=state.spent, needs=needs, changed=row_runner.changed_rows)


async def _run_rows(
    state: BatchState,
    row_runner: RowRunner,
    table: Table,
    tasks: Sequence[Any],
    values: Mapping[str, Any] | None,
    concurrency: int,
) -> list[Row]:
    """Run each row of a table on its task, and return the rows in the table's order."""
    report_progress = progress_callback.get()
    rows_by_position: dict[int, Row] = {}

    async def run_row(job: tuple[int, str]) -> None:
        position, key = job
        result = await row_runner.run(table.rows[position], tasks[position], key)
        result.row.number = table.numbers[position]
        rows_by_position[position] = result.row
        report_progress(state, len(rows_by_position), len(tasks))

    report_progress(state, 0, len(tasks))
    await for_each_limited(enumerate(row_keys(tasks, values)), run_row, concurrency)
    return [rows_by_position[position] for position in range(len(tasks))]
