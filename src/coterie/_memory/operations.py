"""What can be done to a memory. Within a run each is a step, and takes its name from here."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from coterie._foundation.jsonvalue import encode_json
from coterie._foundation.usage import BYTES_PER_TOKEN
from coterie._memory.scoped import MemoryScope
from coterie._store.memories import MemoryRecord
from coterie._team.step_resources import current_step_key
from coterie._types.builtin_steps import builtin_step
from coterie._types.taint import mark_untrusted, untrusted_source

_LEAST_SHOWN = 80  # bytes; less of an episode says nothing


@dataclass(frozen=True, slots=True)
class Hit:
    """A recalled episode. A higher `score` is a better match: a cosine, or BM25 for full-text search."""

    text: str
    fields: dict[str, Any]
    score: float
    id: int
    time: float


@builtin_step("9jkjhmlbASVv")
async def remember(scope: MemoryScope, episodes: list[tuple[str, dict[str, Any]]], once: bool) -> list[int]:
    records = [MemoryRecord(text, fields, untrusted=untrusted_source()) for text, fields in episodes]
    return await scope.add(records, current_step_key.get() if once else None)


@builtin_step("tEvl4A+hNIl8")
async def recall(scope: MemoryScope, query: str, k: int) -> list[Hit]:
    found = _read(await scope.search(query, k))
    return [Hit(each.text, each.fields, each.score, each.id, each.time) for each in found]


@builtin_step("N3s8KqcPcCCK")
async def learn(scope: MemoryScope, key: str, value: Any) -> None:
    await scope.add([MemoryRecord(encode_json(value).decode(), key=key, untrusted=untrusted_source())])


@builtin_step("NuhfcDceNL0Q")
async def facts(scope: MemoryScope, key: str | None) -> dict[str, Any]:
    return {str(each.key): json.loads(each.text) for each in _read(await scope.facts(key))}


@builtin_step("SmZ3Q6p7F9o2")
async def forget(scope: MemoryScope, which: int | str) -> bool:
    return bool(await scope.forget(which))


@builtin_step("1sMKBaUkVF5v")
async def embed_again(scope: MemoryScope) -> None:
    await scope.embed_again()


@builtin_step("HhFBH4KZSC+Y")
async def recollect(scope: MemoryScope, query: str, k: int, tokens: int) -> list[str]:
    """Lines for a prompt, within an allowance. Facts come first, but leave half of it to any episodes."""
    known, episodes = await scope.facts(), await scope.search(query, k)
    room, lines = tokens * BYTES_PER_TOKEN, []
    kept = min(room // 2, sum(len(each.text.encode()) + 3 for each in episodes))
    asked = set(query.casefold().split())
    known.sort(
        key=lambda each: -len(asked & set(f"{each.key} {each.text}".casefold().replace("_", " ").split()))
    )
    for each in [*known, *episodes]:
        value = json.loads(each.text) if each.key else None
        text = f"{each.key}: {value if isinstance(value, str) else each.text}" if each.key else each.text
        line, left = f"- {' '.join(text.split())}".encode(), room - 1 - (kept if each.key else 0)
        if len(line) > left and not each.key and left >= _LEAST_SHOWN:
            line = line[: left - 6] + b" [...]"
        if len(line) <= left:
            lines.append(line.decode(errors="ignore"))
            room -= len(line) + 1
            mark_untrusted(each.untrusted)
    return lines


def _read(records: list[MemoryRecord]) -> list[MemoryRecord]:
    for each in records:
        mark_untrusted(each.untrusted)
    return records
