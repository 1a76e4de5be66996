"""Reading the steps of many runs at once, for what they depend on and what they wrote."""

from __future__ import annotations

import json

from coterie._foundation.errors import StoreError
from coterie._store.codec import Unpacker
from coterie._store.damage import DAMAGE_ERRORS
from coterie._store.database import Database
from coterie._types.events import StepEnded


def unpack_steps(database: Database, rows: list[str]) -> list[StepEnded]:
    """Return the outcomes in these rows without their results, which may be large. Call it while reading."""
    database.allow_idling()
    try:
        packed = [
            json.dumps(json.loads(data) | {"result": None, "exact": None, "attachments": []}) for data in rows
        ]
        unpacker = Unpacker(database.blob_reader(packed))
        events = [unpacker.unpack("step_ended", data) for data in packed]
    except DAMAGE_ERRORS as error:
        raise StoreError(f"A run in {database.name} is damaged: {error}. Restore it from a backup.") from None
    return [event for event in events if event.type == "step_ended"]
