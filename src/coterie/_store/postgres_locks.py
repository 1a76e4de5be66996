"""Named locks in PostgreSQL, such as the one of a batch that is being run.

A lock is a row of the table `locks`, and counts for as long as its holder is alive. A lock of the server's
own would belong to a session, which a pooler lends to others.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg

from coterie._foundation.jsonvalue import digest
from coterie._store.database import Database

# The update changes nothing. It makes the statement lock the row that is there, and return its holder.
_ADD_OR_FIND = """
INSERT INTO locks VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET holder = locks.holder RETURNING holder
"""


class NamedLocks:
    """The named locks of one holder.

    Attributes:
        held: The names of those that it has taken.
    """

    def __init__(self, database: Database) -> None:
        self.held: set[str] = set()
        self._database = database
        # The locks that we are done with, and whose rows may still be there.
        self._undeleted: set[str] = set()

    @contextmanager
    def exclusive(self, name: str) -> Iterator[None]:
        """Hold a lock. Raise `TimeoutError` at once if a live holder has it, even if that is this one."""
        if name in self.held or not self._try_to_take(name):
            raise TimeoutError
        self.held.add(name)
        self._undeleted.discard(name)
        try:
            yield
        finally:
            self.held.discard(name)
            self._undeleted.add(name)
            self.delete_released()

    def has_lost(self, name: str) -> bool:
        """Return whether another holder has a lock of ours. One that is free again is taken back."""
        select = "SELECT 1 FROM locks WHERE name = ? AND holder = ?"
        if self._database.rows(select, key_of_lock(name), self._database.holder_token):
            return False
        return not self._try_to_take(name)

    def delete_released(self) -> None:
        """Delete the rows of the locks that we are done with. If the server is away, a later call will."""
        with suppress(psycopg.Error):
            for name in list(self._undeleted):
                delete = "DELETE FROM locks WHERE name = ? AND holder = ?"
                self._database.rows(delete, key_of_lock(name), self._database.holder_token)
                self._undeleted.discard(name)

    def abandon(self) -> None:
        """Leave any rows as they are, since their holder is about to be gone."""
        self._undeleted.clear()

    def _try_to_take(self, name: str) -> bool:
        database = self._database
        with database.transaction():
            holder = database.scalar(_ADD_OR_FIND, key_of_lock(name), database.holder_token)
            if holder == database.holder_token:
                return True
            if database.is_alive(holder):
                return False
            database.rows(
                "UPDATE locks SET holder = ? WHERE name = ?", database.holder_token, key_of_lock(name)
            )
            return True


def key_of_lock(name: str) -> str:
    """Return what stands for a name in the table. The name may hold a user's, and a crash leaves its row."""
    return digest(name.encode())
