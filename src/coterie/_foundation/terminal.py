"""Text from users, models and tools, made harmless for a terminal."""

from __future__ import annotations

import re

# Control characters other than tab and newline, and the marks that reorder what follows them.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_for_terminal(text: str) -> str:
    """`text` with anything that a terminal would obey spelt out."""
    return _UNSAFE.sub(lambda found: "" if found[0] == "\r" else ascii(found[0])[1:-1], text)
