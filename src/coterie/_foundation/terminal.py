"""Making text from users, models and tools harmless to print on a terminal."""

from __future__ import annotations

import json
import re

# This matches control characters other than tab and newline, and the marks that reorder what follows them.
_UNSAFE_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# JSON may hold these as they are, though a terminal obeys or hides them, or a reader of lines splits at them.
_UNSAFE_IN_JSON = re.compile(
    "["
    "\x7f-\x9f"  # DEL and the C1 controls.
    "\u061c\u200e\u200f\u202a-\u202e\u2066-\u206f"  # The marks that set the direction of text.
    "\u2028\u2029"  # The separators of lines and paragraphs.
    "\u200b\u2060-\u2064\ufeff\ufff9-\ufffb\U000e0000-\U000e007f"  # Characters that are never drawn.
    "]"
)
_NOT_ASCII = re.compile(r"[^\x00-\x7e]")


def escape_for_terminal(text: str) -> str:
    r"""Spell out anything that a terminal would obey, as in `\x1b`. A Windows line break stays a break."""
    return _UNSAFE_CHARACTER.sub(_escape, text.replace("\r\n", "\n"))


def escape_json(text: str, *, only_ascii: bool = False) -> str:
    r"""Return JSON of the same value, with an escape such as `\u009b` for whatever a terminal would obey."""
    unsafe = _NOT_ASCII if only_ascii else _UNSAFE_IN_JSON
    return unsafe.sub(_escape_in_json, text)


def _escape_in_json(match: re.Match[str]) -> str:
    return json.dumps(match[0]).strip('"')


def _escape(match: re.Match[str]) -> str:
    return ascii(match[0]).strip("'")
