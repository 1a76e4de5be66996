"""The file that `out=` names: the input table, with each row's results beside it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from coterie._batch.flatten import FlatOutputs
from coterie._batch.results import Row
from coterie._foundation.jsonvalue import as_shown_json
from coterie._store.batches import parse_row_run_id
from coterie._tables.table import Table
from coterie._tables.writing import OutputRow, atomic_replace, cell_text, check_output_path, writer_for
from coterie._tables.written import keep_copy, read_results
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
    "warnings",
)
# A line of JSON Lines has these beside those.
_JSON_FIELDS = ("id", "usage", "input")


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

    @property
    def other_columns(self) -> Sequence[str]:
        """The names that a line has beside a batch's columns."""
        return _JSON_FIELDS if self._path.suffix.lower() in (".jsonl", ".ndjson") else self._table.columns

    def write(
        self,
        columns: Sequence[str],
        lines: Iterable[OutputRow],
        is_lost: Callable[[dict[str, Any]], bool] | None = None,
    ) -> Path | None:
        """Write the whole file in one step.

        Args:
            columns: The names of the cells of each line.
            lines: The results.
            is_lost: Whether a line of the existing file, as `read_results` gives it, holds finished work that
                the new file lacks.

        Returns:
            The path of a copy of the existing file, which is made only if something in it would be lost.
        """
        with atomic_replace(self._path) as scratch:
            self._writer(scratch, self._table, columns, lines)
            if is_lost and self._would_lose_work(columns, is_lost):
                return keep_copy(self._path)
        return None

    def _would_lose_work(self, columns: Sequence[str], is_lost: Callable[[dict[str, Any]], bool]) -> bool:
        if not self._path.exists() or not self._path.stat().st_size:
            return False
        try:
            return any(map(is_lost, read_results(self._path, columns)))
        except Exception:
            # The file is not one of results, or has been edited, so nobody can say that it is worthless.
            return True


def write_batch(file: ResultsFile, rows: Sequence[Row], *, flatten: bool = False) -> Path | None:
    """Write a batch's rows. Return the path of the earlier file's copy, if one had to be kept."""
    finished = {_first_run_id(row.id) for row in rows if row.id and row.status == "done"}

    def is_lost(line: dict[str, Any]) -> bool:
        run_id = line["run"] if "run" in line else line["id"]
        return line["status"] == "done" and _first_run_id(run_id) not in finished

    lines = (batch_line(position, row) for position, row in enumerate(rows))
    if not flatten:
        return file.write(BATCH_COLUMNS, lines, is_lost)
    outputs = FlatOutputs(rows, taken=[*BATCH_COLUMNS[1:], *file.other_columns])
    return file.write(
        [*outputs.columns, *BATCH_COLUMNS[1:]], (_flattened(line, outputs) for line in lines), is_lost
    )


def _flattened(line: OutputRow, outputs: FlatOutputs) -> OutputRow:
    fields = {name: value for name, value in line.fields.items() if name != "output"}
    cells = [*outputs.cells(line.position), *line.cells[1:]]
    return OutputRow(line.position, cells, outputs.values(line.position) | fields)


def _first_run_id(run_id: str) -> str:
    parts = parse_row_run_id(run_id)
    return parts.first_id if parts else run_id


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
        "\n".join(map(str, row.warnings)),
    ]
    return OutputRow(position, cells, row_data(row))


def row_data(row: Row) -> dict[str, Any]:
    """Return a row in the form that `--json` gives a run."""
    return {
        "id": row.id,
        "status": row.status,
        "output": as_shown_json(row.output),
        "error": row.error,
        "warnings": [asdict(warning) for warning in row.warnings],
        "questions": [{"id": question.id, "text": question_text(question)} for question in row.questions],
        "usage": usage_data(row.usage),
    }
