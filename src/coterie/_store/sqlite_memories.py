"""Long-term memories in SQLite, whose words are searched with FTS5."""

from __future__ import annotations

import heapq
import json
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from coterie._foundation.words import search_terms
from coterie._store.memories import Memories, MemoryRecord, ScoredId

if TYPE_CHECKING:
    from coterie._store.sqlite import SQLite

# These are created only when a memory is written, so that a SQLite without FTS5 can still hold runs.
_CREATE_TABLES = """
CREATE TABLE scopes (
    number INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, embeddings TEXT, size INTEGER,
    revision INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE memories (
    id INTEGER PRIMARY KEY AUTOINCREMENT, scope INTEGER NOT NULL, key TEXT, text TEXT NOT NULL,
    fields TEXT NOT NULL, time REAL NOT NULL, untrusted TEXT NOT NULL, once TEXT, vector BLOB
);
CREATE INDEX in_scope ON memories (scope);
CREATE UNIQUE INDEX facts ON memories (scope, key) WHERE key IS NOT NULL;
CREATE UNIQUE INDEX steps ON memories (once) WHERE once IS NOT NULL;
CREATE INDEX unembedded ON memories (scope) WHERE vector IS NULL AND key IS NULL
"""
# The index is given terms that are already split. The tokenizer `ascii` parts them only at the spaces.
_CREATE_WORDS = "CREATE VIRTUAL TABLE words USING fts5(text, content='', tokenize='porter ascii')"
_CREATE_PENDING_VECTORS = """
CREATE TABLE pending_vectors (
    scope INTEGER NOT NULL, name TEXT NOT NULL, source TEXT NOT NULL, vector BLOB NOT NULL,
    PRIMARY KEY (scope, name)
)
"""
# The rowid of an episode in `words` has its id in this many low bits, and its scope's number above them. So
# the rows of one scope are a range.
_ID_BITS = 36
_MAX_ID = (1 << _ID_BITS) - 1

# A search stops once the terms that it has found have this many characters in all.
_MAX_QUERY_CHARACTERS = 500
# Length is weighed only for this many of the episodes whose words match best, or for `k` if that is more.
_MIN_CANDIDATES = 200

_SELECT_MATCHES = "SELECT rowid - ? FROM words WHERE words MATCH ? AND rowid BETWEEN ? AND ?"
_SELECT_LENGTHS = "SELECT id, length(text) + 1 FROM memories WHERE id IN (SELECT value FROM json_each(?))"
# FTS5 only marks a deleted text as deleted. Its words go when the whole index is merged.
_MERGE_INDEX = "INSERT INTO words (words) VALUES ('optimize')"
_SELECT_HAS_DELETED = (
    "SELECT 1 FROM sqlite_sequence WHERE name = 'memories' AND seq > (SELECT count(*) FROM memories)"
)


class SQLiteMemories(Memories):
    """The memories in a SQLite store."""

    _database: SQLite

    def _has_tables(self) -> bool:
        return self._database.is_set_up() and self._has_table("scopes")

    def _has_table(self, name: str) -> bool:
        return bool(self._database.rows("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def _create_tables(self) -> None:
        for statement in _CREATE_TABLES.split(";"):
            self._database.rows(statement)
        self._database.rows(_CREATE_WORDS)
        self._database.rows(_CREATE_PENDING_VECTORS)
        self._add_author_columns()

    def _index_words(self, scope_number: int, id: int, text: str) -> None:
        insert = "INSERT INTO words (rowid, text) VALUES (?, ?)"
        self._database.rows(insert, _rowid(scope_number, id), _indexed_text(text))

    # Leaving nothing of what is deleted

    def _unindex_words(self, scope_number: int, episodes: Sequence[MemoryRecord]) -> None:
        # The index keeps no copy of the texts, so FTS5 must be shown each one again in order to delete it.
        rows = ((_rowid(scope_number, episode.id), _indexed_text(episode.text)) for episode in episodes)
        self._database.execute_many("INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)", rows)
        self._database.rows(_MERGE_INDEX)

    def _erase_deleted(self) -> None:
        self._database.empty_log()

    def migrate(self) -> None:
        """Build the index anew, which also erases the words of what format 1 forgot.

        The empty table `unpurged` says that the file is yet to be purged of the forgotten texts.
        """
        if not self._has_tables():
            return
        self._database.rows(_CREATE_PENDING_VECTORS)
        self._add_author_columns()
        self._database.rows("DROP TABLE words")
        self._database.rows(_CREATE_WORDS)
        self.index_all_words()
        if self._database.rows(_SELECT_HAS_DELETED):
            self._database.rows("CREATE TABLE unpurged (nothing_here)")

    def finish_migration(self) -> None:
        if self._has_table("unpurged") and self.purge():
            with self._database.transaction():
                self._database.rows("DROP TABLE IF EXISTS unpurged")

    # Searching

    def _search_words(self, scope_number: int, terms: list[str], k: int) -> list[ScoredId]:
        """Score by BM25, with k1 = 1.2 and b = 0.75, as if each word occurred once in an episode.

        FTS5's own `bm25` counts words in all scopes, so its scores would show what other users have written.
        """
        weights = self._weigh_matches(scope_number, terms)
        # Among equals, the newest comes first.
        candidates = heapq.nlargest(max(k, _MIN_CANDIDATES), zip(weights.values(), weights, strict=True))
        lengths = dict(self._database.rows(_SELECT_LENGTHS, json.dumps([id for _, id in candidates])))
        if not lengths:
            return []
        mean_length = sum(lengths.values()) / len(lengths)
        scores = [(weights[id] * 2.2 / (1.3 + 0.9 * size / mean_length), id) for id, size in lengths.items()]
        return [(id, score) for score, id in heapq.nlargest(k, scores)]

    def _weigh_matches(self, scope_number: int, terms: list[str]) -> dict[int, float]:
        """Return, by the id of each episode that has any of these terms, the sum of their rarities."""
        first_rowid = _rowid(scope_number, 0)
        last_rowid = _rowid(scope_number, _MAX_ID)
        total = self._database.scalar("SELECT count(*) FROM memories WHERE scope = ?", scope_number)
        weights: dict[int, float] = defaultdict(float)
        characters_found = 0
        # Of a long query, the longest terms that occur are used, since they say the most.
        for term in sorted(terms, key=len, reverse=True):
            # The term is quoted, so that it is not taken for an operator.
            matches = self._database.rows(_SELECT_MATCHES, first_rowid, f'"{term}"', first_rowid, last_rowid)
            if not matches:
                continue
            rarity = math.log((total + 1) / (len(matches) + 0.5))
            for (id,) in matches:
                weights[id] += rarity
            characters_found += len(term)
            if characters_found >= _MAX_QUERY_CHARACTERS:
                break
        return weights


def _indexed_text(text: str) -> str:
    return " ".join(search_terms(text))


def _rowid(scope_number: int, id: int) -> int:
    return (scope_number << _ID_BITS) + id
