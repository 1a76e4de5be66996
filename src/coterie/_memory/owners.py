"""Reading and forgetting all that a store remembers of one owner, in however many scopes."""

from __future__ import annotations

import json
from typing import Any

from coterie._memory.scope_names import belongs_to
from coterie._store.memories import Memories, MemoryRecord, ScopeSummary
from coterie._store.store import NO_LIMIT


def scopes_of(memories: Memories, owner: str) -> list[ScopeSummary]:
    """Return those of an owner's scopes that hold anything."""
    return [scope for scope in memories.scopes() if belongs_to(scope.name, owner)]


def read_owner(memories: Memories, owner: str) -> list[dict[str, Any]]:
    """Return an owner's episodes and facts as JSON data, newest first."""
    found = []
    for scope in scopes_of(memories, owner):
        found += [_as_data(scope.name, record) for record in memories.newest(scope.name, NO_LIMIT)]
    return sorted(found, key=lambda memory: memory["time"], reverse=True)


def forget_owner(memories: Memories, owner: str) -> int:
    """Delete an owner's episodes and facts, and return how many there were."""
    return sum(len(memories.forget(scope.name, None)) for scope in scopes_of(memories, owner))


def _as_data(scope: str, record: MemoryRecord) -> dict[str, Any]:
    data = {"scope": scope, "id": record.id, "time": record.time}
    if record.key is None:
        return data | {"text": record.text, "fields": record.fields}
    return data | {"key": record.key, "value": json.loads(record.text)}
