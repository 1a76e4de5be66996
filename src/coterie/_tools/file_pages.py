"""Giving a model a long file one page at a time."""

from __future__ import annotations

import math

from coterie._documents.readers import Text

# One call of `read_file` returns about this many characters.
PAGE_CHARS = 12_000

_SCAN = "[This page is a scan, whose text cannot be read.]"


def page_of(text: Text, path: str, page: int) -> str:
    """Return a page of a file, with a note of how to go on. Raise ValueError if it has no such page."""
    last_page = len(text.parts) if text.is_paged else max(math.ceil(len(text.parts[0]) / PAGE_CHARS), 1)
    if not 1 <= page <= last_page:
        raise ValueError(f"{path} has no page {page}. Its last is {last_page}.")
    if text.is_paged:
        return _own_pages(text, page)
    start = (page - 1) * PAGE_CHARS
    page_text = text.parts[0][start : start + PAGE_CHARS]
    if last_page > 1:
        page_text += f"\n[Page {page} of {last_page}. Ask for another with `page`.]"
    return page_text or "[The file is empty.]"


def _own_pages(text: Text, first: int) -> str:
    """Return a document's page, and as many of the next as fit."""
    shown: list[str] = []
    for number, part in enumerate(text.parts[first - 1 :], start=first):
        page_text = f"[Page {number}]\n{_SCAN if number in text.scans else ''}{part}"
        if shown and sum(map(len, shown)) + len(page_text) > PAGE_CHARS:
            shown.append(f"[It has {len(text.parts)} pages. Ask for the next with `page` {number}.]")
            break
        shown.append(page_text)
    return "\n\n".join(shown)
