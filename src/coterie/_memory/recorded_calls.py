"""Finding in journals the steps that read and wrote a memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NotRequired, TypedDict

from coterie._memory.recollection import BULLET, RecalledLines
from coterie._store import Store
from coterie._store.codec import Unpacker
from coterie._store.damage import DAMAGE_ERRORS, RunDamaged
from coterie._store.database import Database
from coterie._store.memories import MemoryRecord
from coterie._types.events import Event, StepStarted

# These are the names of functions in `operations`.
SEARCHES = ("recall", "recollect")
READS = (*SEARCHES, "facts")
WRITES = ("remember", "learn", "forget")

_SELECT_RUNS_WITH_STEP = """
SELECT number, id FROM runs WHERE number IN (SELECT run FROM events WHERE type = 'step_ended' AND ({paths}))
ORDER BY number
"""
_SELECT_STEPS = """
SELECT id, type, data FROM runs JOIN events ON run = number
WHERE number > ? AND number <= ? AND type IN ('step_started', 'step_ended') AND ({steps})
"""
_RUNS_PER_FETCH = 1000


class Location(TypedDict):
    """Which memory a step used. It is the first of the step's recorded arguments."""

    scope: str
    store: NotRequired[str]
    trial: NotRequired[bool]


class RecordedCall(NamedTuple):
    """A step of `operations` that succeeded."""

    operation: str
    location: Location
    arguments: list[Any]
    result: Any
    idempotency_key: str


def recorded_calls(
    events: Iterable[Event], starts: dict[tuple[str, str], StepStarted] | None = None
) -> Iterator[RecordedCall]:
    """Yield a run's calls, in the order in which they ended.

    A reused step has no start of its own. To get those too, pass each run the same `starts`, oldest first.
    """
    if starts is None:
        starts = {}
    for event in events:
        if event.type == "step_started" and _is_of_memory(event):
            starts[event.path, event.hash] = event
        elif event.type == "step_ended" and (event.path, event.hash) in starts and not event.error:
            start = starts[event.path, event.hash]
            location, *arguments = start.arguments
            yield RecordedCall(start.name, location, arguments, event.result, start.key)


def memory_uses_in(events: Iterable[Event]) -> Iterator[dict[str, Any]]:
    """Yield what a run's plain functions read from memory, or forgot. `step_reads` writes these."""
    for event in events:
        if event.type == "step_ended":
            yield from event.memory_uses


async def runs_that_hold(store: Store, scope: str, records: Sequence[MemoryRecord]) -> list[str]:
    """Return the ids of a store's runs in which a step wrote or recalled any of these records of a scope."""
    patterns = [f"%{operation}#%" for operation in (*READS, *WRITES)]
    patterns.append('%"memory_uses"%')
    select = _SELECT_RUNS_WITH_STEP.format(paths=" OR ".join(["data LIKE ?"] * len(patterns)))
    starts: dict[tuple[str, str], StepStarted] = {}
    traces = _Traces(records)
    holders = []
    for _, run_id in await store.submit(store.database.rows, select, *patterns):
        try:
            events = await store.read(run_id)
        except RunDamaged:
            continue
        calls = [call for call in recorded_calls(events, starts) if call.location["scope"] == scope]
        uses = [use for use in memory_uses_in(events) if use["location"]["scope"] == scope]
        if any(map(traces.are_in, calls)) or any(map(traces.were_read_in, uses)):
            holders.append(run_id)
    return holders


async def runs_that_use(store: Store, scopes: Collection[str]) -> defaultdict[str, set[str]]:
    """Return which of these scopes each run has read or written, by the id of each run that used any."""
    used: defaultdict[str, set[str]] = defaultdict(set)
    if not scopes:
        return used
    newest = await store.submit(store.database.scalar, "SELECT coalesce(max(number), 0) FROM runs")
    for after in range(0, newest, _RUNS_PER_FETCH):
        for run_id, scope in await store.submit(_read_uses, store.database, after):
            if scope in scopes:
                used[run_id].add(scope)
    return used


def _read_uses(database: Database, after: int) -> list[tuple[str, str]]:
    """Return the run's id and the scope of each use of a memory, in the next runs after a number."""
    patterns = [f'%"name":"{operation}"%' for operation in (*READS, *WRITES)]
    patterns.append('%"memory_uses"%')
    select = _SELECT_STEPS.format(steps=" OR ".join(["data LIKE ?"] * len(patterns)))
    unpacker = Unpacker(database.read_blob)
    uses = []
    with database.reading_past_damage():
        for run_id, event_type, data in database.rows(select, after, after + _RUNS_PER_FETCH, *patterns):
            with suppress(*DAMAGE_ERRORS):
                event = unpacker.unpack(event_type, data)
                if event.type == "step_started" and _is_of_memory(event):
                    uses.append((run_id, event.arguments[0]["scope"]))
                uses += [(run_id, use["location"]["scope"]) for use in memory_uses_in([event])]
    return uses


def _is_of_memory(start: StepStarted) -> bool:
    """Return whether a step is one of `operations`, and not a user's function of the same name."""
    arguments = start.arguments
    if start.name not in (*READS, *WRITES) or not isinstance(arguments, list) or not arguments:
        return False
    return isinstance(arguments[0], dict) and "scope" in arguments[0]


class _Traces:
    """The forms in which some records appear in the arguments and the results of steps."""

    def __init__(self, records: Sequence[MemoryRecord]) -> None:
        self._lines = RecalledLines(records)
        self._ids = {record.id for record in records}
        self._texts = {record.text for record in records if record.key is None}
        self._fact_keys = {record.key for record in records if record.key is not None}

    def are_in(self, call: RecordedCall) -> bool:
        """Return whether a call holds one of the records, or an earlier value of one of their facts."""
        match call.operation:
            case "recollect":
                return any(self._has_line(line) for line in call.result if isinstance(line, str))
            case "recall":
                return any(hit["id"] in self._ids for hit in call.result)
            case "facts":
                return not self._fact_keys.isdisjoint(call.result)
            case "remember":
                return any(text in self._texts for text, _ in call.arguments[0])
        return call.operation == "learn" and call.arguments[0] in self._fact_keys

    def were_read_in(self, use: dict[str, Any]) -> bool:
        return any(which in self._ids or which in self._fact_keys for which in use.get("read", []))

    def _has_line(self, line: str) -> bool:
        key = line.removeprefix(BULLET).partition(": ")[0]
        return line in self._lines or key in self._fact_keys
