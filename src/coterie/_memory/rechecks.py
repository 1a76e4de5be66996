"""Whether a rerun may reuse what an earlier run read from a memory. It may, unless some of that is gone.

What the earlier run itself went on to replace or forget does not count. Otherwise each rerun would raise a
counter again, or take another note from a list.
"""

from __future__ import annotations

import json
from typing import Any

from coterie._foundation.redaction import MARK, same_but_for_secrets
from coterie._memory.recollection import BULLET, CUT_MARK, RecalledLines
from coterie._memory.recorded_calls import READS, Location, memory_uses_in, recorded_calls
from coterie._memory.scoped import MemoryScope
from coterie._store.memories import MemoryRecord
from coterie._store.sqlite import IN_MEMORY
from coterie._team.step_resources import current_resources
from coterie._types.record import start_of

# As many earlier runs are looked at as a rerun takes outcomes from.
_MAX_ANCESTORS = 20


async def may_reuse(operation: str, result: Any, scope: MemoryScope, location: Location) -> bool:
    """Return whether the recorded result of an operation can stand in for it."""
    if operation not in READS:
        # A write is never repeated, which could bring back what was forgotten. But what a comparison's run
        # writes is its own, so another run's writes will not do.
        return "trial" not in location
    if not result:
        return True
    if location.get("store") == IN_MEMORY and not await _has_been_written(scope):
        return True  # That memory ended with its process, and nothing was forgotten.
    if operation == "recall":
        missing = {hit["id"] for hit in result if not await scope.episode(hit["id"])}
        return not missing or missing <= await changed_by_earlier_runs([], location)
    if operation == "facts":
        return await _has_facts(scope, result, location)
    lines = [entry for entry in result if isinstance(entry, str)]
    return await _has_lines(scope, lines, location)


async def _has_been_written(scope: MemoryScope) -> bool:
    return await scope.store.memories(lambda memories: memories.has_scope(scope.name))


async def _has_facts(scope: MemoryScope, values: dict[str, Any], location: Location) -> bool:
    facts = await scope.facts()
    unchanged = {
        fact.key
        for fact in facts
        if fact.key in values and same_but_for_secrets(json.loads(fact.text), values[fact.key])
    }
    changed = values.keys() - unchanged
    return not changed or changed <= await changed_by_earlier_runs(facts, location)


async def _has_lines(scope: MemoryScope, lines: list[str], location: Location) -> bool:
    facts = await scope.facts()
    fact_lines = RecalledLines(facts)
    for line in lines:
        if line in fact_lines:
            continue
        beginning = line.removeprefix(BULLET).removesuffix(CUT_MARK).partition(MARK)[0]
        if line in RecalledLines(await scope.episodes_like(beginning)):
            continue
        keys = await changed_by_earlier_runs(facts, location)
        if not any(line.startswith(f"{BULLET}{key}: ") for key in keys):
            return False
    return True


async def changed_by_earlier_runs(facts: list[MemoryRecord], location: Location) -> set[int | str]:
    """Return the ids and keys that the earlier runs forgot, and the keys whose present values they set."""
    resources = current_resources.get()
    assert resources
    changed: set[int | str] = set()
    present_values = {fact.key: json.loads(fact.text) for fact in facts}
    run_id: str | None = resources.started.id
    for _ in range(_MAX_ANCESTORS + 1):
        events = await resources.store.read(run_id) if run_id else []
        if not events:
            break
        calls = [call for call in recorded_calls(events) if call.location == location]
        for call in calls:
            if call.operation == "forget" and call.result:
                changed.add(call.arguments[0])
            elif call.operation == "learn":
                key, value = call.arguments
                if key in present_values and present_values[key] == value:
                    changed.add(key)
        for use in memory_uses_in(events):
            if use["location"] == location:
                changed.update(use.get("forgot", []))
        run_id = start_of(events).reuse
    return changed
