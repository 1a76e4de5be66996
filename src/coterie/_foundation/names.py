"""Matching a name that a person typed against the names that exist."""

from __future__ import annotations

import re
from collections.abc import Iterable


def fold_name(name: str, *, separators: str = "_-", joiner: str = " ") -> str:
    """Return a form of a name in which case, spacing and the choice of separator make no difference.

    Each run of white space and `separators` becomes one `joiner`.
    """
    words = re.split(rf"[\s{re.escape(separators)}]+", name.casefold())
    return joiner.join(word for word in words if word)


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """The sentence that follows "unknown name": the closest valid one, or else the valid ones."""
    import difflib

    valid = list(choices)
    folded = {choice.casefold(): choice for choice in valid}
    if close := difflib.get_close_matches(name.casefold()[:100], folded, n=1):
        return f"Did you mean {folded[close[0]]!r}?"
    if not valid:
        return "There are none."
    return f"Choose from: {', '.join(valid[:20])}{', ...' if len(valid) > 20 else '.'}"
