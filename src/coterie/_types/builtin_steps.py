"""Explicit versions for Coterie's own steps.

A rerun reuses a step's result only if the step is unchanged. For a user's function, that is judged by the
code, values and files that it reaches. Coterie's own steps carry a version instead, so that editing one does
not make users' reruns repeat it. Change a version only when stored results have become wrong.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from types import MethodType
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_ATTRIBUTE = "__coterie_builtin__"
_READS_FOLDER = "__coterie_reads_folder__"


class BuiltinStep(NamedTuple):
    version: str  # It is stored with each result.
    identity: Mapping[str, Any]  # The values, beside the call's arguments, that decide the result.


def builtin_step(version: str, **identity: Any) -> Callable[[F], F]:
    """Return a decorator that gives a step a version, and an identity in place of its closure's values."""

    def mark(function: F) -> F:
        setattr(function, _ATTRIBUTE, BuiltinStep(version, identity))
        return function

    return mark


def reads_folder(method: F) -> F:
    """Mark a built-in step that only reads its object's `folder`. A rerun checks it by calling it."""
    setattr(method, _READS_FOLDER, True)
    return method


def folder_read_by(function: Any) -> Path | None:
    """Return the folder of a bound method that `reads_folder` has marked, or None for any other function."""
    if isinstance(function, MethodType) and as_builtin(function) and hasattr(function, _READS_FOLDER):
        owner: Any = function.__self__
        return Path(owner.folder)
    return None


def basis_of_search(function: Any, *, update: bool) -> str | None:
    """Return what a rerun checks in place of calling such a method again, if it is a search by meaning."""
    basis: str | None = function.__self__._search_basis(function.__name__, update=update)
    return basis


def as_builtin(function: Any) -> BuiltinStep | None:
    """Return the version and identity of one of Coterie's own steps, or None for any other function."""
    if hasattr(function, "__wrapped__"):  # functools.wraps has copied the mark to a user's wrapper.
        return None
    found = getattr(function, _ATTRIBUTE, None)
    return found if isinstance(found, BuiltinStep) else None
