"""Explicit versions for Coterie's own steps.

A rerun reuses a step's result only if the step's code is unchanged. For a user's function, that is judged by
a hash of its source. Coterie's own steps carry a version instead, so that editing one does not make users'
reruns repeat it. Change a version only when results that are already stored have become wrong.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_ATTRIBUTE = "__coterie_builtin__"


class BuiltinStep(NamedTuple):
    version: str  # It is stored with each result.
    identity: Mapping[str, Any]  # The values, beside the call's arguments, that decide the result.


def builtin_step(version: str, **identity: Any) -> Callable[[F], F]:
    """Return a decorator that gives a step a version, and an identity in place of its closure's values."""

    def mark(function: F) -> F:
        setattr(function, _ATTRIBUTE, BuiltinStep(version, identity))
        return function

    return mark


def as_builtin(function: Any) -> BuiltinStep | None:
    """Return the version and identity of one of Coterie's own steps, or None for any other function."""
    if hasattr(function, "__wrapped__"):  # functools.wraps has copied the mark to a user's wrapper.
        return None
    found = getattr(function, _ATTRIBUTE, None)
    return found if isinstance(found, BuiltinStep) else None
