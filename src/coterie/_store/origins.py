"""Reading where many runs came from, without their tasks or their histories."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any, NamedTuple

from coterie._foundation.jsonvalue import as_text
from coterie._store.codec import Unpacker
from coterie._store.damage import DAMAGE_ERRORS
from coterie._store.database import Database
from coterie._store.labels import read_tags
from coterie._store.store import Store
from coterie._types.events import RunStarted

_RUNS_PER_FETCH = 1000
_SELECT = """
SELECT * FROM (
    SELECT number, id, status, {labels}, (SELECT data FROM events WHERE run = number AND position = 0) AS data
    FROM runs
) AS origins WHERE number > ? AND {condition} ORDER BY number LIMIT ?
"""
_FIELDS = ("reuse", "previous", "started_by", "values", "defaults")


class RunOrigin(NamedTuple):
    """Whose a run is, and which other runs it has text of.

    Attributes:
        status: Its status as stored, so a crashed run is "running".
        user: Its value for `{user}`, or "".
        reuse: The id of the run that it reruns, if any.
        sources: The ids of that run, of the one whose history it continues, and of the one that started it.
        is_format_1: Whether it was begun by a release that did not record the authors of memories.
    """

    number: int
    id: str
    status: str
    owner: str | None
    tags: dict[str, str]
    user: str = ""
    reuse: str | None = None
    sources: tuple[str, ...] = ()
    is_format_1: bool = False


async def read_origins(store: Store, condition: str = "TRUE", *values: Any) -> list[RunOrigin]:
    """Return the runs that pass a condition on `id`, `status` and `owner`, oldest first."""
    origins: list[RunOrigin] = []
    while True:
        after = origins[-1].number if origins else 0
        some = await store.submit(_read_some, store.database, after, condition, values)
        origins += some
        if len(some) < _RUNS_PER_FETCH:
            return origins


def _read_some(database: Database, after: int, condition: str, values: tuple[Any, ...]) -> list[RunOrigin]:
    stored_format = database.stored_format()
    if not stored_format:
        return []
    labels = "owner, tags" if stored_format > 1 else "CAST(NULL AS text) AS owner, NULL AS tags"
    unpacker = Unpacker(database.read_blob)
    origins = []
    with database.reading_past_damage():
        select = _SELECT.format(labels=labels, condition=condition)
        for number, id, status, owner, tags, data in database.rows(select, after, *values, _RUNS_PER_FETCH):
            origin = RunOrigin(number, id, status, owner, read_tags(tags))
            with suppress(*DAMAGE_ERRORS):  # A damaged run must still be found by its id and its owner.
                origin = _with_start(origin, data, unpacker)
            origins.append(origin)
    return origins


def _with_start(origin: RunOrigin, data: str, unpacker: Unpacker) -> RunOrigin:
    wanted = {name: value for name, value in json.loads(data).items() if name in _FIELDS}
    required = {"at": 0.0, "id": "", "team": "", "task": None, "default_model": ""}
    started = unpacker.unpack("run_started", json.dumps(required | wanted))
    assert isinstance(started, RunStarted)
    user = started.values.get("user")
    return origin._replace(
        user="" if user is None else as_text(user),
        reuse=started.reuse,
        sources=tuple(filter(None, (started.reuse, started.previous, started.started_by))),
        is_format_1=started.defaults == 1,
    )
