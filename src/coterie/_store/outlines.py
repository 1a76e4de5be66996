"""Reading how runs began and how they last stopped, without the rest of their journals."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from coterie._store.codec import Unpacker
from coterie._store.damage import DAMAGE_ERRORS
from coterie._store.database import Database, in_parts
from coterie._types.events import Failure

_SELECT = """
SELECT number, id, team, status, (SELECT data FROM events WHERE run = number AND position = 0),
    CASE WHEN status NOT IN ('running', 'queued') THEN (
        SELECT data FROM events WHERE run = number AND type = 'run_ended' ORDER BY position DESC LIMIT 1
    ) END
FROM runs WHERE {key} IN {marks} ORDER BY number
"""
_FIELDS = ("task", "values", "output", "error", "needs")
# A server is asked for the texts of this many runs at a time.
_RUNS_PER_FETCH = 50


class Outline(NamedTuple):
    """What a run was asked, and what came of it.

    Attributes:
        status: Its status as stored, so a crashed run is "running".
        reason: Its error, or else what it needs in order to go on, or else "".
        is_damaged: Whether its events could not be read, so that only the fields of its row are filled in.
    """

    number: int
    id: str
    team: str
    status: str
    task: Any = ""
    values: Any = None
    output: Any = None
    reason: str = ""
    is_damaged: bool = False


def outlines_by_id(database: Database, ids: Sequence[str]) -> dict[str, Outline]:
    """Return the outline of each of these runs that exists."""
    if not database.is_set_up():
        return {}
    with database.reading():
        return {outline.id: outline for outline in _read(database, "id", ids)}


def outlines_by_number(database: Database, numbers: Sequence[int]) -> Iterator[Outline]:
    """Yield the outline of each of these runs that exists. The caller has begun a transaction."""
    return _read(database, "number", numbers)


def _read(database: Database, key: str, values: Sequence[Any]) -> Iterator[Outline]:
    for marks, some in in_parts(values):
        with database.reading_past_damage():
            rows = iter(database.rows(_SELECT.format(key=key, marks=marks), *some))
        while group := list(islice(rows, _RUNS_PER_FETCH)):
            packed = [_wanted_fields(first, last) for *_, first, last in group]
            read_blob = database.blob_reader([json.dumps(fields) for fields in packed])
            for row, fields in zip(group, packed, strict=True):
                yield _unpack(Outline(*row[:4]), fields, read_blob)


def _wanted_fields(first: str | None, last: str | None) -> dict[str, Any] | None:
    """Return the packed fields that an outline has, or None if they cannot be read."""
    with suppress(*DAMAGE_ERRORS):
        fields = json.loads(first or "") | json.loads(last or "{}")
        return {name: fields[name] for name in _FIELDS if name in fields}
    return None


def _unpack(bare: Outline, packed: dict[str, Any] | None, read_blob: Callable[[str], str]) -> Outline:
    if packed is not None:
        with suppress(*DAMAGE_ERRORS):  # One damaged run must not keep the others from being read.
            fields = Unpacker(read_blob).unpack_value(packed)
            reason = str(Failure(**fields["error"])) if "error" in fields else fields.get("needs", "")
            return bare._replace(
                task=fields["task"], values=fields.get("values"), output=fields.get("output"), reason=reason
            )
    return bare._replace(is_damaged=True)
