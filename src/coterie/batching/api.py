"""`batch`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Required, TypedDict, Unpack, overload

from ..budget import Budget
from ..errors import ConfigError
from ..member import Awaited, Member, T, title_of
from ..model import ModelChoice
from ..runtime.order import Order
from ..store.opening import StoreName
from ..together import each_of
from ..usage import Usage
from .book import MOST_AT_ONCE, Book, check_count, keys_of, open_book, slug
from .rows import Row, Runner
from .tables import Data, Table, columns_of
from .writing import RESULTS, check_target, line_of, replacing, writer_for

# How a command follows the work: told the batch, and how many runs have been dealt with out of how many.
on_progress: ContextVar[Callable[[Book, int, int], None]] = ContextVar(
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
        Order(team, "", model=model, values=values)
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
async def batch(team: Awaited[T], data: Data, **options: Unpack[_Options]) -> Batch[T]: ...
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
    check_count("concurrency", concurrency, MOST_AT_ONCE)
    Order(team, "", model=model, values=values)
    table, target = Table(data, columns_of(task)), None if out is None else Path(out).expanduser()
    if target:
        write = writer_for(target)
        check_target(target, [table.path])
    name = f"{slug(title_of(team))}-{slug(table.path.stem if table.path else 'rows')}" if id is None else id
    tasks = [table.task(row, task) for row in table.rows]
    rows: dict[int, Row] = {}
    async with open_book(name, store, budget, temporal) as book:
        runner, report = Runner(book, team, model, values, keep=keep), on_progress.get()

        async def run(job: tuple[int, str]) -> None:
            index, key = job
            rows[index] = await runner.run(table.rows[index], tasks[index], key)
            rows[index].number = table.numbers[index]
            report(book, len(rows), len(tasks))

        await runner.check()
        report(book, 0, len(tasks))
        await each_of(enumerate(keys_of(tasks, values)), run, concurrency)
        ordered = [rows[index] for index in range(len(tasks))]
        needs = book.needs if any(row.status == "out_of_budget" for row in ordered) else None
    if target:
        with replacing(target) as scratch:
            write(scratch, table, RESULTS, (line_of(*each) for each in enumerate(ordered)))
    return Batch(name, ordered, book.spent, needs, runner.changed)
