"""Finding a quote in a document, whatever its spacing."""

from __future__ import annotations

import re
import unicodedata
from bisect import bisect_right
from itertools import accumulate
from typing import NamedTuple

from coterie._documents.readers import Text
from coterie._foundation.words import is_written_without_spaces

# A typesetter's forms of these count as the plain ones that a model writes.
_PLAIN_FORMS = str.maketrans(
    dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\u201c\u201d", '"')
    | dict.fromkeys("\u2010\u2011", "-")
    | {ligature: unicodedata.normalize("NFKC", ligature) for ligature in "\ufb00\ufb01\ufb02\ufb03\ufb04"}
    | dict.fromkeys("\u200b\ufeff", "")
)
_SOFT_HYPHEN = "\u00ad"
# A PDF does not say whether a hyphen at the end of a line is a part of its word, so either reading fits.
_BETWEEN_CHARACTERS = rf"[\s{_SOFT_HYPHEN}]*+"
_HYPHEN = f"[-{_SOFT_HYPHEN}]"
_PART_OF_A_NUMBER = re.compile(r"\d[.,]\d")


class Place(NamedTuple):
    """Where a quote stands: its first and last line, or else the page on which it begins."""

    lines: tuple[int, int] | None = None
    page: int | None = None


def find_quote(document: Text, quote: str) -> Place | None:
    """Return where a quote first stands in a document, or None if it does not."""
    characters = "".join(_plain(quote).replace(_SOFT_HYPHEN, "").split())
    if not any(character.isalnum() for character in characters):
        return None
    pattern = re.escape(characters[0])
    for character in characters[1:]:
        pattern += rf"\s*+{_HYPHEN}" if character == "-" else _BETWEEN_CHARACTERS + re.escape(character)

    parts = [_plain(part) + "\n" for part in document.parts]
    text = "".join(parts)
    search = re.compile(pattern).search
    found = search(text)
    while found and (_splits_a_word(text, found.start()) or _splits_a_word(text, found.end())):
        found = search(text, found.start() + 1)
    if found is None:
        return None
    if document.is_paged:
        return Place(page=bisect_right(list(accumulate(map(len, parts))), found.start()) + 1)
    first_line = text.count("\n", 0, found.start()) + 1
    return Place(lines=(first_line, first_line + found[0].count("\n")))


def _plain(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text).translate(_PLAIN_FORMS)


def _splits_a_word(text: str, position: int) -> bool:
    """The text "25 days" does not say "5 days", and "1,500" does not say "500"."""
    if not 0 < position < len(text):
        return False
    if any(_PART_OF_A_NUMBER.match(text, max(position - before, 0)) for before in (1, 2)):
        return True
    around = text[position - 1 : position + 1]
    return around.isalnum() and not any(map(is_written_without_spaces, around))
