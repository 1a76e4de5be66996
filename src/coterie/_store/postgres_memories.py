"""Long-term memories in PostgreSQL, with its own full-text search, and pgvector if that is there."""

from __future__ import annotations

import re
import struct
import unicodedata
from collections.abc import Iterable
from typing import TYPE_CHECKING

from coterie._store.memories import MAX_WORDS, Memories, spaced

if TYPE_CHECKING:
    from coterie._store.postgres import Postgres

_TABLES = """
CREATE TABLE coterie.scopes (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text NOT NULL UNIQUE, embeddings text,
    size int, revision bigint NOT NULL DEFAULT 0
);
CREATE TABLE coterie.memories (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, scope bigint NOT NULL, key text, text text NOT NULL,
    fields text NOT NULL, time float8 NOT NULL, untrusted text NOT NULL, once text UNIQUE, vector bytea
);
CREATE INDEX ON coterie.memories (scope, id);
CREATE INDEX ON coterie.memories (scope) WHERE key IS NOT NULL;
CREATE INDEX ON coterie.memories (scope) WHERE vector IS NULL AND key IS NULL;
CREATE TABLE coterie.words (
    id bigint PRIMARY KEY REFERENCES coterie.memories ON DELETE CASCADE, scope bigint NOT NULL,
    words tsvector NOT NULL
);
CREATE INDEX ON coterie.words USING gin (words) WITH (fastupdate = off);
CREATE INDEX ON coterie.words (scope);
CREATE TEXT SEARCH DICTIONARY coterie.stems (TEMPLATE = snowball, LANGUAGE = english);
CREATE TEXT SEARCH CONFIGURATION coterie.every_word (COPY = simple);
ALTER TEXT SEARCH CONFIGURATION coterie.every_word ALTER MAPPING FOR asciiword WITH coterie.stems
"""
_NEAR = """
CREATE TABLE coterie.near (
    id bigint PRIMARY KEY REFERENCES coterie.memories ON DELETE CASCADE, scope bigint NOT NULL,
    revision bigint NOT NULL, point vector NOT NULL
);
CREATE INDEX ON coterie.near (scope, id)
"""
# BM25 for words that occur once, since ts_rank knows nothing of how rare a word is.
_RANKED = """
WITH hits AS (
    SELECT stem, id, length(words) AS size
    FROM (SELECT DISTINCT unnest(tsvector_to_array(to_tsvector('every_word', ?))) AS stem) AS asked
    JOIN words ON scope = ? AND words @@ quote_literal(stem)::tsquery
), rare AS (
    SELECT stem, ln(((SELECT count(*) FROM words WHERE scope = ?) + 1) / (count(*) + 0.5))::float8 AS weight
    FROM hits GROUP BY stem ORDER BY weight DESC LIMIT ?
)
SELECT id, sum(weight) * 2.2 / (1.3 + 0.9 * min(size) / (SELECT avg(size)::float8 FROM hits)) AS score
FROM hits JOIN rare USING (stem) GROUP BY id ORDER BY score DESC, id DESC LIMIT ?
"""
_AT_ONCE = 2000


class PostgresMemories(Memories):
    _database: Postgres

    def _exists(self) -> bool:
        return self._database.is_set_up() and self._database.has_table("scopes")

    def _set_up(self) -> None:
        self._database.lock_schema()
        if not self._exists():
            self._rows(_TABLES)

    def _index(self, number: int, id: int, text: str) -> None:
        self._rows(
            "INSERT INTO words VALUES (?, ?, strip(to_tsvector('every_word', ?)))", id, number, _plain(text)
        )

    def _unindex(self, number: int, episodes: Iterable[tuple[int, str]]) -> None:
        """Their rows have gone with them."""

    def _matches(self, number: int, words: list[str], k: int) -> list[tuple[int, float]]:
        return self._rows(_RANKED, _plain(" ".join(words)), number, number, MAX_WORDS, k)

    def _nearest(self, number: int, query: bytes, k: int) -> list[tuple[int, float]]:
        """`near` is a copy in pgvector's type, kept up here, so that the extension may come at any time."""
        self._rows("SET LOCAL idle_in_transaction_session_timeout = 0")
        if len(query) > 4 * 16_000 or not self._rows("SELECT to_regtype('vector') IS NOT NULL")[0][0]:
            return super()._nearest(number, query, k)
        if not self._database.has_table("near"):
            self._database.lock_schema()
            if not self._database.has_table("near"):
                self._rows(_NEAR)
        ((revision,),) = self._rows("SELECT revision FROM scopes WHERE number = ? FOR SHARE", number)
        self._rows("DELETE FROM near WHERE scope = ? AND revision <> ?", number, revision)
        newer = (
            "SELECT id, vector FROM memories WHERE scope = ? AND vector NOTNULL"
            " AND id > (SELECT coalesce(max(id), 0) FROM near WHERE scope = ?) ORDER BY id LIMIT ?"
        )
        while some := self._rows(newer, number, number, _AT_ONCE):
            points = [(id, number, revision, _point(vector)) for id, vector in some]
            self._database.many("INSERT INTO near VALUES (?, ?, ?, ?::vector) ON CONFLICT DO NOTHING", points)
        select = "SELECT id, -(point <#> ?::vector) AS score FROM near WHERE scope = ?"
        return self._rows(f"{select} ORDER BY score DESC, id DESC LIMIT ?", _point(query), number, k)


def _point(vector: bytes) -> str:
    return str([*struct.unpack(f"<{len(vector) // 4}f", vector)])


def _plain(text: str) -> str:
    """Words alone, without accents, so that the server's parser finds no addresses or tags among them."""
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", spaced(text).lower()))
    return "".join(
        [
            each if unicodedata.category(each)[0] in "LMN" else " "
            for each in unicodedata.normalize("NFC", bare)
        ]
    )
