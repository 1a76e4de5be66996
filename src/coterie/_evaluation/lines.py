"""A comparison as a line for each row, for a batch's writers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from coterie._batch.results import row_result
from coterie._batch.rows import Row
from coterie._evaluation.results import Case
from coterie._tables.writing import Line, cell_text


def heads_of(arms: Sequence[str], repeats: int) -> list[str]:
    answers = ["answer"] if repeats == 1 else [f"answer {number + 1}" for number in range(repeats)]
    return ["row", "compared", *(f"{arm} {head}" for arm in arms for head in (*answers, "score", "error"))]


def line_of(case: Case, arms: Sequence[str]) -> Line:
    is_compared = all(map(case.of, arms))
    cells: list[Any] = [case.number, "yes" if is_compared else "no"]
    results = {}
    for arm in arms:
        runs = [case.runs[arm, repeat] for repeat in range(len(case.keys))]
        score = case.score(arm) if case.of(arm) else None
        problem = next(filter(None, (_problem(*run) for run in runs)), "")
        cells += [*(cell_text(row.output) for row, _ in runs), score, problem]
        results[arm] = {"score": score, "runs": [{**row_result(row), "score": mark} for row, mark in runs]}
    return Line(case.position, cells, {"row": case.number, "compared": is_compared, "arms": results})


def _problem(row: Row, score: float | None) -> str:
    if row.status == "done" and not row._outage:
        return "not marked" if score is None else ""
    return row.error or row._outage or row.status.replace("_", " ")
