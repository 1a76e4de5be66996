"""Finding the number that a text gives as its answer."""

from __future__ import annotations

import re
from decimal import Decimal

_NUMBER = re.compile(
    r"(?<![\w.])(-?)[$\u20ac\u00a3]?(-?)"
    r"(\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?(?:[eE][-+]?\d{1,2}\b)?|\.\d+)(?:/(\d+)(?![\d/]))?",
    re.ASCII,
)
_ANNOUNCED = re.compile(r"\\boxed\{|\banswer(?: is|:|\*\*:)", re.IGNORECASE)


def final_number(text: str) -> Decimal | None:
    """The one that is announced by "####", "the answer is" or \\boxed, and otherwise the last."""
    text = text.replace("\u2212", "-").replace("{,}", ",").replace("\\$", "$")
    # "####" also begins a heading, so it counts only right before a number.
    marks = [*re.finditer(r"####(?=[ \t]*[-$\d.,]+[^\n\w]*(?:\w+[^\n\w]*)?$)", text, re.MULTILINE)]
    said = [*_ANNOUNCED.finditer(text)]
    found = []
    if marks or said:
        line = text[(marks or said)[-1].end() :].lstrip(" \n*:").partition("\n")[0]
        sentence = re.split(r"[.!?] ", line, maxsplit=1)[0]
        found = _NUMBER.findall(sentence.rpartition("=")[2])[:1]
    if not (found := found or _NUMBER.findall(text)[-1:]):
        return None
    before, after, digits, divisor = found[0]
    number = Decimal((before or after) + digits.replace(",", ""))
    return number / Decimal(divisor) if divisor.strip("0") else number
