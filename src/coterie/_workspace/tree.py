"""`Tree`: all the files of a workspace at one moment, in the form in which the store keeps them.

Each file's content is a blob: its text, or its bytes as base64. The list of files is split over small blobs
of JSON, by the hashes of their paths. A leaf maps paths to entries, and a branch lists 16 further blobs. So a
change to one file adds only that file and the few blobs that lead to it.
"""

from __future__ import annotations

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any, Literal, NamedTuple

from coterie._foundation.errors import StoreError
from coterie._foundation.jsonvalue import digest
from coterie._store import Store
from coterie._store.codec import TEXT_MARK, TREE_MARK
from coterie._store.database import Database, in_parts

Blobs = dict[str, str]  # Texts by their hashes.

_LEAF_SIZE = 32
_BRANCHES = 16


class Entry(NamedTuple):
    """A file, a link, or a folder with nothing in it.

    Attributes:
        content: A reference to a file's blob, or a link's target.
        revision: How many times the workspace had changed when this last did. Tools such as `make` need to
            know which file is the newer, and times would differ from one try to the next.
    """

    kind: Literal["text", "binary", "link", "folder"]
    content: str = ""
    size: int = 0
    is_executable: bool = False
    revision: int = 0

    @property
    def is_file(self) -> bool:
        return self.kind in ("text", "binary")


FOLDER = Entry("folder")


def is_same(first: Entry | None, second: Entry | None) -> bool:
    """Return whether two entries differ in nothing but their revisions."""
    if first is None or second is None:
        return first is second
    return first[:-1] == second[:-1]


def file_entry(data: bytes, blobs: Blobs, *, is_executable: bool = False) -> Entry:
    """Return the entry for a file's bytes, and add its blob to `blobs`."""
    text = as_utf8(data)
    blob = b64encode(data).decode() if text is None else text
    hash = digest(blob.encode())
    blobs[hash] = blob
    return Entry("binary" if text is None else "text", TEXT_MARK + hash, len(data), is_executable)


def as_utf8(data: bytes) -> str | None:
    with suppress(UnicodeDecodeError):
        return None if b"\0" in data else data.decode()
    return None


def parents_of(path: str) -> Iterator[str]:
    """Yield the folders that hold a path, from the nearest outwards."""
    while path := path.rpartition("/")[0]:
        yield path


class Tree:
    """Entries by their paths, which are relative and have `/` between their parts.

    Attributes:
        id: The reference by which events name it. Equal trees have the same.
        blobs: The blobs that list its entries.
    """

    def __init__(self, entries: Mapping[str, Entry]) -> None:
        self.entries = dict(sorted(entries.items()))
        self.blobs: Blobs = {}
        self.id = self._pack(list(self.entries), depth=0)

    def followed_by(self, entries: Mapping[str, Entry]) -> Tree:
        """Return the tree of these entries, in which those that have changed have the next revision."""
        revision = 1 + max((entry.revision for entry in self.entries.values()), default=0)
        filled = {parent for path in entries for parent in parents_of(path)}
        revised = {}
        for path, entry in entries.items():
            if path not in filled:
                is_kept = is_same(entry, self.entries.get(path))
                revised[path] = self.entries[path] if is_kept else entry._replace(revision=revision)
        return self if revised == self.entries else Tree(revised)

    def blobs_beyond(self, earlier: Tree, contents: Blobs) -> Blobs:
        """Return what must be stored for this tree, if `earlier` has been. `contents` has its new files."""
        stored = {entry.content[1:] for entry in earlier.entries.values() if entry.is_file}
        needed = {entry.content[1:] for entry in self.entries.values() if entry.is_file} - stored
        listing = {hash: text for hash, text in self.blobs.items() if hash not in earlier.blobs}
        return listing | {hash: contents[hash] for hash in needed if hash in contents}

    def _pack(self, paths: list[str], depth: int) -> str:
        node: Any
        if len(paths) <= _LEAF_SIZE:
            node = {path: self.entries[path] for path in paths}
        else:
            groups: list[list[str]] = [[] for _ in range(_BRANCHES)]
            for path in paths:
                path_hash = sha256(path.encode(errors="surrogatepass")).digest()
                groups[path_hash[depth] % _BRANCHES].append(path)
            node = [self._pack(group, depth + 1) for group in groups]
        text = json.dumps(node, separators=(",", ":"))
        hash = digest(text.encode())
        self.blobs[hash] = text
        return TREE_MARK + hash


async def load_tree(store: Store, id: str) -> Tree:
    """Return a stored tree. This and `load_contents` raise `StoreError` if any of it is missing."""
    entries: dict[str, Entry] = {}
    ids = [id]
    while ids:
        blobs = await store.submit(_read_blobs, store.database, ids)
        ids = []
        for node in map(json.loads, blobs.values()):
            if isinstance(node, list):
                ids += node
            else:
                entries |= {path: Entry(*fields) for path, fields in node.items()}
    return Tree(entries)


async def load_contents(store: Store, entries: Mapping[str, Entry]) -> dict[str, bytes]:
    """Return the bytes of those entries that are files, by path."""
    files = {path: entry for path, entry in entries.items() if entry.is_file}
    blobs = await store.submit(_read_blobs, store.database, [entry.content for entry in files.values()])
    contents = {}
    for path, entry in files.items():
        blob = blobs[entry.content[1:]]
        contents[path] = blob.encode() if entry.kind == "text" else b64decode(blob)
    return contents


def _read_blobs(database: Database, references: Iterable[str]) -> Blobs:
    hashes = {reference[1:] for reference in references}
    blobs: Blobs = {}
    for marks, some in in_parts(hashes):
        blobs.update(database.rows(f"SELECT hash, text FROM blobs WHERE hash IN {marks}", *some))
    if any(digest(blobs.get(hash, "\0").encode()) != hash for hash in hashes):
        raise StoreError(f"Some files of a workspace are missing from the store {database.name}, or damaged.")
    return blobs
