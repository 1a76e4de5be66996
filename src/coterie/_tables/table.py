"""`Table`: the rows of a data file, however it was saved, and the task that each row gives."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

from coterie._documents.content_parts import with_inline_files
from coterie._documents.file_names import warn_of_file_names
from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_text
from coterie._foundation.names import closest_name
from coterie._foundation.template import fill_template, placeholders
from coterie._tables.data_file import read_data_file
from coterie._tables.folder_rows import FILE_COLUMN, read_folder
from coterie._tables.grids import fold_column, without_column_number
from coterie._tables.json_rows import read_mappings
from coterie._tables.options import ReadOptions
from coterie._tables.sheets import SheetDoubts, TypedCell

_MAX_LISTED_COLUMNS = 50
_DEFAULT_OPTIONS = ReadOptions()

_UNQUOTED_NAME = re.compile(r"\s*[^\s\"'][^\"]*")

Data = str | os.PathLike[str] | Iterable[Mapping[str, Any]]


class Table:
    """The rows of a data file, or of a list of mappings.

    Args:
        data: The path of a CSV, TSV, JSON, JSON Lines or xlsx file or of a folder, or the rows themselves.
        wanted: The columns that the caller will read. The file may spell them in another case.
        options: The encoding and the names of the columns, where the user has given them.
        results: The file that results go to, which is no row of a folder.

    Attributes:
        path: The file, or None if the rows came from Python.
        source: What to call the data in a message.
        rows: Each row's values, by the name of the column as the data spells it.
        numbers: Each row's number in its file, where titles, the header and empty rows count too.
        columns: The names of all the columns.
        doubts: The rows of a sheet that are hidden, or have a formula with no result in a wanted column.

    Raises:
        ConfigError: Unless the data can be read, has rows, and has each wanted column just once.
    """

    def __init__(
        self,
        data: Data,
        wanted: Collection[str],
        options: ReadOptions = _DEFAULT_OPTIONS,
        *,
        results: str | os.PathLike[str] | None = None,
    ) -> None:
        self.path: Path | None = None
        self.doubts = SheetDoubts()
        may_lack_header = False
        if isinstance(data, str | os.PathLike):
            self.path = Path(data).expanduser()
            self.source = str(self.path)
            if FILE_COLUMN in wanted and self.path.is_dir():
                records = read_folder(self.path, Path(results).expanduser() if results else None)
            else:
                records, self.doubts, may_lack_header = read_data_file(self.path, wanted, options)
        else:
            self.source = "The data"
            if options.encoding:
                raise ConfigError("encoding serves only a file, and the data is a list of rows.")
            records = read_mappings(data, self.source, options.columns)

        self.numbers = [record.number for record in records]
        self.rows = [record.values for record in records]
        self.columns = list(dict.fromkeys(name for row in self.rows for name in row))
        self._may_lack_header = may_lack_header
        self._typed_cells = _extract_typed_cells(self.rows)
        if not records:
            raise ConfigError(f"{self.source} has no rows.{self._header_advice}")
        self._spellings = {name: self._find_spellings(name) for name in wanted}

    def want_if_meant(self, name: str) -> bool:
        """Return whether a text names a column, which is then wanted. A misspelt name is an error."""
        is_column = fold_column(name) in {fold_column(without_column_number(each)) for each in self.columns}
        is_misspelt = len(name.split()) == 1 and closest_name(name, self.columns) is not None
        if is_column or is_misspelt:
            self._spellings[name] = self._find_spellings(name)
        return is_column

    def drop_rows(self, numbers: Set[int]) -> None:
        """Leave out the rows that have these numbers."""
        kept = [index for index, number in enumerate(self.numbers) if number not in numbers]
        self.numbers = [self.numbers[index] for index in kept]
        self.rows = [self.rows[index] for index in kept]
        typed = self._typed_cells
        self._typed_cells = {new: typed[old] for new, old in enumerate(kept) if old in typed}

    def cell(self, row: Mapping[str, Any], column: str) -> Any:
        """Return a row's value in a wanted column, or "" if it has none."""
        for name in self._spellings[column]:
            value = row.get(name)
            is_nan = value != value  # NaN is how pandas gives an empty cell.
            if value is not None and not is_nan:
                return value
        return ""

    def task(self, row: Mapping[str, Any], task: str) -> Any:
        """Return a row's task, given a column's name or a template. It is "" if all its cells are blank."""
        cells = {name: self.cell(row, name) for name in columns_of(task)}
        if not any(as_text(cell).strip() for cell in cells.values()):
            return ""
        if task in cells:
            return cells[task]
        return "".join(fill_template(task, with_inline_files(cells)))

    def warn_of_file_names(self, task: str, advice: str) -> None:
        """Warn if the first row's task has the name of a picture or a document."""
        cells = [(name, self.cell(row, name)) for row in self.rows[:1] for name in columns_of(task)]
        warn_of_file_names(cells, self.path.parent if self.path else Path(), advice)

    def original_cells(self, index: int) -> list[Any]:
        """Return a row's cell in each column, with a spreadsheet's types, for writing it out again."""
        row = self.rows[index] | self._typed_cells.get(index, {})
        return [row.get(name) for name in self.columns]

    def _find_spellings(self, wanted: str) -> list[str]:
        """Return the names under which the rows hold a wanted column.

        Rows of JSON may each spell it their own way. If one row has it twice, the exact spelling decides.
        """
        folded = fold_column(wanted)
        spellings = [name for name in self.columns if fold_column(without_column_number(name)) == folded]
        if not spellings:
            if wanted in self.columns:
                return [wanted]
            raise self._missing_column(wanted)
        if len(spellings) == 1 or not self._any_row_has_several(spellings):
            return spellings
        is_repeated_exactly = any(name.startswith(f"{wanted} (column ") for name in spellings)
        if wanted not in spellings or is_repeated_exactly:
            raise ConfigError(f"{self.source} has more than one column {wanted!r}. Rename all but one.")
        return [wanted]

    def _any_row_has_several(self, names: Sequence[str]) -> bool:
        return any(len(row.keys() & names) > 1 for row in self.rows)

    def _missing_column(self, wanted: str) -> ConfigError:
        listed = [f"{name:.60}" for name in self.columns[:_MAX_LISTED_COLUMNS]]
        if len(self.columns) > _MAX_LISTED_COLUMNS:
            listed.append("...")
        message = f"{self.source} has no column {wanted!r:.80}. Its columns are: {', '.join(listed)}."
        closest = closest_name(wanted, self.columns)
        if closest is not None:
            return ConfigError(f"{message} Did you mean {closest!r}?")
        return ConfigError(message + self._header_advice)

    @property
    def _header_advice(self) -> str:
        if not self._may_lack_header:
            return ""
        return " If it has no header, name its columns with --columns (columns= in Python)."


def columns_of(task: str) -> list[str]:
    """Return the columns that a task reads: those that a template names, or else the one that it is."""
    return placeholder_columns(task) or [task]


def placeholder_columns(task: str) -> list[str]:
    """Return the columns that a template names. Braces around anything quoted, as in JSON, are literal."""
    if not isinstance(task, str) or not task.strip():
        raise ConfigError('task is the name of a column, or a template such as "Translate: {text}".')
    return [name for name in placeholders(task) if _UNQUOTED_NAME.fullmatch(name)]


def _extract_typed_cells(rows: Sequence[dict[str, Any]]) -> dict[int, dict[str, TypedCell]]:
    """Put plain text in place of each `TypedCell`, and return those cells by the index of their row.

    A team and its caller get plain text, and only the writer of results needs the types.
    """
    typed_cells_by_row = {}
    for index, row in enumerate(rows):
        typed_cells = {name: cell for name, cell in row.items() if isinstance(cell, TypedCell)}
        if typed_cells:
            typed_cells_by_row[index] = typed_cells
            row.update({name: str(cell) for name, cell in typed_cells.items()})
    return typed_cells_by_row
