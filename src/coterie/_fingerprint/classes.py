"""What counts in one of the user's classes."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cached_property, partialmethod
from types import FunctionType, ModuleType
from typing import Any, get_args

from pydantic import BaseModel

from coterie._fingerprint.project import is_users_class, is_users_function, module_label
from coterie._fingerprint.values import MISSING, class_member, is_code, own_attributes, unstable_attribute

# A base class from one of these calls no method of its subclasses by a name of its own choosing.
_PASSIVE_LIBRARIES = ("builtins", "abc", "typing", "enum", "collections", "pydantic", "coterie")
_VALIDATOR_KINDS = ("field_validators", "model_validators", "field_serializers", "model_serializers")


def shape_of(cls: Any) -> list[Any]:
    """Return what a class's definition says apart from its methods: its bases, fields and defaults."""
    defaults: dict[str, Any] = {}
    if issubclass(cls, Enum):
        defaults = {name: member.value for name, member in cls.__members__.items()}
    elif BaseModel in cls.__mro__:
        for name, info in cls.model_fields.items():
            default = [info.default, info.default_factory, info.alias, info.metadata]
            defaults[name] = [_parts_of(info.annotation), *default]
    elif is_dataclass(cls):
        for field in fields(cls):
            default = [
                value for value in (field.default, field.default_factory) if value is not dataclasses.MISSING
            ]
            defaults[field.name] = default
    elif issubclass(cls, tuple):
        defaults = dict.fromkeys(getattr(cls, "_fields", ())) | getattr(cls, "_field_defaults", {})
    for name in defaults:
        if unstable_attribute(cls, name).recipe is not None:
            defaults[name] = None
    return [[base.__name__ for base in users_bases(cls)], defaults]


def _parts_of(annotation: Any) -> list[Any]:
    """Return the classes and constants in an annotation. Its printed form differs between Pythons."""
    arguments = get_args(annotation)
    if not arguments:
        return [annotation]
    return [part for argument in arguments for part in _parts_of(argument)]


def users_bases(cls: type) -> list[type]:
    """Return those of a class and its bases that are the user's."""
    return [base for base in cls.__mro__ if is_users_class(base)]


def implicit_methods(cls: type) -> set[str]:
    """Return the names of the methods that Python or a library may call unasked."""
    libraries = {base.__module__.partition(".")[0] for base in cls.__mro__ if not is_users_class(base)}
    has_active_base = not libraries.issubset(_PASSIVE_LIBRARIES)
    names = set()
    for base in users_bases(cls):
        for name, member in vars(base).items():
            function = (
                getattr(member, "__func__", None) if type(member) in (staticmethod, classmethod) else member
            )
            if not isinstance(function, FunctionType) or name.startswith("__annotate"):
                continue
            if name == "model_post_init" or (
                is_users_function(function) and (has_active_base or name[:2] == "__")
            ):
                names.add(name)
    decorators = vars(cls).get("__pydantic_decorators__")
    for kind in (*_VALIDATOR_KINDS, "computed_fields"):
        names.update(getattr(decorators, kind, ()))
    return names


def label_of(cls: type) -> str:
    """Return the name by which a class is known in every process."""
    module = sys.modules.get(cls.__module__)
    return f"{module_label(vars(module)) if module else cls.__module__}:{cls.__name__}"


def users_instances(value: Any) -> Iterator[Any]:
    """Yield the outermost instances of the user's classes within some plain data."""
    if type(value) in (list, tuple, dict):
        for item in value.values() if type(value) is dict else value:
            yield from users_instances(item)
    elif type(value) not in (str, int, float) and is_users_class(type(value)):
        yield value


def functions_of(member: Any) -> list[Any]:
    """Return the functions behind a member of a class, or none if it is data."""
    if isinstance(member, staticmethod | classmethod):
        return [member.__func__]
    if isinstance(member, property):
        return [function for function in (member.fget, member.fset) if function]
    if isinstance(member, cached_property | partialmethod):
        return [member.func]
    return [member] if is_code(member) and not isinstance(member, type | ModuleType) else []


def takes_whole_instance(cls: type, attribute: str, held: dict[str, Any]) -> bool:
    """Return whether using an attribute hands the object to a library's code, as `model_dump` does."""
    if attribute == "__dict__":
        return True
    if attribute in held or any(attribute in vars(base) for base in users_bases(cls)):
        return False
    return class_member(cls, attribute) is not None or any(
        "__getattr__" in vars(base) for base in users_bases(cls)
    )


def attribute_of(owner: Any, name: str) -> Any:
    if isinstance(owner, type):
        return class_member(owner, name, MISSING)
    held = own_attributes(owner)
    return held[name] if name in held else class_member(type(owner), name, MISSING)
