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
_HYPHEN = f"[-{_SOFT_HYPHEN}]"
_BREAK_IN_A_WORD = rf"(?:{_SOFT_HYPHEN}\s*+|-[ \t\r]*+\n\s*+)?"
_ANY_SPACING = rf"[\s{_SOFT_HYPHEN}]*+"

# Each of these matches at a place that is within a word or a number, though not between two letters.
_WITHIN = re.compile(
    r"(?<=\d)[.,]\d | (?<=\d[.,])\d"  # 1,500
    r"| (?<=\d)[\ \u00a0\u202f]\d{3}\b | (?<=\d[\ \u00a0\u202f])\d{3}\b"  # 1 500
    r"| (?<=[-\u2212])\d | (?<=\W\.)\d | (?<=^\.)\d"  # -500 and .5
    r"| (?<=\w)[-'\u00ad]\w | (?<=\w[-'\u00ad])\w",  # non-refundable and can't
    re.VERBOSE,
)


class Place(NamedTuple):
    """Where a quote stands: its first and last line, or else the page on which it begins."""

    lines: tuple[int, int] | None = None
    page: int | None = None


def find_quote(document: Text, quote: str) -> Place | None:
    """Return where a quote first stands in a document, or None if it does not."""
    if not any(character.isalnum() for character in quote):
        return None
    pattern = r"\s++".join(_pattern_of(word) for word in _words_of(quote))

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


def _words_of(quote: str) -> list[str]:
    """Split a quote at the spaces that matter. "1 25" is not "125", but "( a" is "(a"."""
    words: list[str] = []
    for piece in _plain(quote).replace(_SOFT_HYPHEN, "").split():
        if words and not _would_run_together(words[-1], piece):
            words[-1] += piece
        else:
            words.append(piece)
    return words


def _would_run_together(before: str, after: str) -> bool:
    """Return whether two texts would make one word or number if no space stood between them."""
    if _is_in_word(before[-1]) and _is_in_word(after[0]):
        return True
    seam = f"{before[-2:]:>2}{after[:2]:<2}"
    return bool(re.search(r"\d[.,]\d", seam))


def _pattern_of(word: str) -> str:
    pattern = re.escape(word[0])
    for position, character in enumerate(word[1:], start=1):
        if character == "-":
            pattern += rf"\s*+{_HYPHEN}"
        elif not _would_run_together(word[max(position - 2, 0) : position], word[position : position + 2]):
            pattern += _ANY_SPACING + re.escape(character)
        elif character.isalpha():
            pattern += _BREAK_IN_A_WORD + re.escape(character)
        else:
            pattern += re.escape(character)
    return pattern


def _is_in_word(character: str) -> bool:
    is_letter = character.isalnum() or _is_mark(character)
    return is_letter and not is_written_without_spaces(character)


def _is_mark(character: str) -> bool:
    return unicodedata.category(character).startswith("M")


def _splits_a_word(text: str, position: int) -> bool:
    """The text "25 days" does not say "5 days", and "1,500" does not say "500"."""
    if not 0 < position < len(text):
        return False
    around = text[position - 1 : position + 1]
    if around.isnumeric() or _is_mark(around[1]) or _WITHIN.match(text, position):
        return True
    return all(map(_is_in_word, around))
