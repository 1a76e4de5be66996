"""The exact form of a value: JSON that also says which Python type each part has.

Plain JSON stands for itself. Anything else is an object with the key "$", which names one of the fixed kinds
below. An instance of a user's class is rebuilt from its attributes, so no constructor or validator runs a
second time. Its stored name only chooses among the classes that the program has already defined.
"""

from __future__ import annotations

import ipaddress
import re
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from fractions import Fraction
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import AnyHttpUrl, AnyUrl, BaseModel, HttpUrl, PlainSerializer, WrapSerializer

from coterie._foundation.jsonvalue import encode_json, to_jsonable
from coterie._foundation.redaction import SECRET_NAME
from coterie._foundation.references import Referenced, find_attachment

# Returns the class that has this module and this qualified name, or raises ValueError.
ClassFinder = Callable[[str, str], type]

_KIND = "$"
_INSTALLED_FILE = re.compile(r"(site|dist)-packages")

# Each of these is made again from its `str`.
_TEXT_TYPES: dict[str, type] = {
    "decimal": Decimal,
    "fraction": Fraction,
    "complex": complex,
    "uuid": UUID,
    "path": type(Path()),
    "posix path": PurePosixPath,
    "windows path": PureWindowsPath,
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
    "ipv4 network": ipaddress.IPv4Network,
    "ipv6 network": ipaddress.IPv6Network,
    "url": AnyUrl,
    "http url": HttpUrl,
    "any http url": AnyHttpUrl,
}
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, type] = {"dict": dict, "ordered dict": OrderedDict, "counter": Counter}
_BYTES: dict[str, type] = {"bytes": bytes, "bytearray": bytearray}
_FACTORIES: dict[str, type] = {factory.__name__: factory for factory in (int, float, str, list, set, dict)}
_KINDS = {
    cls: kind for table in (_TEXT_TYPES, _COLLECTIONS, _MAPPINGS, _BYTES) for kind, cls in table.items()
}


def is_record(cls: type) -> bool:
    """Return whether a class is a pydantic model, a dataclass or a named tuple."""
    is_named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return is_named_tuple or is_dataclass(cls) or BaseModel in cls.__mro__


def attributes_of(record: Any) -> dict[str, Any]:
    """Return all that a model or a dataclass holds, apart from what its cached properties have worked out."""
    cls = type(record)
    attributes = {}
    for name, value in getattr(record, "__dict__", {}).items():
        if not isinstance(getattr(cls, name, None), cached_property) and name != "__orig_class__":
            attributes[name] = value
    if isinstance(record, BaseModel):
        return attributes | (record.__pydantic_extra__ or {}) | (record.__pydantic_private__ or {})
    for field in fields(record):
        if hasattr(record, field.name):
            attributes[field.name] = getattr(record, field.name)
    return attributes


# Writing


def to_exact(value: Any) -> Any:
    """Return a value's exact form. Raise ValueError, with a clause that says why, if it has none."""
    cls = type(value)
    if value is None or cls in (bool, int, float):
        return value
    if cls is str:
        return to_jsonable(value)
    if cls is list:
        return [to_exact(item) for item in value]
    if cls is dict and _KIND not in value and all(type(key) is str for key in value):
        return {to_jsonable(key): to_exact(item) for key, item in value.items()}
    if isinstance(value, Enum) or is_record(cls):
        return {_KIND: "instance", "module": cls.__module__, "class": cls.__qualname__, **_state_of(value)}
    plain = _as_plain_type(value)
    if plain is not value:
        return to_exact(plain)
    kind, content = _describe_builtin(value)
    return {_KIND: kind, "value": content}


def _as_plain_type(value: Any) -> Any:
    """Return the equal built-in value for a library's own kind of text, number, time or container."""
    cls = type(value)
    if cls is defaultdict and value.default_factory not in _FACTORIES.values():
        return dict(value)  # Its factory is code, which is never stored.
    module_file = str(getattr(sys.modules.get(cls.__module__), "__file__", ""))
    if not _INSTALLED_FILE.search(module_file):
        return value
    if isinstance(value, datetime):
        return datetime.combine(value.date(), value.timetz())
    if isinstance(value, str):
        return str.__str__(value)
    bases: tuple[type, ...] = (int, float, list, dict)
    for base in bases:
        if isinstance(value, base):
            return base(value)
    return value


