"""`NoteTaker`: telling the store what the viewer shows of a batch, and its runs cannot say."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextvars import ContextVar
from pathlib import Path

from coterie._batch.identity import BatchSource
from coterie._batch.results import Row
from coterie._foundation.jsonvalue import fix_surrogates
from coterie._foundation.redaction import redact, register_environment, register_pasted
from coterie._store import Store
from coterie._store.batch_notes import BatchCall, BatchNotes, RowNote
from coterie._store.batches import parse_row_run_id

# Notes are written together, at most this many seconds apart while rows keep ending.
_WRITE_INTERVAL = 1.0
_MAX_REASON_LENGTH = 2000

command_words: ContextVar[Sequence[str]] = ContextVar("coterie_command_words", default=())
"""The words after `coterie` that would repeat the present command, if this is one."""


class NoteTaker:
    """The notes on one call of a batch. None is written until a row begins or fails."""

    def __init__(self, store: Store, batch: str, source: BatchSource, owner: str | None) -> None:
        self._store = store
        self._tables = BatchNotes(store.database)
        self._batch = batch
        self._source = source
        self._owner = owner
        self._has_begun = False
        self._unwritten: dict[tuple[str, str], RowNote] = {}
        self._written_at = time.monotonic()

    async def begin(self) -> None:
        """Replace the notes of any earlier call with this one's command and the numbers of its rows."""
        if self._has_begun:
            return
        self._has_begun = True
        source = self._source
        rows = [RowNote(key, "", source.table.numbers[position]) for position, key in source.keys.items()]
        await self._store.submit(self._tables.begin_call, self._batch, self._describe_call(), rows)

    async def add(self, row: Row, key: str, arm: str = "", score: float | None = None) -> None:
        """Take note of how a row has ended. `key` and `arm` name it if it has no run."""
        await self.begin()
        parts = parse_row_run_id(row.id or "")
        if parts:
            key = parts.key
        # A row may fail while its latest run says otherwise, as when a change could repeat a side effect.
        reason = _storable(row.error or "")[:_MAX_REASON_LENGTH] if row.status == "failed" else ""
        status = row.status if reason or not parts else ""
        if status or arm:
            self._unwritten[key, arm] = RowNote(key, arm, row.number, status, reason, score, time.time())
        if time.monotonic() > self._written_at + _WRITE_INTERVAL:
            await self.write()

    async def write(self) -> None:
        """Write the notes that have been taken."""
        notes = list(self._unwritten.values())
        self._unwritten.clear()
        self._written_at = time.monotonic()
        if notes:
            await self._store.submit(self._tables.add, self._batch, notes)

    async def set_verdict(self, verdict: str) -> None:
        await self._store.submit(self._tables.set_verdict, self._batch, _storable(verdict))

    def _describe_call(self) -> BatchCall:
        words = list(command_words.get())
        register_environment()
        register_pasted(words)
        folder = _storable(str(Path.cwd())) if words else ""
        # Data that came through a pipe cannot be read again, and without its secret a command is another.
        path = self._source.table.path
        if not (path and (path.is_file() or path.is_dir())) or any(_storable(word) != word for word in words):
            words = []
        return BatchCall(self._source.kind, self._owner, words, folder)


def _storable(text: str) -> str:
    return redact(fix_surrogates(text))
