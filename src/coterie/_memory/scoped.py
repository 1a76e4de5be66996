"""The long-term memory of one scope: a store's records, and an embedder if there is one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from coterie._store import Store
from coterie._store.memories import Embedding, MemoryRecord

if TYPE_CHECKING:
    from coterie._providers.embeddings import Embedder

_AT_ONCE = 512  # episodes embedded between two commits


class MemoryScope(NamedTuple):
    store: Store
    name: str
    embedder: Embedder | None = None

    async def add(self, records: Sequence[MemoryRecord], once: str | None = None) -> list[int]:
        episodes = self.embedder and records and records[0].key is None
        made = await self._embedded([each.text for each in records]) if episodes else None
        return await self.store.memories(lambda held: held.add(self.name, records, made, once))

    async def search(self, query: str, k: int) -> list[MemoryRecord]:
        if not query.strip() or not k:
            return []
        if not self.embedder:
            return await self.store.memories(lambda held: held.by_words(self.name, query, k))
        made = await self._embedded([query])
        await self.catch_up()
        return await self.store.memories(lambda held: held.by_vector(self.name, made, k))

    async def catch_up(self) -> None:
        """Embed the episodes that were remembered without embeddings."""
        while some := await self.store.memories(lambda held: held.unembedded(self.name, _AT_ONCE)):
            ids, made = [each.id for each in some], await self._embedded([each.text for each in some])
            await self.store.memories(lambda held: held.embed(self.name, ids, made))  # noqa: B023

    async def embed_again(self) -> None:
        """The old vectors go only once the new model has been seen to work."""
        assert self.embedder
        made = Embedding(self.embedder.label, await self.embedder.embed(["A trial."]))
        await self.store.memories(lambda held: held.embed(self.name, [], made, afresh=True))
        await self.catch_up()

    async def facts(self, key: str | None = None) -> list[MemoryRecord]:
        return await self.store.memories(lambda held: held.facts(self.name, key))

    async def forget(self, which: int | str | None) -> int:
        return await self.store.memories(lambda held: held.forget(self.name, which))

    async def _embedded(self, texts: list[str]) -> Embedding:
        assert self.embedder
        label = self.embedder.label
        await self.store.memories(lambda held: held.check(self.name, label))  # before anything is paid for
        return Embedding(label, await self.embedder.embed(texts))
