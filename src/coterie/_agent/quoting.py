"""Telling whether a reply uses a tag, or only quotes it."""

from __future__ import annotations

import re
from bisect import bisect_right
from typing import NamedTuple

_OPENING_FENCE = re.compile(
    r"^[ \t]*+(?P<fence>`{3,}+|~{3,}+)[ \t]*+(?P<language>[\w-]*+)[ \t\r]*+\n", re.MULTILINE
)
# Code, or text in quotation marks, within one line. An apostrophe or an inch mark opens no quotation.
_QUOTED_SPAN = re.compile(
    r"""(?P<ticks>`{1,3})[^`\n]++(?P=ticks)"""
    r"""|(?<=\s)"<[^\n]{1,500}?>"(?!\w)"""  # Markup is quoted with its own quotation marks inside.
    r"""|(?<![\w\\])"(?:[^"\\\n]|\\.)*+"(?!\w)"""
    r"""|(?<!\w)'[<\[][^'\n]*+' """
    r"""|“[^“”\n]*+”|«[^«»\n]*+»|「[^「」\n]*+」""",
    re.VERBOSE,
)


class CodeBlock(NamedTuple):
    start: int
    end: int
    language: str
    code: str


def code_blocks(text: str) -> list[CodeBlock]:
    """Return the fenced blocks of some Markdown."""
    blocks: list[CodeBlock] = []
    position = 0
    while opening := _OPENING_FENCE.search(text, position):
        closing = re.compile(rf"{opening['fence']}[ \t\r]*+$", re.MULTILINE).search(text, opening.end())
        if not closing:
            break
        code = text[opening.end() : closing.start()]
        position = closing.end()
        blocks.append(CodeBlock(opening.start(), position, opening["language"].lower(), code))
    return blocks


class Quotations:
    """The positions in a text that are in a fenced block, in inline code or in quotation marks."""

    def __init__(self, text: str) -> None:
        self._edges: list[int] = []  # The start and the end of each quotation, in order.
        position = 0
        for block in [*code_blocks(text), CodeBlock(len(text), len(text), "", "")]:
            for span in _QUOTED_SPAN.finditer(text, position, block.start):
                self._edges += span.span()
            self._edges += [block.start, block.end]
            position = block.end

    def __contains__(self, position: int) -> bool:
        return bisect_right(self._edges, position) % 2 == 1
