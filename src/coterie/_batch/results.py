"""A batch's rows as the lines of a results file."""

from __future__ import annotations

from typing import Any

from coterie._batch.rows import Row
from coterie._tables.writing import Line, cell_text
from coterie._trace.data import question_text, usage_data

RESULTS = "output", "status", "error", "questions", "run", "calls", "input_tokens", "output_tokens", "cost"


def result_line(position: int, row: Row) -> Line:
    """With a cell for each of `RESULTS`."""
    questions, used = "\n".join(f"{each.id}: {question_text(each)}" for each in row.questions), row.usage
    texts = map(cell_text, (row.output, row.status, row.error, questions, row.id))
    return Line(
        position, [*texts, used.calls, used.input_tokens, used.output_tokens, used.cost], row_result(row)
    )


def row_result(row: Row) -> dict[str, Any]:
    """Return a row in the form that `--json` gives a run."""
    return {
        **{name: getattr(row, name) for name in ("id", "status", "output", "error")},
        "questions": [{"id": each.id, "text": question_text(each)} for each in row.questions],
        "usage": usage_data(row.usage),
    }
