"""`batch`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Required, TypedDict, Unpack, overload

from coterie._batch.results import RESULTS, result_line
from coterie._batch.rows import Row, RowRunner
from coterie._batch.state import MAX_AT_ONCE, BatchState, check_count, open_batch, row_keys, slug
from coterie._foundation.concurrency import for_each_limited
from coterie._foundation.errors import ConfigError
from coterie._foundation.usage import Usage
from coterie._runtime import RunRequest
from coterie._store.open import StoreName
from coterie._tables.table import Data, Table, columns_of
from coterie._tables.writing import atomic_replace, check_output_path, writer_for
from coterie._team.member import AsyncMember, Member, T, title_of
from coterie._types.budget import Budget
from coterie._types.model import ModelChoice

# How a command follows the work: told the batch, and how many runs have been dealt with out of how many.
on_progress: ContextVar[Callable[[BatchState, int, int], None]] = ContextVar(
    "coterie_progress", default=lambda book, done, total: None
)


@dataclass(frozen=True, slots=True)
class Batch(Generic[T]):
    """The `rows` in input order, and the `usage` of every run that the batch has made, now or earlier.

    A row has its `input` and its `number` in the file, and its run's `id`, `status`, `output`, `error`,
    `questions` and `usage`. `needs` says why the budget left some unrun, and `changed` is how many were rerun
    because the team had changed.
    """

    id: str
    rows: list[Row[T]]
    usage: Usage
    needs: str | None
    changed: int

    def __repr__(self) -> str:
        done = sum(row.status == "done" for row in self.rows)
        return f"<Batch {self.id}, {done} of {len(self.rows)} rows done>"


def named_teams(
    teams: Any, model: ModelChoice | None, values: Mapping[str, Any] | None
) -> dict[str, Member[Any]]:
    given = [*teams.values()] if isinstance(teams, Mapping) else teams
    listed = given if isinstance(given, list | tuple) else [given]
    for team in listed:
        RunRequest(team, "", model=model, values=values)
    names = [*map(str, teams)] if isinstance(teams, Mapping) else [*map(title_of, listed)]
    if not names or len({*names}) < len(names):
        raise ConfigError(f"Give one or more teams, each with a name of its own, not {names}.")
    return dict(zip(names, listed, strict=True))


class _Options(TypedDict, total=False):
    task: Required[str]
    out: str | os.PathLike[str] | None
    id: str | None
    budget: Budget | str | None
    concurrency: int
    keep: bool
    model: ModelChoice | None
    values: Mapping[str, Any] | None
    store: StoreName
    temporal: str | None


@overload
async def batch(team: AsyncMember[T], data: Data, **options: Unpack[_Options]) -> Batch[T]: ...
@overload
async def batch(team: Member[T], data: Data, **options: Unpack[_Options]) -> Batch[T]: ...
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
    """Run a team on each row of a file, or of a list of mappings. `task` is a column or a template.

    The same call again continues: it retries what failed, and buys nothing twice. `id` names the batch, by
    default after the team and the file, and `budget` caps all that it ever spends. Rows that were done by a
    team which has changed since are rerun, unless `keep`. `out` is a .csv, .xlsx or .jsonl file to write.
    With `temporal`, an address, a cluster's workers do the runs.

    A row's failure is in its `status`. Raises `ConfigError` before any call, and `StoreError`.
    """
    check_count("concurrency", concurrency, MAX_AT_ONCE)
    RunRequest(team, "", model=model, values=values)
    table, target = Table(data, columns_of(task)), None if out is None else Path(out).expanduser()
    if target:
        write = writer_for(target)
        check_output_path(target, [table.path])
    name = f"{slug(title_of(team))}-{slug(table.path.stem if table.path else 'rows')}" if id is None else id
    tasks = [table.task(row, task) for row in table.rows]
    rows: dict[int, Row] = {}
    async with open_batch(name, store, budget, temporal) as book:
        runner, report = RowRunner(book, team, model, values, keep=keep), on_progress.get()

        async def run(job: tuple[int, str]) -> None:
            index, key = job
            rows[index] = await runner.run(table.rows[index], tasks[index], key)
            rows[index].number = table.numbers[index]
            report(book, len(rows), len(tasks))

        await runner.check()
        report(book, 0, len(tasks))
        await for_each_limited(enumerate(row_keys(tasks, values)), run, concurrency)
        ordered = [rows[index] for index in range(len(tasks))]
        needs = book.needs if any(row.status == "out_of_budget" for row in ordered) else None
    if target:
        with atomic_replace(target) as scratch:
            write(scratch, table, RESULTS, (result_line(*each) for each in enumerate(ordered)))
    return Batch(name, ordered, book.spent, needs, runner.changed)
