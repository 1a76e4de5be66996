"""Long-term memories in PostgreSQL, searched with its own full-text search, and pgvector if it has that."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING

from coterie._foundation.words import search_terms
from coterie._store.memories import Memories, MemoryRecord, ScoredId

if TYPE_CHECKING:
    from coterie._store.postgres import Postgres

_FLOAT32_BYTES = 4
# pgvector holds no vector longer than this. Longer ones are searched in memory.
_MAX_PGVECTOR_DIMENSIONS = 16_000
_VECTORS_PER_FETCH = 2000
# A search uses at most this many terms of its query, which are the rarest.
_MAX_QUERY_TERMS = 64

_CREATE_TABLES = """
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
_CREATE_PENDING_VECTORS = """
CREATE TABLE coterie.pending_vectors (
    scope bigint, name text, source text NOT NULL, vector bytea NOT NULL, PRIMARY KEY (scope, name)
)
"""
# The server finds the stems of the terms in ASCII. It takes the others as they are, since how it would split
# them depends on its locale. `_term_parameters` gives the two parameters.
_TERMS_AS_TSVECTOR = "strip(to_tsvector('every_word', ?)) || array_to_tsvector(string_to_array(?, ' '))"
# The table `near` is a copy of the vectors in pgvector's type. Each search brings it up to date, so the
# extension may be installed at any time.
_CREATE_PGVECTOR_TABLE = """
CREATE TABLE coterie.near (
    id bigint PRIMARY KEY REFERENCES coterie.memories ON DELETE CASCADE, scope bigint NOT NULL,
    revision bigint NOT NULL, point vector NOT NULL
);
CREATE INDEX ON coterie.near (scope, id)
"""
# It takes the extension, and the rights to create `near` or to keep it up to date.
_SELECT_CAN_USE_PGVECTOR = """
SELECT to_regtype('vector') IS NOT NULL AND current_setting('transaction_read_only') = 'off'
AND has_table_privilege('coterie.scopes', 'UPDATE')
AND CASE WHEN to_regclass('coterie.near') IS NULL
    THEN has_schema_privilege('coterie', 'CREATE') AND has_table_privilege('coterie.memories', 'REFERENCES')
    ELSE has_table_privilege(to_regclass('coterie.near'), 'SELECT')
        AND has_table_privilege(to_regclass('coterie.near'), 'INSERT')
        AND has_table_privilege(to_regclass('coterie.near'), 'DELETE')
END
"""
# The score is BM25, with k1 = 1.2 and b = 0.75, as if each word occurred once in an episode. PostgreSQL's own
# ts_rank takes no account of how rare a word is.
_SELECT_BEST_MATCHES = f"""
WITH hits AS (
    SELECT stem, id, length(words) AS size
    FROM (SELECT DISTINCT unnest(tsvector_to_array({_TERMS_AS_TSVECTOR})) AS stem) AS asked
    JOIN words ON scope = ? AND words @@ quote_literal(stem)::tsquery
), rare AS (
    SELECT stem, ln(((SELECT count(*) FROM words WHERE scope = ?) + 1) / (count(*) + 0.5))::float8 AS weight
    FROM hits GROUP BY stem ORDER BY weight DESC LIMIT ?
)
SELECT id, sum(weight) * 2.2 / (1.3 + 0.9 * min(size) / (SELECT avg(size)::float8 FROM hits)) AS score
FROM hits JOIN rare USING (stem) GROUP BY id ORDER BY score DESC, id DESC LIMIT ?
"""
_SELECT_UNCOPIED_VECTORS = """
SELECT id, vector FROM memories
WHERE scope = ? AND vector NOTNULL AND id > (SELECT coalesce(max(id), 0) FROM near WHERE scope = ?)
ORDER BY id LIMIT ?
"""
# The operator <#> gives the negative of the inner product, which for unit vectors is their cosine.
_SELECT_NEAREST = """
SELECT id, -(point <#> ?::vector) AS score FROM near WHERE scope = ? ORDER BY score DESC, id DESC LIMIT ?
"""


