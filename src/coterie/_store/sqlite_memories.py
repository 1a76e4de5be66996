"""Long-term memories in SQLite, searched with FTS5."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

from coterie._store.memories import MAX_WORDS, Memories, spaced

# Made on first use, so that a SQLite without full-text search still holds runs.
_TABLES = """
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
_SHIFT = 36  # a row of `words` is numbered by its scope and then its id, so a scope is a range
_LAST_ID = (1 << _SHIFT) - 1


class SQLiteMemories(Memories):
    def _exists(self) -> bool:
        return self._database.is_set_up() and bool(
            self._rows("SELECT 1 FROM sqlite_master WHERE name = 'scopes'")
        )

    def _set_up(self) -> None:
        for statement in _TABLES.split(";"):
            self._rows(statement)

    def _index(self, number: int, id: int, text: str) -> None:
        self._rows("INSERT INTO words (rowid, text) VALUES (?, ?)", (number << _SHIFT) + id, spaced(text))

    def _unindex(self, number: int, episodes: Iterable[tuple[int, str]]) -> None:
        self._database.many(
            "INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)",
            (((number << _SHIFT) + id, spaced(text)) for id, text in episodes),
        )

    def _matches(self, number: int, words: list[str], k: int) -> list[tuple[int, float]]:
        first = number << _SHIFT
        where, bounds = "FROM words WHERE words MATCH ? AND rowid BETWEEN ? AND ?", (first, first | _LAST_ID)
        # Quoted, so that no word is taken for an operator.
        terms = [f'"{word}"' for word in words]
        if len(terms) > MAX_WORDS:  # of those that occur at all, the longest say the most
            terms.sort(key=len, reverse=True)
            occurring = (term for term in terms if self._rows(f"SELECT 1 {where} LIMIT 1", term, *bounds))
            terms = [*islice(occurring, MAX_WORDS)]
        select = f"SELECT rowid - ?, -bm25(words) AS score {where} ORDER BY score DESC, rowid DESC LIMIT ?"
        return self._rows(select, first, " OR ".join(terms), *bounds, k) if terms else []
