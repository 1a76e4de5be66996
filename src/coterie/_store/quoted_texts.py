"""Finding the texts that a run has stored already within a new one, such as a prompt that quotes them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from pydantic_core import to_json


class Quote(NamedTuple):
    """A stored text within a longer one. If `is_escaped`, it stands there as it would in a JSON string."""

    text: str
    is_escaped: bool


def escaped(text: str) -> str:
    return to_json(text).decode()[1:-1]


def split_at_quotes(text: str, known_texts: Iterable[str], min_length: int) -> list[str | Quote]:
    """Return the pieces of a text in order: each known text in it, and what lies between them.

    No known text is shorter than `min_length`.
    """
    pieces: list[str | Quote] = [text]
    longest = len(text)
    for known in known_texts:
        if longest < min_length:
            break
        if len(known) > longest:
            continue
        forms = {escaped(known): True} | {known: False}
        for form, is_escaped in forms.items():
            if form in text:
                quote = Quote(known, is_escaped)
                pieces = [part for piece in pieces for part in _split(piece, form, quote)]
                longest = max((len(piece) for piece in pieces if isinstance(piece, str)), default=0)
    return pieces


def _split(piece: str | Quote, form: str, quote: Quote) -> list[str | Quote]:
    if isinstance(piece, Quote):
        return [piece]
    first, *others = piece.split(form)
    parts: list[str | Quote] = [first]
    for other in others:
        parts += quote, other
    return [part for part in parts if part]
