"""Long-term memories in a store: episodes, their words and vectors, and facts by key.

Every statement is bound to one scope. All of this runs on the store's one thread.
"""

from __future__ import annotations

import json
import re
import time
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from coterie._foundation.errors import ConfigError

if TYPE_CHECKING:
    from coterie._store.database import Database
    from coterie._store.vectors import Vectors

_COLUMNS = "text, fields, key, untrusted, id, time"
_CACHED_SCOPES = 8
MAX_WORDS = 64
# Thai, Japanese and Chinese put no spaces between words, so each character counts as one.
_UNSPACED = "[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]"  # slow to compile, so not at import


@dataclass(slots=True)
class MemoryRecord:
    """An episode, or a fact, which has a `key` and its value's JSON as `text`."""

    text: str
    fields: dict[str, Any] = field(default_factory=dict)
    key: str | None = None
    untrusted: str = ""  # the source of any untrusted text in the run that wrote it
    id: int = 0
    time: float = 0.0
    score: float = 0.0


class Embedding(NamedTuple):
    """Unit vectors of float32, and the model that made them."""

    model: str
    vectors: Sequence[bytes]


class Memories(ABC):
    def __init__(self, database: Database) -> None:
        self._database = database
        self._vectors: dict[int, Vectors] = {}

    @abstractmethod
    def _exists(self) -> bool: ...

    @abstractmethod
    def _set_up(self) -> None: ...

    @abstractmethod
    def _index(self, number: int, id: int, text: str) -> None: ...

    @abstractmethod
    def _unindex(self, number: int, episodes: Iterable[tuple[int, str]]) -> None: ...

    @abstractmethod
    def _matches(self, number: int, words: list[str], k: int) -> list[tuple[int, float]]: ...

    def add(
        self, scope: str, records: Sequence[MemoryRecord], made: Embedding | None, once: str | None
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
                if each.key is not None:
                    self._rows("DELETE FROM memories WHERE scope = ? AND key = ?", number, each.key)
                ((id,),) = self._rows(
                    "INSERT INTO memories (scope, key, text, fields, time, untrusted, once, vector)"
                    " VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING id",
                    *(
                        number,
                        each.key,
                        each.text,
                        json.dumps(each.fields),
                        time.time(),
                        each.untrusted,
                        token,
                    ),
                    made and made.vectors[index],
                )
                if each.key is None:
                    self._index(number, id, each.text)
                ids.append(id)
        return ids

    def by_words(self, scope: str, query: str, k: int) -> list[MemoryRecord]:
        if not (number := self._number(scope)):
            return []
        words = [*dict.fromkeys(_words(query))]
        return self._scored(number, self._matches(number, words, k) if words else [])

    def by_vector(self, scope: str, query: Embedding, k: int) -> list[MemoryRecord]:
        if not (number := self._number(scope)):
            return []
        with self._database.reading():
            self.check(scope, query.model, len(query.vectors[0]))
            return self._scored(number, self._nearest(number, query.vectors[0], k))

    def _nearest(self, number: int, query: bytes, k: int) -> list[tuple[int, float]]:
        from coterie._store.vectors import Vectors

        ((revision,),) = self._rows("SELECT revision FROM scopes WHERE number = ?", number)
        vectors = self._vectors.pop(number, None)
        if not vectors or vectors.revision != revision:
            vectors = Vectors(revision)
        self._vectors[number] = vectors
        if len(self._vectors) > _CACHED_SCOPES:
            del self._vectors[next(iter(self._vectors))]
        newer = "SELECT id, vector FROM memories WHERE scope = ? AND id > ? AND vector NOTNULL ORDER BY id"
        vectors.extend(self._database.execute(newer, number, vectors.last))
        return vectors.nearest(query, k)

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

    def unembedded(self, scope: str, limit: int) -> list[MemoryRecord]:
        where = "WHERE scope = ? AND vector IS NULL AND key IS NULL LIMIT ?"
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

    def facts(self, scope: str, key: str | None = None) -> list[MemoryRecord]:
        """All of them, newest first, or the one of a key."""
        if key is not None:
            return self._records(scope, "WHERE scope = ? AND key = ?", key)
        return sorted(self._records(scope, "WHERE scope = ? AND key IS NOT NULL"), key=lambda each: -each.id)

    def newest(self, scope: str, limit: int) -> list[MemoryRecord]:
        return self._records(scope, "WHERE scope = ? ORDER BY id DESC LIMIT ?", limit)

    def forget(self, scope: str, which: int | str | None) -> int:
        """Delete by id, by a fact's key, or with None everything. Returns how many went."""
        if not self._number(scope) or (isinstance(which, int) and not 0 < which < 2**62):
            return 0
        test = "" if which is None else "AND key = ?" if isinstance(which, str) else "AND id = ?"
        with self._database.transaction():
            number = self._make(scope)
            delete = f"DELETE FROM memories WHERE scope = ? {test} RETURNING id, text, key"
            gone = self._rows(delete, number, *[which] * bool(test))
            self._unindex(number, [(id, text) for id, text, key in gone if key is None])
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
            " FROM scopes JOIN memories ON scope = number GROUP BY name, embeddings ORDER BY name"
        )

    def _rows(self, statement: str, *values: Any) -> list[Any]:
        return self._database.rows(statement, *values)

    def _records(self, scope: str, where: str, *values: Any) -> list[MemoryRecord]:
        number = self._number(scope)
        rows = self._rows(f"SELECT {_COLUMNS} FROM memories {where}", number, *values) if number else []
        return [MemoryRecord(text, json.loads(fields), *rest) for text, fields, *rest in rows]

    def _scored(self, number: int, found: Sequence[tuple[int, float]]) -> list[MemoryRecord]:
        select = f"SELECT {_COLUMNS} FROM memories WHERE scope = ? AND id = ?"
        rows: list[Any] = [(*row, score) for id, score in found for row in self._rows(select, number, id)]
        return [MemoryRecord(text, json.loads(fields), *rest) for text, fields, *rest in rows]

    def _number(self, scope: str) -> int:
        rows = self._rows("SELECT number FROM scopes WHERE name = ?", scope) if self._exists() else []
        return int(rows[0][0]) if rows else 0

    def _make(self, scope: str) -> int:
        if not self._exists():
            self._set_up()
        self._rows("INSERT INTO scopes (name) VALUES (?) ON CONFLICT DO NOTHING", scope)
        # With its row locked, a scope's ids are committed in order, as the cache of vectors needs.
        return int(
            self._rows(f"SELECT number FROM scopes WHERE name = ? {self._database.LOCKING}", scope)[0][0]
        )

    def _claim(self, scope: str, made: Embedding) -> None:
        size = len(made.vectors[0])
        self.check(scope, made.model, size)
        self._rows("UPDATE scopes SET embeddings = ?, size = ? WHERE name = ?", made.model, size, scope)


def _words(text: str) -> list[str]:
    """Runs of letters and digits. A pattern's `\\w` would break them at the vowel signs of Indic scripts."""
    return (
        "".join([each if unicodedata.category(each)[0] in "LMN" else " " for each in spaced(text)])
        .lower()
        .split()
    )


def spaced(text: str) -> str:
    return text if text.isascii() else re.sub(_UNSPACED, r" \g<0> ", unicodedata.normalize("NFKC", text))
