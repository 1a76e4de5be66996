"""The file that `out=` names: the input table, with each row's results beside it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from coterie._batch.results import Row
from coterie._tables.table import Table
from coterie._tables.writing import OutputRow, atomic_replace, cell_text, check_output_path, writer_for
from coterie._trace.data import question_text, usage_data

BATCH_COLUMNS = (
    "output",
    "status",
    "error",
    "questions",
    "run",
    "calls",
    "input_tokens",
    "output_tokens",
    "cost",
)


class ResultsFile:
    """A file of results that is checked now, before anything is paid for, and written later.

    Raises:
        ConfigError: If the file's format is unknown, or it is the input file, or it cannot be written.
    """

    def __init__(self, path: str | os.PathLike[str], table: Table) -> None:
        self._path = Path(path).expanduser()
        self._table = table
        self._writer = writer_for(self._path)
        check_output_path(self._path, [table.path])

    def write(self, columns: Sequence[str], lines: Iterable[OutputRow]) -> None:
        """Write the whole file in one step. `columns` names the cells of each line."""
        with atomic_replace(self._path) as scratch:
            self._writer(scratch, self._table, columns, lines)


def batch_line(position: int, row: Row) -> OutputRow:
    """Return a row's line in a batch's file, with a cell for each of `BATCH_COLUMNS`."""
    questions = [f"{question.id}: {question_text(question)}" for question in row.questions]
    cells = [
        cell_text(row.output),
        cell_text(row.status),
        cell_text(row.error),
        cell_text("\n".join(questions)),
        cell_text(row.id),
        row.usage.calls,
        row.usage.input_tokens,
        row.usage.output_tokens,
        row.usage.cost,
    ]
    return OutputRow(position, cells, row_data(row))


def row_data(row: Row) -> dict[str, Any]:
    """Return a row in the form that `--json` gives a run."""
    return {
        "id": row.id,
        "status": row.status,
        "output": row.output,
        "error": row.error,
        "questions": [{"id": question.id, "text": question_text(question)} for question in row.questions],
        "usage": usage_data(row.usage),
    }
