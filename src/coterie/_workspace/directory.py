"""`Directory`: a tree written out on disk, for commands to run in. The store can always make it again."""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from coterie._documents.index_file import private_cache
from coterie._foundation.redaction import redact
from coterie._workspace.left_out import CACHES
from coterie._workspace.limits import check_size
from coterie._workspace.source import is_recordable, read_entry
from coterie._workspace.tree import Blobs, Entry, Tree, as_utf8, file_entry, is_same, parents_of

# A directory that is younger than this many seconds may be about to take its lock.
_GRACE = 60.0
_FOLDER_MODE = 0o755

_Stamp = tuple[int, int, int, int]


class Directory:
    """All of its methods block, and none may be called while a command runs, but for `check_size`.

    Attributes:
        files: The folder that holds the workspace's files.
        scratch: A private folder beside it.
        has_removed_key: Whether the last `read` found a key in a file, and replaced it.
    """

    def __init__(self) -> None:
        parent = private_cache("workspaces")
        _remove_abandoned(parent)
        self.scratch = Path(tempfile.mkdtemp(dir=parent))
        self._lock = FileLock(self.scratch / "lock", thread_local=False)
        self._lock.acquire()
        self.files = self.scratch / "workspace"
        self.files.mkdir()
        self._entries: Mapping[str, Entry] = {}
        self._stamps: dict[str, _Stamp] = {}
        self._written_until = 0
        self.has_removed_key = False

    def close(self) -> None:
        self._lock.release()
        _remove(self.scratch)

    def lacks(self, tree: Tree) -> dict[str, Entry]:
        """Return the entries of a tree that are not on disk yet."""
        return {
            path: entry for path, entry in tree.entries.items() if not is_same(entry, self._entries.get(path))
        }

    def write(self, tree: Tree, contents: Mapping[str, bytes]) -> None:
        """Make the files equal to a tree, given the contents of those that it `lacks`."""
        is_first = not self._entries
        for path, entry in self._entries.items():
            if not is_same(entry, tree.entries.get(path)):
                self._delete(path, entry)
        newest = max((entry.revision for entry in tree.entries.values()), default=0)
        now = time.time()
        for path, entry in self.lacks(tree).items():
            file = self.files / path
            file.parent.mkdir(parents=True, exist_ok=True)
            if entry.kind == "folder":
                file.mkdir()
            elif entry.kind == "link":
                file.symlink_to(entry.content)
            else:
                file.write_bytes(contents[path])
                file.chmod(_mode_of(is_executable=entry.is_executable))
                if is_first:
                    modified = now - 1 - (newest - entry.revision)
                    os.utime(file, (modified, modified))
            self._stamps[path] = _stamp_of(file.lstat())
        self._entries = tree.entries
        # A disk's clock moves in ticks, and a file that changes again within one keeps its stamp.
        marker = self.scratch / "written"
        marker.touch()
        self._written_until = marker.stat().st_ctime_ns

    def read(self, contents: Blobs) -> dict[str, Entry]:
        """Return the entries on disk, and add the changed files to `contents`. Raises `TooLarge`."""
        self.has_removed_key = False
        entries: dict[str, Entry] = {}
        stamps = {}
        size = 0
        for path, status in self._walk(tidy=True):
            size += status.st_size if stat.S_ISREG(status.st_mode) else 0
            check_size(len(entries) + 1, size)
            if self._stamps.get(path) == _stamp_of(status) and status.st_ctime_ns < self._written_until:
                entries[path] = self._entries[path]
            else:
                entries[path] = self._read_entry(self.files / path, status, contents)
                status = (self.files / path).lstat()
            stamps[path] = _stamp_of(status)
        self._entries = entries
        self._stamps = stamps
        return entries

    def check_size(self) -> None:
        """Raise `TooLarge` if a running command has taken the files past their limit."""
        size = 0
        for count, (_, status) in enumerate(self._walk(tidy=False), start=1):
            size += status.st_size if stat.S_ISREG(status.st_mode) else 0
            check_size(count, size)

    def _read_entry(self, file: Path, status: os.stat_result, contents: Blobs) -> Entry:
        """A file is left as `write` would make it, so that a run goes on alike with or without a crash."""
        if not stat.S_ISREG(status.st_mode):
            return read_entry(file, status, contents)
        is_executable = bool(status.st_mode & stat.S_IXUSR)
        file.chmod(_mode_of(is_executable=is_executable))
        data = file.read_bytes()
        text = as_utf8(data)
        redacted = redact(text).encode() if text else data
        self.has_removed_key = self.has_removed_key or redacted != data
        if redacted != data or status.st_nlink > 1:
            file.unlink()
            file.write_bytes(redacted)
            file.chmod(_mode_of(is_executable=is_executable))
        return file_entry(redacted, contents, is_executable=is_executable)

    def _delete(self, path: str, entry: Entry) -> None:
        if entry.kind == "folder":
            (self.files / path).rmdir()
        else:
            (self.files / path).unlink()
        del self._stamps[path]
        with suppress(OSError):  # It stops at the first folder that holds something else.
            for parent in parents_of(path):
                (self.files / parent).rmdir()

    def _walk(self, *, tidy: bool) -> Iterator[tuple[str, os.stat_result]]:
        """Yield the files, links and empty folders. With `tidy`, remove what is not to be recorded."""
        folders = [""]
        while folders:
            prefix = folders.pop()
            folder = self.files / prefix
            try:
                if tidy and stat.S_IMODE(folder.lstat().st_mode) != _FOLDER_MODE:
                    folder.chmod(_FOLDER_MODE)
                with os.scandir(folder) as listing:
                    children = [(child.name, child.stat(follow_symlinks=False)) for child in listing]
            except OSError:
                if tidy:
                    raise
                continue  # The running command has just removed or closed it.
            is_empty = bool(prefix)
            for name, status in children:
                if tidy and (name in CACHES or not is_recordable(status)):
                    _remove(folder / name)
                    continue
                is_empty = False
                if stat.S_ISDIR(status.st_mode):
                    folders.append(f"{prefix}{name}/")
                else:
                    yield prefix + name, status
            if is_empty and tidy:
                yield prefix[:-1], folder.lstat()


def _mode_of(*, is_executable: bool) -> int:
    return 0o755 if is_executable else 0o644


def _stamp_of(status: os.stat_result) -> _Stamp:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _remove(path: Path) -> None:
    """Remove a file or a folder, even if a command has closed some of its folders."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    with suppress(OSError, RecursionError):
        path.chmod(_FOLDER_MODE)
        for folder, names, _ in os.walk(path):
            for subfolder in (Path(folder, name) for name in names):
                if not subfolder.is_symlink():
                    subfolder.chmod(_FOLDER_MODE)
    with suppress(RecursionError):
        shutil.rmtree(path, ignore_errors=True)


def _remove_abandoned(parent: Path) -> None:
    """Remove the directories of processes that were killed."""
    for folder in parent.iterdir():
        with suppress(OSError, Timeout):
            if time.time() - folder.stat().st_mtime > _GRACE:
                with FileLock(folder / "lock", timeout=0):
                    _remove(folder)
