"""The cases of a comparison: the rows that every arm is run on, and how each arm did on them."""

from __future__ import annotations

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from coterie._batch.results import Row
from coterie._batch.state import row_keys
from coterie._evaluation.scorers import Scorer
from coterie._evaluation.spending import Spending
from coterie._foundation.counts import check_count
from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_text
from coterie._foundation.usage import Usage
from coterie._store.store import NO_LIMIT
from coterie._tables.doubts import refuse_doubtful_rows, skip_doubtful_rows
from coterie._tables.options import ReadOptions
from coterie._tables.table import Data, Table, columns_of
from coterie._types.record import RunRecord


@dataclass(frozen=True, slots=True)
class ArmRun:
    """One run of one arm on a case.

    Attributes:
        arm: The arm's name.
        row: How the run stands.
        outage: The error of a model that could not be reached, or of a setting, if the run rests on one.
        spending: What its answers cost, and what is left out of that.
        seconds: How long it took. It is None if it reused any call, which took no time.
        reused_from: When the oldest answer that it has from an earlier call of `compare` was given, if any.
        refusals: Why a person did not allow each call that was refused, by the text of its question.
        score: None if it is unfinished, if it met an outage, or if the judge could not mark it.
        rejection: If its provider rejected a request of its own, the error. That is a failure, and no outage.
        record: The run, until it has been scored. It holds every request, so it is kept no longer.
    """

    arm: str
    row: Row
    outage: str | None = None
    spending: Spending = field(default_factory=Spending)
    seconds: float | None = None
    reused_from: float | None = None
    refusals: Mapping[str, str] = field(default_factory=dict)
    score: float | None = None
    rejection: str | None = None
    record: RunRecord | None = None

    def scored(self, score: float | None) -> ArmRun:
        return replace(self, score=score, record=None)

    @property
    def has_ended(self) -> bool:
        """Whether it has the outcome that it will keep."""
        return self.row.status in ("done", "failed") and not self.outage

    @property
    def has_doubtful_answer(self) -> bool:
        """Whether it warned of its answer. An estimate is about its usage, which `spending` deals with."""
        return any(warning.kind != "estimated" for warning in self.row.warnings)


@dataclass(slots=True)
class Case:
    """One row of the data, with each arm's runs on it.

    Attributes:
        position: The row's index in the table.
        number: The row's number in its sheet or file, by which a person would look it up.
        input: The row's cells, by column.
        task: What each arm is asked.
        expected: The right answer, or "" if the data have none.
        keys: The row key of each repeat, which is part of the id of each arm's run.
        runs: The runs so far, by the arm's name and the index of the repeat, in the order that they ended.
        preparation: The run that made the task for the baselines and the judge, if the team prepares it.
        is_task_shown: Whether the baselines and the judge may be shown that task. It is None until known.
    """

    position: int
    number: int
    input: dict[str, Any]
    task: Any
    expected: Any
    keys: list[str] = field(default_factory=list)
    runs: dict[tuple[str, int], ArmRun] = field(default_factory=dict)
    preparation: ArmRun | None = None
    is_task_shown: bool | None = None

    @property
    def repeats(self) -> range:
        """The index of each repeat."""
        return range(len(self.keys))

    @property
    def all_runs(self) -> list[ArmRun]:
        """Every run on the case so far, in an order that does not depend on which ended first."""
        runs = [self.runs[key] for key in sorted(self.runs)]
        if self.preparation:
            return [self.preparation, *runs]
        return runs

    def id_in(self, comparison_id: str) -> str:
        """Return a name for the case that no other case has, in this comparison or another."""
        return f"{comparison_id}.{self.keys[0]}"

    def runs_of(self, arm: str) -> list[ArmRun]:
        """Return the runs that an arm has made so far, in the order of the repeats."""
        return [self.runs[arm, repeat] for repeat in self.repeats if (arm, repeat) in self.runs]

    def scores_of(self, arm: str) -> list[float]:
        """Return the score of each of an arm's runs that has one."""
        return [run.score for run in self.runs_of(arm) if run.score is not None]

    def is_finished_by(self, arm: str) -> bool:
        """Return whether an arm has a score for every repeat."""
        return len(self.scores_of(arm)) == len(self.keys)

    def is_finished_by_all(self, arms: Iterable[str]) -> bool:
        """Return whether the case can be counted, since no arm lacks a score on it."""
        return all(self.is_finished_by(arm) for arm in arms)

    def score(self, arm: str) -> float:
        """Return the mean score of an arm that has finished the case."""
        return fmean(self.scores_of(arm))


def runs_of(arm: str, cases: Iterable[Case]) -> list[ArmRun]:
    """Return an arm's runs on these cases."""
    return [run for case in cases for run in case.runs_of(arm)]


def total_spending(runs: Iterable[ArmRun]) -> Spending:
    return sum((run.spending for run in runs), Spending())


def usage_of(arm: str, cases: Iterable[Case]) -> Usage:
    """Return what an arm's answers on these cases used. Reused calls count, or a rerun would look free."""
    return total_spending(runs_of(arm, cases)).answers


def read_table(data: Data, task: str, expect: str | None, options: ReadOptions) -> Table:
    """Read the data, which must have the task's columns and the column of right answers."""
    columns = columns_of(task)
    if expect:
        columns = [*columns, expect]
    table = Table(data, columns, options)
    skip_doubtful_rows(table, task, options)
    return table


def read_cases(
    table: Table,
    task: str,
    expect: str | None,
    scorer: Scorer,
    limit: int | None,
    seed: int | None,
    options: ReadOptions,
) -> list[Case]:
    """Return the chosen rows of a table as cases, or raise `ConfigError` for one that cannot be scored."""
    positions = _choose_positions(table, task, limit, seed)
    refuse_doubtful_rows(table, task, options, positions)
    cases = []
    for position in positions:
        cells = table.rows[position]
        expected = table.cell(cells, expect) if expect else ""
        cases.append(Case(position, table.numbers[position], cells, table.task(cells, task), expected))

    table.warn_of_file_names(task, "compare rows from Python, with an Attachment under {column}")
    for case in cases:
        where = f"{table.source}: row {case.number}"
        if not as_text(case.task).strip():
            raise ConfigError(f"{where} has no task. To leave out such rows, pass --blanks skip.")
        scorer.check_expected(case.expected, where)
    return cases


def _choose_positions(table: Table, task: str, limit: int | None, seed: int | None) -> Sequence[int]:
    """Return the positions of the rows to use, in order: all of them, the first ones, or a random sample."""
    positions = range(len(table.rows))
    if limit is None:
        if seed is not None:
            raise ConfigError("seed only picks the rows of a sample, so it needs a limit. No model sees it.")
        return positions
    check_count("limit", limit, NO_LIMIT)
    if seed is None:
        return positions[:limit]

    # Each row's draw depends only on its own task, so that it stays in the sample when the limit is raised or
    # the file is reordered.
    tasks = (table.task(cells, task) for cells in table.rows)
    draws = [random.Random(f"{seed} {key}").random() for key in row_keys(tasks, None)]
    shuffled = sorted(positions, key=lambda position: draws[position])
    return sorted(shuffled[:limit])


def assign_keys(cases: list[Case], repeats: int, values: Mapping[str, Any] | None) -> None:
    """Give each case a key for each repeat. Adding repeats later does not change the earlier keys."""
    repeated = cases * repeats
    keys = row_keys((case.task for case in repeated), values)
    for case, key in zip(repeated, keys, strict=True):
        case.keys.append(key)
