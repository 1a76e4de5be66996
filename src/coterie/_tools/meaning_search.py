"""Searching a folder's passages by meaning, and joining that with the search by words.

A vector is kept in the user's cache under the hash of its text, so no passage is embedded twice, even after
its file or its folder has been renamed.
"""

from __future__ import annotations

import asyncio
import sqlite3
import threading
from collections import Counter, OrderedDict
from collections.abc import Mapping, Sequence
from functools import partial
from hashlib import sha256
from itertools import islice
from pathlib import Path

from coterie._documents.index import MAX_QUERY_CHARACTERS, PassageIndex
from coterie._documents.index_file import connected, private_cache
from coterie._foundation.blocking import block_on
from coterie._foundation.errors import ConfigError, ModelError
from coterie._foundation.redaction import redact
from coterie._providers.embeddings import TEXTS_PER_REQUEST, Embedder, current_meter, is_backlog
from coterie._store.vectors import VectorIndex
from coterie._team.step_resources import current_resources

# Each search offers at least this many passages to the joint ranking.
_CANDIDATES = 50
# A passage scores one over this plus its place, in each of the two rankings.
_RANK_OFFSET = 5
# The vectors of this many indexes stay in memory.
_MAX_LOADED = 4

# These are by the index's file, its version and the file of vectors.
_loaded: OrderedDict[tuple[Path, str, Path], VectorIndex] = OrderedDict()


def embed_query(embedder: Embedder, query: str) -> bytes:
    """Return a query's vector. This blocks, so it is done before the folder's index is locked."""
    meter = current_meter.get()
    if embedder.is_remote and meter and meter.loop is asyncio._get_running_loop():
        raise ConfigError(
            "This search would block its run. In an async function, use `await files.passages(...)`."
        )
    return _embed(embedder, {"query": redact(query[:MAX_QUERY_CHARACTERS])})["query"]


def best_by_words_and_meaning(
    index: PassageIndex, embedder: Embedder, query: str, query_vector: bytes, count: int
) -> list[int]:
    """Return the ids of the passages that rank highest in both searches together. This blocks."""
    candidates = max(count, _CANDIDATES)
    vectors = _vectors_of(index, embedder)
    by_meaning = [id for id, _ in vectors.nearest(query_vector, candidates)]

    scores = Counter[int]()
    for ranking in (index.best_by_words(query, candidates), by_meaning):
        for place, id in enumerate(ranking, start=1):
            scores[id] += 1 / (_RANK_OFFSET + place)  # type: ignore[assignment]
    return [id for id, _ in scores.most_common(count)]


def _vectors_of(index: PassageIndex, embedder: Embedder) -> VectorIndex:
    path = _vectors_file(embedder)
    key = (*index.version, path)
    vectors = _loaded.pop(key, None)
    if vectors is None or not _has_vectors(path):
        texts = index.texts()
        by_hash = {_hash(text): text for _, text in texts}
        with connected(path) as connection:
            _embed_missing(connection, embedder, by_hash)
            vectors = VectorIndex(revision=0)
            vectors.extend((id, _stored(connection, _hash(text)) or b"") for id, text in texts)
    _loaded[key] = vectors
    while len(_loaded) > _MAX_LOADED:
        _loaded.popitem(last=False)
    return vectors


def _has_vectors(path: Path) -> bool:
    with connected(path) as connection:
        return bool(connection.execute("SELECT 1 FROM vectors LIMIT 1").fetchall())


def _embed_missing(connection: sqlite3.Connection, embedder: Embedder, texts: Mapping[str, str]) -> None:
    """Embed the texts that have no vector, and commit each request's before the next is paid for."""
    missing = {hash: text for hash, text in texts.items() if _stored(connection, hash) is None}
    has_run_ended = threading.Event()
    resources = current_resources.get()
    if resources and missing:
        resources.cleanup.callback(has_run_ended.set)  # A thread outlives a step that is cancelled.
    token = is_backlog.set(True)
    try:
        while missing:
            if has_run_ended.is_set():
                raise ConfigError("The run ended while its folder was being embedded.")
            embedded = _embed(embedder, dict(islice(missing.items(), TEXTS_PER_REQUEST)))
            with connection:
                connection.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", embedded.items())
            for hash in embedded:
                del missing[hash]
    finally:
        is_backlog.reset(token)


def _embed(embedder: Embedder, texts: Mapping[str, str]) -> dict[str, bytes]:
    embedded = block_on(partial(embedder.embed_some, texts))
    path = _vectors_file(embedder)
    with connected(path) as connection:
        connection.execute("CREATE TABLE IF NOT EXISTS vectors (hash text PRIMARY KEY, vector blob)")
        lengths = connection.execute("SELECT length(vector) FROM vectors LIMIT 1").fetchall()
    if any(len(vector) != length for (length,) in lengths for vector in embedded.values()):
        raise ModelError(
            f"The embedding model {embedder.label} now gives vectors of another length. To embed the "
            f"passages again, delete {path}."
        )
    return embedded


def _vectors_file(embedder: Embedder) -> Path:
    """Two servers may each have a model of the same name, so each has its own file."""
    return private_cache("vectors") / f"{_hash(embedder.source + embedder.server)}.db"


def _stored(connection: sqlite3.Connection, hash: str) -> bytes | None:
    row: Sequence[bytes] | None = connection.execute(
        "SELECT vector FROM vectors WHERE hash = ?", (hash,)
    ).fetchone()
    return row[0] if row else None


def _hash(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:32]
