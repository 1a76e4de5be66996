"""The file of a SQLite store: whether we may write to it, and whether it is still the one that we opened."""

from __future__ import annotations

import os
import sqlite3
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from coterie._foundation.private_files import PRIVATE_FILE
from coterie._store.locks import WRITE_TIMEOUT

# The name of SQLite's way of opening files without locking them.
_UNLOCKED_VFS = "win32-none" if sys.platform == "win32" else "unix-none"
# The size of any page is a multiple of this.
_SMALLEST_PAGE = 512


class FileState(NamedTuple):
    """What tells a file from another in its place, and from itself after a write."""

    inode: int
    size: int
    modified: int


def _state_of(path: str) -> FileState | None:
    try:
        status = os.stat(path)  # noqa: PTH116  (This is done for each commit, and a Path takes twice as long.)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return FileState(status.st_ino, status.st_size, status.st_mtime_ns)


def _inode_of(path: str) -> int | None:
    state = _state_of(path)
    return state.inode if state else None


class StoreFile:
    """A store's file, and the files that SQLite keeps beside it.

    Attributes:
        path: The absolute path of the store.
        is_read_only: Whether the last `connect` could open it only for reading.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_read_only = False
        self._name = str(path)
        self._log_name = f"{path}-wal"
        self._inode: int | None = None
        self._log_inode: int | None = None

    def state(self) -> FileState | None:
        """Return the state of whatever file is at the store's path now."""
        return _state_of(self._name)

    def connect(self) -> sqlite3.Connection:
        """Open the file, and create it if it is missing. It is opened for reading if it cannot be written."""
        if not self.path.exists():
            # We create the file ourselves, for its owner alone, since prompts and replies are private.
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, PRIVATE_FILE))
        self._inode = _inode_of(self._name)
        # A writer also needs the folder, for the log and the locks.
        self.is_read_only = not (_may_write(self.path) and _may_write(self.path.parent))
        if self.is_read_only:
            return self._connect_read_only()
        return sqlite3.connect(self.path, timeout=WRITE_TIMEOUT, isolation_level=None)

    def _connect_read_only(self) -> sqlite3.Connection:
        """Open the file without making any beside it.

        Even a reader would make a write-ahead log and its index. Either the folder forbids that, or they
        would get the store's mode and keep out writers once the store is writable again.
        """
        uri = f"{self.path.as_uri()}?mode=ro"
        log = _state_of(self._log_name)
        journal = _state_of(f"{self.path}-journal")
        if (log and _state_of(f"{self.path}-shm")) or (journal and journal.size):
            return sqlite3.connect(uri, uri=True, timeout=WRITE_TIMEOUT, isolation_level=None)
        if not (log and log.size):
            return sqlite3.connect(f"{uri}&immutable=1", uri=True, isolation_level=None)
        # The newest runs are in a log that has no index. In this mode, SQLite builds one in memory.
        connection = sqlite3.connect(f"{uri}&vfs={_UNLOCKED_VFS}", uri=True, isolation_level=None)
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        return connection

    def close_and_keep_log(self, connection: sqlite3.Connection) -> None:
        """Close a connection without the checkpoint and the deletion of the log that the last one does.

        A connection that only reads can do neither, so one of those is made the last. Python has a setting
        for this only from 3.12.
        """
        with ExitStack() as last, closing(connection), suppress(sqlite3.Error, UnicodeDecodeError):
            reader = sqlite3.connect(f"{self.path.as_uri()}?mode=ro", uri=True, timeout=WRITE_TIMEOUT)
            last.callback(reader.close)
            reader.execute("PRAGMA schema_version").fetchall()

    def is_cut(self) -> bool:
        """Return whether the file ends within a page, and no log could have the rest."""
        state = self.state()
        if state is None or state.size % _SMALLEST_PAGE == 0:
            return False
        log = _state_of(self._log_name)
        return not (log and log.size)

    def newest_run_without_log(self) -> list[tuple[int, str]]:
        """Return the number and the id of the newest run in the file itself, if it can be read alone."""
        uri = f"{self.path.as_uri()}?mode=ro&immutable=1"
        try:
            with closing(sqlite3.connect(uri, uri=True)) as connection:
                return connection.execute("SELECT number, id FROM runs ORDER BY 1 DESC LIMIT 1").fetchall()
        except sqlite3.DatabaseError:
            return []

    def remember_log(self) -> None:
        """Note which file the write-ahead log is, once the connection has written to it."""
        self._log_inode = _inode_of(self._log_name)

    def has_our_log(self) -> bool:
        """Return whether the log beside the store is the one that we write to, if we write to any."""
        return self._log_inode is None or _inode_of(self._log_name) == self._log_inode

    def is_ours(self, state: FileState | None) -> bool:
        """Return whether a state is of the file that we opened. SQLite goes on writing to a deleted one."""
        return state is not None and state.inode == self._inode


def _may_write(path: Path) -> bool:
    return os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids)
