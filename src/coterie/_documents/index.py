"""`PassageIndex`: finding the passages of a folder that best match some words, by BM25."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from coterie._documents.folder import Folder
from coterie._documents.index_file import connected, index_path, read_fact, remove_abandoned_indexes, set_up
from coterie._documents.indexing import hash_listing, update_index
from coterie._documents.passages import Passage, terms_of

# An index has the first files of a folder, up to this many.
MAX_FILES = 50_000
# A search uses this many characters of its query.
MAX_QUERY_CHARACTERS = 2000
# It uses the rarest terms, until they occur in this many passages in all. Commoner ones cost time, and have
# little say in the ranking.
_MAX_POSTINGS = 8000
_MAX_TERMS = 64

_SELECT_BEST = """
SELECT id FROM (SELECT rowid AS id, rank FROM words WHERE words MATCH ? ORDER BY rank LIMIT ?) AS best
JOIN passages USING (id)
ORDER BY rank, (SELECT min(path) FROM files WHERE content = passages.content), page, first_line
"""
_SELECT_PASSAGE = """
SELECT path, text, first_line, last_line, page FROM passages JOIN files USING (content)
WHERE id = ? ORDER BY path LIMIT ?
"""
_SELECT_PROBLEMS = """
SELECT path, problem FROM files WHERE problem IS NOT NULL
UNION ALL
SELECT path, path || ' ' || contents.problem FROM contents CROSS JOIN files USING (content)
WHERE contents.problem IS NOT NULL
ORDER BY path
"""


class PassageIndex:
    """A folder's index, as it stands now. Get one from `open_index`.

    Attributes:
        is_partial: Whether the folder has over `MAX_FILES` files.
    """

    def __init__(self, connection: sqlite3.Connection, path: Path, *, is_partial: bool) -> None:
        self._path = path
        self.is_partial = is_partial
        self._connection = connection

    @property
    def version(self) -> tuple[Path, str]:
        """A value that stays the same only while each id stands for the same passage."""
        return self._path, (read_fact(self._connection, "version") or b"").hex()

    def best_by_words(self, query: str, count: int) -> list[int]:
        """Return the ids of the passages that match best, best first."""
        query = query[:MAX_QUERY_CHARACTERS].strip()
        terms = terms_of(query)
        if query and not terms:  # A query of symbols alone, such as "->", is looked for as it is.
            select = "SELECT id FROM passages WHERE instr(text, ?) ORDER BY content, id LIMIT ?"
            return [id for (id,) in self._connection.execute(select, (query, count))]
        match = " OR ".join(f'"{term}"' for term in self._rarest(terms))
        if not match:
            return []
        # Ties are broken by path, so that the order does not depend on when each file was indexed.
        return [id for (id,) in self._connection.execute(_SELECT_BEST, (match, count * 4))][:count]

    def _rarest(self, terms: Sequence[str]) -> list[str]:
        select = "SELECT doc, term FROM word_counts WHERE term = ?"
        counted = [row for term in set(terms) for row in self._connection.execute(select, (term,))]
        chosen: list[str] = []
        postings = 0
        for count, term in sorted(counted)[:_MAX_TERMS]:
            postings += count
            if chosen and postings > _MAX_POSTINGS:
                break
            chosen.append(term)
        return chosen

    def passages(self, ids: Sequence[int], count: int) -> list[Passage]:
        """Return these passages, in order. A copy in another file is listed only where there is room."""
        spare = count - len(ids[:count])
        found = []
        for id in ids[:count]:
            rows = self._connection.execute(_SELECT_PASSAGE, (id, 1 + spare)).fetchall()
            spare -= max(len(rows) - 1, 0)
            for path, text, first_line, last_line, page in rows:
                found.append(Passage(path, text, None if page else (first_line, last_line), page))
        return found

    def texts(self) -> list[tuple[int, str]]:
        """Return the id and the text of every passage."""
        return self._connection.execute("SELECT id, text FROM passages ORDER BY id").fetchall()

    def problems(self) -> dict[str, str]:
        """Return a sentence on each file that could not be read, wholly or in part, by its path."""
        return dict(self._connection.execute(_SELECT_PROBLEMS))


@contextmanager
def open_index(folder: Folder) -> Iterator[PassageIndex]:
    """Bring a folder's index up to date, and keep it unchanged while the block runs. This may take long."""
    path = index_path(folder.root)
    stamps = folder.stamps(MAX_FILES + 1)
    is_partial = len(stamps) > MAX_FILES
    if is_partial:
        stamps.popitem()
    with FileLock(path.with_suffix(".lock")).acquire(poll_interval=0.005):
        try:
            with connected(path) as connection:
                listing = read_fact(connection, "listing")
                if listing is None:
                    remove_abandoned_indexes(path.parent)
                    set_up(connection, folder.root)
                if listing != hash_listing(stamps):
                    update_index(connection, folder, stamps)
                yield PassageIndex(connection, path, is_partial=is_partial)
        except sqlite3.DatabaseError as error:
            if (
                type(error) is not sqlite3.DatabaseError
            ):  # Its subclasses stand for other troubles than damage.
                raise
            path.unlink()
            raise IndexDamaged(f"The index {path} was damaged, and will be made again.") from None


def last_contents_hash(folder: Folder) -> str:
    """Return a hash of every file's path and content, as they were when the index was last opened."""
    path = index_path(folder.root)
    with suppress(sqlite3.Error), connected(path) as connection:
        return (read_fact(connection, "contents") or b"").hex()[:32]
    return ""


class IndexDamaged(Exception):
    """An index has been deleted, since it was damaged. The next `open_index` makes it again."""
