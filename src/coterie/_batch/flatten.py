"""Giving each field of a typed output a column of its own."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal
from typing import Any

from coterie._batch.results import Row
from coterie._foundation.enum_names import with_enum_names
from coterie._foundation.jsonvalue import as_shown_json, to_json_text
from coterie._foundation.twin_marks import rewrite_json
from coterie._tables.grids import fold_column

# An output that has no fields keeps this column.
_WHOLE = "output"
# A spreadsheet holds a number exactly if it has no more digits than this.
_MAX_DIGITS = 15


class FlatOutputs:
    """The fields of some rows' outputs. A field within a field is named as in `vendor.name`.

    Attributes:
        columns: A name for each field, in the order in which they first appear. None is among `taken`.
    """

    def __init__(self, rows: Sequence[Row], taken: Collection[str]) -> None:
        self._fields = [dict(_fields_of(row.output)) if row.status == "done" else {} for row in rows]
        names = list(dict.fromkeys(name for fields in self._fields for name in fields))
        # An object that is null in some rows has its own fields' columns, and needs no other.
        self._names = [name for name in names if not self._is_only_null_parent(name, names)] or [_WHOLE]
        self.columns: list[str] = []
        folded = {fold_column(name) for name in taken}
        for name in self._names:
            while fold_column(name) in folded:
                name = f"{_WHOLE}.{name}"
            folded.add(fold_column(name))
            self.columns.append(name)

    def _is_only_null_parent(self, name: str, names: Sequence[str]) -> bool:
        is_parent = any(other.startswith(f"{name}.") for other in names)
        return is_parent and all(fields.get(name) is None for fields in self._fields)

    def values(self, position: int) -> dict[str, Any]:
        """Return a row's fields as JSON, by column."""
        fields = self._fields[position]
        return {column: fields.get(name) for column, name in zip(self.columns, self._names, strict=True)}

    def cells(self, position: int) -> list[Any]:
        """Return them as cells, in which a number stays one and a list is JSON on one line."""
        return [_as_cell(value) for value in self.values(position).values()]


def _fields_of(output: Any) -> Iterator[tuple[str, Any]]:
    data = rewrite_json(output, with_enum_names(output, as_shown_json(output)), _decimal_as_number)
    if isinstance(data, dict):
        yield from _leaves(data, "")
    else:
        yield _WHOLE, data


def _leaves(data: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in data.items():
        # A dot in a key could give two fields one name, and one would be lost.
        if isinstance(value, dict) and value and not any(other.startswith(f"{name}.") for other in data):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _decimal_as_number(value: Any, data: Any) -> Any:
    if isinstance(value, Decimal) and value.is_finite() and len(value.as_tuple().digits) <= _MAX_DIGITS:
        return float(value)
    return data


def _as_cell(value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value or ""
    if type(value) in (int, float) and abs(value) < 10**_MAX_DIGITS:
        return value
    return to_json_text(value)
