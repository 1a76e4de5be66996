"""The code that parses pictures and documents. It runs only in the process that `reading` starts.

Each reader has three functions of a file's bytes: `inspect`, `read_text` and `read_pictures`. They raise
`Unreadable` with a message that follows the file's name.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from coterie._documents.limits import MAX_CHARACTERS, MAX_PAGES


class Unreadable(Exception):
    """A file is damaged, encrypted or past a limit."""


class Facts(NamedTuple):
    """What is known of a file that has been found whole.

    Attributes:
        pages: Its pages or slides. A picture has one, and a Word file, whose pages are not fixed, has none.
        is_protected: Whether it is a PDF that opens without a password, and is encrypted all the same.
    """

    pages: int
    is_protected: bool = False


class Text(NamedTuple):
    """The text of a document.

    Attributes:
        parts: The text of each page or slide, or else the whole text.
        is_paged: Whether the parts are pages or slides.
        scans: The numbers of the pages that are a picture with no text.
    """

    parts: list[str]
    is_paged: bool = False
    scans: tuple[int, ...] = ()

    @property
    def is_blank(self) -> bool:
        return not any(part.strip() for part in self.parts)


class Picture(NamedTuple):
    """A picture that any model's API takes, upright. `data` is None if the file itself is that already."""

    data: bytes | None
    media_type: str
    width: int
    height: int
    page: int = 0


def check_page_count(count: int) -> None:
    if count > MAX_PAGES:
        raise Unreadable(f"has {count:,} pages, which is over the limit of {MAX_PAGES:,}.")


def within_text_limit(parts: Iterable[str]) -> list[str]:
    kept = []
    length = 0
    for part in parts:
        length += len(part)
        if length > MAX_CHARACTERS:
            raise Unreadable(f"has text that is over the limit of {MAX_CHARACTERS:,} characters.")
        kept.append(part)
    return kept
