"""Turning a batch's data into jobs: each row's task, files and values, and the key by which it is known."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from coterie._batch.state import row_keys
from coterie._documents.attachment import Attachment
from coterie._documents.task_files import load_for_task, with_files
from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_text, digest, encode_json, fix_surrogates, to_jsonable
from coterie._runtime import check_values
from coterie._tables.doubts import refuse_doubtful_rows, skip_doubtful_rows
from coterie._tables.folder_rows import FILE_COLUMN
from coterie._tables.options import ReadOptions
from coterie._tables.table import Data, Table, columns_of, placeholder_columns
from coterie._tables.writing import cell_text
from coterie._team.member import Member, has_personal_memory


class Job(NamedTuple):
    """A row of the data.

    Attributes:
        position: Its index in the table.
        number: Its number in the file.
        cells: Its cells, by column.
        task: Its task. If it has files, this is only a hash, and `RowMaker.load` makes the task.
        key: A hash of its task, its files' content and its values.
    """

    position: int
    number: int
    cells: dict[str, Any]
    task: Any
    key: str


class RowMaker:
    """Reads a batch's data, and makes each row's task and values. The arguments are those of `batch`.

    Raises:
        ConfigError: For a mistake in the options or the data.
    """

    def __init__(
        self,
        team: Member[Any],
        data: Data,
        options: ReadOptions,
        *,
        task: str | None,
        attach: str | Sequence[str] | None,
        set_from: str | Sequence[str] | None,
        values: Mapping[str, Any] | None,
        out: str | os.PathLike[str] | None,
    ) -> None:
        is_folder = isinstance(data, str | os.PathLike) and Path(data).expanduser().is_dir()
        self._values = values
        self._set_from = _column_names("set_from", set_from)
        self._attach = _column_names("attach", attach) or ([FILE_COLUMN] if is_folder else [])
        check_values(dict.fromkeys(self._set_from, ""))
        for name in self._set_from:
            if values and name in values:
                raise ConfigError(f"{{{name}}} is set for all the rows, and also from a column. Choose one.")

        self._task = task
        self._text: str | None = None  # Beside files, a task that names no column is the same for every row.
        if self._attach and (task is None or not placeholder_columns(task)):
            self.table = Table(data, [*self._attach, *self._set_from], options, results=out)
            if task is not None and not self.table.want_if_meant(task):
                self._task = None
                self._text = task
        elif task is None:
            raise ConfigError("Say what each row's task is, with --task (task= in Python).")
        else:
            self.table = Table(
                data, [*columns_of(task), *self._attach, *self._set_from], options, results=out
            )
        skip_doubtful_rows(self.table, self._task, options, self._set_from)
        refuse_doubtful_rows(self.table, self._task, options, range(len(self.table.rows)), self._set_from)

        path = self.table.path
        self._folder = Path()  # The paths of files begin here.
        if path:
            self._folder = path if is_folder else path.parent
        self._is_folder = is_folder
        self._user_column = self._find_user_column(team)

    def _find_user_column(self, team: Member[Any]) -> str | None:
        """Return the column that names each row's user, if the team's memory would otherwise mix them up."""
        names = [*(self._values or ()), *self._set_from]
        if "user" in names:
            return None
        column = next((name for name in self.table.columns if name.strip().casefold() == "user"), None)
        return column if column and has_personal_memory(team, names) else None

    def values_of(self, cells: Mapping[str, Any] | None) -> dict[str, Any]:
        """Return the values that a row adds to the batch's. With None, return those of any row."""
        if cells is None:
            return dict.fromkeys([*self._set_from, *(["user"] if self._user_column else [])], "any")
        values = {name: self.table.cell(cells, name) for name in self._set_from}
        if self._user_column:
            values["user"] = cell_text(cells.get(self._user_column))
        return values

    def jobs(self) -> list[Job]:
        """Return a job for each row. This blocks while it reads every file, and keeps none of them."""
        table = self.table
        tasks = [self._task_for_key(cells) for cells in table.rows]
        if self._task and not self._attach:
            table.warn_of_file_names(self._task, "pass --attach {column}")
        users = [cell_text(cells.get(self._user_column)) for cells in table.rows] if self._user_column else []
        own_values = [{name: table.cell(cells, name) for name in self._set_from} for cells in table.rows]
        return [
            Job(position, table.numbers[position], table.rows[position], tasks[position], key)
            for position, key in enumerate(row_keys(tasks, self._values, users, own_values))
        ]

    @property
    def has_files(self) -> bool:
        return bool(self._attach)

    def load(self, job: Job) -> Any:
        """Return a job's task with its files. This blocks. Raises `ConfigError` for a bad file."""
        task = self._with_files(job.cells)
        if _summary_of(task) != job.task:
            raise ConfigError("Its file has changed since the batch began. Run the batch again.")
        return task

    def _task_for_key(self, cells: dict[str, Any]) -> Any:
        if not self._attach:
            assert self._task
            return self.table.task(cells, self._task)
        try:
            return _summary_of(self._with_files(cells))
        except ConfigError:  # The row fails for the same reason when its turn comes.
            return [fix_surrogates(str(self.table.cell(cells, column))) for column in self._attach]

    def _with_files(self, cells: dict[str, Any]) -> Any:
        files = []
        for column in self._attach:
            cell = self.table.cell(cells, column)
            files += [
                self._load(each) for each in (cell if isinstance(cell, list) else [cell]) if str(each).strip()
            ]
        if not files:
            raise ConfigError(f"It names no file under {' or '.join(self._attach)}.")
        text = self._text if self._task is None else self.table.task(cells, self._task)
        if text is not None and not as_text(text).strip():
            raise ConfigError("The task is empty.")
        return with_files(text, files)

    def _load(self, cell: Any) -> Attachment | str:
        if isinstance(cell, Attachment):
            return cell
        if self._is_folder:
            return load_for_task(self._folder / cell, fix_surrogates(cell))
        written = str(cell).strip()
        if written.lower().startswith(("http://", "https://")):
            raise ConfigError(f"{written:.200} is an address, and only files on this machine are attached.")
        path = self._folder / Path(written.replace("\\", "/")).expanduser()
        return load_for_task(path, path.name)


def _summary_of(task: Any) -> str:
    """Return a short text that differs whenever a task or one of its files does."""
    return digest(encode_json(to_jsonable(task)))


def _column_names(option: str, given: str | Sequence[str] | None) -> list[str]:
    names = given.split(",") if isinstance(given, str) else given or ()
    if not isinstance(names, Sequence) or not all(isinstance(name, str) and name.strip() for name in names):
        raise ConfigError(f"{option} takes the names of columns: a list, or text with commas.")
    return list(dict.fromkeys(name.strip() for name in names))
