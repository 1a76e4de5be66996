"""Prompt templates: `{name}` is filled in one pass, and any other brace is literal."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from coterie._foundation.jsonvalue import as_text
from coterie._foundation.names import did_you_mean

# Wider than an identifier, so that a stage called "fact-checker" or "Tax Desk" can be read by its name.
_BRACED = re.compile(r"\{([^{}\n]+)\}")


@lru_cache(maxsize=1024)
def _split(template: str) -> tuple[str, ...]:
    return tuple(_BRACED.split(as_text(template)))


def placeholders(template: str) -> tuple[str, ...]:
    return _split(template)[1::2]


def unknown_placeholder(template: str, names: Collection[str]) -> str | None:
    """The first `{identifier}` in `template` that is not among `names`."""
    return next((name for name in placeholders(template) if name.isidentifier() and name not in names), None)


def missing_value_message(name: str, names: Collection[str]) -> str:
    hint = f"{did_you_mean(name, sorted(names))} " if names else ""
    return f"{{{name}}} has no value. {hint}To give it one, pass --set {name}=..., or values= in Python."


def fill_template(template: str, values: Mapping[str, Any]) -> tuple[str, ...]:
    """The pieces of the filled template. Raises KeyError for an `{identifier}` without a value."""
    pieces = list(_split(template))
    for index in range(1, len(pieces), 2):
        name = pieces[index]
        pieces[index] = as_text(values[name]) if name in values or name.isidentifier() else f"{{{name}}}"
    return tuple(filter(None, pieces))
