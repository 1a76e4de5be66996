"""The file that a comparison's `out=` names: each arm's answers and score, beside each row of the data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from coterie._batch.results_file import ResultsFile, row_data
from coterie._evaluation.cases import ArmRun, Case
from coterie._tables.writing import OutputRow, cell_text


def write_results(
    file: ResultsFile, comparison_id: str, cases: Sequence[Case], arms: Sequence[str]
) -> Path | None:
    """Write a line for each case, whether or not every arm finished it.

    Returns:
        Where the earlier file of this name is kept, if it had compared rows that the new one lacks.
    """
    compared_ids = {case.id_in(comparison_id) for case in cases if case.is_finished_by_all(arms)}

    def is_lost(old_line: Mapping[str, Any]) -> bool:
        return old_line["compared"] in ("yes", True) and old_line.get("row_id") not in compared_ids

    lines = (_line(case, case.id_in(comparison_id), arms) for case in cases)
    return file.write(_columns(arms, repeats=len(cases[0].repeats)), lines, is_lost)


def _columns(arms: Sequence[str], repeats: int) -> list[str]:
    answer_columns = ["answer"]
    if repeats > 1:
        answer_columns = [f"answer {number}" for number in range(1, repeats + 1)]

    columns = ["row", "compared"]
    for arm in arms:
        columns += [f"{arm} {column}" for column in (*answer_columns, "score", "error", "warnings")]
    return [*columns, "row_id"]


def _line(case: Case, row_id: str, arms: Sequence[str]) -> OutputRow:
    is_compared = case.is_finished_by_all(arms)
    cells: list[Any] = [case.number, "yes" if is_compared else "no"]
    data_by_arm = {}
    for arm in arms:
        runs = case.runs_of(arm)
        score = case.score(arm) if case.is_finished_by(arm) else None
        for repeat in case.repeats:
            run = case.runs.get((arm, repeat))
            cells.append(cell_text(run.row.output if run else None))
        warnings = [str(warning) for run in runs for warning in run.row.warnings]
        problem = _first_problem(runs) if runs else "not run"
        cells += [score, problem, cell_text("\n".join(warnings))]
        runs_data = [{**row_data(run.row), "score": run.score} for run in runs]
        data_by_arm[arm] = {"score": score, "runs": runs_data}
    data = {"row": case.number, "compared": is_compared, "arms": data_by_arm, "row_id": row_id}
    return OutputRow(case.position, [*cells, row_id], data)


def _first_problem(runs: Sequence[ArmRun]) -> str:
    """Return why the first run that failed or has no score did so, or "" if all went well."""
    for run in runs:
        if run.row.status != "done" or run.outage:
            return run.row.error or run.outage or run.row.status.replace("_", " ")
        if run.score is None:
            return "not marked"
    return ""
