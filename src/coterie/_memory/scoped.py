"""`MemoryScope`: reading and writing the long-term memory of one scope, and embedding its episodes."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from operator import methodcaller
from typing import TYPE_CHECKING

from coterie._foundation.errors import ModelError
from coterie._foundation.redaction import redact
from coterie._foundation.usage import Usage
from coterie._store import Store
from coterie._store.ledger import add_outside_a_run
from coterie._store.ledger_entries import Amounts, Entry, Spender
from coterie._store.memories import NO_AUTHOR, Author, Embedding, MemoryRecord
from coterie._store.pending_vectors import name_of_episode, name_of_text
from coterie._team.step_resources import current_resources
from coterie._types.accounts import day_of
from coterie._types.events import EMBEDDINGS_AGENT

if TYPE_CHECKING:
    from coterie._providers.embeddings import Embedder

# Episodes are offered to the embedding model this many at a time, which is the most that one request holds.
_EMBEDDING_BATCH_SIZE = 64
# A recall that waits for another to embed its scope looks again after this many seconds.
_POLL_INTERVAL = 0.05


@dataclass
class MemoryScope:
    """One scope's episodes and facts in a store.

    Attributes:
        store: The store that holds them.
        name: The scope's name, with any placeholders filled in.
        embedder: The embedding model. Without one, episodes get no vectors and are searched by their words.
    """

    store: Store
    name: str
    embedder: Embedder | None = None
    # An operation may search again for more episodes, and then does not buy its query's vector again.
    _query_embeddings: dict[str, Embedding] = field(default_factory=dict, init=False)

    async def add(self, records: Sequence[MemoryRecord], idempotency_key: str | None = None) -> list[int]:
        """Store either episodes or facts, and return their ids. A repeat with the same key adds nothing."""
        are_episodes = bool(records) and records[0].key is None
        embedding = None
        if self.embedder and are_episodes:
            embedding = await self._embed_new([record.text for record in records])
        resources = current_resources.get()
        author = NO_AUTHOR
        if resources:
            author = Author(
                resources.started.id, resources.started.owner or None, resources.store is self.store
            )
        return await self.store.memories(
            lambda memories: memories.add(self.name, records, embedding, idempotency_key, author)
        )

    async def search(self, query: str, k: int) -> list[MemoryRecord]:
        """Return the `k` episodes that are most like the query, best first."""
        if not query.strip() or not k:
            return []
        if not self.embedder:
            return await self.store.memories(lambda memories: memories.search_words(self.name, query, k))
        if query not in self._query_embeddings:
            self._query_embeddings[query] = await self._embed_new([query])
        query_embedding = self._query_embeddings[query]
        await self._embed_missing()
        return await self.store.memories(
            lambda memories: memories.search_vectors(self.name, query_embedding, k)
        )

    async def facts(self, key: str | None = None) -> list[MemoryRecord]:
        """Return all the facts, newest first, or only the one that has this key."""
        return await self.store.memories(lambda memories: memories.facts(self.name, key))

    async def episode(self, id: int) -> list[MemoryRecord]:
        """Return the episode that has this id, if there is one."""
        return await self.store.memories(lambda memories: memories.episode(self.name, id))

    async def has(self, which: int | str) -> bool:
        """Return whether there is an episode with this id, or a fact with this key."""
        return bool(await self.facts(which) if isinstance(which, str) else await self.episode(which))

    async def episodes_like(self, beginning: str) -> list[MemoryRecord]:
        """Return the episodes that begin with a text's words, however those are spaced, and maybe others."""
        return await self.store.memories(lambda memories: memories.episodes_like(self.name, beginning))

    async def forget(self, which: int | str) -> bool:
        """Delete the memory with this id or the fact with this key, and return whether there was one."""
        return bool(await self.store.memories(lambda memories: memories.forget(self.name, [which])))

    async def embed_again(self) -> None:
        """Replace every episode's vector. The old ones serve until all the new ones are in."""
        assert self.embedder
        source = self.embedder.source
        model = self.embedder.label
        while True:
            async with self._turn_to_embed() as is_our_turn:
                if is_our_turn:
                    size = await self._embed_all_as_pending()
                    await self.store.memories(methodcaller("replace_vectors", self.name, source, model, size))
                    return
            await asyncio.sleep(_POLL_INTERVAL)

    async def _embed_all_as_pending(self) -> int:
        """Get a pending vector for each episode that has none, and return the size of the model's vectors."""
        size = 0
        last_id = 0
        while episodes := await self._episodes_after(last_id):
            texts = {name_of_episode(episode.id): episode.text for episode in episodes}
            vectors = await self._read_pending(list(texts))
            while missing := _without(texts, vectors):
                new_vectors = await self._embed_backlog(missing)
                await self._add_pending(new_vectors)
                vectors |= new_vectors
                size = _size_of(new_vectors)
            size = size or _size_of(vectors)
            last_id = episodes[-1].id
        return size or _size_of(await self._embed_some({"trial": "A trial."}))

    async def _embed_missing(self) -> None:
        """Embed the episodes that have no vector, such as those that were kept without an embedding model."""
        while await self._unembedded(1):
            async with self._turn_to_embed() as is_our_turn:
                while is_our_turn and (episodes := await self._unembedded(_EMBEDDING_BATCH_SIZE)):
                    await self._add_vectors(episodes)
            if not is_our_turn:
                await asyncio.sleep(_POLL_INTERVAL)

    async def _episodes_after(self, id: int) -> list[MemoryRecord]:
        return await self.store.memories(
            lambda memories: memories.episodes_after(self.name, id, _EMBEDDING_BATCH_SIZE)
        )

    async def _unembedded(self, limit: int) -> list[MemoryRecord]:
        return await self.store.memories(lambda memories: memories.unembedded(self.name, limit))

    @asynccontextmanager
    async def _turn_to_embed(self) -> AsyncIterator[bool]:
        """Yield True if no other recall, in any process, is embedding this scope, and keep the others out."""
        held = ExitStack()

        def try_to_lock() -> bool:
            try:
                held.enter_context(self.store.database.exclusive(f"The embedding of scope {self.name}"))
            except TimeoutError:
                return False
            return True

        try:
            yield await self.store.submit(try_to_lock)
        finally:
            await self.store.submit(held.close)

    async def _add_vectors(self, episodes: list[MemoryRecord]) -> None:
        """Give vectors to as many of these stored episodes as one request holds."""
        model = await self._checked_model()
        vectors = await self._embed_backlog({str(episode.id): episode.text for episode in episodes})
        ids = [int(name) for name in vectors]
        embedding = Embedding(model, list(vectors.values()))
        await self.store.memories(lambda memories: memories.embed(self.name, ids, embedding))

    async def _embed_new(self, texts: list[str]) -> Embedding:
        """Return the vectors of texts that are not stored. If they take several requests, each is kept."""
        assert self.embedder
        model = await self._checked_model()
        names = [name_of_text(text) for text in texts]
        distinct = list(dict(zip(names, texts, strict=True)).items())
        keeps_requests = self.embedder.is_remote and len(distinct) > 1
        vectors: dict[str, bytes] = {}
        for start in range(0, len(distinct), _EMBEDDING_BATCH_SIZE):
            some_texts = dict(distinct[start : start + _EMBEDDING_BATCH_SIZE])
            if keeps_requests:
                vectors |= await self._read_pending(list(some_texts))
            while missing := _without(some_texts, vectors):
                new_vectors = await self._embed_some(missing)
                vectors |= new_vectors
                if keeps_requests and len(vectors) < len(distinct):
                    await self._add_pending(new_vectors)
        if len(set(map(len, vectors.values()))) > 1:
            await self.store.memories(lambda memories: memories.delete_pending(self.name, names))
            raise ModelError(f"The embedding model {model} has changed the length of its vectors. Try again.")
        return Embedding(model, [vectors[name] for name in names])

    async def _checked_model(self) -> str:
        """Return the model's name, or raise `ConfigError` before vectors are bought that cannot be used."""
        assert self.embedder
        model = self.embedder.label
        await self.store.memories(lambda memories: memories.check(self.name, model))
        return model

    async def _embed_backlog(self, texts: Mapping[str, str]) -> dict[str, bytes]:
        from coterie._providers.embeddings import is_backlog  # It is loaded only with an embedding model.

        token = is_backlog.set(True)
        try:
            return await self._embed_some(texts)
        finally:
            is_backlog.reset(token)

    async def _embed_some(self, texts: Mapping[str, str]) -> dict[str, bytes]:
        assert self.embedder
        redacted = {name: redact(text) for name, text in texts.items()}
        return await self.embedder.embed_some(redacted, self._add_to_ledger)

    async def _add_to_ledger(self, model: str, usage: Usage) -> None:
        """Record an embedding that no run has paid for."""
        entry = Entry(day_of(time.time()), EMBEDDINGS_AGENT, model, Spender(), Amounts.of(usage))
        await add_outside_a_run(self.store, [entry])

    async def _read_pending(self, names: list[str]) -> dict[str, bytes]:
        assert self.embedder
        source = self.embedder.source
        return await self.store.memories(lambda memories: memories.read_pending(self.name, source, names))

    async def _add_pending(self, vectors: dict[str, bytes]) -> None:
        assert self.embedder
        source = self.embedder.source
        await self.store.memories(lambda memories: memories.add_pending(self.name, source, vectors))


def _without(texts: dict[str, str], vectors: dict[str, bytes]) -> dict[str, str]:
    """Return the texts that have no vector yet."""
    return {name: text for name, text in texts.items() if name not in vectors}


def _size_of(vectors: dict[str, bytes]) -> int:
    return len(next(iter(vectors.values())))
