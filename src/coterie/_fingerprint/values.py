"""The hash of a value. It is the same in every process, and takes in no secret.

Data counts by its content. An object of a library's, such as a client, a lock or a connection, counts only by
its class. Functions and classes count by their places, and are handed back for the caller to follow.
"""

from __future__ import annotations

import marshal
import re
import sys
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import date, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import cached_property, partial
from hashlib import sha256
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple
from uuid import UUID

from pydantic import BaseModel

from coterie._fingerprint.project import Project, is_users_class
from coterie._fingerprint.source import short_hash
from coterie._fingerprint.unstable import STABLE, Unstable, scope_of, unstable_names
from coterie._foundation.secret_names import is_secret, without_secrets
from coterie._types.tool import Tool

MISSING: Any = type("Missing", (), {"__module__": "builtins"})()
"""It stands for a variable or an attribute that does not exist."""

# Only this many parts of one value are looked at.
MAX_PARTS = 200_000
_MAX_DEPTH = 30
# A container of plain data that is longer than this is hashed in one call, whatever it holds.
_BULK_LENGTH = 2000
# Each of these takes about as long to hash as one part does.
_BULK_ITEMS_PER_PART = 10
_BYTES_PER_PART = 1024
# This version of `marshal` writes equal values alike, whether or not they share their parts.
_MARSHAL_VERSION = 2

_PRINTABLE = (int, float, complex, Decimal, Fraction, date, time, timedelta, tzinfo, UUID, range)
_MAPPINGS = (dict, MappingProxyType, ChainMap, UserDict)
_SEQUENCES = (list, tuple, deque, UserList)
_CODE = (FunctionType, MethodType, BuiltinFunctionType, type, ModuleType, partial, Tool)
# These classes of the standard library hold settings. Their names spare us importing them.
_HOLDERS_OF_SETTINGS = ("argparse.Namespace", "string.Template")


class HashedValue(NamedTuple):
    hash: str
    code: list[Any]
    """The functions and classes in it, in a fixed order."""
    size: int
    """A measure of the work that it took."""


def hash_value(value: Any, project: Project, unstable_parts: frozenset[str] = frozenset()) -> HashedValue:
    hasher = _Hasher(project, unstable_parts)
    return HashedValue(short_hash(hasher.describe(value)), list(hasher.code.values()), hasher.size)


def is_code(value: Any) -> bool:
    """Return whether a value is a function, a class or a module, or wraps a function."""
    if issubclass(type(value), _CODE):
        return True
    return callable(value) and "__wrapped__" in own_attributes(value)


def has_attributes_that_count(value: Any) -> bool:
    """Return whether a value is an object that is known by its attributes."""
    cls = type(value)
    if issubclass(cls, (*_MAPPINGS, *_SEQUENCES, *_PRINTABLE, str, bytes, set, frozenset, Enum, PurePath)):
        return False
    if is_users_class(cls) or issubclass(cls, SimpleNamespace) or BaseModel in cls.__mro__:
        return True
    # A library's dataclass that can change is more likely to hold its state than its settings.
    is_frozen = is_dataclass(cls) and cls.__dataclass_params__.frozen  # type: ignore[attr-defined]
    return is_frozen or f"{cls.__module__}.{cls.__name__}" in _HOLDERS_OF_SETTINGS


def own_attributes(instance: Any) -> dict[str, Any]:
    """Return the attributes that an object holds. None of its code is run."""
    attributes = {}
    with suppress(AttributeError, TypeError):
        attributes.update(object.__getattribute__(instance, "__dict__"))
    for cls in type(instance).__mro__:
        if "__slots__" not in vars(cls):
            continue
        for name, member in vars(cls).items():
            if isinstance(member, MemberDescriptorType):
                with suppress(AttributeError):
                    attributes[name] = member.__get__(instance)
    for name in ("__pydantic_extra__", "__pydantic_private__"):
        attributes.update(attributes.pop(name, None) or {})
    attributes.pop("__pydantic_fields_set__", None)
    return attributes


def class_member(cls: type, name: str, default: Any = None) -> Any:
    """Return what a class or one of its bases defines under a name. None of its code is run."""
    for base in cls.__mro__:
        if name in vars(base):
            return vars(base)[name]
    return default


def unstable_attribute(cls: type, name: str) -> Unstable:
    for base in cls.__mro__:
        if base.__module__ in sys.modules and is_users_class(base):
            unstable = unstable_names(vars(sys.modules[base.__module__])).get(
                scope_of(base.__qualname__), name
            )
            if unstable != STABLE:
                return unstable
    return STABLE