def _describe_builtin(value: Any) -> tuple[str, Any]:
    cls = type(value)
    kind = _KINDS.get(cls, "")
    if kind in _TEXT_TYPES:
        return kind, str(value)
    if kind in _BYTES:
        return kind, value.decode()
    if cls is tuple:
        return kind, to_exact(list(value))
    if kind in _COLLECTIONS:
        return kind, sorted(map(to_exact, value), key=encode_json)
    if kind in _MAPPINGS:
        return kind, _pairs_of(value)
    if cls is defaultdict:
        return "default dict", [value.default_factory.__name__, _pairs_of(value)]
    if cls is deque:
        return "deque", [to_exact(list(value)), value.maxlen]
    if cls in (datetime, time):
        zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
        return cls.__name__, [value.isoformat(), zone, value.fold]
    if cls is date:
        return "date", value.isoformat()
    if cls is timedelta:
        return "timedelta", [value.days, value.seconds, value.microseconds]
    if cls is re.Pattern:
        return "pattern", [to_exact(value.pattern), value.flags]
    if isinstance(value, Referenced):
        return "attachment", str(value)
    raise ValueError(f"a {cls.__name__} would come back as another type")


def _pairs_of(mapping: Mapping[Any, Any]) -> list[Any]:
    return [[to_exact(key), to_exact(item)] for key, item in mapping.items()]


def _state_of(instance: Any) -> dict[str, Any]:
    cls = type(instance)
    if isinstance(instance, Flag):
        return {"bits": instance.value}
    if isinstance(instance, Enum):
        return {"member": instance.name}
    if isinstance(instance, tuple):
        return {"attributes": to_exact(dict(zip(cls._fields, instance, strict=True)))}

    # The store must not learn what a class masks or leaves out when it is written.
    if _has_own_serializer(cls):
        raise ValueError(f"{cls.__name__} has a serializer or an excluded field, which loses a part of it")
    declared = _declared_names(instance)
    attributes = {}
    for name, value in attributes_of(instance).items():
        if name not in declared and value and SECRET_NAME.search(name):
            raise ValueError(f"{cls.__name__}.{name} is no field and may be a secret, so it is not stored")
        try:
            attributes[name] = to_exact(value)
        except ValueError as error:
            raise ValueError(f"in {cls.__name__}.{name}, {error}") from None
    state: dict[str, Any] = {"attributes": attributes}
    if isinstance(instance, BaseModel):
        state["set"] = sorted(instance.model_fields_set)
    return state


def _declared_names(record: Any) -> set[str]:
    if isinstance(record, BaseModel):
        return {*type(record).model_fields, *(record.model_extra or ())}
    return {field.name for field in fields(record)}


def _has_own_serializer(cls: type) -> bool:
    decorators = getattr(cls, "__pydantic_decorators__", None)
    if decorators and (decorators.field_serializers or decorators.model_serializers):
        return True
    for field in getattr(cls, "__pydantic_fields__", {}).values():
        if field.exclude or field.exclude_if:
            return True
        if any(isinstance(mark, PlainSerializer | WrapSerializer) for mark in field.metadata):
            return True
    return False


# Reading


def from_exact(form: Any, find_class: ClassFinder) -> Any:
    """Return a fresh value from its exact form. Raise ValueError if its classes no longer fit it."""
    if isinstance(form, list):
        return [from_exact(item, find_class) for item in form]
    if not isinstance(form, dict):
        return form
    if _KIND not in form:
        return {key: from_exact(item, find_class) for key, item in form.items()}
    if form[_KIND] == "instance":
        return _rebuild_instance(form, find_class)
    return _rebuild_builtin(form[_KIND], from_exact(form["value"], find_class))


def _rebuild_builtin(kind: str, content: Any) -> Any:
    if kind in _TEXT_TYPES:
        return _TEXT_TYPES[kind](content)
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](content)
    if kind in _MAPPINGS:
        return _MAPPINGS[kind](dict(content))
    if kind in _BYTES:
        return _BYTES[kind](content.encode())
    match kind:
        case "default dict":
            return defaultdict(_FACTORIES[content[0]], dict(content[1]))
        case "deque":
            return deque(*content)
        case "datetime" | "time":
            text, zone, fold = content
            moment = datetime.fromisoformat(text) if kind == "datetime" else time.fromisoformat(text)
            return moment.replace(tzinfo=ZoneInfo(zone) if zone else moment.tzinfo, fold=fold)
        case "date":
            return date.fromisoformat(content)
        case "timedelta":
            return timedelta(*content)
        case "pattern":
            return re.compile(*content)
        case "attachment":
            return find_attachment(content)
    raise ValueError(f"this release does not know the kind of value {kind!r:.40}")


