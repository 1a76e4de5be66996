"""What can be done to one scope of a memory.

In team code each of these functions is a step. A run records the function's name, and its arguments after
`scope` by position, so the names and the order of the parameters are fixed.

A memory keeps the source of any untrusted text that the run which wrote it had read. A run that reads the
memory has then read untrusted text too.
"""

from __future__ import annotations

import json
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from coterie._foundation.jsonvalue import encode_json
from coterie._foundation.redaction import redact
from coterie._foundation.usage import BYTES_PER_TOKEN
from coterie._memory.scoped import MemoryScope
from coterie._store.memories import MemoryRecord
from coterie._team.step_resources import current_step_key, recollected
from coterie._types.builtin_steps import builtin_step
from coterie._types.taint import mark_untrusted, untrusted_source

# An episode is not cut to fewer bytes than this, since less of it would say nothing.
_MIN_CUT_EPISODE_BYTES = 80
BULLET = "- "
CUT_MARK = " [...]"
_NEWLINE_BYTES = 1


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
async def recollect(scope: MemoryScope, query: str, k: int, tokens: int) -> list[str]:
    """Return facts and up to `k` episodes as the lines of a list for a prompt, within `tokens` in all.

    Facts come first, but leave up to half of the allowance to the episodes. A fact that does not fit is left
    out, and an episode that does not fit is cut.
    """
    known_facts = await scope.facts()
    episodes = await scope.search(query, k)

    bytes_left = tokens * BYTES_PER_TOKEN
    episode_bytes = sum(len(BULLET) + len(episode.text.encode()) + _NEWLINE_BYTES for episode in episodes)
    reserved_for_episodes = min(bytes_left // 2, episode_bytes)

    shown = recollected.get()
    lines = []
    for record in [*_most_relevant_first(known_facts, query), *episodes]:
        room = bytes_left - _NEWLINE_BYTES
        if record.key:
            room -= reserved_for_episodes
            line = _fact_line(record, room)
        else:
            line = _episode_line(record, room)
        if line is not None:
            lines.append(line.decode(errors="ignore"))  # A cut may have split a character.
            bytes_left -= len(line) + _NEWLINE_BYTES
            mark_untrusted(record.untrusted)
            if shown is not None and record.id > 0:
                shown.append(record.key or record.id)
    return lines


def _most_relevant_first(known_facts: list[MemoryRecord], query: str) -> list[MemoryRecord]:
    """Return facts by how many words they share with the query. Those that tie keep their order."""
    query_words = set(query.casefold().split())

    def count_shared_words(fact: MemoryRecord) -> int:
        fact_words = f"{fact.key} {fact.text}".casefold().replace("_", " ").split()
        return len(query_words.intersection(fact_words))

    return sorted(known_facts, key=count_shared_words, reverse=True)


class RecalledLines:
    """The lines, whole or cut, that `recollect` could give for some records."""

    def __init__(self, records: Iterable[MemoryRecord]) -> None:
        texts = [record.text if record.key is None else _fact_text(record) for record in records]
        self._sorted_lines = sorted(redact(_bullet_line(text).decode()) for text in texts)

    def __contains__(self, line: str) -> bool:
        line = redact(line)
        if line.endswith(CUT_MARK):
            beginning = line.removesuffix(CUT_MARK)
            return self._first_from(beginning).startswith(beginning)
        return self._first_from(line) == line

    def _first_from(self, text: str) -> str:
        index = bisect_left(self._sorted_lines, text)
        return self._sorted_lines[index] if index < len(self._sorted_lines) else ""


def _fact_text(fact: MemoryRecord) -> str:
    """Return a fact's key and value. A text is shown bare, and any other value as JSON."""
    value = json.loads(fact.text)
    value_text = value if isinstance(value, str) else fact.text
    return f"{fact.key}: {value_text}"


def _fact_line(fact: MemoryRecord, max_bytes: int) -> bytes | None:
    """Return a fact's line, or None if it does not fit."""
    line = _bullet_line(_fact_text(fact))
    if len(line) > max_bytes:
        return None
    return line


def _episode_line(episode: MemoryRecord, max_bytes: int) -> bytes | None:
    """Return an episode's line, cut if need be, or None if too little of it fits."""
    line = _bullet_line(episode.text)
    if len(line) <= max_bytes:
        return line
    if max_bytes < _MIN_CUT_EPISODE_BYTES:
        return None
    return line[: max_bytes - len(CUT_MARK)] + CUT_MARK.encode()


def _bullet_line(text: str) -> bytes:
    """Return a text as one line of a list, in UTF-8."""
    return (BULLET + " ".join(text.split())).encode()


def _mark_as_read(records: list[MemoryRecord]) -> None:
    """Tell the current run of any untrusted text that lay behind these records."""
    for record in records:
        mark_untrusted(record.untrusted)
