"""Lock files beside a SQLite store. The system releases each one when its process dies."""

from __future__ import annotations

import os
import re
import secrets
import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from coterie._foundation.private_files import PRIVATE_FILE, PRIVATE_FOLDER, make_private

if sys.platform != "win32":
    import fcntl

# A writer waits this many seconds for another process's transaction.
WRITE_TIMEOUT = 30.0
# It waits this long for one that is rewriting the whole file, and has left this stamp.
_REWRITE_TIMEOUT = 3600.0
_REWRITING = "rewriting"
_WRITE_RETRY_INTERVAL = 0.001
_STAMP_LENGTH = 128


def wal_is_safe() -> bool:
    """Return whether connections may share a write-ahead log.

    Before 3.51.3, SQLite can corrupt a file when one connection writes while another checkpoints
    (https://sqlite.org/wal.html#walresetbug). `LockFiles.writing` prevents that wherever there is `flock`.
    """
    return sys.platform != "win32" or sqlite3.sqlite_version_info >= (3, 51, 3)


def _prepare_folder(folder: Path) -> None:
    folder.mkdir(mode=PRIVATE_FOLDER, exist_ok=True)
    # Another account could stop every writer by taking a lock. The locks work even if the mode cannot be set.
    with suppress(OSError):
        make_private(folder)


class LockFiles:
    """The locks of one connection to a SQLite store. For `runs.db` they are in the folder `runs.db-locks`.

    A store in memory has no path and needs no files, since no other process can see it.

    Attributes:
        holder_token: The random text that stands for this connection, and names the file that announces it.
    """

    def __init__(self, store_path: Path | None) -> None:
        self.holder_token = secrets.token_hex(8)
        self._folder: Path | None = None
        if store_path is not None:
            self._folder = store_path.with_name(f"{store_path.name}-locks")
        self._write_lock_descriptor: int | None = None
        self._folder_descriptor: int | None = None
        self._announcement: sqlite3.Connection | None = None
        self._taken_in_memory: set[str] = set()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Admit one writer at a time, across processes. Raise `TimeoutError` after `WRITE_TIMEOUT`."""
        if self._folder is None or sys.platform == "win32":
            yield
            return
        if self._write_lock_descriptor is None:
            _prepare_folder(self._folder)
            self._write_lock_descriptor = os.open(
                self._folder / "write", os.O_RDWR | os.O_CREAT, PRIVATE_FILE
            )

        # The lock is polled, since a process that was stopped while holding it would block us for ever.
        began = time.monotonic()
        patience = WRITE_TIMEOUT
        while True:
            try:
                fcntl.flock(self._write_lock_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if self.has_stamp(_REWRITING):
                    patience = _REWRITE_TIMEOUT
                if time.monotonic() > began + patience:
                    raise TimeoutError(f"another process has been writing for {patience:.0f} s") from None
                time.sleep(_WRITE_RETRY_INTERVAL)
        try:
            yield
        finally:
            fcntl.flock(self._write_lock_descriptor, fcntl.LOCK_UN)

    def announce_writer(self) -> None:
        """Show that this connection writes to the store's log, by a shared lock on the folder of locks."""
        if self._folder is None or sys.platform == "win32" or self._folder_descriptor is not None:
            return
        _prepare_folder(self._folder)
        self._folder_descriptor = os.open(self._folder, os.O_RDONLY)
        fcntl.flock(self._folder_descriptor, fcntl.LOCK_SH)

    def withdraw_writer(self) -> None:
        if self._folder_descriptor is not None and sys.platform != "win32":
            # Closing alone would leave the lock with any process that was forked meanwhile.
            fcntl.flock(self._folder_descriptor, fcntl.LOCK_UN)
            os.close(self._folder_descriptor)
            self._folder_descriptor = None

    def has_writer(self) -> bool:
        """Return whether any connection has announced that it writes. Windows never loses SQLite's locks."""
        if self._folder is None or sys.platform == "win32":
            return False
        try:
            descriptor = os.open(self._folder, os.O_RDONLY)
        except OSError:
            return False
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(descriptor)
        return False

    def write_stamp(self, stamp: str) -> None:
        """Leave a short text for the next writer. Call it while `writing`."""
        if self._write_lock_descriptor is not None:
            # The disk may be full, and a missing stamp costs only a check.
            with suppress(OSError):
                os.pwrite(self._write_lock_descriptor, stamp.encode().ljust(_STAMP_LENGTH), 0)

    def ask_for_patience(self) -> None:
        """Have other writers wait for as long as rewriting a large file takes. Call it while `writing`."""
        self.write_stamp(_REWRITING)

    def has_stamp(self, stamp: str) -> bool:
        """Return whether the last writer left this text. Where writers have no lock file, any text passes."""
        if self._write_lock_descriptor is None:
            return True
        return os.pread(self._write_lock_descriptor, _STAMP_LENGTH, 0).rstrip() == stamp.encode()

    def exclusive(self, name: str) -> AbstractContextManager[object]:
        """Return the lock of this name. Entering it raises `TimeoutError` at once if another has it."""
        # The import is late, since most programs never need this lock.
        from filelock import FileLock

        if self._folder is None:
            return self._exclusive_in_memory(name)
        _prepare_folder(self._folder)
        stem = sha256(name.encode()).hexdigest()[:20]
        return FileLock(self._folder / f"{stem}.lock", timeout=0, mode=PRIVATE_FILE)

    @contextmanager
    def _exclusive_in_memory(self, name: str) -> Iterator[None]:
        if name in self._taken_in_memory:
            raise TimeoutError
        self._taken_in_memory.add(name)
        try:
            yield
        finally:
            self._taken_in_memory.remove(name)

    def announce_holder(self) -> None:
        """Show other processes that this holder is alive, until `close`.

        The sign is an exclusive lock on an empty database: SQLite's locks work on every system, can be
        probed by many at once, and are not inherited by a fork.
        """
        if self._folder is None or self._announcement is not None:
            return
        _prepare_folder(self._folder)
        path = self._folder / self.holder_token
        path.touch(mode=PRIVATE_FILE)
        self._announcement = sqlite3.connect(path, isolation_level=None)
        self._announcement.execute("PRAGMA journal_mode = OFF")
        self._announcement.execute("BEGIN EXCLUSIVE")

    def is_alive(self, holder: str) -> bool:
        """Return whether a holder still has the lock by which it announced itself."""
        path = self._announcement_path(holder)
        if path is None:
            return False
        try:
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=0)) as probe:
                probe.execute("PRAGMA schema_version")
        except sqlite3.OperationalError as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
        return False

    def forget_holder(self, holder: str) -> None:
        """Remove the file of a holder that is gone."""
        path = self._announcement_path(holder)
        if path is not None:
            with suppress(OSError):
                path.unlink()

    def _announcement_path(self, holder: str) -> Path | None:
        # A token is read from the store, so it is not trusted as a file name until its form is checked.
        if self._folder is None or not re.fullmatch("[0-9a-f]{16}", holder):
            return None
        return self._folder / holder

    def close(self) -> None:
        """Withdraw this holder's announcement, and close the file of the write lock."""
        if self._announcement is not None:
            self._announcement.close()
            self.forget_holder(self.holder_token)
        if self._write_lock_descriptor is not None:
            os.close(self._write_lock_descriptor)
