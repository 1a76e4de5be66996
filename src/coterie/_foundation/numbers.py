"""Finding the number that a text gives as its answer.

A number is read whole. One that has no single exact value, such as "1,5" or "2√3", is never taken for a part
of itself. It stands as it was written, and equals only another that is written so.
"""

from __future__ import annotations

import re
from decimal import Context, Decimal, Inexact
from fractions import Fraction

from coterie._foundation.number_forms import CLOSE, OPEN, PI, ROOT, with_plain_numbers

_SCALES = {
    "dozen": 12,
    "hundred": 10**2,
    "thousand": 10**3,
    "lakh": 10**5,
    "million": 10**6,
    "crore": 10**7,
    "billion": 10**9,
    "bn": 10**9,
    "trillion": 10**12,
    "quadrillion": 10**15,
    "\u767e": 10**2,
    "\u5343": 10**3,
    "\u4e07": 10**4,
    "\u842c": 10**4,
    "\u4ebf": 10**8,
    "\u5104": 10**8,
}
# These letters may also be units, such as metres, so they are scales only in a sum of money.
_SCALES_OF_MONEY = {"k": 10**3, "m": 10**6, "b": 10**9}
# Before these Chinese characters, the one for a thousand is the "kilo" of a unit.
_KILO_UNITS = "\u7c73\u514b\u74e6\u5361"
_SCALE = rf"(?i:{'|'.join(_SCALES)})s?(?![a-zA-Z{_KILO_UNITS}])"
# These are scales in some languages or trades, and other things elsewhere.
_UNCLEAR_SCALE = (
    r"(?: (?i: [a-z]{1,6}illion(?:s|en)? | milliard(?:s|en?)? | millones | mil | mio | mrd | tn ) | MM )"
)

_TERM = rf"(?: \d++ | {PI} | {ROOT}[a-z]? | {OPEN}[^{OPEN}{CLOSE}]*+{CLOSE} )"
# This finds all that is written as one number, whether or not it can be read.
_NUMBER = re.compile(
    rf"""
    (?<![\w.^]) (?<!\^-)
    (?P<sign>-?) (?P<currency>[$\u20ac\u00a3]?) (?P<sign_after_currency>-?)
    (?P<body>
        (?: \d{{1,3}}+ (?: [ ]\d{{3}}(?![\d/]) )++ | \.?{_TERM} )
        (?:
            (?: [.,:] | [/^]-? | [eE][-+]? )? {_TERM}
          | (?: [ ] | - ) (?=\d+/\d)                             # 2 1/2
          | (?: (?<=hundred) | (?<=thousand) ) [ ]and[ ] (?=\d)  # 2 hundred and 50
          | [ ]*{_SCALE} (?: [ ] (?=\d) )?                       # 2 million 300 thousand
          | [ ]*{_UNCLEAR_SCALE} \b
        )*+
    )
    (?: [ ]? (?P<letter>[kKmMbB]) (?! (?u:\w) | [/&^] | -[a-z] ) )?
    """,
    re.ASCII | re.VERBOSE,
)
_DECIMAL = re.compile(
    r"""
    (?: [1-9]\d{0,2} (?:[, ]\d{3})+ | [1-9]\d? (?:,\d\d)+ ,\d{3} | \d* )    # 1,200 or 1,20,000 or 1200
    (?:\.\d+)? (?:[eE][-+]?\d{1,3})?
    """,
    re.VERBOSE,
)
_MIXED_NUMBER = re.compile(r"([\d,]+) (\d+)/(\d+)")
_POWER = re.compile(r"(\d{1,9})\^(-?\d{1,2})")
_WHOLE_HOUR = re.compile(r"(\d\d?):00")
_MAX_LENGTH = 400
# Before a word, these may be two numbers, as in "3 500 ml bottles".
_TWO_GROUPS = re.compile(r"\d{1,3} [1-9]\d\d")
_WORD_AFTER = re.compile(r"[ -]?[^\W\d_]")
_WITH_SCALE_OR_UNIT = re.compile(r'"(-?[\d.,]+)([KMB])"')

