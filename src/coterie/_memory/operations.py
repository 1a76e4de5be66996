"""What can be done to one scope of a memory.

In team code each of these functions is a step. A run records the function's name, and its arguments after
`scope` by position, so the names and the order of the parameters are fixed.

A memory keeps the source of any untrusted text that the run which wrote it had read. A run that reads the
memory has then read untrusted text too.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from coterie._foundation.jsonvalue import encode_json
from coterie._foundation.usage import BYTES_PER_TOKEN
from coterie._memory.recollection import MoreFacts, different_episodes, lines_that_fit
from coterie._memory.scoped import MemoryScope
from coterie._store.memories import MemoryRecord
from coterie._team.step_resources import current_step_key, recollected
from coterie._types.builtin_steps import builtin_step
from coterie._types.taint import mark_untrusted, untrusted_source


@dataclass(frozen=True, slots=True)
class Hit:
    """An episode that `Memory.recall` found.

    Attributes:
        text: The episode's text.
        fields: The JSON values that were kept with it.
        score: How well it matches the query, where higher is better. With embeddings it is a cosine, and
            with full-text search it is a BM25 score.
        id: The episode's id, which `Memory.forget` takes.
        time: When it was kept, in seconds since the Unix epoch.

    Example:
        ```python
        import asyncio

        from coterie import Memory


        async def main():
            memory = Memory("notes.db")
            await memory.remember("The garden gate is red.", source="survey")
            [hit] = await memory.recall("gate")
            print(hit.text, hit.fields["source"], hit.score)


        asyncio.run(main())
        ```
    """

    text: str
    fields: dict[str, Any]
    score: float
    id: int
    time: float


@builtin_step("9jkjhmlbASVv")
async def remember(
    scope: MemoryScope, episodes: list[tuple[str, dict[str, Any]]], is_step: bool
) -> list[int]:
    """Add episodes, each given as its text and its fields, and return their ids."""
    records = [MemoryRecord(text, fields, untrusted=untrusted_source()) for text, fields in episodes]
    # A step that is tried again after a crash must not add its episodes twice. A call from within a user's
    # step has no key of its own, since that step may make several such calls.
    idempotency_key = current_step_key.get() if is_step else None
    return await scope.add(records, idempotency_key)


@builtin_step("tEvl4A+hNIl8")
async def recall(scope: MemoryScope, query: str, k: int) -> list[Hit]:
    """Return the `k` episodes that are most like the query, best first."""
    episodes = await scope.search(query, k)
    _mark_as_read(episodes)
    return [
        Hit(episode.text, episode.fields, episode.score, episode.id, episode.time) for episode in episodes
    ]


@builtin_step("N3s8KqcPcCCK")
async def learn(scope: MemoryScope, key: str, value: Any) -> None:
    """Add a fact, in place of any that has its key."""
    fact = MemoryRecord(encode_json(value).decode(), key=key, untrusted=untrusted_source())
    await scope.add([fact])


@builtin_step("NuhfcDceNL0Q")
async def facts(scope: MemoryScope, key: str | None) -> dict[str, Any]:
    """Return the values of all facts by their keys, or with a `key` only that one."""
    records = await scope.facts(key)
    _mark_as_read(records)
    return {str(fact.key): json.loads(fact.text) for fact in records}


@builtin_step("SmZ3Q6p7F9o2")
async def forget(scope: MemoryScope, which: int | str) -> bool:
    """Delete the episode with this id or the fact with this key, and return whether there was one."""
    return await scope.forget(which)


@builtin_step("1sMKBaUkVF5v")
async def embed_again(scope: MemoryScope) -> None:
    """Replace the vectors of all episodes."""
    await scope.embed_again()


@builtin_step("HhFBH4KZSC+Y")
async def recollect(scope: MemoryScope, query: str, k: int, tokens: int) -> list[str | MoreFacts]:
    """Return facts and up to `k` episodes as the lines of a list for a prompt, within `tokens` in all.

    If some facts have no room, their number follows the lines.
    """
    known_facts = await scope.facts()
    episodes = await different_episodes(scope, query, k)
    fitted = lines_that_fit(known_facts, episodes, query, tokens * BYTES_PER_TOKEN)

    records = [record for record, _ in fitted]
    _mark_as_read(records)
    shown = recollected.get()
    if shown is not None:
        shown += [record.key or record.id for record in records if record.id > 0]

    recollection: list[str | MoreFacts] = [line for _, line in fitted]
    facts_left_out = len(known_facts) - sum(record.key is not None for record in records)
    if facts_left_out:
        recollection.append(MoreFacts(facts_left_out))
    return recollection


def _mark_as_read(records: list[MemoryRecord]) -> None:
    """Tell the current run of any untrusted text that lay behind these records."""
    for record in records:
        mark_untrusted(record.untrusted)
