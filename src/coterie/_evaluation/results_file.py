"""The file that a comparison's `out=` names: each arm's answers and score, beside each row of the data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from coterie._batch.results_file import ResultsFile, row_data
from coterie._evaluation.cases import ArmRun, Case
from coterie._tables.writing import OutputRow, cell_text


def write_results(file: ResultsFile, cases: Sequence[Case], arms: Sequence[str], repeats: int) -> None:
    """Write a line for each case, whether or not every arm finished it."""
    file.write(_columns(arms, repeats), (_line(case, arms) for case in cases))


def _columns(arms: Sequence[str], repeats: int) -> list[str]:
    answer_columns = ["answer"]
    if repeats > 1:
        answer_columns = [f"answer {number}" for number in range(1, repeats + 1)]

    columns = ["row", "compared"]
    for arm in arms:
        columns += [f"{arm} {column}" for column in (*answer_columns, "score", "error")]
    return columns


def _line(case: Case, arms: Sequence[str]) -> OutputRow:
    is_compared = case.is_finished_by_all(arms)
    cells: list[Any] = [case.number, "yes" if is_compared else "no"]
    data_by_arm = {}
    for arm in arms:
        runs = case.runs_of(arm)
        score = case.score(arm) if case.is_finished_by(arm) else None
        cells += [cell_text(run.row.output) for run in runs]
        cells += [score, _first_problem(runs)]
        runs_data = [{**row_data(run.row), "score": run.score} for run in runs]
        data_by_arm[arm] = {"score": score, "runs": runs_data}
    return OutputRow(case.position, cells, {"row": case.number, "compared": is_compared, "arms": data_by_arm})


def _first_problem(runs: Sequence[ArmRun]) -> str:
    """Return why the first run that failed or has no score did so, or "" if all went well."""
    for run in runs:
        if run.row.status != "done" or run.result.outage:
            return run.row.error or run.result.outage or run.row.status.replace("_", " ")
        if run.score is None:
            return "not marked"
    return ""