class _Hasher:
    def __init__(self, project: Project, unstable_parts: frozenset[str]) -> None:
        self.code: dict[int, Any] = {}
        self.size = 0
        self._project = project
        self._unstable_parts = unstable_parts
        self._enclosing: set[int] = set()
        self._parts_left = MAX_PARTS

    def describe(self, value: Any) -> str:
        self.size += 1
        self._parts_left -= 1
        cls = type(value)
        if cls is str:
            self.size += len(value) // _BYTES_PER_PART
            return repr(self._project.portable(without_secrets(value)))
        if cls is int:
            return hex(value)  # Python refuses to write a huge number in decimal.
        if value is None or cls in (bool, float):
            return repr(value)
        if id(value) in self._enclosing or len(self._enclosing) > _MAX_DEPTH or self._parts_left < 0:
            return "..."
        self._enclosing.add(id(value))
        try:
            return self._describe_object(value)
        finally:
            self._enclosing.discard(id(value))

    def _describe_object(self, value: Any) -> str:
        cls = type(value)
        if cls in (dict, list, tuple, set, frozenset):
            return self._describe_in_bulk(value) or self._describe_content(value)
        if is_code(value):
            self.code.setdefault(id(value), value)
            return f"code {list(self.code).index(id(value))}"
        if is_users_class(cls):
            self.code.setdefault(id(cls), cls)
            return f"{cls.__name__} {self._describe_content(value)}"
        return self._describe_content(value)

    def _describe_content(self, value: Any) -> str:
        cls = type(value)
        if issubclass(cls, _MAPPINGS):
            return self._describe_pairs(list(value.items()))
        if issubclass(cls, _SEQUENCES):
            return f"[{','.join(self._describe_each(value))}]"
        if issubclass(cls, set | frozenset):
            return f"{{{','.join(sorted(self._describe_each(value)))}}}"
        if issubclass(cls, Enum):
            return f"{value._name_} {self.describe(value._value_)}"
        if issubclass(cls, (*_PRINTABLE, PurePath, str)):
            return self.describe(str(value))
        if issubclass(cls, bytes | bytearray):
            return self._describe_bytes(value)
        if cls is re.Pattern:
            return f"{value.pattern!r} {value.flags}"
        if has_attributes_that_count(value):
            return self._describe_attributes(value)
        return self._describe_library_object(value)

    def _describe_each(self, items: Iterable[Any]) -> list[str]:
        items = list(items)
        return [str(len(items)), *map(self.describe, items[: max(self._parts_left, 0)])]

    def _describe_pairs(self, pairs: list[tuple[Any, Any]]) -> str:
        described = [str(len(pairs))]
        for key, item in pairs[: max(self._parts_left, 0)]:
            is_hidden = isinstance(key, str) and (key in self._unstable_parts or is_secret(key, item))
            described.append(f"{self.describe(key)}:{'' if is_hidden else self.describe(item)}")
        return f"{{{','.join(described)}}}"

    def _describe_attributes(self, instance: Any) -> str:
        cls = type(instance)
        pairs = []
        for name, value in sorted(own_attributes(instance).items()):
            if not isinstance(class_member(cls, name), cached_property) and not name.startswith("__"):
                recipe = unstable_attribute(cls, name).recipe
                pairs.append((name, value if recipe is None else recipe))
        return self._describe_pairs(pairs)

    def _describe_in_bulk(self, container: Any) -> str | None:
        if len(container) <= _BULK_LENGTH:
            return None
        try:
            data = marshal.dumps(container, _MARSHAL_VERSION)
        except ValueError:  # It holds more than plain data.
            return None
        self.size += len(container) // _BULK_ITEMS_PER_PART
        return self._describe_bytes(data)

    def _describe_bytes(self, data: bytes) -> str:
        self.size += len(data) // _BYTES_PER_PART
        return sha256(data).hexdigest()

    def _describe_library_object(self, value: Any) -> str:
        cls = type(value)
        library = cls.__module__.partition(".")[0]
        if library == "numpy" and hasattr(cls, "tobytes"):
            content = self.describe(value.tolist()) if value.dtype.hasobject else value.tobytes()
            return self.describe([value.shape, str(value.dtype), content])
        if library in ("pandas", "polars") and cls.__name__ in ("DataFrame", "Series"):
            columns = [value] if cls.__name__ == "Series" else [value[name] for name in value.columns]
            index = value.index.to_numpy() if library == "pandas" else None
            return self.describe([index, *[(column.name, column.to_numpy()) for column in columns]])
        if library == "configparser" and isinstance(value, Mapping):
            return self._describe_pairs(list(value.items()))
        if library in ("pydantic", "httpx", "yarl") and cls.__name__.upper().endswith(("URL", "DSN")):
            return self.describe(str(value))
        # A client that is pointed at another server gives other results.
        attributes = own_attributes(value)
        address = attributes.get("base_url") or attributes.get("_base_url")
        return f"<{cls.__name__} {self.describe(address)}>"
