"""Long-term memories in SQLite, whose words are searched with FTS5."""

from __future__ import annotations

from collections.abc import Iterable

from coterie._store.memories import MAX_WORDS, Memories, ScoredId, space_out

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
CREATE INDEX unembedded ON memories (scope) WHERE vector IS NULL AND key IS NULL;
CREATE VIRTUAL TABLE words USING fts5(text, content='', tokenize='porter unicode61 remove_diacritics 2')
"""
# The rowid of an episode in `words` has its id in this many low bits, and its scope's number above them. So
# the rows of one scope are a range.
_ID_BITS = 36
_MAX_ID = (1 << _ID_BITS) - 1

_FROM_MATCHES = "FROM words WHERE words MATCH ? AND rowid BETWEEN ? AND ?"
_SELECT_ANY_MATCH = f"SELECT 1 {_FROM_MATCHES} LIMIT 1"
_SELECT_BEST_MATCHES = (
    f"SELECT rowid - ?, -bm25(words) AS score {_FROM_MATCHES} ORDER BY score DESC, rowid DESC LIMIT ?"
)


class SQLiteMemories(Memories):
    """The memories in a SQLite store."""

    def _has_tables(self) -> bool:
        if not self._database.is_set_up():
            return False
        return bool(self._database.rows("SELECT 1 FROM sqlite_master WHERE name = 'scopes'"))

    def _create_tables(self) -> None:
        for statement in _CREATE_TABLES.split(";"):
            self._database.rows(statement)

    def _index_words(self, scope_number: int, id: int, text: str) -> None:
        insert = "INSERT INTO words (rowid, text) VALUES (?, ?)"
        self._database.rows(insert, _rowid(scope_number, id), space_out(text))

    def _unindex_words(self, scope_number: int, episodes: Iterable[tuple[int, str]]) -> None:
        # The index keeps no copy of the texts, so FTS5 must be shown each one again in order to delete it.
        rows = ((_rowid(scope_number, id), space_out(text)) for id, text in episodes)
        self._database.execute_many("INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)", rows)

    def _search_words(self, scope_number: int, words: list[str], k: int) -> list[ScoredId]:
        first_rowid = _rowid(scope_number, 0)
        last_rowid = _rowid(scope_number, _MAX_ID)
        # Each word is quoted, so that none is taken for an operator.
        terms = [f'"{word}"' for word in words]
        if len(terms) > MAX_WORDS:
            terms = self._choose_terms(terms, first_rowid, last_rowid)
        if not terms:
            return []
        query = " OR ".join(terms)
        return self._database.rows(_SELECT_BEST_MATCHES, first_rowid, query, first_rowid, last_rowid, k)

    def _choose_terms(self, terms: list[str], first_rowid: int, last_rowid: int) -> list[str]:
        """Return at most `MAX_WORDS` terms: the longest that occur in these rows, since they say the most."""
        chosen = []
        for term in sorted(terms, key=len, reverse=True):
            if self._database.rows(_SELECT_ANY_MATCH, term, first_rowid, last_rowid):
                chosen.append(term)
                if len(chosen) == MAX_WORDS:
                    break
        return chosen


def _rowid(scope_number: int, id: int) -> int:
    return (scope_number << _ID_BITS) + id
