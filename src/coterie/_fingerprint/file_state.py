"""The state of a file or a folder, as a short text that changes when its content does."""

from __future__ import annotations

import os
import re
import sqlite3
import stat
import time
from collections.abc import Collection, Iterable
from contextlib import closing
from fnmatch import fnmatch
from functools import lru_cache
from hashlib import file_digest, sha256
from pathlib import Path

from coterie._fingerprint.source import short_hash
from coterie._foundation.secret_names import is_secret_name, without_secrets
from coterie._foundation.textfile import MIB

MISSING = "missing"
PRESENT = "present"
"""The state of a file whose content does not count, or cannot be read."""

# A larger file than this is known by its size and its time of change.
MAX_HASHED_BYTES = 64 * MIB
# So is a larger one than this that a step writes to, since it would be read again after every step.
MAX_HASHED_WRITTEN_BYTES = MIB
# A database's time of change also moves when its log is merged, so more of them are known by their content.
MAX_HASHED_DATABASE_BYTES = 8 * MIB
_STAMP = "stamp "
_DATABASE = "sqlite "
# A file can change again within this time and keep its time stamp.
_SETTLING_SECONDS = 2.0
_SQLITE_HEADER_BYTES = 100  # They count commits, even those that changed nothing.
_SECRET_SUFFIXES = (".pem", ".key", ".p12", ".pfx")
_SETTINGS_SUFFIXES = (".json", ".yaml", ".yml", ".toml", ".ini", ".pickle", "")
_MAX_SECRET_BYTES = 16_384
_SECRET_FILES = (".netrc", ".pgpass", ".htpasswd")
_IGNORED_ENTRY = re.compile(r"__pycache__|\.coterie|\.DS_Store|.*-(wal|shm|journal)")


def file_state(path: Path, *, is_database: bool = False, max_bytes: int = MAX_HASHED_BYTES) -> str:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return MISSING
    if not stat.S_ISREG(status.st_mode) or _holds_secret(path, status.st_size):
        return PRESENT
    statuses = [status]
    if is_database and (log := Path(f"{path}-wal")).is_file():
        statuses.append(log.stat())
    if status.st_size > max_bytes:
        stamps = [(each.st_size, each.st_mtime_ns) for each in statuses if each.st_size]
        return _STAMP + short_hash(repr(stamps))
    version = tuple((each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in statuses)
    is_settled = all(time.time() - each.st_ctime > _SETTLING_SECONDS for each in statuses)
    hash_content = _content_hash if is_settled else _content_hash.__wrapped__
    try:
        return hash_content(path, is_database, version)
    except (OSError, sqlite3.Error):
        return PRESENT


def state_like(recorded: str, path: Path) -> str:
    """Return a file's state, in the same form as one that was recorded."""
    if recorded in (MISSING, PRESENT):
        return PRESENT if os.path.exists(path) else MISSING  # noqa: PTH110
    if recorded.startswith(_STAMP):
        return file_state(path, is_database=True, max_bytes=-1)
    if not recorded.startswith(_DATABASE):
        return file_state(path)
    state = file_state(path, is_database=True)
    return recorded if state == PRESENT else state  # A step that is running has locked it.


@lru_cache(maxsize=4096)
def _content_hash(path: Path, is_database: bool, version: object) -> str:
    if is_database:
        return _DATABASE + _database_hash(path)
    if path.name.startswith(".env") or path.suffix == ".env":
        lines = path.read_text(encoding="utf-8", errors="replace").splitlines()
        settings = [line for line in lines if "=" in line and not line.lstrip().startswith("#")]
        kept = [without_secrets(line) for line in settings if not is_secret_name(line.partition("=")[0])]
        return short_hash(repr(kept))
    if not path.stat().st_size:  # It may be a lock file, whose locks would go if this process closed it.
        return short_hash("")
    with path.open("rb") as file:
        return short_hash(file_digest(file, sha256).hexdigest())


def _database_hash(path: Path) -> str:
    """SQLite reads the file, since it merges the log, and closing it here would drop the user's locks."""
    if not path.stat().st_size and not Path(f"{path}-wal").exists():
        return short_hash("")
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=0.05)) as connection:
        return short_hash(sha256(connection.serialize()[_SQLITE_HEADER_BYTES:]).hexdigest())


def _holds_secret(path: Path, size: int) -> bool:
    if path.suffix in _SECRET_SUFFIXES or path.name in _SECRET_FILES or path.parent.name == "secrets":
        return True
    if size > _MAX_SECRET_BYTES or not is_secret_name(path.stem):
        return False
    if path.suffix in _SETTINGS_SUFFIXES:
        return not path.stem.lower().endswith("_key")  # It may be an answer key.
    try:
        return len(path.read_bytes().split()) <= 1  # Otherwise it is a document about passwords.
    except OSError:
        return True


def folder_entries(folder: Path) -> set[str] | None:
    """Return the names in a folder, or None if it cannot be listed."""
    try:
        return set(os.listdir(folder))  # noqa: PTH208
    except (OSError, ValueError):
        return None


def listing_state(folder: Path, entries: Iterable[str] | None, patterns: Collection[str]) -> str:
    """Return the state of a folder with these entries. If it was searched by patterns, only matches count."""
    if entries is None:
        return MISSING
    names = [name for name in entries if not _IGNORED_ENTRY.fullmatch(name)]
    if patterns:
        names = [name for name in names if any(_may_match(folder / name, pattern) for pattern in patterns)]
    return short_hash(repr(sorted(names)))


def _may_match(entry: Path, pattern: str) -> bool:
    folders, _, name = pattern.rpartition("/")
    return fnmatch(entry.name, name) or (bool(folders) and entry.is_dir())