def _rebuild_instance(form: dict[str, Any], find_class: ClassFinder) -> Any:
    cls: Any = find_class(form["module"], form["class"])
    if issubclass(cls, Flag) and "bits" in form:
        return cls(form["bits"])
    if issubclass(cls, Enum):
        if form.get("member") not in cls.__members__:
            raise ValueError(f"{cls.__name__} no longer has the member {form.get('member')!r:.60}")
        return cls.__members__[form["member"]]

    stored = {name: from_exact(item, find_class) for name, item in form.get("attributes", {}).items()}
    attributes = stored | dict(_added_fields(cls, stored))
    if issubclass(cls, tuple):
        field_names = getattr(cls, "_fields", ())
        return tuple.__new__(cls, [attributes[name] for name in field_names])
    instance = object.__new__(cls)
    if issubclass(cls, BaseModel):
        _fill_model(instance, attributes, set(form.get("set", ())))
    else:
        for name, value in attributes.items():
            object.__setattr__(instance, name, value)
    return instance


def _fill_model(model: BaseModel, attributes: dict[str, Any], fields_set: set[str]) -> None:
    cls = type(model)
    own = {name: attributes.pop(name) for name in cls.model_fields}
    private = {name: attributes.pop(name) for name in cls.__private_attributes__ if name in attributes}
    allows_extra = cls.model_config.get("extra") == "allow"
    if not allows_extra:
        own |= {name: value for name, value in attributes.items() if name.startswith("_")}
    object.__setattr__(model, "__dict__", own)
    object.__setattr__(model, "__pydantic_fields_set__", fields_set)
    if not cls.__pydantic_root_model__:
        object.__setattr__(model, "__pydantic_extra__", attributes if allows_extra else None)
    if cls.__private_attributes__ or not cls.__pydantic_root_model__:
        object.__setattr__(model, "__pydantic_private__", private if cls.__private_attributes__ else None)


def _added_fields(cls: Any, stored: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the default of each field that a class has gained since one of its instances was stored."""
    lacking = []
    if issubclass(cls, BaseModel):
        for name, info in cls.model_fields.items():
            if name not in stored and info.is_required():
                lacking.append(name)
            elif name not in stored:
                yield name, info.get_default(call_default_factory=True, validated_data=stored)
    elif issubclass(cls, tuple):
        defaults = getattr(cls, "_field_defaults", {})
        lacking = [name for name in getattr(cls, "_fields", ()) if name not in stored | defaults]
        yield from [(name, default) for name, default in defaults.items() if name not in stored]
    else:
        for field in fields(cls):
            if field.name in stored:
                continue
            if field.default is not MISSING:
                yield field.name, field.default
            elif field.default_factory is not MISSING:
                yield field.name, field.default_factory()
            elif field.init:
                lacking.append(field.name)
    if lacking:
        raise ValueError(f"the recorded {cls.__name__} lacks the field {lacking[0]}, which has no default")


# Comparing


def is_same_value(first: Any, second: Any) -> bool:
    """Return whether two values have the same types and contents throughout.

    Two objects that have no equality of their own, such as locks, are the same if their types are.
    """
    cls = type(first)
    if cls is not type(second):
        return False
    if isinstance(first, list | tuple | deque):
        return len(first) == len(second) and all(map(is_same_value, first, second))
    if isinstance(first, dict):
        return is_same_value(list(first.items()), list(second.items()))
    if is_record(cls) and not isinstance(first, Enum):
        ours = attributes_of(first)
        theirs = attributes_of(second)
        return ours.keys() == theirs.keys() and all(is_same_value(ours[name], theirs[name]) for name in ours)
    if isinstance(first, Enum):
        return first is second
    # Two times can be equal now and part in summer, if only one of them knows its zone.
    if isinstance(first, datetime) and isinstance(first.tzinfo, ZoneInfo) != isinstance(
        second.tzinfo, ZoneInfo
    ):
        return False
    if cls.__eq__ is object.__eq__:  # type: ignore[comparison-overlap]
        return True
    are_both_nan = first != first and second != second
    return bool(first == second or are_both_nan)
