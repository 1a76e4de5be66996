"""Splitting a document into passages, and a passage into the terms by which it is found.

Sizes are in bytes of UTF-8, of which a passage takes about as many in any language. An index is kept on disk,
so a change to what this module returns needs a new `VERSION`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from coterie._documents.readers import Text
from coterie._foundation.words import all_terms, is_written_without_spaces, without_english_ending

VERSION = 1

MAX_PASSAGE_BYTES = 1500
# A paragraph that is shorter than this, such as a heading, is joined with the next.
_MIN_PASSAGE_BYTES = 300
# Where a paragraph is cut, up to this much of one passage begins the next too.
_OVERLAP_BYTES = 300
# Words of a language that inflects mostly differ after this many letters.
_STEM_LENGTH = 5

_PARAGRAPH = re.compile(r"\S[^\n]*(?:\n[^\S\n]*\S[^\n]*)*")
_MARKDOWN_HEADING = re.compile(r"#{1,6} ")
# These are the places at which a long paragraph may be cut, from the best to the worst.
_SENTENCE_END = re.compile(r"[.!?\u061f\u0964][\"')\u201d]*\s+|[\u3002\uff01\uff1f][\u201d\u300d]*\s*")
_CUTS = (_SENTENCE_END, re.compile(r"\n\s*"), re.compile(r"\s+"))
_BREAK_WITHIN_OTHER_SCRIPTS = re.compile(r"([^\x00-\u0dff])\n(?=[^\x00-\u0dff])")


@dataclass(frozen=True, slots=True)
class Passage:
    """A part of a file that a search has found.

    Attributes:
        file: The file's path within the folder.
        text: The passage, as it stands in the file.
        lines: The numbers of its first and last line, or None in a file that has pages.
        page: The number of its page or slide, or None in a file that has none.
    """

    file: str
    text: str
    lines: tuple[int, int] | None = None
    page: int | None = None

    @property
    def place(self) -> str:
        """Where it stands, such as "leave.md:3-8" or "contract.pdf, page 2"."""
        return describe_place(self.file, self.lines, self.page)


def describe_place(file: str, lines: tuple[int, int] | None, page: int | None) -> str:
    if page:
        return f"{file}, page {page}"
    if lines is None:
        return file
    first, last = lines
    return f"{file}:{first}" if first == last else f"{file}:{first}-{last}"


def split_into_passages(file: str, document: Text) -> Iterator[Passage]:
    for number, text in enumerate(document.parts, start=1):
        line = 1
        counted_to = 0
        for start, end in _spans(text):
            line += text.count("\n", counted_to, start)
            counted_to = start
            passage = text[start:end].rstrip()
            if document.is_paged:
                yield Passage(file, passage, page=number)
            else:
                yield Passage(file, passage, lines=(line, line + passage.count("\n")))


def terms_of(text: str) -> list[str]:
    """Return a text's terms, with repeats. A word also gives its stem, and `max_tokens` its two parts."""
    if not text.isascii():
        text = _BREAK_WITHIN_OTHER_SCRIPTS.sub(_without_break, text)
    terms: list[str] = []
    for term in all_terms(text, keep_underscores=True):
        terms += _forms_of(term)
    return terms


@lru_cache(maxsize=2**16)
def _forms_of(term: str) -> tuple[str, ...]:
    if "_" in term:
        return (term, *(form for part in term.split("_") if part for form in _forms_of(part)))
    if term.isascii() and term.isalpha():
        # The mark keeps a stem apart from a word that is spelt like it.
        return term, f"{without_english_ending(term).removesuffix('e')[:_STEM_LENGTH]}_"
    return (term,)


def _without_break(found: re.Match[str]) -> str:
    """A script that has no spaces is wrapped anywhere, so a line may end in the middle of a word."""
    return found[1] if is_written_without_spaces(found[1]) else found[0]


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield where each passage begins and ends."""
    start = end = -1
    for paragraph in _PARAGRAPH.finditer(text):
        if start >= 0 and not _belongs_with(text[start:end], paragraph[0]):
            yield from _cut_to_size(text, start, end)
            start = -1
        if start < 0:
            start = paragraph.start()
        end = paragraph.end()
    if start >= 0:
        yield from _cut_to_size(text, start, end)


def _belongs_with(before: str, paragraph: str) -> bool:
    if len(before.encode()) >= _MIN_PASSAGE_BYTES:
        return False
    is_only_headings = all(_MARKDOWN_HEADING.match(line) for line in before.split("\n") if line)
    return is_only_headings or not _MARKDOWN_HEADING.match(paragraph)


def _cut_to_size(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    while True:
        fitting = text[start : min(start + MAX_PASSAGE_BYTES, end)].encode()[:MAX_PASSAGE_BYTES]
        length = len(fitting.decode(errors="ignore"))
        if start + length >= end:
            yield start, end
            return
        cut = (_cuts(text, start + length // 2, start + length) or [start + length])[-1]
        yield start, cut
        overlap = length * _OVERLAP_BYTES // MAX_PASSAGE_BYTES
        start = _cuts(text, cut - overlap, cut)[0] if _cuts(text, cut - overlap, cut) else cut - overlap


def _cuts(text: str, start: int, end: int) -> list[int]:
    """Return the places of the best kind at which a stretch of text can be cut."""
    for pattern in _CUTS:
        places = [found.end() for found in pattern.finditer(text, start, end)]
        if places:
            return places
    return []
