"""Filling prompt templates. Each `{name}` is replaced in one pass, and any other brace is literal."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from coterie._foundation.jsonvalue import as_text
from coterie._foundation.names import did_you_mean

# This matches more than identifiers, so that a stage called "fact-checker" or "Tax Desk" can be named.
_PLACEHOLDER = re.compile(r"\{([^{}\n]+)\}")


def placeholders(template: str) -> tuple[str, ...]:
    """Return what stands between each pair of braces, in order."""
    return _split(template)[1::2]


def unknown_placeholder(template: str, names: Collection[str]) -> str | None:
    """Return the first `{identifier}` of a template that is not among `names`, or None."""
    for name in placeholders(template):
        if name.isidentifier() and name not in names:
            return name
    return None


def missing_value_message(name: str, names: Collection[str]) -> str:
    """Return the message for a placeholder that has no value, given the `names` that have one."""
    sentences = [f"{{{name}}} has no value."]
    if names:
        sentences.append(did_you_mean(name, sorted(names)))
    sentences.append(f"To give it one, pass --set {name}=..., or values= in Python.")
    return " ".join(sentences)


def fill_template(template: str, values: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the pieces of the filled template. Raise KeyError for an `{identifier}` without a value.

    The pieces are not joined, so that the store can hold a long value once however many prompts it is in.
    """
    pieces = list(_split(template))
    for index in range(1, len(pieces), 2):
        name = pieces[index]
        if name in values or name.isidentifier():
            pieces[index] = as_text(values[name])
        else:
            pieces[index] = "{" + name + "}"
    return tuple(filter(None, pieces))


@lru_cache(maxsize=1024)
def _split(template: str) -> tuple[str, ...]:
    """Return a template's pieces: literal text at even indexes, and placeholders' names at odd ones."""
    return tuple(_PLACEHOLDER.split(as_text(template)))
