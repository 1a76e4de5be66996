"""Making text from users, models and tools harmless to print on a terminal."""

from __future__ import annotations

import re

# This matches control characters other than tab and newline, and the marks that reorder what follows them.
_UNSAFE_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_for_terminal(text: str) -> str:
    r"""Spell out anything that a terminal would obey, as in `\x1b`. A Windows line break stays a break."""
    return _UNSAFE_CHARACTER.sub(_escape, text.replace("\r\n", "\n"))


def _escape(match: re.Match[str]) -> str:
    return ascii(match[0]).strip("'")
