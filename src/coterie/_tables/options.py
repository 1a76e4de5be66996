"""`ReadOptions`: what the user has said about how the data is to be read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from coterie._foundation.errors import ConfigError
from coterie._tables.grids import fold_column

RowChoice = Literal["run", "skip"]


class ReadOptions(NamedTuple):
    """The options of `batch` and `compare` that have these names. `read_options` checks them."""

    encoding: str | None = None
    columns: Sequence[str] = ()
    blanks: RowChoice | None = None
    hidden: RowChoice | None = None
    uncalculated: RowChoice | None = None


def read_options(
    encoding: str | None,
    columns: str | Sequence[str] | None,
    *,
    blanks: RowChoice | None,
    hidden: RowChoice | None,
    uncalculated: RowChoice | None,
) -> ReadOptions:
    """Return the options as one value, or raise `ConfigError` for a mistake in one."""
    if encoding is not None:
        _check_encoding(encoding)
    for name, choice in {"blanks": blanks, "hidden": hidden, "uncalculated": uncalculated}.items():
        if choice not in (None, "run", "skip"):
            raise ConfigError(f'{name} is "run" or "skip", not {choice!r:.40}.')
    names = [] if columns is None else _column_names(columns)
    return ReadOptions(encoding, names, blanks, hidden, uncalculated)


def _check_encoding(encoding: str) -> None:
    try:
        b"text".decode(encoding, "replace")
    except (LookupError, TypeError, ValueError):
        raise ConfigError(
            f"There is no encoding {encoding!r:.40}. Use a name such as utf-8, cp1250, gbk or cp932."
        ) from None


def _column_names(columns: str | Sequence[str]) -> list[str]:
    names = columns.split(",") if isinstance(columns, str) else columns
    is_list = isinstance(names, Sequence) and bool(names)
    if not is_list or not all(isinstance(name, str) and name.strip() for name in names):
        raise ConfigError(f"columns has a name for each column, such as 'id,text', not {columns!r:.60}.")
    [(commonest, count)] = Counter(map(fold_column, names)).most_common(1)
    if count > 1:
        raise ConfigError(f"columns has the name {commonest!r:.40} twice.")
    return [name.strip() for name in names]