class PostgresMemories(Memories):
    """The memories in a PostgreSQL store."""

    _database: Postgres

    def _has_tables(self) -> bool:
        return self._database.is_set_up() and self._database.has_table("scopes")

    def _create_tables(self) -> None:
        self._database.lock_schema()
        # Another process may have created them while we waited for the lock.
        if not self._has_tables():
            self._database.execute(_CREATE_TABLES)
            self._database.execute(_CREATE_PENDING_VECTORS)
            self._add_author_columns()

    def migrate(self) -> None:
        """Index again the episodes that are not in ASCII. The others have the terms that they had."""
        if not self._has_tables():
            return
        self._database.execute(_CREATE_PENDING_VECTORS)
        self._add_author_columns()
        update = f"UPDATE words SET words = {_TERMS_AS_TSVECTOR} WHERE id = ?"
        for _, id, text in self._all_episodes():
            if not text.isascii():
                self._database.execute(update, *_term_parameters(search_terms(text)), id)

    def _index_words(self, scope_number: int, id: int, text: str) -> None:
        insert = f"INSERT INTO words VALUES (?, ?, {_TERMS_AS_TSVECTOR})"
        self._database.execute(insert, id, scope_number, *_term_parameters(search_terms(text)))

    def _unindex_words(self, scope_number: int, episodes: Sequence[MemoryRecord]) -> None:
        """Do nothing, since deleting an episode cascades to its row in `words`."""

    def _search_words(self, scope_number: int, terms: list[str], k: int) -> list[ScoredId]:
        values = (*_term_parameters(terms), scope_number, scope_number, _MAX_QUERY_TERMS, k)
        return self._database.rows(_SELECT_BEST_MATCHES, *values)

    def _search_vectors(self, scope_number: int, query: bytes, k: int) -> list[ScoredId]:
        """Search on the server if pgvector can, and otherwise in memory."""
        self._database.allow_idling()
        if len(query) > _MAX_PGVECTOR_DIMENSIONS * _FLOAT32_BYTES or not self._can_use_pgvector():
            return super()._search_vectors(scope_number, query, k)
        self._ensure_pgvector_table()
        self._update_pgvector_table(scope_number)
        return self._database.rows(_SELECT_NEAREST, _pgvector_text(query), scope_number, k)

    def _can_use_pgvector(self) -> bool:
        return bool(self._database.scalar(_SELECT_CAN_USE_PGVECTOR))

    def _ensure_pgvector_table(self) -> None:
        if self._database.has_table("near"):
            return
        self._database.lock_schema()
        if not self._database.has_table("near"):
            self._database.execute(_CREATE_PGVECTOR_TABLE)

    def _update_pgvector_table(self, scope_number: int) -> None:
        """Drop the copies from a scope's earlier revisions, and copy the vectors that are missing."""
        database = self._database
        revision = database.scalar("SELECT revision FROM scopes WHERE number = ? FOR SHARE", scope_number)
        database.execute("DELETE FROM near WHERE scope = ? AND revision <> ?", scope_number, revision)
        while rows := database.rows(_SELECT_UNCOPIED_VECTORS, scope_number, scope_number, _VECTORS_PER_FETCH):
            copies = [(id, scope_number, revision, _pgvector_text(vector)) for id, vector in rows]
            database.execute_many(
                "INSERT INTO near VALUES (?, ?, ?, ?::vector) ON CONFLICT DO NOTHING", copies
            )


def _pgvector_text(vector: bytes) -> str:
    """Return a vector as pgvector reads it, such as "[0.6, 0.8]"."""
    dimensions = len(vector) // _FLOAT32_BYTES
    return str(list(struct.unpack(f"<{dimensions}f", vector)))


def _term_parameters(terms: list[str]) -> tuple[str, str]:
    """Return the terms that are in ASCII and the other terms, as two texts."""
    in_ascii = [term for term in terms if term.isascii()]
    others = [term for term in terms if not term.isascii()]
    return " ".join(in_ascii), " ".join(others)
