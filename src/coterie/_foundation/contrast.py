"""Shortening a text without hiding how it differs from others."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import takewhile
from operator import eq, truth

_GAP = " ... "


def shared_length(first: Sequence[str], second: Sequence[str]) -> int:
    """Return how many characters, or other items, two sequences have in common at their beginning."""
    return sum(takewhile(truth, map(eq, first, second)))


def from_difference(text: str, others: Iterable[str], length: int) -> str:
    """Return a text without the middle of what it shares with the most similar of some others.

    The first `length` characters of the result then show where the two part.
    """
    shared = max((shared_length(text, other) for other in others if other != text), default=0)
    kept = length // 5
    if len(text) <= length or shared <= length // 2:
        return text
    head = text[:kept]
    lead_in = text[shared - kept : shared]
    # Where there is a space to cut at, no word is cut in two.
    return (head.rpartition(" ")[0] or head) + _GAP + (lead_in.partition(" ")[2] or lead_in) + text[shared:]
