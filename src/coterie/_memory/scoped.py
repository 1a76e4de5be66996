"""`MemoryScope`: reading and writing the long-term memory of one scope, and embedding its episodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from coterie._store import Store
from coterie._store.memories import Embedding, MemoryRecord

if TYPE_CHECKING:
    from coterie._providers.embeddings import Embedder

# When episodes that are already stored are embedded, this many are done between two commits.
_EMBEDDING_BATCH_SIZE = 512


class MemoryScope(NamedTuple):
    """One scope's episodes and facts in a store.

    Attributes:
        store: The store that holds them.
        name: The scope's name, with any placeholders filled in.
        embedder: The embedding model. Without one, episodes get no vectors and are searched by their words.
    """

    store: Store
    name: str
    embedder: Embedder | None = None

    async def add(self, records: Sequence[MemoryRecord], idempotency_key: str | None = None) -> list[int]:
        """Store either episodes or facts, and return their ids. A repeat with the same key adds nothing."""
        are_episodes = bool(records) and records[0].key is None
        embedding = None
        if self.embedder and are_episodes:
            embedding = await self._embed([record.text for record in records])
        return await self.store.memories(
            lambda memories: memories.add(self.name, records, embedding, idempotency_key)
        )

    async def search(self, query: str, k: int) -> list[MemoryRecord]:
        """Return the `k` episodes that are most like the query, best first."""
        if not query.strip() or not k:
            return []
        if not self.embedder:
            return await self.store.memories(lambda memories: memories.search_words(self.name, query, k))
        query_embedding = await self._embed([query])
        await self._embed_missing()
        return await self.store.memories(
            lambda memories: memories.search_vectors(self.name, query_embedding, k)
        )

    async def facts(self, key: str | None = None) -> list[MemoryRecord]:
        """Return all the facts, newest first, or only the one that has this key."""
        return await self.store.memories(lambda memories: memories.facts(self.name, key))

    async def forget(self, which: int | str | None) -> int:
        """Delete the memory with this id, the fact with this key, or with None all. Return how many went."""
        return await self.store.memories(lambda memories: memories.forget(self.name, which))

    async def embed_again(self) -> None:
        """Replace every episode's vector. The old ones go only once the new model has been seen to work."""
        assert self.embedder
        trial = Embedding(self.embedder.label, await self.embedder.embed(["A trial."]))
        await self.store.memories(lambda memories: memories.embed(self.name, [], trial, afresh=True))
        await self._embed_missing()

    async def _embed_missing(self) -> None:
        """Embed the episodes that have no vector, such as those that were kept without an embedding model."""
        while True:
            episodes = await self.store.memories(
                lambda memories: memories.unembedded(self.name, _EMBEDDING_BATCH_SIZE)
            )
            if not episodes:
                return
            await self._add_vectors(episodes)

    async def _add_vectors(self, episodes: list[MemoryRecord]) -> None:
        ids = [episode.id for episode in episodes]
        embedding = await self._embed([episode.text for episode in episodes])
        await self.store.memories(lambda memories: memories.embed(self.name, ids, embedding))

    async def _embed(self, texts: list[str]) -> Embedding:
        """Return the vectors of texts. Raise `ConfigError` if the scope's vectors are another model's."""
        assert self.embedder
        model = self.embedder.label
        # The check comes first, so that nothing is paid for vectors that could not be used.
        await self.store.memories(lambda memories: memories.check(self.name, model))
        return Embedding(model, await self.embedder.embed(texts))
