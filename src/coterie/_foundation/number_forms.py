"""Rewrite the ways in which typesetters, LaTeX and prose write a number, so that one pattern finds it whole.

A part of a formula that is more than a plain number is put between `OPEN` and `CLOSE`.
"""

from __future__ import annotations

import re
import unicodedata

OPEN = "\u27e6"
CLOSE = "\u27e7"
ROOT = "\u221a"
PI = "\u03c0"

_SCALE_WORD = r"(?i:dozen|hundred|thousand|lakh|crore|bn|[a-z]{1,6}illion)s?"
_PACKAGES = r"(?:bags|bottles|boxes|cans|cartons|cups|doses|glasses|jars|packets|packs|pills|tablets)\b"
_DENOMINATORS = {
    "third": 3,
    "fourth": 4,
    "fifth": 5,
    "sixth": 6,
    "seventh": 7,
    "eighth": 8,
    "ninth": 9,
    "tenth": 10,
    "hundredth": 10**2,
    "thousandth": 10**3,
    "ten-thousandth": 10**4,
    "hundred-thousandth": 10**5,
    "millionth": 10**6,
    "billionth": 10**9,
}
_DENOMINATOR = "|".join(_DENOMINATORS).replace("-", "[ -]")
# Only after a 1 is the singular a fraction, since "5 fifth graders" are five.
_FRACTION_IN_WORDS = re.compile(
    rf"(?<=\d)\**[ -]({_DENOMINATOR})s\b|(?<=\b1)[ -]({_DENOMINATOR})\b(?![ -]grade)"
)

# Each pattern matches a way to write part of a number, and gives its plain form.
_PLAIN_FORMS = {
    r"\u2212|(?<![\w)])\u2013(?=\$?\d)": "-",
    r"(?<=\d)(?:\{,\}|,\\!|\\,|[\u00a0\u2009\u202f'\u2019])(?=\d{3}(?!\d))": ",",
    r"\\[ ,;]|[\u00a0\u2009\u202f]": " ",
    r"\\\$": "$",
    r"\\left|\\right|\\!": "",
    r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}": r"\1",
    r"\^\{?\\circ\}?": "\u00b0",
    r"\\pi(?![a-z])": PI,
    r"\u2044|(?<=\d) ?/ ?(?=\d)": "/",
    r"(?<=\d) {2,}(?=\d+/\d)": " ",
    r"(?<=\d)[ -]?(?:mn|mln)\b": " million",
    r"(?<=\d)[ -]?bln\b": " billion",
    r"(?<=\d)[ -]?trn\b": " trillion",
    # Emphasis, a hyphen or the end of a formula may come between a number and its scale.
    rf"(?<=\d)((?:[*_`$}}]|\\\))*+)[ -][*_]*+({_SCALE_WORD})\b": r" \2\1",
    # In "5 100-dollar bills" and "3 500 ml bottles", the first number counts and the second is a size.
    r"(?<![\d.,])(?<!\d )(\d{1,3}) (?:[1-9]\d\d|hundred|thousand)-(?=[a-z]+ [a-z]+s\b)": r"\1 x-",
    rf"(?<![\d.,])(?<!\d )(\d{{1,3}}) [1-9]\d\d ?(?:ml|cl|mg|g|kg|oz|lb) (?={_PACKAGES})": r"\1 ",
    r"(?<=\d) and a half\b": " 1/2",
    r"(?<=\d) and a quarter\b": " 1/4",
    r"\bhalf a (?=dozen|million|billion|trillion)": "0.5 ",
    r"(?<=\d) and (?=\d+/\d)": " ",
}
_VULGAR_FRACTION = re.compile(r" ?([\u00bc-\u00be\u2150-\u215e])")
_SUPERSCRIPT = re.compile(r"(?<=\d)\u207b?[\u2070\u00b9\u00b2\u00b3\u2074-\u2079]+")

_ARGUMENT = r"\s*(\{[^{}]*\}|\w)"
_FRACTION = re.compile(rf" ?\\[dt]?frac{_ARGUMENT}{_ARGUMENT}")
_SQUARE_ROOT = re.compile(rf"(?:\\sqrt(\[\d+\])?{_ARGUMENT}|\bsqrt()(\([^()]*\)))")
_POWER = re.compile(r"\^(\{[^{}]*\}|\(-?\d+\))")
_REPEATING_DIGITS = re.compile(r"\\(?:overline|bar|dot)\{(\d+)\}")
_MAX_NESTING = 5
_PLAIN_PART = re.compile(r"-?\d+(?:\.\d+)?|\d{1,3}(?:,\d{3})+", re.ASCII)
_TIMES_POWER_OF_TEN = re.compile(r"(?<=\d) ?(?:\\times|\\cdot|[x*\u00d7\u00b7]) ?10\^(?=-?\d)")
_SPACE_BEFORE_SYMBOL = re.compile(rf"(?<=[\d{PI}{CLOSE}]) (?=[{ROOT}{PI}])")


def with_plain_numbers(text: str) -> str:
    r"""Return a text in which "2½" is "2 1/2", `\frac{1}{2}` is "1/2" and `3 \times 10^{8}` is "3e8"."""
    text = _FRACTION_IN_WORDS.sub(_write_denominator, text)
    for pattern, plain_form in _PLAIN_FORMS.items():
        text = re.sub(pattern, plain_form, text)
    text = _VULGAR_FRACTION.sub(lambda match: _set_apart(_plain_characters(match[1]), match), text)
    text = _SUPERSCRIPT.sub(lambda match: "^" + _plain_characters(match[0]), text)
    text = _REPEATING_DIGITS.sub(rf"{OPEN}\1...{CLOSE}", text)
    # Each pass rewrites the innermost commands.
    for _ in range(_MAX_NESTING):
        text = _POWER.sub(lambda match: "^" + _part(match[1]), text)
        text = _SQUARE_ROOT.sub(_write_root, text)
        text = _FRACTION.sub(_write_fraction, text)
    text = _TIMES_POWER_OF_TEN.sub("e", text)
    return _SPACE_BEFORE_SYMBOL.sub("", text)


def _plain_characters(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("\u2044", "/").replace("\u2212", "-")


def _write_root(match: re.Match[str]) -> str:
    degree = _part(f"{match[1]}") if match[1] else ""
    return ROOT + degree + _part(match[2] or match[4])


def _write_denominator(match: re.Match[str]) -> str:
    word = match[1] or match[2]
    return f"/{_DENOMINATORS[word.replace(' ', '-')]}"


def _write_fraction(match: re.Match[str]) -> str:
    return _set_apart(f"{_part(match[1])}/{_part(match[2])}", match)


def _set_apart(fraction: str, match: re.Match[str]) -> str:
    follows_sign = match.string.endswith(("-", "$"), 0, match.start())
    # The space keeps a whole number apart from its fraction.
    return fraction if follows_sign else f" {fraction}"


def _part(argument: str) -> str:
    """Return a command's argument as a plain number, or else as one bracketed part."""
    inner = argument[1:-1] if argument.startswith(("{", "(")) else argument
    inner = inner.replace(" ", "")
    if _PLAIN_PART.fullmatch(inner):
        return inner
    return OPEN + inner.replace(OPEN, "(").replace(CLOSE, ")") + CLOSE
