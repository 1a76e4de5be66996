"""Finding the number that a text gives as its answer."""

from __future__ import annotations

import re
from decimal import Decimal

_NUMBER = re.compile(
    r"""
    (?<![\w.])
    (?P<sign>-?) [$\u20ac\u00a3]? (?P<sign_after_currency>-?)
    (?P<digits>
        \d{1,3} (?:,\d{3})+ (?!\d) (?:\.\d+)?       # 1,200.5
      | \d+ (?:\.\d+)? (?:[eE][-+]?\d{1,2}\b)?      # 1200.5 or 1.2e3
      | \.\d+                                       # .5
    )
    (?: / (?P<divisor>\d+) (?![\d/]) )?             # 3/4, but not the date 3/4/2020
    """,
    re.ASCII | re.VERBOSE,
)

# Each pattern matches a way in which typesetters or LaTeX write part of a number, and gives its plain form.
_PLAIN_FORMS = {
    r"\u2212|(?<![\w)])\u2013(?=\$?\d)": "-",
    r"(?<=\d)(?:\{,\}|,\\!|\\,|[\u00a0\u2009\u202f])(?=\d{3})": ",",
    r"\\\$": "$",
    r"\\[dt]?frac\{(\d+)\}\{(\d+)\}": r"\1/\2",
}

# "####" also begins a heading, and "Answer:" a whole explanation, so those count only right before a number.
_HASH_MARKER = re.compile(r"####(?=[ \t]*[-$]*\.?\d)(?![ \t]*\d+[.)] +\w)")
_WORD_MARKER = re.compile(r"\\boxed\{|\banswer(?: is|\**:(?=[\s*]*[-$\d])(?![\s*]*1[.)] ))", re.IGNORECASE)

_SENTENCE_END = re.compile(r"[.!?] ")
_WORD = re.compile("[a-zA-Z]{2}")


def final_number(text: str) -> Decimal | None:
    r"""Return the number that "####", "the answer is" or `\boxed` announces, or else the last in the text."""
    for pattern, plain_form in _PLAIN_FORMS.items():
        text = re.sub(pattern, plain_form, text)
    match = _NUMBER.search(_announced_answer(text)) or _last_match(_NUMBER, text)
    if match is None:
        return None
    sign = match["sign"] or match["sign_after_currency"]
    number = Decimal(sign + match["digits"].replace(",", ""))
    divisor = Decimal(match["divisor"] or 0)
    if divisor:
        return number / divisor
    return number


def normalized_number(text: str) -> str | None:
    """Return the text's final number in one spelling, so that "1,200.0" and "1200" are equal."""
    number = final_number(text)
    if number is None:
        return None
    return format(number.normalize() + 0, "f")  # Adding zero turns -0 into 0.


def _announced_answer(text: str) -> str:
    """Return the rest of the sentence after the last marker of an answer, or "" if there is no marker."""
    marker = _last_match(_HASH_MARKER, text) or _last_match(_WORD_MARKER, text)
    if marker is None:
        return ""
    line = text[marker.end() :].lstrip(" \n*:").partition("\n")[0]
    sentence = _SENTENCE_END.split(line, maxsplit=1)[0]
    # In a calculation such as "3 * 400 = 1200", the answer is on the right.
    sides = sentence.split("=")
    while len(sides) > 1 and not _WORD.search(sides[0]):
        del sides[0]
    return "=".join(sides)


def _last_match(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    matches = list(pattern.finditer(text))
    return matches[-1] if matches else None
