"""One search of a folder, and what a model is told of it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from typing_extensions import TypedDict

from coterie._documents.folder import Folder
from coterie._documents.passages import Passage

if TYPE_CHECKING:
    from coterie._providers.embeddings import Embedder

# A search names this many of the files that it could not read.
_MAX_UNREAD_NAMED = 10
_WHOLE_FOLDER = "."


class Found(TypedDict):
    """The best passages, and a sentence on each file that could not be searched, by its path."""

    passages: list[Passage]
    unread: dict[str, str]


def search_folder(folder: Folder, query: str, count: int, embedder: Embedder | None) -> Found:
    """Search a folder. This blocks, and for long if it has yet to be indexed."""
    from coterie._documents.index import IndexDamaged  # Many programs that have a `Files` never search it.

    try:
        return _search(folder, query, count, embedder)
    except IndexDamaged:
        return _search(folder, query, count, embedder)


def _search(folder: Folder, query: str, count: int, embedder: Embedder | None) -> Found:
    from coterie._documents.index import MAX_FILES, open_index

    vector = None
    if embedder and query.strip():
        from coterie._tools.meaning_search import best_by_words_and_meaning, embed_query  # It imports numpy.

        vector = embed_query(embedder, query)
    with open_index(folder) as index:
        if embedder and vector:
            ids = best_by_words_and_meaning(index, embedder, query, vector, count)
        else:
            ids = index.best_by_words(query, count)
        unread = index.problems()
        if index.is_partial:
            unread = {_WHOLE_FOLDER: f"Only the first {MAX_FILES:,} files were searched."} | unread
        return Found(passages=index.passages(ids, count), unread=unread)


def contents_hash(folder: Folder, *, update: bool) -> str:
    """Return a hash of a folder's files as they are now, or without `update` as they were last searched."""
    from coterie._documents.index import last_contents_hash

    if update:
        search_folder(folder, "", 1, None)
    return last_contents_hash(folder)


def describe_search(found: Found) -> str:
    """Return each passage after its place, as in `leave.md:3-8: text`, and then what was not searched."""
    entries = [f"{passage.place}: {passage.text}" for passage in found["passages"]] or ["Nothing matches."]
    if found["unread"]:
        entries.append(f"[Not searched: {describe_unread(list(found['unread'].values()))}]")
    separator = "\n\n" if any("\n" in entry for entry in entries) else "\n"
    return separator.join(entries)


def describe_unread(problems: list[str]) -> str:
    others = len(problems) - _MAX_UNREAD_NAMED
    return " ".join(problems[:_MAX_UNREAD_NAMED]) + (f" Nor were {others:,} more." if others > 0 else "")
