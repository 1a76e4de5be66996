"""Long-term memories in a SQLite store: episodes, their words and vectors, and facts by key.

Every statement is bound to one scope. All of this runs on the store's one thread.
"""

from __future__ import annotations

import json
import re
import time
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any

from ..errors import ConfigError

if TYPE_CHECKING:
    from .database import Database
    from .vectors import Vectors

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
_COLUMNS = "text, fields, key, untrusted, id, time"
_SHIFT = 36  # a row of `words` is numbered by its scope and then its id, so a scope is a range
_LAST_ID = (1 << _SHIFT) - 1
_CACHED_SCOPES = 8
MOST_WORDS = 64
# Thai, Japanese and Chinese put no spaces between words, so each character counts as one.
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")


@dataclass(slots=True)
class Record:
    """An episode, or a fact, which has a `key` and its value's JSON as `text`."""

    text: str
    fields: dict[str, Any] = field(default_factory=dict)
    key: str | None = None
    untrusted: str = ""  # the source of any untrusted text in the run that wrote it
    id: int = 0
    time: float = 0.0
    score: float = 0.0


@dataclass(frozen=True, slots=True)
class Embedding:
    """Unit vectors of float32, and the model that made them."""

    model: str
    vectors: Sequence[bytes]


class Memories:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._vectors: dict[int, Vectors] = {}

    def add(
        self, scope: str, records: Sequence[Record], made: Embedding | None, once: str | None
    ) -> list[int]:
        """All or none. A fact replaces the one of its key. What came with this `once` before is left."""
        ids = []
        with self._database.transaction():
            number = self._make(scope)
            if made:
                self._claim(scope, made)
            for index, each in enumerate(records):
                token = once and f"{once} {index}"
                if token and (earlier := self._rows("SELECT id FROM memories WHERE once = ?", token)):
                    ids.append(earlier[0][0])
                    continue
                row = each.key, each.text, json.dumps(each.fields), time.time(), each.untrusted, token
                ((id,),) = self._rows(
                    "INSERT OR REPLACE INTO memories VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id",
                    *(number, *row, made and made.vectors[index]),
                )
                if each.key is None:
                    indexed = (number << _SHIFT) + id, _spaced(each.text)
                    self._rows("INSERT INTO words (rowid, text) VALUES (?, ?)", *indexed)
                ids.append(id)
        return ids

    def by_words(self, scope: str, query: str, k: int) -> list[Record]:
        if not (number := self._number(scope)):
            return []
        first = number << _SHIFT
        where, bounds = "FROM words WHERE words MATCH ? AND rowid BETWEEN ? AND ?", (first, first | _LAST_ID)
        # Quoted, so that no word is taken for an operator.
        terms = [f'"{word}"' for word in dict.fromkeys(_words(query))]
        if len(terms) > MOST_WORDS:  # of those that occur at all, the longest say the most
            terms.sort(key=len, reverse=True)
            occurring = (term for term in terms if self._rows(f"SELECT 1 {where} LIMIT 1", term, *bounds))
            terms = [*islice(occurring, MOST_WORDS)]
        select = f"SELECT rowid - ?, -bm25(words) AS score {where} ORDER BY score DESC, rowid DESC LIMIT ?"
        found = self._rows(select, first, " OR ".join(terms), *bounds, k) if terms else []
        return self._scored(number, found)

    def by_vector(self, scope: str, query: Embedding, k: int) -> list[Record]:
        from .vectors import Vectors

        if not (number := self._number(scope)):
            return []
        with self._database.reading():
            self.check(scope, query.model, len(query.vectors[0]))
            ((revision,),) = self._rows("SELECT revision FROM scopes WHERE number = ?", number)
            vectors = self._vectors.pop(number, None)
            if not vectors or vectors.revision != revision:
                vectors = Vectors(revision)
            self._vectors[number] = vectors
            if len(self._vectors) > _CACHED_SCOPES:
                del self._vectors[next(iter(self._vectors))]
            newer = (
                "SELECT id, vector FROM memories WHERE scope = ? AND id > ? AND vector NOTNULL ORDER BY id"
            )
            vectors.extend(self._database.db.execute(newer, (number, vectors.last)))
            return self._scored(number, vectors.nearest(query.vectors[0], k))

    def check(self, scope: str, model: str, size: int | None = None) -> None:
        """Raise `ConfigError` if the scope holds another model's vectors, which cannot be compared."""
        number = self._number(scope)
        if number and (rows := self._rows("SELECT embeddings, size FROM scopes WHERE number = ?", number)):
            held, held_size = rows[0]
            if held and (held != model or size not in (None, held_size)):
                now = model if held != model else "a model of that name whose vectors have another length"
                raise ConfigError(
                    f"The memories of scope {scope!r} were embedded with {held}, and cannot be used with "
                    f"{now}. Nothing was changed. Go back to that model, or embed them again with "
                    "`coterie memory embed` or `await memory.embed_again()`."
                )

    def unembedded(self, scope: str, limit: int) -> list[Record]:
        where = "INDEXED BY unembedded WHERE scope = ? AND vector IS NULL AND key IS NULL LIMIT ?"
        return self._records(scope, where, limit)

    def embed(self, scope: str, ids: Sequence[int], made: Embedding, *, afresh: bool = False) -> None:
        """Give episodes their vectors. `afresh` first drops all those that the scope holds."""
        with self._database.transaction():
            number = self._make(scope)
            if afresh:
                self._rows("UPDATE memories SET vector = NULL WHERE scope = ?", number)
                self._rows("UPDATE scopes SET embeddings = NULL WHERE number = ?", number)
            self._claim(scope, made)
            for id, vector in zip(ids, made.vectors, strict=False):
                self._rows("UPDATE memories SET vector = ? WHERE scope = ? AND id = ?", vector, number, id)
            self._rows("UPDATE scopes SET revision = revision + 1 WHERE number = ?", number)

    def facts(self, scope: str, key: str | None = None) -> list[Record]:
        """All of them, newest first, or the one of a key."""
        if key is not None:
            return self._records(scope, "WHERE scope = ? AND key = ?", key)
        return self._records(scope, "INDEXED BY facts WHERE scope = ? AND key IS NOT NULL ORDER BY id DESC")

    def newest(self, scope: str, limit: int) -> list[Record]:
        return self._records(scope, "WHERE scope = ? ORDER BY id DESC LIMIT ?", limit)

    def forget(self, scope: str, which: int | str | None) -> int:
        """Delete by id, by a fact's key, or with None everything. Returns how many went."""
        if not (number := self._number(scope)) or (isinstance(which, int) and not 0 < which <= _LAST_ID):
            return 0
        test = "? IS NULL" if which is None else "key = ?" if isinstance(which, str) else "id = ?"
        with self._database.transaction():
            delete = f"DELETE FROM memories WHERE scope = ? AND {test} RETURNING id, text, key"
            gone = self._rows(delete, number, which)
            self._database.db.executemany(
                "INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)",
                (((number << _SHIFT) + id, _spaced(text)) for id, text, key in gone if key is None),
            )
            self._rows("UPDATE scopes SET revision = revision + 1 WHERE number = ?", number)
            if which is None:
                self._rows("UPDATE scopes SET embeddings = NULL WHERE number = ?", number)
        return len(gone)

    def scopes(self) -> list[tuple[str, int, int, str | None]]:
        """Each one that holds anything: its name, episodes, facts and embedding model."""
        if not self._exists():
            return []
        return self._rows(
            "SELECT name, count(*) - count(key), count(key), embeddings"
            " FROM scopes JOIN memories ON scope = number GROUP BY name ORDER BY name"
        )

    def _rows(self, statement: str, *values: Any) -> list[Any]:
        return self._database.db.execute(statement, values).fetchall()

    def _records(self, scope: str, where: str, *values: Any) -> list[Record]:
        number = self._number(scope)
        rows = self._rows(f"SELECT {_COLUMNS} FROM memories {where}", number, *values) if number else []
        return [Record(text, json.loads(fields), *rest) for text, fields, *rest in rows]

    def _scored(self, number: int, found: Sequence[tuple[int, float]]) -> list[Record]:
        select = f"SELECT {_COLUMNS}, ? FROM memories WHERE scope = ? AND id = ?"
        rows = [row for id, score in found for row in self._rows(select, score, number, id)]
        return [Record(text, json.loads(fields), *rest) for text, fields, *rest in rows]

    def _exists(self) -> bool:
        return self._database.is_set_up() and bool(
            self._rows("SELECT 1 FROM sqlite_master WHERE name = 'scopes'")
        )

    def _number(self, scope: str) -> int:
        rows = self._rows("SELECT number FROM scopes WHERE name = ?", scope) if self._exists() else []
        return int(rows[0][0]) if rows else 0

    def _make(self, scope: str) -> int:
        if not self._exists():
            for statement in _TABLES.split(";"):
                self._rows(statement)
        self._rows("INSERT OR IGNORE INTO scopes (name) VALUES (?)", scope)
        return int(self._rows("SELECT number FROM scopes WHERE name = ?", scope)[0][0])

    def _claim(self, scope: str, made: Embedding) -> None:
        size = len(made.vectors[0])
        self.check(scope, made.model, size)
        self._rows("UPDATE scopes SET embeddings = ?, size = ? WHERE name = ?", made.model, size, scope)


def _words(text: str) -> list[str]:
    """Runs of letters and digits. A pattern's `\\w` would break them at the vowel signs of Indic scripts."""
    return (
        "".join([each if unicodedata.category(each)[0] in "LMN" else " " for each in _spaced(text)])
        .lower()
        .split()
    )


def _spaced(text: str) -> str:
    return text if text.isascii() else _UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFKC", text))
