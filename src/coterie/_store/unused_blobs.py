"""Finding and deleting the blobs that no run needs, while other runs go on.

It is a mark and a sweep, each done in short parts. A run may come to need a blob that was not marked, since
runs share them. So each part of the sweep keeps writers out, and first marks the events that are new.

Nobody else may delete runs meanwhile, since SQLite would give the number of the newest to another run.
"""

from __future__ import annotations

from collections.abc import Iterable

from coterie._store.codec import TEXT_MARK, references
from coterie._store.database import Database, in_parts
from coterie._store.records import UNFINISHED_STATUSES

_EVENTS_PER_PART = 2000
_BLOBS_PER_PART = 2000

_SELECT_EVENTS = """
SELECT run, position, data FROM events WHERE (run, position) > (?, ?) ORDER BY run, position LIMIT ?
"""
_LENGTH = "(SELECT coalesce(max(position) + 1, 0) FROM events WHERE run = number)"
_SELECT_GROWING_RUNS = f"""
SELECT number, status, {_LENGTH} FROM runs WHERE status IN {UNFINISHED_STATUSES}
UNION SELECT number, status, {_LENGTH} FROM runs WHERE number > ?
"""


class UnusedBlobs:
    """One mark and sweep. On the store's thread, call `begin`, then `mark_some`, and then `sweep_some`.

    Attributes:
        marked_run: The number of the last run whose events have been marked.
        newest_run: The number of the newest run that is known.
    """

    def __init__(self, database: Database) -> None:
        self.marked_run = 0
        self.newest_run = 0
        self._database = database
        self._marked_position = -1
        self._last_swept_hash = ""
        self._in_use: set[str] = set()
        # The blobs of JSON whose own references have been marked.
        self._followed: set[str] = set()
        # How many events each unfinished run had when it was last looked at, by its number.
        self._lengths: dict[int, int] = {}

    def begin(self) -> None:
        database = self._database
        with database.transaction():
            # On a server, a run with a lower number may be yet to commit. The lock waits for it.
            database.keep_writers_out()
            self.newest_run = database.scalar("SELECT coalesce(max(number), 0) FROM runs")
            rows = database.rows(_SELECT_GROWING_RUNS, self.newest_run)
        self._lengths = {number: length for number, _, length in rows}

    def mark_some(self) -> bool:
        """Mark the blobs of the next events. Return whether any events are left."""
        with self._database.reading_past_damage():
            after = (self.marked_run, self._marked_position)
            rows = self._database.rows(_SELECT_EVENTS, *after, _EVENTS_PER_PART)
            self._mark(data for *_, data in rows)
        if rows:
            self.marked_run, self._marked_position, _ = rows[-1]
        return len(rows) == _EVENTS_PER_PART

    def sweep_some(self) -> bool:
        """Delete those of the next blobs that are not in use. Return whether any blobs are left."""
        database = self._database
        select = "SELECT hash FROM blobs WHERE hash > ? ORDER BY hash LIMIT ?"
        with database.reading_past_damage():
            hashes = [hash for (hash,) in database.rows(select, self._last_swept_hash, _BLOBS_PER_PART)]
            if not self._in_use.issuperset(hashes):
                with database.transaction():
                    database.keep_writers_out()
                    self._mark_new_events()
                    self._run_for_each("DELETE FROM blobs WHERE hash IN", set(hashes) - self._in_use)
        if hashes:
            self._last_swept_hash = hashes[-1]
        return len(hashes) == _BLOBS_PER_PART

    def _mark_new_events(self) -> None:
        rows = self._database.rows(_SELECT_GROWING_RUNS, self.newest_run)
        lengths = {number: length for number, _, length in rows}
        # A run that was unfinished and is no longer listed has finished since.
        for number in lengths.keys() | self._lengths.keys():
            known_length = self._lengths.get(number, 0)
            if lengths.get(number) != known_length:
                select = "SELECT data FROM events WHERE run = ? AND position >= ?"
                self._mark(data for (data,) in self._database.rows(select, number, known_length))
        self._lengths = {number: length for number, status, length in rows if status != "done"}
        self.newest_run = max([self.newest_run, *lengths])

    def _mark(self, texts: Iterable[str]) -> None:
        """Mark the blobs that these events need, directly or through other blobs.

        A key of a JSON object may only look like a reference. That only keeps one blob too many.
        """
        followed: set[str] = set()
        while found := [reference for text in texts for reference in references(text)]:
            self._in_use.update(hash for _, hash in found)
            to_follow = {hash for mark, hash in found if mark != TEXT_MARK} - self._followed - followed
            followed |= to_follow
            texts = self._run_for_each("SELECT text FROM blobs WHERE hash IN", to_follow)
        # This waits until the end, since the work is begun again if the connection is lost.
        self._followed |= followed

    def _run_for_each(self, statement: str, hashes: Iterable[str]) -> list[str]:
        """Run a statement that ends in IN, and return the values in its one column."""
        values = []
        for marks, some in in_parts(hashes):
            values += [value for (value,) in self._database.rows(f"{statement} {marks}", *some)]
        return values
