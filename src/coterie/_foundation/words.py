"""Splitting a text into terms: the pieces by which a search matches it with another text.

Memories and files are both searched by these terms. No dictionary is used, and no language is guessed. A word
is a run of characters of one script, and its script decides which of its parts are terms too. So a word is
found without spaces around it, and with a particle or an ending attached.

Stores index their episodes by these terms, so a change here needs a migration.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import groupby, pairwise

# A term is cut to this many characters, since PostgreSQL indexes none that is over 2,046 bytes.
_MAX_TERM_LENGTH = 200

_ASCII_WORD = re.compile(r"[a-z0-9_]+")
# This matches an English ending after at least three letters.
_ENGLISH_ENDING = re.compile(r"(?<=\w{3})(ing|ed|es|s)$")
# The other patterns are compiled when they are first needed.
_TRADE_MARK = "[\u2120\u2122]"
_DIGIT_OF_ANOTHER_SCRIPT = r"[^\D0-9]"
# These are written or left out at will: accents, the vowel points of Hebrew and Arabic, Arabic's stretching
# stroke, soft hyphens, joiners, and the selectors of a character's shape.
_OPTIONAL_MARK = (
    "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u064b-\u065f\u0670\u0640"
    "\u00ad\u200d\u2060\ufe00-\ufe0f\U000e0100-\U000e01ef]"
)
# Unicode does not split these into a letter and an accent. Each is given as it is typed without its own key.
_PLAIN_LETTERS = str.maketrans(
    dict(zip("łøđðħŧǥŋ\u0131ɨʉɓɗƙƴƶ", "loddhtgniiubdkyz", strict=True)) | {"æ": "ae", "œ": "oe", "þ": "th"}
)

# A script is known by the first word of its characters' names in Unicode. Japanese mixes several in one word.
_SCRIPT_OF_NAME = {
    "DIGIT": "LATIN",
    "MODIFIER": "LATIN",
    "IDEOGRAPHIC": "CJK",
    "HIRAGANA": "CJK",
    "KATAKANA": "CJK",
    "KATAKANA-HIRAGANA": "CJK",
}
_FIRST_KANA = "\u3040"
_LAST_KANA = "\u30ff"


def fold(text: str) -> str:
    """Return a text in lower case and without accents, with full-width forms and all digits made plain."""
    if text.isascii():
        return text.lower()
    # A trade mark would otherwise become two more letters of the word before it.
    text = re.sub(_TRADE_MARK, " ", text)
    text = unicodedata.normalize("NFKD", text).casefold().translate(_PLAIN_LETTERS)
    text = re.sub(_OPTIONAL_MARK, "", text)
    text = re.sub(_DIGIT_OF_ANOTHER_SCRIPT, lambda digit: str(int(digit[0])), text)
    return unicodedata.normalize("NFC", text)


def search_terms(text: str, *, keep_underscores: bool = False) -> list[str]:
    """Return a text's distinct terms, in order. Each is a part of `fold(text)`.

    With `keep_underscores`, a name such as `max_tokens` is one term.
    """
    return list(dict.fromkeys(all_terms(text, keep_underscores=keep_underscores)))


def all_terms(text: str, *, keep_underscores: bool = False) -> list[str]:
    """Do as `search_terms` does, but list a term as often as it occurs."""
    folded = fold(text)
    if not keep_underscores:
        folded = folded.replace("_", " ")
    terms: list[str] = []
    if folded.isascii():
        terms = _ASCII_WORD.findall(folded)
    else:
        for script, characters in groupby(folded, _script_of):
            if script is not None:
                split = _SPLITTERS.get(script, _word_and_beginnings)
                terms += split("".join(characters))
    return [term[:_MAX_TERM_LENGTH] for term in terms]


def is_written_without_spaces(character: str) -> bool:
    """Return whether a character is of a script that puts no space between its words."""
    return _script_of(character) in ("CJK", "THAI", "LAO", "KHMER", "MYANMAR")


def without_english_ending(term: str) -> str:
    """Return a term without -ing, -ed, -es or -s, for a search that has no database to find its stem."""
    return _ENGLISH_ENDING.sub("", term)


@lru_cache(maxsize=2**14)
def _script_of(character: str) -> str | None:
    """Return the script of a letter, a mark or a number, and None for whatever lies between words."""
    if character == "_":
        return "LATIN"
    if unicodedata.category(character)[0] not in "LMN":
        return None
    name = unicodedata.name(character, "").partition(" ")[0]
    return _SCRIPT_OF_NAME.get(name, name)


def _whole_word(word: str) -> list[str]:
    return [word]


def _word_and_beginnings(word: str) -> list[str]:
    """Split a word of a script such as Cyrillic, Greek or Devanagari, whose endings change."""
    if len(word) <= 5:
        return [word, word[:4], word[:3]]
    return [word, word[:4]]


def _word_and_triples(word: str) -> list[str]:
    """Split a word of Arabic or Hebrew, which attach particles at both ends."""
    return [word, *(word[start : start + 3] for start in range(len(word) - 2))]


def _split_korean(word: str) -> list[str]:
    """Return the pairs of syllables, and the first syllable, which may be a whole noun before a particle."""
    return [word[0], *_pairs(word)]


def _split_chinese_or_japanese(run: str) -> list[str]:
    """Return the pairs of characters, and each ideograph. A kana by itself is only a sound."""
    ideographs = [character for character in run if not _FIRST_KANA <= character <= _LAST_KANA]
    return [*_pairs(run), *ideographs] or [run]


def _split_unspaced_letters(run: str) -> list[str]:
    """Return the pairs of letters, each with its marks. A letter that has a mark may be a whole word too."""
    letters: list[str] = []
    for character in run:
        if letters and unicodedata.category(character)[0] == "M":
            letters[-1] += character
        else:
            letters.append(character)
    marked_letters = [letter for letter in letters if len(letter) > 1]
    return [*_pairs(letters), *marked_letters] or [run]


def _pairs(parts: Iterable[str]) -> list[str]:
    return [first + second for first, second in pairwise(parts)]


_SPLITTERS: dict[str, Callable[[str], list[str]]] = {
    "LATIN": _whole_word,
    "CJK": _split_chinese_or_japanese,
    "HANGUL": _split_korean,
    "THAI": _split_unspaced_letters,
    "LAO": _split_unspaced_letters,
    "KHMER": _split_unspaced_letters,
    "MYANMAR": _split_unspaced_letters,
    "ARABIC": _word_and_triples,
    "HEBREW": _word_and_triples,
}
