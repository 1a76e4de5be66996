"""`MemoryScope`: reading and writing the long-term memory of one scope, and embedding its episodes."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from coterie._foundation.redaction import redact
from coterie._store import Store
from coterie._store.memories import Embedding, MemoryRecord

if TYPE_CHECKING:
    from coterie._providers.embeddings import Embedder

# Stored episodes are embedded this many at a time. That is one request, so a failure wastes none before it.
_EMBEDDING_BATCH_SIZE = 64
# A recall that waits for another to embed its scope looks again after this many seconds.
_POLL_INTERVAL = 0.05

# The scopes that this process is embedding. A store in memory has no lock that would show it.
_being_embedded: set[tuple[Store, str]] = set()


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
        """Replace every episode's vector. The old ones go only once the new model has been seen to work."""
        assert self.embedder
        trial = Embedding(self.embedder.label, await self.embedder.embed(["A trial."]))
        await self.store.memories(lambda memories: memories.embed(self.name, [], trial, afresh=True))
        await self._embed_missing()

    async def _embed_missing(self) -> None:
        """Embed the episodes that have no vector, such as those that were kept without an embedding model."""
        while await self._unembedded(1):
            async with self._turn_to_embed() as is_our_turn:
                while is_our_turn and (episodes := await self._unembedded(_EMBEDDING_BATCH_SIZE)):
                    await self._add_vectors(episodes)
            if not is_our_turn:
                await asyncio.sleep(_POLL_INTERVAL)

    async def _unembedded(self, limit: int) -> list[MemoryRecord]:
        return await self.store.memories(lambda memories: memories.unembedded(self.name, limit))

    @asynccontextmanager
    async def _turn_to_embed(self) -> AsyncIterator[bool]:
        """Yield True if no other recall, in any process, is embedding this scope, and keep the others out."""
        held = ExitStack()

        def try_to_lock() -> bool:
            if (self.store, self.name) in _being_embedded:
                return False
            try:
                held.enter_context(self.store.database.exclusive(f"The embedding of scope {self.name}"))
            except TimeoutError:
                return False
            _being_embedded.add((self.store, self.name))
            held.callback(_being_embedded.remove, (self.store, self.name))
            return True

        try:
            yield await self.store.submit(try_to_lock)
        finally:
            await self.store.submit(held.close)

    async def _add_vectors(self, episodes: list[MemoryRecord]) -> None:
        ids = [episode.id for episode in episodes]
        from coterie._providers.embeddings import is_backlog  # It is loaded only with an embedding model.

        token = is_backlog.set(True)
        try:
            embedding = await self._embed([episode.text for episode in episodes])
        finally:
            is_backlog.reset(token)
        await self.store.memories(lambda memories: memories.embed(self.name, ids, embedding))

    async def _embed(self, texts: list[str]) -> Embedding:
        """Return the vectors of texts. Raise `ConfigError` if the scope's vectors are another model's."""
        assert self.embedder
        model = self.embedder.label
        # The check comes first, so that nothing is paid for vectors that could not be used.
        await self.store.memories(lambda memories: memories.check(self.name, model))
        return Embedding(model, await self.embedder.embed([redact(text) for text in texts]))
