"""A scope as one run of a comparison sees it: the real scope, which is only read, and the run's own changes.

The changes are kept in the process. When the run is resumed, they are rebuilt from its journal.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from coterie._foundation.jsonvalue import encode_json
from coterie._foundation.words import search_terms
from coterie._memory.recorded_calls import Location, RecordedCall, recorded_calls
from coterie._memory.scoped import MemoryScope
from coterie._store.memories import MemoryRecord
from coterie._team.step_resources import StepResources


@dataclass
class Changes:
    """What one run has added to one scope, and what it has forgotten there."""

    episodes: dict[int, MemoryRecord] = field(default_factory=dict)
    """They are by id, oldest first. The ids are negative, so that none is that of a real episode."""
    facts: dict[str, MemoryRecord] = field(default_factory=dict)
    forgotten: set[int | str] = field(default_factory=set)
    """The ids and the keys that the run has forgotten."""
    ids_by_step: dict[str, list[int]] = field(default_factory=dict)
    """The ids that each step has added, by its idempotency key."""

    def learn(self, fact: MemoryRecord) -> None:
        assert fact.key is not None
        self.forgotten.discard(fact.key)
        self.facts.pop(fact.key, None)  # This makes it the newest.
        self.facts[fact.key] = fact

    def repeat(self, call: RecordedCall) -> None:
        """Make again the change that a recorded step made, if it made any."""
        if call.operation == "remember":
            self.ids_by_step[call.idempotency_key] = call.result
            for id, (text, fields) in zip(call.result, call.arguments[0], strict=True):
                self.episodes[id] = MemoryRecord(text, fields, id=id, time=time.time())
        elif call.operation == "learn":
            key, value = call.arguments
            self.learn(MemoryRecord(encode_json(value).decode(), key=key))
        elif call.operation == "forget":
            self.forgotten.add(call.arguments[0])


async def changes_at(location: Location, resources: StepResources) -> Changes:
    """Return the current run's changes to one scope."""
    key = (Changes, location["scope"], location.get("store"))
    if key not in resources.opened:
        recorded = Changes()
        for call in recorded_calls(await resources.store.read(resources.started.id)):
            if call.location == location:
                recorded.repeat(call)
        resources.opened.setdefault(key, recorded)  # Another step may have got there during the wait.
    changes: Changes = resources.opened[key]
    return changes


@dataclass
class TrialScope(MemoryScope):
    """A scope that keeps all its writes in `changes`."""

    changes: Changes = field(default_factory=Changes)

    async def add(self, records: Sequence[MemoryRecord], idempotency_key: str | None = None) -> list[int]:
        changes = self.changes
        if idempotency_key and idempotency_key in changes.ids_by_step:
            return changes.ids_by_step[idempotency_key]
        ids: list[int] = []
        lowest_id = min(changes.episodes, default=0)
        for record in records:
            if record.key is None:
                id = lowest_id - len(ids) - 1
                changes.episodes[id] = replace(record, id=id, time=time.time())
                ids.append(id)
            else:
                changes.learn(record)
        if idempotency_key:
            changes.ids_by_step[idempotency_key] = ids
        return ids

    async def search(self, query: str, k: int) -> list[MemoryRecord]:
        """Return the run's own episodes that share a word with the query, and then the real matches."""
        if not k:
            return []
        real = self._not_forgotten(await super().search(query, k + len(self.changes.forgotten)))
        query_words = set(search_terms(query))

        def count_shared_words(episode: MemoryRecord) -> int:
            return len(query_words.intersection(search_terms(episode.text)))

        newest_first = self._not_forgotten(list(reversed(self.changes.episodes.values())))
        own = sorted(filter(count_shared_words, newest_first), key=count_shared_words, reverse=True)
        best_score = real[0].score if real else 1.0
        return [*(replace(episode, score=best_score) for episode in own), *real][:k]

    async def facts(self, key: str | None = None) -> list[MemoryRecord]:
        own = [fact for fact in reversed(self.changes.facts.values()) if key in (None, fact.key)]
        real = [fact for fact in await super().facts(key) if fact.key not in self.changes.facts]
        return self._not_forgotten([*own, *real])

    async def episode(self, id: int) -> list[MemoryRecord]:
        if id in self.changes.episodes:
            return self._not_forgotten([self.changes.episodes[id]])
        return self._not_forgotten(await super().episode(id))

    async def episodes_like(self, beginning: str) -> list[MemoryRecord]:
        return self._not_forgotten([*self.changes.episodes.values(), *await super().episodes_like(beginning)])

    async def forget(self, which: int | str) -> bool:
        was_there = await self.has(which)
        self.changes.forgotten.add(which)
        return was_there

    async def embed_again(self) -> None:
        """Do nothing, since the real vectors must stay as they are."""

    def _not_forgotten(self, records: list[MemoryRecord]) -> list[MemoryRecord]:
        return [record for record in records if (record.key or record.id) not in self.changes.forgotten]
