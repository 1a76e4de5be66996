"""Bringing a folder's index up to date.

A file is read again only if its size, its times or its inode have changed. Passages are kept by the hash of
their file's content, so a file that is renamed, copied or saved unchanged is not parsed again.
"""

from __future__ import annotations

import marshal
import os
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from itertools import islice
from typing import NamedTuple

from coterie._documents.content import content_id
from coterie._documents.folder import Folder, NotReadableYet, Stamp
from coterie._documents.index_file import read_fact, write_fact
from coterie._documents.passages import split_into_passages, terms_of
from coterie._documents.readers import Text
from coterie._documents.reading import MAX_PROCESSES
from coterie._foundation.redaction import redact

# The work is committed after this many files, so that little is lost if it is cut short.
_FILES_PER_COMMIT = 32
# A file system's clock ticks this seldom: in nanoseconds, and on one that keeps only whole seconds.
_TICK = 20_000_000
_COARSE_TICK = 2_000_000_000
_MAX_PAGES_NAMED = 5


class _Read(NamedTuple):
    """What reading a file gave. `text` is None if its content is known already, or if it has a problem."""

    path: str
    content: str | None = None
    text: Text | None = None
    problem: str | None = None
    may_pass: bool = False


def hash_listing(stamps: dict[str, Stamp]) -> bytes:
    return sha256(marshal.dumps(stamps, 2)).digest()  # Later versions write equal values in several ways.


def update_index(connection: sqlite3.Connection, folder: Folder, stamps: dict[str, Stamp]) -> None:
    """Make the index that of these files. The caller keeps other writers out."""
    indexed = dict(connection.execute("SELECT path, stamp FROM files"))
    known = {content for (content,) in connection.execute("SELECT content FROM contents")}
    changed = [path for path, stamp in stamps.items() if indexed.get(path) != marshal.dumps(stamp, 2)]
    _wait_for_next_tick([stamps[path] for path in changed])

    is_complete = True
    remaining = iter(changed)
    with ThreadPoolExecutor(MAX_PROCESSES) as threads:
        while paths := list(islice(remaining, _FILES_PER_COMMIT)):
            files = list(threads.map(lambda path: _read(folder, path, known), paths))
            with connection:
                write_fact(connection, "listing", b"")
                for file in files:
                    _add_file(connection, file, None if file.may_pass else stamps[file.path], known)
                    is_complete = is_complete and not file.may_pass

    with connection:
        connection.executemany(
            "DELETE FROM files WHERE path = ?", [(path,) for path in indexed.keys() - stamps]
        )
        _remove_unused_contents(connection)
        files_now = connection.execute("SELECT path, content FROM files ORDER BY path").fetchall()
        contents = sha256(marshal.dumps(files_now, 2)).digest()
        if contents != read_fact(connection, "contents"):
            write_fact(connection, "contents", contents)
            write_fact(connection, "version", os.urandom(8))
        write_fact(connection, "listing", hash_listing(stamps) if is_complete else b"")


def _wait_for_next_tick(stamps: list[Stamp]) -> None:
    """A second edit within one tick of the clock would leave a file's stamp as it is, and go unseen."""
    for *_, changed_at, _ in stamps:
        tick = _TICK if changed_at % 10**9 else _COARSE_TICK
        age = time.time_ns() - changed_at
        if 0 <= age < tick:
            time.sleep((tick - age) / 1e9)


def _read(folder: Folder, path: str, known: set[str]) -> _Read:
    try:
        data = folder.read_bytes(path)
        content = content_id(data + path.rpartition(".")[2].lower().encode())  # A suffix is a label.
        if content in known:
            return _Read(path, content)
        # A warning of a guessed encoding is left to `read_file`.
        return _Read(path, content, folder.text_in(path, data, warn=False))
    except NotReadableYet as error:
        return _Read(path, problem=str(error), may_pass=True)
    except ValueError as error:
        return _Read(path, problem=str(error))


def _add_file(connection: sqlite3.Connection, file: _Read, stamp: Stamp | None, known: set[str]) -> None:
    row = (file.path, stamp and marshal.dumps(stamp, 2), file.content, file.problem)
    connection.execute("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?)", row)
    if file.text is None or file.content is None or file.content in known:
        return
    known.add(file.content)
    connection.execute("INSERT INTO contents VALUES (?, ?)", (file.content, _describe_scans(file.text)))
    text = file.text._replace(parts=[redact(part) for part in file.text.parts])
    for passage in split_into_passages(file.path, text):
        values = (file.content, passage.text, *(passage.lines or (None, None)), passage.page)
        id = connection.execute("INSERT INTO passages VALUES (NULL, ?, ?, ?, ?, ?)", values).lastrowid
        connection.execute(
            "INSERT INTO words (rowid, terms) VALUES (?, ?)", (id, " ".join(terms_of(passage.text)))
        )


def _describe_scans(text: Text) -> str | None:
    """Return what is wrong with a document's scanned pages, in words that follow its name."""
    if not text.scans:
        return None
    if len(text.scans) == len(text.parts):
        return "is a scan with no text."
    pages = ", ".join(map(str, text.scans[:_MAX_PAGES_NAMED]))
    others = ", and others" if len(text.scans) > _MAX_PAGES_NAMED else ""
    return f"has scanned pages with no text: {pages}{others}."


def _remove_unused_contents(connection: sqlite3.Connection) -> None:
    select = (
        "SELECT content FROM contents WHERE NOT EXISTS (SELECT 1 FROM files WHERE content = contents.content)"
    )
    for (content,) in connection.execute(select).fetchall():
        for id, text in connection.execute(
            "SELECT id, text FROM passages WHERE content = ?", (content,)
        ).fetchall():
            # The table keeps no copy of a row's terms, and must be told them.
            delete = "INSERT INTO words (words, rowid, terms) VALUES ('delete', ?, ?)"
            connection.execute(delete, (id, " ".join(terms_of(text))))
        connection.execute("DELETE FROM passages WHERE content = ?", (content,))
        connection.execute("DELETE FROM contents WHERE content = ?", (content,))
