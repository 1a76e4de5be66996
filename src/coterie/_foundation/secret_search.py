"""Finding pydantic's secrets, such as a `SecretStr`, wherever they sit in an object.

The search follows the references that the garbage collector sees, so it calls no property and no other code
of the object's. It is repeated after every step, and must not lead from a shared connection pool to the runs
of other users. So it enters only a little way into a library's objects, and not at all into Python's own
machinery, such as event loops, threads and loggers.
"""

from __future__ import annotations

import gc
import sys
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from functools import lru_cache, partial
from types import CellType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from pydantic import Secret, SecretBytes, SecretStr

# The search passes through at most this many objects of libraries, as from a client to its credentials.
_MAX_LIBRARY_DEPTH = 2

_SECRET_CLASSES = (SecretStr, SecretBytes, Secret)
_COLLECTIONS = (dict, list, tuple, set, frozenset, deque, ChainMap, UserDict, UserList, MappingProxyType)
_OTHER_HOLDERS = (SimpleNamespace, partial, MethodType, CellType)
# A dataclass, an attrs class or a pydantic model has one of these.
_RECORD_MARKERS = ("__dataclass_fields__", "__attrs_attrs__", "__pydantic_fields_set__")


class _Role(Enum):
    """What the search does with the instances of a class."""

    SECRET = auto()
    HOLDER = auto()
    """A collection, a record or an object of the user's. All that it holds is searched."""
    LIBRARY = auto()
    """It is searched only near the top."""
    FUNCTION = auto()
    """Its closure is searched, but not its module."""
    NAMESPACE = auto()
    """A class or a module. Only a secret that is directly in it counts, since all runs share it."""
    MACHINERY = auto()
    """It is not searched."""


def secret_values_in(root: object) -> list[Any]:
    """Return the value of each `SecretStr`, `SecretBytes` and `Secret` that an object holds."""
    # An application may itself be installed like a library. The record at the top shows which package it is.
    own_package = _package_of(type(root)) if _is_record(type(root)) else ""
    values: list[Any] = []
    seen: dict[int, object] = {}  # Holding each object keeps its id from being used again.
    waiting = [root]
    for depth in range(_MAX_LIBRARY_DEPTH + 1):
        within_libraries: list[object] = []
        while waiting:
            item = waiting.pop()
            if id(item) in seen:
                continue
            seen[id(item)] = item
            cls: type = type(item)
            role = _role_of(cls, own_package)
            if role is _Role.SECRET:
                values += _value_of(item)
            elif role is not _Role.LIBRARY:
                waiting += _held_by(item, role)
            elif depth < _MAX_LIBRARY_DEPTH:
                within_libraries += _held_by(item, role)
        waiting = within_libraries
    return values


def _held_by(item: Any, role: _Role) -> Iterator[object]:
    if role is _Role.FUNCTION:
        yield from item.__closure__ or ()
    elif role is _Role.NAMESPACE:
        yield from _secrets_directly_in(item)
    elif role is not _Role.MACHINERY:
        # The collector tracks no text and no number, so this passes quickly over plain data.
        yield from filter(gc.is_tracked, gc.get_referents(item))


def _secrets_directly_in(namespace: Any) -> Iterator[object]:
    owners = namespace.__mro__[:-1] if isinstance(namespace, type) else [namespace]
    for owner in owners:
        if not _is_machinery(getattr(owner, "__module__", "")):
            for value in list(vars(owner).values()):
                if issubclass(type(value), _SECRET_CLASSES):
                    yield value


def _value_of(secret: Any) -> list[Any]:
    """Return a secret's value in a list, or an empty list if it has not been given one yet."""
    with suppress(AttributeError):
        return [Secret.get_secret_value(secret)]  # A subclass's own method might call a vault.
    return []


@lru_cache(maxsize=2048)
def _role_of(cls: type, own_package: str) -> _Role:
    if issubclass(cls, _SECRET_CLASSES):
        return _Role.SECRET
    if issubclass(cls, type | ModuleType):
        return _Role.NAMESPACE
    if cls is FunctionType:
        return _Role.FUNCTION
    if issubclass(cls, (*_COLLECTIONS, *_OTHER_HOLDERS)) or cls.__module__ == "argparse":
        return _Role.HOLDER
    # This comes before the test of its module, since a class that is made at run time may name any.
    if _is_record(cls) and _package_of(cls) != "coterie":
        return _Role.HOLDER
    if _is_machinery(cls.__module__):
        return _Role.MACHINERY
    if _package_of(cls) == own_package or not _is_installed(cls):
        return _Role.HOLDER
    return _Role.LIBRARY


def _is_machinery(module: object) -> bool:
    """Return whether a module is a part of Python, of pydantic or of Coterie."""
    package = str(module).partition(".")[0]
    if package in ("coterie", "pydantic", "pydantic_core"):
        return True
    return package in sys.stdlib_module_names


def _is_record(cls: type) -> bool:
    return any(marker in vars(base) for base in cls.__mro__ for marker in _RECORD_MARKERS)


def _package_of(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def _is_installed(cls: type) -> bool:
    module = sys.modules.get(cls.__module__) or sys.modules.get(_package_of(cls))
    path = getattr(module, "__file__", None) or ""
    return "site-packages" in path or "dist-packages" in path
