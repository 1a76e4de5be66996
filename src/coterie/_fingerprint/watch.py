"""`StepWatch`: what one call of a user's function depends on, in the form in which it is stored.

`StepEnded.depends_on` holds only names, hashes and times. A part that would be empty is left out.

- "code" and "values" give the hash of each place that the step reaches, by its name.
- "imports" lists the user's modules that its functions import as they run.
- "files" gives the state of each file that it read, and "folders" a `Listing` of each folder that it listed.
- "wrote" gives a `Write` for each file that it changed.
- "began" is when it began, and "rerun" the id of its run if that is a rerun. Writes are judged by these.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Collection, Hashable
from contextlib import suppress
from types import CodeType
from typing import Any, NamedTuple

from coterie._fingerprint.file_watch import MAX_FILES, FileWatch
from coterie._fingerprint.own_writes import UNKNOWN, History, begin_use, end_use, original_hash
from coterie._fingerprint.reach import Reach
from coterie._fingerprint.slots import Slot
from coterie._fingerprint.values import is_code
from coterie._types.effects import Step


class _SlotInUse(NamedTuple):
    slot: Slot
    keys: list[Hashable]
    histories: list[History]


def hashes_of(reach: Reach) -> dict[str, str]:
    """Return the hash of each place that a step reads, as it was before any step changed it."""
    slots = [slot for slot in reach.slots.values() if slot.is_read]
    return {slot.name: original_hash(slot.keys, slot.hashed.hash) for slot in slots}


class StepWatch:
    """It is made just before a step's function is called, and is finished just after."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._reach = Reach(step)
        self._hashes = hashes_of(self._reach)
        self._code_names = {name for name in self._hashes if self._is_original_code(name)}
        self._in_use = []
        self._own_reads: set[Slot] = set()
        self.files = FileWatch(self._reach.project, self._reach.codes, self._note_read)
        for slot in self._reach.slots.values():
            if slot.is_written or not is_code(slot.value):
                keys = slot.keys
                self._in_use.append(_SlotInUse(slot, keys, begin_use(keys, slot.hashed.hash)))
            if issubclass(type(slot.value), sqlite3.Connection | sqlite3.Cursor):
                self._watch_database(slot.value)

    def finish(self) -> dict[str, Any]:
        """Return the step's `depends_on`."""
        for in_use in self._in_use:
            self._end_use(in_use)
        if self._reach.imports.has_new_module():
            self._add_what_it_imported()
        parts = {
            "code": {name: hash for name, hash in self._hashes.items() if name in self._code_names},
            "values": {name: hash for name, hash in self._hashes.items() if name not in self._code_names},
            "imports": sorted(self._reach.imports.found),
        }
        return {part: content for part, content in parts.items() if content} | self.files.summary()

    def _is_original_code(self, name: str) -> bool:
        slot = self._reach.slots[name]
        return is_code(slot.value) and slot.hashed.hash == self._hashes[name]

    def _watch_database(self, value: sqlite3.Connection | sqlite3.Cursor) -> None:
        """A connection that was opened before the step raises no event within it."""
        connection = value.connection if isinstance(value, sqlite3.Cursor) else value
        with suppress(sqlite3.Error, ValueError):  # It may be closed, or belong to another thread.
            cursor = sqlite3.Cursor(connection)
            for _, _, path in cursor.execute("PRAGMA database_list").fetchall():
                if path:
                    self.files.open_database(path)

    def _note_read(self, name: str, state: str, callers: Collection[CodeType]) -> None:
        """Remember a file with each value that its reader uses, in case that is a cache of the file."""
        for slot, _, histories in self._in_use:
            if not slot.users.isdisjoint(callers):
                self._own_reads.add(slot)
                if len(histories[0].files) < MAX_FILES:
                    histories[0].files[name] = state

    def _end_use(self, in_use: _SlotInUse) -> None:
        slot, keys, histories = in_use
        history = histories[0]
        before = slot.hashed.hash
        slot.refresh(self._reach.project)
        after = slot.hashed.hash
        # A cache that serves a step stays as it was, unless a step beside this one has just filled it.
        was_served = after != history.original and before in (after, history.original)
        may_be_cache = slot.is_cache or (slot.is_read and type(slot.value) not in (int, bool))
        if was_served and may_be_cache and slot not in self._own_reads:
            self.files.files = dict(history.files) | self.files.files
        end_use(keys, histories, None if history.latest is None else after)

    def _add_what_it_imported(self) -> None:
        """Add the modules that the step has just loaded, but for the values that it may have changed."""
        self._reach = Reach(self._step)
        for name, hash in hashes_of(self._reach).items():
            slot = self._reach.slots[name]
            if name in self._hashes:
                continue
            if slot.is_written:
                end_use(slot.places, begin_use(slot.places, UNKNOWN), None)
                continue
            self._hashes[name] = hash
            if is_code(slot.value):
                self._code_names.add(name)
