"""Filling prompt templates. Each `{name}` is replaced in one pass, and any other brace is literal.

Other tools write `{{name}}` or `{{ name }}`, so those are replaced too. The last of them is left as it is if
there is no such value, since a prompt may well quote another tool's template.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple

from coterie._foundation.enum_names import as_prompt_text
from coterie._foundation.jsonvalue import as_text
from coterie._foundation.names import did_you_mean

# These match more than identifiers, so that a stage called "fact-checker" or "Tax Desk" can be named.
_IN_SINGLE_BRACES = re.compile(r"(\{[^{}\n]+\})")
_IN_SINGLE_OR_DOUBLE_BRACES = re.compile(r"(\{\{[^{}\n]+\}\}|\{[^{}\n]+\})")

_leaves_double_braces = ContextVar("coterie_leaves_double_braces", default=False)


class _Placeholder(NamedTuple):
    """A pair of braces in a template. Unless it `needs_value`, it stays as `written` where it has none."""

    name: str
    written: str
    needs_value: bool


@contextmanager
def leaving_double_braces(leaves: bool) -> Iterator[None]:
    """Within this block, read templates as a run with this value of `Defaults.leaves_double_braces` does."""
    earlier = _leaves_double_braces.get()
    _leaves_double_braces.set(leaves)
    try:
        yield
    finally:
        # A token would not do, since an abandoned coroutine is closed in another context than its own.
        _leaves_double_braces.set(earlier)


def placeholders(template: str) -> tuple[str, ...]:
    """Return the name that stands between each pair of braces, in order."""
    return tuple(part.name for part in _parts_of(template) if isinstance(part, _Placeholder))


def unknown_placeholder(template: str, names: Collection[str]) -> str | None:
    """Return the first `{identifier}` of a template that is not among `names`, or None."""
    for part in _parts_of(template):
        if isinstance(part, _Placeholder) and part.needs_value and part.name not in names:
            return part.name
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
    pieces = []
    for part in _parts_of(template):
        if isinstance(part, str):
            pieces.append(part)
        elif part.needs_value or part.name in values:
            pieces.append(as_prompt_text(values[part.name]))
        else:
            pieces.append(part.written)
    return tuple(filter(None, pieces))


def _parts_of(template: str) -> tuple[str | _Placeholder, ...]:
    return _split(template, _leaves_double_braces.get())


@lru_cache(maxsize=1024)
def _split(template: str, leaves_double_braces: bool) -> tuple[str | _Placeholder, ...]:
    """Return a template's literal texts and its placeholders, by turns."""
    pattern = _IN_SINGLE_BRACES if leaves_double_braces else _IN_SINGLE_OR_DOUBLE_BRACES
    parts: list[str | _Placeholder] = []
    for index, written in enumerate(pattern.split(as_text(template))):
        is_literal = index % 2 == 0
        parts.append(written if is_literal else _read_placeholder(written))
    return tuple(parts)


def _read_placeholder(written: str) -> _Placeholder:
    between = written.strip("{}")
    name = between.strip() if written.startswith("{{") else between
    return _Placeholder(name, written, needs_value=between.isidentifier())
