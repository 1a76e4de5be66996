"""The words by which two texts differ, with a little of what lies around them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from typing import Literal, NamedTuple

from coterie._foundation.contrast import shared_length

# A word takes the space after it. Chinese and Japanese have none, so each of their characters stands alone.
_WORD = re.compile(r"[^\W\u3040-\u9fff]{1,40} ?|.", re.DOTALL)
_CONTEXT_LENGTH = 80
_LINE_START_LENGTH = 24
_MAX_CHANGE_LENGTH = 1500
_MAX_SPANS = 200
# Comparing takes time in proportion to the product of the two lengths. Beyond this, all is taken as changed.
_MAX_PRODUCT = 250_000
# Texts that are less alike than this have only stray words in common, which would hinder reading.
_MIN_LIKENESS = 0.4


class Span(NamedTuple):
    """A piece of both texts, of only one, or a "gap" where something is left out."""

    kind: Literal["same", "removed", "added", "gap"]
    text: str


_GAP = Span("gap", " \N{HORIZONTAL ELLIPSIS} ")


def word_diff(before: str, after: str) -> list[Span]:
    """Return the pieces of two texts in order. However long they are, each change begins in view."""
    pieces = _compare(before.splitlines(keepends=True), after.splitlines(keepends=True), by_lines=True)
    joined = groupby((piece for piece in pieces if piece.text), key=lambda piece: piece.kind)
    spans = [Span(kind, "".join(piece.text for piece in group)) for kind, group in joined]

    shown: list[Span] = []
    for index, span in enumerate(spans[:_MAX_SPANS]):
        if span.kind == "same":
            shown += _shorten_context(span.text, is_first=index == 0, is_last=index == len(spans) - 1)
        elif len(span.text) > _MAX_CHANGE_LENGTH:
            shown += [span._replace(text=span.text[:_MAX_CHANGE_LENGTH]), _GAP]
        else:
            shown.append(span)
    return [*shown, _GAP] if len(spans) > _MAX_SPANS else shown


def _compare(before: Sequence[str], after: Sequence[str], *, by_lines: bool) -> Iterator[Span]:
    """Compare two lists of lines, or of words. The lines that differ are then compared word by word."""
    start = shared_length(before, after)
    end = shared_length(before[start:][::-1], after[start:][::-1])
    old = before[start : len(before) - end]
    new = after[start : len(after) - end]

    blocks: Sequence[tuple[str, int, int, int, int]] = [("replace", 0, len(old), 0, len(new))]
    if len(old) * len(new) <= _MAX_PRODUCT:
        matcher = SequenceMatcher(None, old, new, autojunk=False)
        if by_lines or matcher.ratio() >= _MIN_LIKENESS:
            blocks = matcher.get_opcodes()

    yield Span("same", "".join(before[:start]))
    for action, old_start, old_stop, new_start, new_stop in blocks:
        removed = "".join(old[old_start:old_stop])
        added = "".join(new[new_start:new_stop])
        if action == "equal":
            yield Span("same", removed)
        elif by_lines:
            yield from _compare(_WORD.findall(removed), _WORD.findall(added), by_lines=False)
        else:
            yield Span("removed", removed)
            yield Span("added", added)
    yield Span("same", "".join(before[len(before) - end :]))


def _shorten_context(text: str, *, is_first: bool, is_last: bool) -> list[Span]:
    """Return the ends of an unchanged piece that touch a change."""
    if len(text) <= 3 * _CONTEXT_LENGTH:
        return [Span("same", text)]
    if is_last:
        return [Span("same", text[:_CONTEXT_LENGTH]), _GAP]
    spans = [_GAP] if is_first else [Span("same", text[:_CONTEXT_LENGTH]), _GAP]
    # The start of a request's line says which part it is, such as "system:".
    line_start = text.rfind("\n") + 1
    if len(text) - line_start > 2 * _CONTEXT_LENGTH and (line_start > _CONTEXT_LENGTH or is_first):
        spans = [] if is_first else spans
        spans += [Span("same", text[line_start : line_start + _LINE_START_LENGTH]), _GAP]
    return [*spans, Span("same", text[-_CONTEXT_LENGTH:])]
