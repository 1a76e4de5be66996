"""The SQL for vectors that have been paid for, and that no episode has yet.

Episodes get their vectors all at once, but embedding them may take many requests. Each request's vectors wait
here, so that work which is cut short does not buy them again. A vector is named by `name_of_episode` if it is
to replace a stored episode's, and by `name_of_text` if its episode is yet to be added.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from coterie._foundation.jsonvalue import digest
from coterie._store.database import Database, in_parts

_INSERT = """
INSERT INTO pending_vectors (scope, name, source, vector) VALUES (?, ?, ?, ?)
ON CONFLICT (scope, name) DO UPDATE SET source = excluded.source, vector = excluded.vector
"""
# An episode that has no such vector is left with none, and the next search embeds it.
_REPLACE_VECTORS = """
UPDATE memories SET vector = (
    SELECT pending.vector FROM pending_vectors AS pending
    WHERE pending.scope = memories.scope AND pending.name = 'episode ' || memories.id
    AND pending.source = ? AND length(pending.vector) = ?
)
WHERE scope = ? AND key IS NULL
"""


def name_of_episode(id: int) -> str:
    return f"episode {id}"


def name_of_text(text: str) -> str:
    return digest(text.encode(errors="replace"))


class PendingVectors:
    """The pending vectors of one scope. Their `source` is a hash of the model and its settings."""

    def __init__(self, database: Database, scope_number: int) -> None:
        self._database = database
        self._scope_number = scope_number

    def read(self, source: str, names: Sequence[str]) -> dict[str, bytes]:
        """Return the vectors that have these names, by name. There may be at most 500 names."""
        select = "SELECT name, vector FROM pending_vectors WHERE scope = ? AND source = ? AND name IN"
        return dict(self._database.rows(f"{select} {_marks(names)}", self._scope_number, source, *names))

    def add(self, source: str, vectors: Mapping[str, bytes]) -> None:
        rows = [(self._scope_number, name, source, vector) for name, vector in vectors.items()]
        self._database.execute_many(_INSERT, rows)

    def give_to_episodes(self, source: str, size: int) -> None:
        """Put the vectors that are `size` bytes long in place of all those that the episodes have."""
        self._database.rows(_REPLACE_VECTORS, source, size, self._scope_number)
        delete = "DELETE FROM pending_vectors WHERE scope = ? AND name LIKE ?"
        self._database.rows(delete, self._scope_number, "episode %")

    def delete(self, names: Iterable[str]) -> None:
        if not self._database.rows(
            "SELECT 1 FROM pending_vectors WHERE scope = ? LIMIT 1", self._scope_number
        ):
            return
        delete = "DELETE FROM pending_vectors WHERE scope = ? AND name IN"
        for marks, some_names in in_parts(names):
            self._database.rows(f"{delete} {marks}", self._scope_number, *some_names)

    def delete_all(self) -> None:
        self._database.rows("DELETE FROM pending_vectors WHERE scope = ?", self._scope_number)


def _marks(values: Sequence[str]) -> str:
    """Return a list of as many parameter marks as there are values."""
    return f"({', '.join('?' * len(values))})"
