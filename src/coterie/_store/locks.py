"""Locks beside a SQLite store, which the system lets go of when their process dies."""

from __future__ import annotations

import os
import re
import secrets
import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from hashlib import sha256
from pathlib import Path

if sys.platform != "win32":
    import fcntl

PATIENCE = 30.0  # seconds to wait for another process's transaction


def wal_is_safe() -> bool:
    """Whether connections may share a write-ahead log.

    Before 3.51.3, SQLite can corrupt a file when one connection writes while another checkpoints
    (https://sqlite.org/wal.html#walresetbug). `Locks.writing` prevents that wherever there is `flock`.
    """
    return sys.platform != "win32" or sqlite3.sqlite_version_info >= (3, 51, 3)


class Locks:
    def __init__(self, store: Path | None) -> None:
        self._folder = store and store.with_name(f"{store.name}-locks")
        self._writer: int | None = None
        self._holder: sqlite3.Connection | None = None
        self.token = secrets.token_hex(8)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """One writer at a time, across processes."""
        if self._folder is None or sys.platform == "win32":
            yield
            return
        if self._writer is None:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            self._writer = os.open(self._folder / "write", os.O_RDWR | os.O_CREAT, 0o600)
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                fcntl.flock(self._writer, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:  # polled, since a stopped process would block us for ever
                if time.monotonic() > deadline:
                    raise TimeoutError(f"another process has been writing for {PATIENCE:.0f} s") from None
                time.sleep(0.001)
        try:
            yield
        finally:
            fcntl.flock(self._writer, fcntl.LOCK_UN)

    def exclusive(self, what: str) -> AbstractContextManager[object]:
        """Raises TimeoutError on entry if another holds it."""
        from filelock import FileLock

        if self._folder is None:
            return nullcontext()
        self._folder.mkdir(mode=0o700, exist_ok=True)
        return FileLock(self._folder / f"{sha256(what.encode()).hexdigest()[:20]}.lock", timeout=0)

    def announce(self) -> None:
        """Show other processes that the holder called `token` is alive, until `close`.

        The sign is an exclusive lock on an empty database: SQLite's locks work on every system, can be
        probed by many at once, and are not inherited by a fork.
        """
        if self._folder and self._holder is None:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            self._holder = sqlite3.connect(self._folder / self.token, isolation_level=None)
            self._holder.execute("PRAGMA journal_mode = OFF")
            self._holder.execute("BEGIN EXCLUSIVE")

    def is_alive(self, token: str) -> bool:
        if self._folder is None or not re.fullmatch("[0-9a-f]{16}", token):
            return False
        try:
            address = f"{(self._folder / token).as_uri()}?mode=ro"
            with closing(sqlite3.connect(address, uri=True, timeout=0)) as probe:
                probe.execute("PRAGMA schema_version")
        except sqlite3.OperationalError as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
        return False

    def forget(self, token: str) -> None:
        """Remove the sign of a holder that is gone."""
        if self._folder and re.fullmatch("[0-9a-f]{16}", token):
            with suppress(OSError):
                (self._folder / token).unlink()

    def close(self) -> None:
        if self._holder:
            self._holder.close()
            self.forget(self.token)
        if self._writer is not None:
            os.close(self._writer)
