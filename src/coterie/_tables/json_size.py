"""Counting the rows of JSON from its punctuation, which is many times quicker than parsing it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TextIO

from coterie._tables.grids import check_row_count

_CHUNK_CHARACTERS = 2**18
# The parser refuses anything that is nested this deeply.
_MAX_DEPTH = 10_000

_ALL_BUT_PUNCTUATION = bytes(byte for byte in range(256) if byte not in b"[]{},")
_INNERMOST = re.compile(r"\{[o,]*+\}|\[[o,]*+\]")
_SHORTENED_LEVELS = 8
_TOKEN = re.compile(r"[\[\]{}]|[o,]+")


def check_json_size(file: TextIO, source: str) -> None:
    """Raise `ConfigError` once JSON passes the limit on rows, holding no row.

    Only parsing tells where the rows are. So the limit holds for the documents of JSON Lines, and for the
    items of every list and object, however deep it lies.
    """
    documents = 0
    # This has the number of items so far in each list or object that is open.
    item_counts: list[int] = []
    for punctuation in _punctuation(file):
        for token in _TOKEN.findall(_shortened(punctuation)):
            if token in ("[", "{"):
                if not item_counts:
                    documents += 1
                item_counts.append(1)
                if len(item_counts) > _MAX_DEPTH:
                    return
            elif token in ("]", "}"):
                del item_counts[-1:]
            elif item_counts:
                item_counts[-1] += token.count(",")
                check_row_count(item_counts[-1], source)
            else:
                documents += token.count("o")
        check_row_count(documents, source)


def _shortened(punctuation: str) -> str:
    """Put "o" for each list or object that lies within one chunk, and so is too short to be over the limit.

    Most rows then take no step of a loop in Python.
    """
    for _ in range(_SHORTENED_LEVELS):
        punctuation = _INNERMOST.sub("o", punctuation)
    return punctuation


def _punctuation(file: TextIO) -> Iterator[str]:
    """Yield the brackets and commas that lie outside strings, a chunk at a time."""
    # This is what the next chunk continues: an open string's quote, and perhaps an escape's backslash.
    unfinished = ""
    while chunk := file.read(_CHUNK_CHARACTERS):
        text = (unfinished + chunk).replace("\\\\", "").replace('\\"', "")
        pieces = text.split('"')
        unfinished = ""
        if len(pieces) % 2 == 0:
            unfinished = '"\\' if text.endswith("\\") else '"'
        outside_strings = "".join(pieces[::2]).encode("ascii", "ignore")
        yield outside_strings.translate(None, _ALL_BUT_PUNCTUATION).decode()
