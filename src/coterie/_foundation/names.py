"""Matching a name that a person typed against the names that exist."""

from __future__ import annotations

import re
from collections.abc import Iterable

_MAX_COMPARED_CHARACTERS = 100
_MAX_LISTED_CHOICES = 20


def fold_name(name: str, *, separators: str = "_-", joiner: str = " ") -> str:
    """Return a form of a name in which case, spacing and the choice of separator make no difference.

    Each run of white space and `separators` becomes one `joiner`.
    """
    words = re.split(rf"[\s{re.escape(separators)}]+", name.casefold())
    return joiner.join(word for word in words if word)


def closest_name(name: str, choices: Iterable[str]) -> str | None:
    """Return the choice that `name` is most likely a misspelling of, or None if none is close."""
    import difflib

    by_lower_case = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(name.casefold()[:_MAX_COMPARED_CHARACTERS], by_lower_case, n=1)
    if not matches:
        return None
    return by_lower_case[matches[0]]


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """Return the sentence that follows "unknown name". It suggests the closest choice, or else lists them."""
    names = list(choices)
    if not names:
        return "There are none."
    closest = closest_name(name, names)
    if closest is not None:
        return f"Did you mean {closest!r}?"
    listed = ", ".join(names[:_MAX_LISTED_CHOICES])
    if len(names) > _MAX_LISTED_CHOICES:
        return f"Choose from: {listed}, ..."
    return f"Choose from: {listed}."


def mentions(text: str, name: str) -> bool:
    """Return whether a text has a name in it, in any letter case, and not as part of a longer word."""
    return bool(re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", text, re.IGNORECASE))
