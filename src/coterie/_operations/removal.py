"""Removing runs, by their ids or by their age. The work is done in short parts, so that live runs go on."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from coterie._foundation.errors import ConfigError, StoreError
from coterie._foundation.names import did_you_mean
from coterie._operations.moments import Moment, read_moment
from coterie._operations.progress import OnProgress, ignore_progress
from coterie._store import Store
from coterie._store.batches import lock_name, parse_row_run_id
from coterie._store.listing import STATUSES
from coterie._store.origins import read_origins
from coterie._store.records import UNFINISHED_STATUSES
from coterie._store.removal import RunRemoval
from coterie._store.search import RunSearch
from coterie._store.unused_blobs import UnusedBlobs

DEFAULT_STATUS = "done"
_ANY_STATUS = "all"
_REMOVABLE_STATUSES = tuple(status for status in STATUSES if status != "running")
_RUNS_PER_PART = 200
# Other processes poll for their turn to write, so they are given this many seconds between two parts.
_PAUSE = 0.005


async def check_removable(store: Store, ids: Collection[str], owner: str | None = None) -> None:
    """Raise `ConfigError` if an unfinished run that is to stay reuses one of these, which are `owner`'s."""
    for rerun, parent in (await _parents_of_unfinished(store, owner)).items():
        if parent in ids and rerun not in ids:
            raise ConfigError(
                f"Run {rerun} is an unfinished rerun of {parent}, and would have to buy "
                "its answers again. Finish it first, or remove both."
            )


async def remove_runs(store: Store, ids: Sequence[str]) -> None:
    """Delete runs that no live process holds, all or none, and free the space that only they used."""
    async with removing(store):
        await store.submit(RunRemoval(store.database, store.runs).delete, ids)
        await delete_unused_blobs(store)
        await store.submit(store.database.shrink)


# Old runs


@dataclass(frozen=True, slots=True)
class Pruning:
    """The old runs that are to be removed, and those that are spared.

    Attributes:
        before: A run is old if it was last written to before this moment.
        statuses: The status of each run that is to be removed, by its id, oldest first.
        spared: How many old runs of each other status there are.
        needed: How many more are spared since an unfinished rerun draws on them.
    """

    before: float
    statuses: dict[str, str]
    spared: Counter[str]
    needed: int


async def plan_pruning(store: Store, older_than: Moment, status: str | Sequence[str]) -> Pruning:
    """Return which runs are old enough to remove. Nothing is written."""
    before = read_moment("older_than", older_than)
    if before > time.time():
        raise ConfigError(
            f"older_than is in the future, at {older_than}. To remove runs of any age, give 0s."
        )
    wanted = _read_statuses(status)
    old_runs = await store.submit(RunRemoval(store.database, store.runs).older_than, before)
    statuses = {run.id: run.status for run in old_runs if run.status in wanted}
    spared = Counter(run.status for run in old_runs if run.status not in wanted)

    reruns = await _parents_of_unfinished(store)
    ancestors = await _with_ancestors(store, {reruns[id] for id in reruns if id not in statuses})
    needed = ancestors & statuses.keys()
    return Pruning(before, {id: statuses[id] for id in statuses if id not in needed}, spared, len(needed))


async def prune(store: Store, plan: Pruning, on_progress: OnProgress = ignore_progress) -> list[str]:
    """Remove a plan's runs, but for any that are in use by now, and return the ids of those that went."""
    removal = RunRemoval(store.database, store.runs)
    removed: list[str] = []
    async with removing(store):
        busy_batches = await running_batches(store, set(filter(None, map(batch_of_run, plan.statuses))))
        ids = [id for id in plan.statuses if batch_of_run(id) not in busy_batches]
        for part in parts_of(ids):
            removed += await store.submit(removal.delete_if_older, part, plan.before)
            on_progress("Removing runs", len(removed), len(ids))
            await asyncio.sleep(_PAUSE)
        # This is done even if no run was removed, since an earlier try may have been killed before it.
        await delete_unused_blobs(store, on_progress)
        await store.submit(store.database.shrink)
    return removed


def _read_statuses(status: str | Sequence[str]) -> set[str]:
    given = [status] if isinstance(status, str) else status
    if not (isinstance(given, Sequence) and given and all(isinstance(each, str) for each in given)):
        raise ConfigError(f'status is a name such as "done", or a list of them, and not {status!r:.60}.')
    statuses = {name.strip().lower() for each in given for name in each.split(",")}
    if "running" in statuses:
        raise ConfigError(
            "A running run cannot be removed. Cancel it first. If its process died, it is crashed."
        )
    for name in statuses - {*_REMOVABLE_STATUSES, _ANY_STATUS}:
        hint = did_you_mean(name, [*_REMOVABLE_STATUSES, _ANY_STATUS])
        raise ConfigError(f"There is no status {name!r:.60}. {hint}")
    return set(_REMOVABLE_STATUSES) if _ANY_STATUS in statuses else statuses


async def _parents_of_unfinished(store: Store, owner: str | None = None) -> dict[str, str]:
    """Return the id of the run that each unfinished rerun reuses, by the rerun's id."""
    is_unfinished = f"status IN {UNFINISHED_STATUSES}"
    if owner is None:
        unfinished = await read_origins(store, is_unfinished)
    else:
        unfinished = await read_origins(store, f"{is_unfinished} AND owner = ?", owner)
    return {run.id: run.reuse for run in unfinished if run.reuse}


async def _with_ancestors(store: Store, ids: set[str]) -> set[str]:
    found = set(ids)
    unread = list(ids)
    while unread:
        for run in await read_origins(store, "id = ?", unread.pop()):
            if run.reuse and run.reuse not in found:
                found.add(run.reuse)
                unread.append(run.reuse)
    return found


# What every kind of removal does


def removing(store: Store) -> AbstractAsyncContextManager[None]:
    """Wait for any other removal to end, and keep the next one waiting. `UnusedBlobs` counts on that."""
    return store.exclusive("The removal of runs", wait=True)


def parts_of(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yield as many ids at a time as are deleted in one transaction."""
    for start in range(0, len(ids), _RUNS_PER_PART):
        yield ids[start : start + _RUNS_PER_PART]


def batch_of_run(id: str) -> str | None:
    row = parse_row_run_id(id)
    return row.batch if row else None


async def running_batches(store: Store, ids: Collection[str]) -> set[str]:
    """Return those of these batches that a process is running. It would not notice that a row is gone."""
    running = set()
    for id in ids:
        try:
            async with store.exclusive(lock_name(id)):
                pass
        except StoreError as error:
            if error.code != "run_busy":
                raise
            running.add(id)
    return running


async def delete_unused_blobs(store: Store, on_progress: OnProgress = ignore_progress) -> None:
    """Delete the texts that no run has any more, and their words. Call it while `removing`."""

    def erase_words() -> None:
        with store.database.transaction():
            RunSearch(store.database).erase_removed()

    await store.submit(erase_words)
    blobs = UnusedBlobs(store.database)
    await store.submit(blobs.begin)
    while await store.submit(blobs.mark_some):
        on_progress("Finding the texts in use", min(blobs.marked_run, blobs.newest_run), blobs.newest_run)
    parts = 0
    while await store.submit(blobs.sweep_some):
        parts += 1
        on_progress("Deleting the other texts", parts, None)
        await asyncio.sleep(_PAUSE)
