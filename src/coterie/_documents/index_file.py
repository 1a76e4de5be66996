"""The SQLite file that holds one folder's passages. It is in the user's cache, and can be made again."""

from __future__ import annotations

import atexit
import os
import shutil
import sqlite3
import tempfile
import unicodedata
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

from coterie._documents.passages import VERSION
from coterie._foundation.cache_folder import cache_folder
from coterie._foundation.private_files import PRIVATE_FOLDER

_BUSY_TIMEOUT = 60.0
_SCHEMA = """
CREATE TABLE IF NOT EXISTS facts (name text PRIMARY KEY, value);
CREATE TABLE IF NOT EXISTS files (path text PRIMARY KEY, stamp blob, content text, problem text);
CREATE INDEX IF NOT EXISTS files_by_content ON files (content, path);
CREATE TABLE IF NOT EXISTS contents (content text PRIMARY KEY, problem text);
CREATE TABLE IF NOT EXISTS passages (
    id integer PRIMARY KEY, content text, text text, first_line integer, last_line integer, page integer
);
CREATE INDEX IF NOT EXISTS passages_by_content ON passages (content);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (terms, content='', tokenize="ascii tokenchars '_'");
CREATE VIRTUAL TABLE IF NOT EXISTS word_counts USING fts5vocab (words, 'row');
"""


def index_path(root: Path) -> Path:
    """Return the file for a folder. Its terms depend on the version of Unicode, and so its name does."""
    key = os.fsencode(root) + f" {VERSION} {unicodedata.unidata_version}".encode()
    return private_cache("passages") / f"{sha256(key).hexdigest()[:32]}.db"


def private_cache(name: str) -> Path:
    """Return a folder in the cache that only this user can enter.

    Where the cache cannot be written, as in some containers, it lasts only as long as this process.
    """
    folder = cache_folder() / name
    with suppress(OSError):
        folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else _temporary_folder(name)


@cache
def _temporary_folder(name: str) -> Path:
    folder = tempfile.mkdtemp(prefix=f"coterie-{name}-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@contextmanager
def connected(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(path, timeout=_BUSY_TIMEOUT)) as connection:
        connection.execute("PRAGMA secure_delete = ON")  # The text of a deleted file must not stay behind.
        yield connection


def set_up(connection: sqlite3.Connection, root: Path) -> None:
    connection.executescript(_SCHEMA)
    with connection:
        write_fact(connection, "root", os.fsencode(root))


def read_fact(connection: sqlite3.Connection, name: str) -> bytes | None:
    """Return a fact about the whole index, or None if it has none or has not been set up."""
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'facts'").fetchone():
        return None
    row = connection.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
    return row[0] if row else None


def write_fact(connection: sqlite3.Connection, name: str, value: bytes) -> None:
    connection.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, value))


def remove_abandoned_indexes(folder: Path) -> None:
    """Delete the indexes of folders that are gone."""
    for path in folder.glob("*.db"):
        with suppress(OSError, sqlite3.Error):
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", timeout=0, uri=True)) as connection:
                root = read_fact(connection, "root")
            if root and not Path(os.fsdecode(root)).exists():
                path.unlink()
                path.with_suffix(".lock").unlink(missing_ok=True)
