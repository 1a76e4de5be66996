"""The parts of a batch's default id."""

from __future__ import annotations

import re

from coterie._tables.table import Table

_MAX_SLUG_LENGTH = 45


def slug(text: str) -> str:
    """Return a form of a name that can be part of a run's id."""
    return re.sub(r"[^\w+-]+", "_", text)[:_MAX_SLUG_LENGTH] or "_"


def table_slug(table: Table) -> str:
    """Return the part of a batch's default id that names its data."""
    if table.path is None:
        return "rows"
    return slug(table.path.resolve().stem if table.path.is_dir() else table.path.stem)
