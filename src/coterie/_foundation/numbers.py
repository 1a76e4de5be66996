"""Finding the number that a text gives as its answer."""

from __future__ import annotations

import re
from decimal import Decimal

_NUMBER = re.compile(
    r"(?<![\w.])(-?)[$\u20ac\u00a3]?(-?)"
    r"(\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?(?:[eE][-+]?\d{1,2}\b)?|\.\d+)(?:/(\d+)(?![\d/]))?",
    re.ASCII,
)
_SPELLINGS = (  # of typesetters and of LaTeX
    (r"\u2212|(?<![\w)])\u2013(?=\$?\d)", "-"),
    (r"(?<=\d)(?:\{,\}|,\\!|\\,|[\u00a0\u2009\u202f])(?=\d{3})", ","),
    (r"\\\$", "$"),
    (r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2"),
)
# "####" also begins a heading, and "Answer:" a whole explanation, so those count only right before a number.
_MARKED = re.compile(r"####(?=[ \t]*[-$]*\.?\d)(?![ \t]*\d+[.)] +\w)")
_ANNOUNCED = re.compile(r"\\boxed\{|\banswer(?: is|\**:(?=[\s*]*[-$\d])(?![\s*]*1[.)] ))", re.IGNORECASE)


def final_number(text: str) -> Decimal | None:
    """The one that is announced by "####", "the answer is" or \\boxed, and otherwise the last."""
    for spelling, plainly in _SPELLINGS:
        text = re.sub(spelling, plainly, text)
    found = []
    if marks := [*_MARKED.finditer(text)] or [*_ANNOUNCED.finditer(text)]:
        line = text[marks[-1].end() :].lstrip(" \n*:").partition("\n")[0]
        sides = re.split(r"[.!?] ", line, maxsplit=1)[0].split("=")
        while len(sides) > 1 and not re.search("[a-zA-Z]{2}", sides[0]):  # as in "3 * 400 = 1200"
            del sides[0]
        found = _NUMBER.findall("=".join(sides))[:1]
    if not (found := found or _NUMBER.findall(text)[-1:]):
        return None
    before, after, digits, divisor = found[0]
    number = Decimal((before or after) + digits.replace(",", ""))
    return number / Decimal(divisor) if divisor.strip("0") else number


def normalized_number(text: str) -> str | None:
    """That number in one spelling, so that 1,200.0 and 1200 are equal."""
    number = final_number(text)
    return None if number is None else format(number.normalize() + 0, "f")
