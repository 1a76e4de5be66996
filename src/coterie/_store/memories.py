"""The SQL for long-term memories.

A memory is an episode, which is a text that is found by its words or its vector, or a fact, which is a value
that is found by its key. Each belongs to a scope, such as one user, and every statement here that touches
memories is bound to one scope. `SQLiteMemories` and `PostgresMemories` add the search by words, which the two
databases do differently.
"""

from __future__ import annotations

import json
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from coterie._foundation.errors import ConfigError, StoreError
from coterie._foundation.words import search_terms
from coterie._store.database import MAX_INTEGER, Database, in_parts
from coterie._store.pending_vectors import PendingVectors, name_of_episode, name_of_text

if TYPE_CHECKING:
    from coterie._store.vectors import VectorIndex

# The tables that hold anything of a memory, in either database.
TABLES = ("scopes", "memories", "words", "near", "pending_vectors")

# The vectors of this many scopes are kept in memory between searches.
_MAX_CACHED_SCOPES = 8
# A migration reads this many episodes at a time.
_EPISODES_PER_FETCH = 1000
# The beginning of an episode is looked for by at most this many of its characters.
_MAX_PATTERN_LENGTH = 300

_RECORD_COLUMNS = "text, fields, key, untrusted, id, time"
_SELECT_RECORDS = f"SELECT {_RECORD_COLUMNS} FROM memories WHERE scope = ?"
_INSERT_RECORD = """
INSERT INTO memories (scope, key, text, fields, time, untrusted, once, vector, run, owner)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
"""
_SELECT_NEW_VECTORS = (
    "SELECT id, vector FROM memories WHERE scope = ? AND id > ? AND vector NOTNULL ORDER BY id"
)
_SELECT_EPISODES = "SELECT scope, id, text FROM memories WHERE id > ? AND key IS NULL ORDER BY id LIMIT ?"
_SELECT_SCOPES = """
SELECT name, count(*) - count(key), count(key), embeddings FROM scopes JOIN memories ON scope = number
GROUP BY name, embeddings ORDER BY name
"""

# The id of an episode that a search found, and its score. A higher score is a better match.
ScoredId = tuple[int, float]


@dataclass(slots=True)
class MemoryRecord:
    """An episode or a fact.

    Attributes:
        text: An episode's text, or the JSON of a fact's value.
        fields: Any further data that was stored with it.
        key: A fact's key. An episode has None.
        untrusted: The source of any untrusted text in the run that wrote it.
        id: Its number, which the store assigns. Later memories have higher ones.
        time: When it was stored, in seconds since the Unix epoch.
        score: How well it matched, if a search returned it.
    """

    text: str
    fields: dict[str, Any] = field(default_factory=dict)
    key: str | None = None
    untrusted: str = ""
    id: int = 0
    time: float = 0.0
    score: float = 0.0


class Author(NamedTuple):
    """The id and the owner of the run that wrote a memory, by which `erase` finds it in any scope."""

    run: str | None = None
    owner: str | None = None
    is_in_this_store: bool = False


NO_AUTHOR = Author()


class Embedding(NamedTuple):
    """Unit vectors, each as the bytes of its float32 numbers, and the model that made them."""

    model: str
    vectors: Sequence[bytes]


class ScopeSummary(NamedTuple):
    """A scope's name, how many episodes and facts it has, and the model that embedded them, if any did."""

    name: str
    episodes: int
    facts: int
    embedding_model: str | None


