"""How the runs of format 1 read the number in a ballot, which may be only a part of it.

A vote or a debate is replayed by counting its ballots again, so those runs must keep this reading.
"""

from __future__ import annotations

import re
from decimal import Decimal

from coterie._foundation.numbers import announced_answer, last_match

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


def final_number_in_part(text: str) -> Decimal | None:
    r"""Return the number that "####", "the answer is" or `\boxed` announces, or else the last in the text."""
    for pattern, plain_form in _PLAIN_FORMS.items():
        text = re.sub(pattern, plain_form, text)
    match = _NUMBER.search(announced_answer(text)) or last_match(_NUMBER, text)
    if match is None:
        return None
    sign = match["sign"] or match["sign_after_currency"]
    number = Decimal(sign + match["digits"].replace(",", ""))
    divisor = Decimal(match["divisor"] or 0)
    if divisor:
        return number / divisor
    return number


def normalized_number_in_part(text: str) -> str | None:
    """Return the text's final number in one spelling, so that "1,200.0" and "1200" are equal."""
    number = final_number_in_part(text)
    if number is None:
        return None
    return format(number.normalize() + 0, "f")  # Adding zero turns -0 into 0.
