"""Searching the memories of a store that is still in format 1.

Its index has other terms than a query is split into. Reading a store must not migrate it, so until the first
write each search indexes a copy of the scope in memory.
"""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace

from coterie._store.memories import MemoryRecord
from coterie._store.sqlite import SQLite

_SCOPE = "copy"


def search_without_index(episodes: list[MemoryRecord], query: str, k: int) -> list[MemoryRecord]:
    """Return the `k` of these episodes whose words match a query best. They are given oldest first."""
    with closing(SQLite(None)) as copy:
        ids = copy.memories.add(_SCOPE, episodes, None, None)
        matches = copy.memories.search_words(_SCOPE, query, k)
    originals = dict(zip(ids, episodes, strict=True))
    return [replace(originals[match.id], score=match.score) for match in matches]