class Memories(ABC):
    """The memories in a database. Reach them through `Store.memories`, which runs on the store's thread."""

    def __init__(self, database: Database) -> None:
        self._database = database
        # The cached vectors of each scope, by its number, with the least recently searched first.
        self._vector_indexes: dict[int, VectorIndex] = {}

    # What each database does in its own way

    @abstractmethod
    def _has_tables(self) -> bool:
        """Return whether the tables exist. They are created when the first memory is written."""

    @abstractmethod
    def _create_tables(self) -> None:
        """Create the tables, within the caller's transaction."""

    @abstractmethod
    def _index_words(self, scope_number: int, id: int, text: str) -> None:
        """Add an episode to the full-text index."""

    @abstractmethod
    def _unindex_words(self, scope_number: int, episodes: Sequence[MemoryRecord]) -> None:
        """Take deleted episodes out of the full-text index."""

    @abstractmethod
    def _search_words(self, scope_number: int, terms: list[str], k: int) -> list[ScoredId]:
        """Return the best `k` of the episodes that have any of these terms, best first."""

    def _erase_deleted(self) -> None:  # noqa: B027
        """After a commit that deleted something, remove the copies that are cheap to remove."""

    @abstractmethod
    def migrate(self) -> None:
        """Bring the memories of a format-1 store up to date, within the migration's transaction."""

    def finish_migration(self) -> None:  # noqa: B027
        """Do whatever `migrate` has left undone, since it cannot be done within a transaction."""

    # The tables as a whole

    def purge(self) -> bool:
        """Rewrite the files that held deleted memories. Return False if another program prevents that."""
        return self._database.purge(TABLES)

    def ensure_tables(self) -> None:
        """Create the tables unless they exist, within the caller's transaction."""
        if not self._has_tables():
            self._create_tables()

    def index_all_words(self) -> None:
        """Fill a full-text index that is empty, within the caller's transaction."""
        for scope_number, id, text in self._all_episodes():
            self._index_words(scope_number, id, text)

    def _add_author_columns(self) -> None:
        self._database.rows("ALTER TABLE memories ADD COLUMN run text")
        self._database.rows("ALTER TABLE memories ADD COLUMN owner text")

    def _all_episodes(self) -> Iterator[tuple[int, int, str]]:
        """Yield the scope's number, the id and the text of every episode in the store."""
        last_id = 0
        while rows := self._database.rows(_SELECT_EPISODES, last_id, _EPISODES_PER_FETCH):
            yield from rows
            last_id = rows[-1][1]

    # Writing

    def add(
        self,
        scope: str,
        records: Sequence[MemoryRecord],
        embedding: Embedding | None,
        once: str | None,
        author: Author = NO_AUTHOR,
    ) -> list[int]:
        """Store records, all or none, and return their ids. A fact replaces the one that has its key.

        Args:
            scope: The scope to add them to.
            records: The episodes and facts.
            embedding: A vector for each record, if they are to have any.
            once: An idempotency key. A record that came with it before is not stored again.
            author: The run that writes them, if any does.
        """
        ids = []
        replaced = []
        with self._database.transaction():
            if author.is_in_this_store:
                self._require_run(author)
            scope_number = self._lock_scope(scope)
            if embedding is not None:
                self._set_embedding_model(scope, embedding.model, len(embedding.vectors[0]))
                self._pending(scope_number).delete(name_of_text(record.text) for record in records)
            for index, record in enumerate(records):
                vector = embedding.vectors[index] if embedding else None
                record_once = f"{once} {index}" if once else None
                if record.key is not None:
                    replaced += self._delete(scope_number, record.key)
                ids.append(self._add_record(scope_number, record, vector, record_once, author))
        if replaced:
            self._erase_deleted()
        return ids

    def _require_run(self, author: Author) -> None:
        """A sync tool goes on after its run is cancelled, and must not write back a person who was erased."""
        if not self._database.rows(f"SELECT 1 FROM runs WHERE id = ? {self._database.LOCKING}", author.run):
            raise StoreError(f"Run {author.run} has been removed, so it can add nothing to a memory.")

    def _add_record(
        self, scope_number: int, record: MemoryRecord, vector: bytes | None, once: str | None, author: Author
    ) -> int:
        database = self._database
        if once is not None:
            earlier = database.rows("SELECT id FROM memories WHERE once = ?", once)
            if earlier:
                return int(earlier[0][0])
        fields = json.dumps(record.fields)
        values = (scope_number, record.key, record.text, fields, time.time(), record.untrusted, once, vector)
        id = database.insert(_INSERT_RECORD, *values, author.run, author.owner, key="id")
        assert id is not None
        if record.key is None:
            self._index_words(scope_number, id, record.text)
        return id

    def embed(self, scope: str, ids: Sequence[int], embedding: Embedding) -> None:
        """Give episodes their vectors."""
        database = self._database
        with database.transaction():
            scope_number = self._lock_scope(scope)
            self._set_embedding_model(scope, embedding.model, len(embedding.vectors[0]))
            update = "UPDATE memories SET vector = ? WHERE scope = ? AND id = ?"
            for id, vector in zip(ids, embedding.vectors, strict=True):
                database.rows(update, vector, scope_number, id)
            self._raise_revision(scope_number)

    def forget(
        self, scope: str, which: Sequence[int | str] | None, *, new_name: str | None = None
    ) -> list[MemoryRecord]:
        """Delete the memories with these ids and the facts with these keys, or with None all. Return them.

        With `new_name`, the scope is renamed in the same commit.
        """
        if not self.has_scope(scope):
            return []
        with self._database.transaction():
            scope_number = self._lock_scope(scope)
            deleted = []
            for id_or_key in [None] if which is None else which:
                deleted += self._delete(scope_number, id_or_key)
            episodes = [record for record in deleted if record.key is None]
            if episodes:
                self._unindex_words(scope_number, episodes)
                self._raise_revision(scope_number)
                self._pending(scope_number).delete(name_of_episode(episode.id) for episode in episodes)
                self._pending(scope_number).delete(name_of_text(episode.text) for episode in episodes)
            if which is None:
                self._pending(scope_number).delete_all()
                self._clear_embedding_model(scope_number)
            if new_name:
                self._database.rows("UPDATE scopes SET name = ? WHERE number = ?", new_name, scope_number)
        if deleted:
            self._erase_deleted()
        return deleted

    def _delete(self, scope_number: int, which: int | str | None) -> list[MemoryRecord]:
        """Delete the memory with this id, the fact with this key, or with None all, and return them."""
        if isinstance(which, int) and not 0 < which < MAX_INTEGER:
            return []
        if which is None:
            self._database.allow_idling()
            clause = ""
            values = []
        else:
            clause = "AND key = ?" if isinstance(which, str) else "AND id = ?"
            values = [which]
        records = self._select(scope_number, clause, *values)
        if records:
            self._database.rows(f"DELETE FROM memories WHERE scope = ? {clause}", scope_number, *values)
        return records

    # Vectors that no episode has yet. `pending_vectors` explains them.

    def add_pending(self, scope: str, source: str, vectors: Mapping[str, bytes]) -> None:
        """Keep some vectors, by their names, for episodes to get later."""
        with self._database.transaction():
            self._pending(self._lock_scope(scope)).add(source, vectors)

    def read_pending(self, scope: str, source: str, names: Sequence[str]) -> dict[str, bytes]:
        """Return those of the named vectors that are pending."""
        scope_number = self._find_scope(scope)
        if scope_number is None or self._is_in_format_1():
            return {}
        return self._pending(scope_number).read(source, names)

    def delete_pending(self, scope: str, names: Sequence[str]) -> None:
        with self._database.transaction():
            self._pending(self._lock_scope(scope)).delete(names)

    def replace_vectors(self, scope: str, source: str, model: str, size: int) -> None:
        """Put the pending vectors of a model in place of all the episodes' vectors, in one commit."""
        with self._database.transaction():
            scope_number = self._lock_scope(scope)
            self._pending(scope_number).give_to_episodes(source, size)
            self._clear_embedding_model(scope_number)
            self._set_embedding_model(scope, model, size)
            self._raise_revision(scope_number)

    def _pending(self, scope_number: int) -> PendingVectors:
        return PendingVectors(self._database, scope_number)

    # Searching

    def search_words(self, scope: str, query: str, k: int) -> list[MemoryRecord]:
        """Return the `k` episodes whose words match a query best, best first."""
        scope_number = self._find_scope(scope)
        if scope_number is None:
            return []
        if self._is_in_format_1():
            # The import is late, since that module needs this one.
            from coterie._store.format_1_memories import search_without_index

            return search_without_index(self._select(scope_number, "AND key IS NULL ORDER BY id"), query, k)
        return self._read_scored(scope_number, self._search_words(scope_number, search_terms(query), k))

    def _is_in_format_1(self) -> bool:
        return self._database.stored_format() == 1

    def search_vectors(self, scope: str, query: Embedding, k: int) -> list[MemoryRecord]:
        """Return the `k` episodes that are nearest to the query's one vector, nearest first."""
        scope_number = self._find_scope(scope)
        if scope_number is None:
            return []
        vector = query.vectors[0]
        with self._database.reading():
            self.check(scope, query.model, len(vector))
            return self._read_scored(scope_number, self._search_vectors(scope_number, vector, k))

    def _search_vectors(self, scope_number: int, query: bytes, k: int) -> list[ScoredId]:
        """Search a copy of the scope's vectors in memory, after bringing it up to date."""
        # The import is late, since numpy is slow to load.
        from coterie._store.vectors import VectorIndex

        revision = self._database.scalar("SELECT revision FROM scopes WHERE number = ?", scope_number)
        index = self._vector_indexes.pop(scope_number, None)
        if index is None or index.revision != revision:
            index = VectorIndex(revision)
        self._vector_indexes[scope_number] = index
        if len(self._vector_indexes) > _MAX_CACHED_SCOPES:
            least_recent = next(iter(self._vector_indexes))
            del self._vector_indexes[least_recent]

        index.extend(self._database.execute(_SELECT_NEW_VECTORS, scope_number, index.last_id))
        return index.nearest(query, k)

    # Reading

    def facts(self, scope: str, key: str | None = None) -> list[MemoryRecord]:
        """Return all of a scope's facts, newest first, or only the one that has this key."""
        if key is not None:
            return self._read(scope, "AND key = ?", key)
        facts = self._read(scope, "AND key IS NOT NULL")
        return sorted(facts, key=lambda fact: fact.id, reverse=True)

    def newest(self, scope: str, limit: int) -> list[MemoryRecord]:
        """Return a scope's latest episodes and facts, newest first."""
        return self._read(scope, "ORDER BY id DESC LIMIT ?", limit)

    def episode(self, scope: str, id: int) -> list[MemoryRecord]:
        """Return the episode that has this id, if the scope has it."""
        if not 0 < id < MAX_INTEGER:
            return []
        return self._read(scope, "AND id = ? AND key IS NULL", id)

    def with_ids(self, scope: str, ids: Iterable[int]) -> list[MemoryRecord]:
        """Return the episodes and facts that have these ids."""
        parts = in_parts(ids)
        return [record for marks, some in parts for record in self._read(scope, f"AND id IN {marks}", *some)]

    def episodes_like(self, scope: str, beginning: str) -> list[MemoryRecord]:
        """Return the episodes that begin with a text's words, however those are spaced, and maybe others."""
        words = re.sub(r"[%\\]", "_", beginning[:_MAX_PATTERN_LENGTH].partition("\0")[0]).split()
        return self._read(scope, "AND key IS NULL AND text LIKE ?", f"%{'%'.join(words)}%")

    def episodes_after(self, scope: str, id: int, limit: int) -> list[MemoryRecord]:
        """Return the next episodes after an id, oldest first."""
        return self._read(scope, "AND id > ? AND key IS NULL ORDER BY id LIMIT ?", id, limit)

    def unembedded(self, scope: str, limit: int) -> list[MemoryRecord]:
        """Return some of the episodes that have no vector."""
        return self._read(scope, "AND vector IS NULL AND key IS NULL LIMIT ?", limit)

    def _read(self, scope: str, clauses: str, *values: Any) -> list[MemoryRecord]:
        scope_number = self._find_scope(scope)
        if scope_number is None:
            return []
        return self._select(scope_number, clauses, *values)

    def _read_scored(self, scope_number: int, matches: Iterable[ScoredId]) -> list[MemoryRecord]:
        """Return the records of a search's matches, except any that have been deleted meanwhile."""
        records = []
        for id, score in matches:
            for record in self._select(scope_number, "AND id = ?", id):
                record.score = score
                records.append(record)
        return records

    def _select(self, scope_number: int, clauses: str, *values: Any) -> list[MemoryRecord]:
        """Return records of one scope. `clauses` is the SQL that follows the test of the scope."""
        rows = self._database.rows(f"{_SELECT_RECORDS} {clauses}", scope_number, *values)
        return _as_records(rows)

    # Scopes

    def scopes(self) -> list[ScopeSummary]:
        """Return each scope that holds anything, in the order of their names."""
        if not self._has_tables():
            return []
        return [ScopeSummary(*row) for row in self._database.rows(_SELECT_SCOPES)]

    def has_scope(self, scope: str) -> bool:
        """Return whether anything was ever written to a scope."""
        return self._find_scope(scope) is not None

    def check(self, scope: str, model: str, size: int | None = None) -> None:
        """Raise `ConfigError` if a scope has vectors from another model, since they could not be compared.

        `size` is the length of one of the model's vectors in bytes, if that is known yet.
        """
        scope_number = self._find_scope(scope)
        if scope_number is None:
            return
        rows = self._database.rows("SELECT embeddings, size FROM scopes WHERE number = ?", scope_number)
        stored_model, stored_size = rows[0]
        if not stored_model:
            return
        if model != stored_model:
            mismatch = model
        elif size is not None and size != stored_size:
            mismatch = "a model of that name whose vectors have another length"
        else:
            return
        raise ConfigError(
            f"The memories of scope {scope!r} were embedded with {stored_model}, and cannot be used with "
            f"{mismatch}. Nothing was changed. Go back to that model, or embed them again with "
            "`coterie memory embed` or `await memory.embed_again()`."
        )

    def _find_scope(self, scope: str) -> int | None:
        """Return a scope's number, or None if nothing was ever written to it."""
        if not self._has_tables():
            return None
        rows = self._database.rows("SELECT number FROM scopes WHERE name = ?", scope)
        return int(rows[0][0]) if rows else None

    def _lock_scope(self, scope: str) -> int:
        """Create a scope if need be, lock it until this transaction ends, and return its number.

        The lock makes a scope's memories commit in the order of their ids, which `VectorIndex` counts on.
        """
        database = self._database
        self.ensure_tables()
        database.rows("INSERT INTO scopes (name) VALUES (?) ON CONFLICT DO NOTHING", scope)
        return int(database.scalar(f"SELECT number FROM scopes WHERE name = ? {database.LOCKING}", scope))

    def _set_embedding_model(self, scope: str, model: str, size: int) -> None:
        """Record which model a scope's vectors come from. Raise `ConfigError` if it has another's."""
        self.check(scope, model, size)
        update = "UPDATE scopes SET embeddings = ?, size = ? WHERE name = ?"
        self._database.rows(update, model, size, scope)

    def _clear_embedding_model(self, scope_number: int) -> None:
        self._database.rows("UPDATE scopes SET embeddings = NULL WHERE number = ?", scope_number)

    def _raise_revision(self, scope_number: int) -> None:
        """Mark every copy of a scope's vectors as out of date. Any change but an addition must do so."""
        self._database.rows("UPDATE scopes SET revision = revision + 1 WHERE number = ?", scope_number)


def _as_records(rows: Iterable[Any]) -> list[MemoryRecord]:
    return [MemoryRecord(text, json.loads(fields), *rest) for text, fields, *rest in rows]
