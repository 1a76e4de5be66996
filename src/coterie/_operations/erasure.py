"""Erasing a person from a store.

Each thing is deleted only after whatever is found through it. So after a kill, the same request finds all
that is left.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from operator import methodcaller
from typing import TypedDict

from coterie._foundation.errors import ConfigError, StoreError
from coterie._memory.scope_names import name_in_scope, owner_of_scope
from coterie._operations.person import Belongings, Person, find_belongings
from coterie._operations.progress import OnProgress, ignore_progress
from coterie._operations.removal import batch_of_run, delete_unused_blobs, parts_of, removing, running_batches
from coterie._store import Store, contents, memories
from coterie._store.damage import RunDamaged
from coterie._store.erasure import PersonalRows
from coterie._store.removal import RunRemoval

# The person's runs are looked for at most this many times, if new ones keep beginning.
_MAX_ROUNDS = 5
# A reader has a few seconds to finish in each try.
_TRIES_TO_PURGE = 3
# A shorter name, such as "17", could be any tag's value.
_MIN_TELLING_LENGTH = 3

_log = logging.getLogger("coterie")

# It stops the run that has this id, in whichever process that is.
Cancel = Callable[[str], Awaitable[object]]


class Erased(TypedDict):
    """What an erasure removed, or would. `Runner.erase` says what each key means."""

    runs: list[str]
    memories: int
    scopes: list[str]
    batches: list[str]
    accounts: list[str]
    still_in: list[str]


def summary_of(found: Belongings) -> Erased:
    return Erased(
        runs=list(found.runs),
        memories=found.memory_count,
        scopes=list(found.scopes),
        batches=list(found.batches),
        accounts=list(found.accounts),
        still_in=sorted(found.readers),
    )


class Erasure:
    """One erasure of a person."""

    def __init__(
        self, store: Store, person: Person, cancel: Cancel, on_progress: OnProgress = ignore_progress
    ) -> None:
        self._store = store
        self._person = person
        self._cancel = cancel
        self._on_progress = on_progress
        self._rows = PersonalRows(store.database)
        self._erased = summary_of(Belongings())

    async def carry_out(self, surveyed: Belongings) -> Erased:
        """Erase the person, of whom `survey` has just found these things, and return what was removed.

        Raises:
            StoreError: If a run or a batch of theirs cannot be stopped, or the files cannot be rewritten.
        """
        store = self._store
        if not await store.submit(store.database.is_set_up):
            return self._erased
        async with removing(store):
            found = await self._delete_runs()
            for scope, size in found.scopes.items():
                await store.submit(self._rows.erase_scope, scope)
                self._erased["scopes"].append(scope)
                self._erased["memories"] += size
            for batch in found.batches:
                await store.submit(self._rows.erase_batch, batch)
                self._erased["batches"].append(batch)
            # An account that has paid for nothing was known to be theirs only by their runs.
            self._erased["accounts"] = sorted({*surveyed.accounts, *found.accounts})
            await self._erase_from_ledger()
            await delete_unused_blobs(store, self._on_progress)
            await self._purge()
        self._erased["still_in"] = sorted(surveyed.readers | found.readers)
        return self._erased

    async def _delete_runs(self) -> Belongings:
        """Delete the person's runs and what those wrote to other scopes. Return what is left."""
        for _ in range(_MAX_ROUNDS):
            self._on_progress("Finding what is theirs", 0, None)
            found = await find_belongings(self._store, self._person)
            await self._refuse_running_batches(found)
            if not (found.runs or found.other_memories):
                return found
            try:
                if await self._stop_runs(found):
                    # They may have written more memories, or started other runs, before they stopped.
                    found = await find_belongings(self._store, self._person)
                await self._delete(found)
            except StoreError as error:
                if error.code != "run_busy":
                    raise
        raise StoreError(
            "The person's runs keep being started or resumed. Stop what does that, and erase again."
        )

    async def _refuse_running_batches(self, found: Belongings) -> None:
        batches = {*found.batches, *filter(None, map(batch_of_run, found.runs))}
        for batch in await running_batches(self._store, batches):
            raise StoreError(
                f"Batch {batch} is being run right now, and would start new runs. Stop it, and erase again."
            )

    async def _stop_runs(self, found: Belongings) -> bool:
        """Cancel the runs that are under way, or have crashed. Return whether there were any."""

        async def stop(id: str) -> None:
            with suppress(ConfigError, RunDamaged):  # It has ended meanwhile, or nobody can be running it.
                await self._cancel(id)

        ids = [run.id for run in found.runs.values() if run.status in ("running", "queued")]
        for part in parts_of(ids):
            self._on_progress("Stopping their runs", 0, None)
            for outcome in await asyncio.gather(*map(stop, part), return_exceptions=True):
                if outcome is not None:
                    raise outcome
        return bool(ids)

    async def _delete(self, found: Belongings) -> None:
        store = self._store
        for scope, memory_ids in found.other_memories.items():
            records = await store.memories(methodcaller("forget", scope, sorted(memory_ids)))
            self._erased["memories"] += len(records)

        runs = sorted(found.runs.values(), reverse=True)  # A run is found through the older ones.
        # An owner's tags are dealt with later, together with those of their runs that were removed earlier.
        tags = {run.number: run.tags for run in runs if run.owner not in self._person.owners}
        if any(tags.values()):
            await store.submit(self._rows.erase_tags_of_runs, tags)
        removal = RunRemoval(store.database, store.runs)
        done = 0
        for part in parts_of([run.id for run in runs]):
            await store.submit(removal.delete, part)
            self._erased["runs"][:0] = reversed(part)
            done += len(part)
            self._on_progress("Removing runs", done, len(runs))

    async def _erase_from_ledger(self) -> None:
        person = self._person
        if person.owners:
            await self._store.submit(self._rows.erase_owners, person.owners, self._erased["accounts"])
        names = [(name_in_scope(scope), owner_of_scope(scope)) for scope in person.scopes]
        for name, owner in [*names, *person.chats]:
            if len(name) >= _MIN_TELLING_LENGTH:
                await self._store.submit(self._rows.erase_tags_that_name, name, owner)

    async def _purge(self) -> None:
        store = self._store
        self._on_progress("Rewriting the store's files", 0, None)
        if not await store.submit(store.database.may_purge):
            _log.warning(
                "The rows are deleted, but PostgreSQL keeps their bytes until it uses that space again. To "
                "clear them now, erase again as the owner of the tables."
            )
            return
        tables = list(dict.fromkeys([*contents.TABLES, *memories.TABLES, "run_words"]))
        for _ in range(_TRIES_TO_PURGE):
            if await store.submit(store.database.purge, tables):
                return
        raise StoreError(
            f"The person's data can no longer be read from {store.name}, but its bytes may still be in the "
            "files. Another program is reading the database, as a backup does, or the disk has no room for a "
            "copy of it. Erase again to finish."
        )