# "####" also begins a heading, and "Answer:" a whole explanation, so those count only right before a number.
_HASH_MARKER = re.compile(r"####(?=[ \t]*[-$]*\.?\d)(?![ \t]*\d+[.)] +\w)")
_WORD_MARKER = re.compile(r"\\boxed\{|\banswer(?: is|\**:(?=[\s*]*[-$\d])(?![\s*]*1[.)] ))", re.IGNORECASE)

_SENTENCE_END = re.compile(r"[.!?] ")
_WORD = re.compile("[a-zA-Z]{2}")
_BOX = "\\boxed{"
_BOX_CONTENT = re.compile(r"(?:[^{}]|\{[^{}]*+\})*+")
_ABOUT_EQUAL = re.compile(r"\\approx|\\simeq|\u2248")
_COMMAND = re.compile(r"\\[a-z]+")
# A letter by itself, unless it names a function or is the "x" of "3 x 4".
_VARIABLE = re.compile(r"(?<![a-zA-Z\\])(?!(?<=\d )x \d)[a-zA-Z](?![a-zA-Z(])")


def normalized_number(text: str) -> str | None:
    r"""Return a text's number in one spelling, so that "1,200.0" and "1.2 thousand" are equal.

    Its number is the one that "####", "the answer is" or `\boxed` announces, or else its last. The result is
    None if it has none.
    """
    text = with_plain_numbers(text)
    boxed = _boxed_result(text)
    if _is_formula(boxed):
        return _as_written(boxed)
    match = _NUMBER.search(boxed) or _NUMBER.search(announced_answer(text)) or last_match(_NUMBER, text)
    if match is None:
        return None

    sign = match["sign"] or match["sign_after_currency"]
    letter = match["letter"] or ""
    if _may_be_two_numbers(match):
        return _as_written(sign + match["body"])
    try:
        value = _read_scaled(match["body"]) * _scale_of_letter(letter, is_money=bool(match["currency"]))
    except (ValueError, ZeroDivisionError):
        return _as_written(sign + match["body"] + letter)
    return _write(-value if sign else value)


def readings_of(number: str) -> set[str | None]:
    """Return what a normalized number may stand for. "300K" is 300 kelvins, or 300 thousand."""
    match = _WITH_SCALE_OR_UNIT.fullmatch(number)
    if match is None:
        return {number}
    return {number, normalized_number(match[1]), normalized_number(f"${match[1]}{match[2]}")}


def _may_be_two_numbers(match: re.Match[str]) -> bool:
    if match["currency"] or not _TWO_GROUPS.fullmatch(match["body"]):
        return False
    return _WORD_AFTER.match(match.string, match.end("body")) is not None


def _boxed_result(text: str) -> str:
    """Return the exact result in the box that announces the answer, or "" if no box does."""
    marker = _last_marker(text)
    content = _BOX_CONTENT.match(text, marker.end()) if marker and marker[0] == _BOX else None
    if content is None:
        return ""
    # An exact value comes before its approximation, and a calculation before its result.
    exact = next(filter(_NUMBER.search, _ABOUT_EQUAL.split(content[0])), "")
    *steps, result = exact.split("=")
    is_equation = any(
        _VARIABLE.search(step) and _NUMBER.search(re.sub(r"_\{\d+\}|\w\(\d+\)", "", step)) for step in steps
    )
    return exact if is_equation else result


def _is_formula(boxed: str) -> bool:
    """Return whether what a box holds has several numbers and no words, as "3 + 4i" has."""
    return len(_NUMBER.findall(boxed)) > 1 and not _WORD.search(_COMMAND.sub("", boxed))


def _as_written(text: str) -> str:
    """Return a number that has no exact value, in a form that no number which has one can take."""
    compact = re.sub(r"\s*([-+,=()])\s*", r"\1", text.strip())
    compact = re.sub(r"^0(?=\d:)", "", compact)  # 03:30 is 3:30.
    return '"' + compact.replace(OPEN, "(").replace(CLOSE, ")") + '"'


