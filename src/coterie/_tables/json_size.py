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
# An object that holds no other object or list is replaced by "o", so that most rows take no step of a loop.
_FLAT_OBJECT = re.compile(r"\{,*\}")
_TOKEN = re.compile(r"[\[\]{}]|[o,]+")


def check_json_size(file: TextIO, source: str, *, may_be_wrapped: bool) -> None:
    """Raise `ConfigError` once JSON Lines or a list of rows passes the limit, holding no row.

    With `may_be_wrapped`, a list within the top object counts as a list of rows.
    """
    row_lists = ("[", "{[") if may_be_wrapped else ("[",)
    open_brackets = ""
    documents = 0
    items = 0
    for punctuation in _punctuation(file):
        for token in _TOKEN.findall(_FLAT_OBJECT.sub("o", punctuation)):
            if token in ("[", "{"):
                if not open_brackets:
                    documents += 1
                open_brackets += token
                if len(open_brackets) > _MAX_DEPTH:
                    return
                if open_brackets in row_lists:
                    check_row_count(items, source)
                    items = 1
            elif token in ("]", "}"):
                open_brackets = open_brackets[:-1]
            elif not open_brackets:
                documents += token.count("o")
            elif open_brackets in row_lists:
                items += token.count(",")
        check_row_count(max(documents, items), source)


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