def _write(value: Fraction) -> str:
    """Return a value as a decimal, or as a fraction if its decimals never end."""
    exact = Context(prec=4 * _MAX_LENGTH, traps=[Inexact])
    try:
        return format(exact.divide(Decimal(value.numerator), Decimal(value.denominator)), "f")
    except Inexact:
        return str(value)


# Each of these raises ValueError for what has no single exact value.


def _scale_of_letter(letter: str, *, is_money: bool) -> int:
    if letter == "k" or (letter and is_money):
        return _SCALES_OF_MONEY[letter.lower()]
    if letter.isupper():
        raise ValueError(f"{letter} may be a scale or a unit")
    return 1


def _read_scaled(body: str) -> Fraction:
    """Read a number that may have scales, such as "1.5 million" or "2 million 300 thousand"."""
    if len(body) > _MAX_LENGTH:
        raise ValueError("it is too long")
    *scaled, rest = re.split(f"({_SCALE})", body.replace(" and ", " "))
    rest = rest.strip()
    amounts: list[Fraction] = []
    last_scale = 0
    for digits, word in zip(scaled[::2], scaled[1::2], strict=True):
        scale = _SCALES[word.lower().removesuffix("s")]
        if scale == last_scale and digits.strip():
            raise ValueError("these are two numbers")
        last_scale = scale
        amount = _read_unscaled(digits.strip()) if digits.strip() else amounts.pop()
        # A larger scale applies to the smaller ones before it too, as in "3 hundred 20 thousand".
        while amounts and amounts[-1] < last_scale:
            amount += amounts.pop()
        amounts.append(amount * last_scale)
    if rest and amounts and last_scale > 10 ** len(rest):
        raise ValueError("the digits after a scale may stand for tenths of it")
    if rest and amounts and _read_unscaled(rest) >= last_scale:
        raise ValueError("these are two numbers")
    if rest:
        amounts.append(_read_unscaled(rest))
    return sum(amounts, Fraction(0))


def _read_unscaled(text: str) -> Fraction:
    mixed = _MIXED_NUMBER.fullmatch(text)
    if mixed:
        fraction = Fraction(int(mixed[2]), int(mixed[3]))
        if fraction >= 1:
            raise ValueError("these are two numbers")
        return _read_factor(mixed[1]) + fraction
    dividend, slash, divisor = text.partition("/")
    if slash:
        return _read_factor(dividend) / _read_factor(divisor)
    hour = _WHOLE_HOUR.fullmatch(text)
    return _read_factor(hour[1] if hour else text)


def _read_factor(text: str) -> Fraction:
    if text.startswith("-"):
        return -_read_factor(text[1:])
    power = _POWER.fullmatch(text)
    if power:
        return Fraction(power[1]) ** int(power[2])
    if not _DECIMAL.fullmatch(text):
        raise ValueError("it is no decimal")
    return Fraction(text.replace(",", "").replace(" ", ""))


# Finding where the answer is.


def announced_answer(text: str) -> str:
    """Return the rest of the sentence after the last marker of an answer, or "" if there is no marker."""
    marker = _last_marker(text)
    if marker is None:
        return ""
    line = text[marker.end() :].lstrip(" \n*:").partition("\n")[0]
    sentence = _SENTENCE_END.split(line, maxsplit=1)[0]
    # In a calculation such as "3 * 400 = 1200", the answer is on the right.
    sides = sentence.split("=")
    while len(sides) > 1 and not _WORD.search(sides[0]):
        del sides[0]
    return "=".join(sides)


def _last_marker(text: str) -> re.Match[str] | None:
    return last_match(_HASH_MARKER, text) or last_match(_WORD_MARKER, text)


def last_match(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    matches = list(pattern.finditer(text))
    return matches[-1] if matches else None
