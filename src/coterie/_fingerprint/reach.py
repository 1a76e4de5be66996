"""`Reach`: the walk from a step's function to all the user's code and values that it may use.

It follows names, and runs none of that code. Where code takes only some attributes of an object or a module,
only those count.
"""

from __future__ import annotations

import builtins
import inspect
import os
import re
from collections import deque
from collections.abc import Callable, Collection, Hashable
from contextlib import suppress
from functools import cached_property, partial
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from coterie._fingerprint.classes import (
    attribute_of,
    functions_of,
    implicit_methods,
    label_of,
    takes_whole_instance,
    users_bases,
    users_instances,
)
from coterie._fingerprint.late_imports import LateImports
from coterie._fingerprint.project import (
    Project,
    is_users_class,
    is_users_function,
    is_users_module,
    module_label,
)
from coterie._fingerprint.slots import Slot
from coterie._fingerprint.unstable import (
    MODULE_SCOPE,
    PARTIAL_SCOPE,
    STABLE,
    Unstable,
    scope_of,
    unstable_names,
)
from coterie._fingerprint.uses import WHOLE, CodeUses, Import, Use, uses_of
from coterie._fingerprint.values import (
    MISSING,
    class_member,
    has_attributes_that_count,
    is_code,
    own_attributes,
    unstable_attribute,
)
from coterie._foundation.spec import Spec
from coterie._types.builtin_steps import as_builtin
from coterie._types.closures import arguments_of
from coterie._types.effects import Step
from coterie._types.function import ContextMarker
from coterie._types.tool import Tool

# One step's walk ends after this many places.
MAX_SLOTS = 2000
ENVIRONMENT_PREFIX = "$"
ARGUMENTS = "(arguments)"
_ENVIRONMENT_NAME = re.compile(r"[A-Z][A-Z0-9_]+")
_READS_ENVIRONMENT = frozenset({"environ", "getenv"})
_READS_ANY_ATTRIBUTE = frozenset({"getattr", "vars", "methodcaller", "attrgetter"})


class Reach:
    """The places in which one step finds code and values.

    Args:
        step: The step.
        may_import: The modules to import if the step's code does, and this process has not yet.
    """

    def __init__(self, step: Step, *, may_import: Collection[str] = ()) -> None:
        self.slots: dict[str, Slot] = {}
        self.imports = LateImports(may_import)
        self.codes: set[CodeType] = set()
        body_code = getattr(step.function.body, "__code__", None)
        self.project = Project(body_code.co_filename if body_code else None)
        self._step_globals: dict[str, Any] = getattr(step.function.body, "__globals__", {})
        self._team_variables = step.closure.team_variables
        self._waiting: deque[Callable[[], None]] = deque()
        self._done: dict[Hashable, Any] = {}  # Its values keep the ids in its keys from being used again.
        self._names: set[str] = set()  # Every attribute and global that the code names.
        self._texts: set[str] = set()
        self._open_owners: list[type | ModuleType] = []  # Any of their members may be used.

        self._add_constant(step.function.name, step.function.call)
        self._add_arguments(step)
        self._walk()

    def _walk(self) -> None:
        while self._waiting and len(self.slots) < MAX_SLOTS:
            # An odd object must not stop the step from running, or the rest of the walk.
            with suppress(Exception):
                self._waiting.popleft()()
            if not self._waiting:
                for owner in list(self._open_owners):
                    self._follow_named_members(owner)
        if not _READS_ENVIRONMENT.isdisjoint(self._names):
            self._add_environment()

    def _is_new(self, *parts: Any) -> bool:
        """Return whether these objects come together for the first time."""
        key = tuple(part if isinstance(part, str) else id(part) for part in parts)
        is_new = key not in self._done
        self._done[key] = parts
        return is_new

    # Places.

    def _add(
        self,
        name: str,
        owner: Any,
        read: Callable[[], Any],
        use: Use = WHOLE,
        unstable: Unstable = STABLE,
        user: CodeType | None = None,
    ) -> Slot:
        """Note a place, and follow its value later. `owner` is the object that holds it."""
        slot = self.slots.get(name)
        if slot is None:
            own_name = name.replace(":", ".").rpartition(".")[2]
            slot = self.slots[name] = Slot(name, own_name, [(id(owner), own_name)], read, unstable)
            slot.is_team_variable = isinstance(owner, CellType) and own_name in self._team_variables
            slot.refresh(self.project)
        has_methods = is_code(slot.value) or has_attributes_that_count(slot.value)
        slot.is_read = slot.is_read or use.is_read or (has_methods and bool(use.attributes))
        slot.is_written = slot.is_written or use.is_written
        if user:
            slot.users.add(user)
        if slot.is_read and self._is_new(slot, use):
            self._waiting.append(partial(self._follow, slot, use, user))
        return slot

    def _add_constant(self, name: str, value: Any, unstable: Unstable = STABLE) -> Slot:
        return self._add(name, value, lambda: value, WHOLE, unstable)

    def _add_arguments(self, step: Step) -> None:
        """A step is matched by its arguments' JSON, which does not show their classes."""
        if not isinstance(step.call, partial) or step.call.func is not step.function.call:
            return
        instances = tuple(users_instances([step.call.args, step.call.keywords]))
        if instances:
            self._add_constant(ARGUMENTS, instances)

    def _add_environment(self) -> None:
        texts = self._texts | {slot.value for slot in self.slots.values() if type(slot.value) is str}
        for text in sorted(texts):
            if _ENVIRONMENT_NAME.fullmatch(text) or (
                text[:1].isalpha() and text.isidentifier() and text in os.environ
            ):
                self._add(ENVIRONMENT_PREFIX + text, os.environ, partial(os.environ.get, text))

    # Values.

    def _follow(self, slot: Slot, use: Use, user: CodeType | None) -> None:
        value = slot.value
        if slot.is_hidden:
            if is_users_class(type(value)):
                self._add_constant(label_of(type(value)), type(value))
            return
        # `isinstance` would make a lazy proxy build its object.
        cls = type(value)
        if issubclass(cls, ModuleType):
            self._follow_module(value, use, user)
        elif issubclass(cls, type):
            self._follow_class(value, use, user)
        elif is_code(value):
            self._follow_callable(slot.name, value)
            self._follow_attributes(slot.name, value, Use(attributes=use.attributes), STABLE, user)
        elif issubclass(cls, ContextMarker):
            for name in use.attributes.keys() & {"task", "values"}:
                self._add_constant(f"{slot.name}.{name}", getattr(value, name))
        elif has_attributes_that_count(value):
            self._follow_attributes(slot.name, value, use, slot.unstable, user)
        for number, code in enumerate(slot.hashed.code):
            if self._is_new(code, "within a value"):
                is_class = isinstance(code, type)
                self._add_constant(label_of(code) if is_class else f"{slot.name}[{number}]", code)

    def _follow_module(self, module: ModuleType, use: Use, user: CodeType | None) -> None:
        if not is_users_module(module):
            return
        for name, inner_use in sorted(use.attributes.items()):
            self._add_global(vars(module), name, inner_use, user)
        if use.is_whole and self._is_new(module, "open"):
            self._open_owners.append(module)

    def _add_global(self, names: dict[str, Any], name: str, use: Use, user: CodeType | None) -> None:
        is_automatic = name.startswith("__") and name not in ("__version__", "__file__")
        if is_automatic or (name not in names and name in vars(builtins)):
            return
        unstable = unstable_names(names).get(MODULE_SCOPE, name)
        read = partial(names.get, name, MISSING)
        if name != "__file__":
            self._add(f"{module_label(names)}:{name}", names, read, use, unstable, user)

    def _follow_class(self, cls: type, use: Use, user: CodeType | None) -> None:
        if not is_users_class(cls):
            return
        for name, inner_use in sorted(use.attributes.items()):
            self._follow_member(label_of(cls), cls, None, name, inner_use, user)
        if use.is_whole and self._is_new(cls, "open"):
            self._open_owners.append(cls)
            for name in sorted(implicit_methods(cls)):
                self._follow_member(label_of(cls), cls, None, name, WHOLE, None)

    def _follow_named_members(self, owner: type | ModuleType) -> None:
        """Follow each member of a class or a module whose name is used anywhere in the step's code."""
        holders = [owner] if isinstance(owner, ModuleType) else users_bases(owner)
        names = {name for holder in holders for name in vars(holder) if not name.startswith("_abc_")}
        if _READS_ANY_ATTRIBUTE.isdisjoint(self._names):
            names &= self._names | self._texts
        for name in sorted(names):
            if name.startswith("__") or not self._is_new(owner, name):
                continue
            if isinstance(owner, ModuleType):
                self._add_global(vars(owner), name, WHOLE, None)
            else:
                self._follow_member(label_of(owner), owner, None, name, WHOLE, None)

    def _follow_attributes(
        self, name: str, instance: Any, use: Use, unstable: Unstable, user: CodeType | None
    ) -> None:
        cls = type(instance)
        held = own_attributes(instance)
        uses = dict(use.attributes)
        is_whole = use.is_whole or any(takes_whole_instance(cls, each, held) for each in uses)
        if is_whole and not is_code(instance) and self._is_new(instance, "whole"):
            uses |= {each: WHOLE for each in held if not each.startswith("__")}
            if is_users_class(cls):
                self._add_constant(label_of(cls), cls)
        for attribute, inner_use in sorted(uses.items()):
            member = class_member(cls, attribute, MISSING)
            is_computed = isinstance(member, property | cached_property)
            if is_computed or (attribute not in held and member is not MISSING):
                self._follow_member(name, cls, instance, attribute, inner_use, user)
            elif not attribute.startswith("__"):
                own_unstable = unstable_attribute(cls, attribute)
                if attribute in unstable.parts:
                    own_unstable = Unstable(recipe="")
                read = partial(attribute_of, instance, attribute)
                self._add(f"{name}.{attribute}", instance, read, inner_use, own_unstable, user)

    def _follow_member(
        self, name: str, cls: type, instance: Any, attribute: str, use: Use, user: CodeType | None
    ) -> None:
        """Follow what a class defines. Each base's version of a method counts, since `super` may reach it."""
        definers = [base for base in users_bases(cls) if attribute in vars(base)]
        for depth, base in enumerate(definers):
            member = vars(base)[attribute]
            member_name = f"{name}{'.super' * depth}.{attribute}"
            functions = functions_of(member)
            if not functions:
                owner = cls if instance is None else instance
                read = partial(attribute_of, owner, attribute)
                slot = self._add(member_name, base, read, use, unstable_attribute(cls, attribute), user)
                # An assignment through the instance will hide the class's value with one of its own.
                if instance is not None and (id(instance), attribute) not in slot.places:
                    slot.places.append((id(instance), attribute))
                return
            receiver = None if isinstance(member, staticmethod) else instance
            if isinstance(member, classmethod):
                receiver = cls
            for number, function in enumerate(functions):
                self._follow_method(member_name + "'" * number, function, name, receiver)
            if isinstance(member, cached_property) and instance is not None:
                self._add_cache(
                    member_name, instance, lambda: attribute in own_attributes(instance), member.func
                )
            if isinstance(member, property | cached_property) and instance is not None:
                self._open_class_of(instance, use)

    def _open_class_of(self, instance: Any, use: Use) -> None:
        """A property may return any attribute's object, whose methods the code then calls."""
        if use.attributes:
            self._follow_attributes(label_of(type(instance)), instance, WHOLE, STABLE, None)

    # Code.

    def _follow_method(self, name: str, function: Any, receiver_name: str, receiver: Any) -> None:
        self._add_constant(name, function)
        if receiver is None or not self._is_new(function, receiver):
            return
        inner = inspect.unwrap(function)
        if not isinstance(inner, FunctionType) or not is_users_function(inner):
            return
        code = inner.__code__
        uses = uses_of(code)
        use = uses.variables.get(code.co_varnames[0], Use()) if code.co_argcount else WHOLE
        if "super" in uses.globals:
            inherited = {each: WHOLE for each in uses.attribute_names if hasattr(type(receiver), each)}
            use = Use(use.is_whole, inherited | use.attributes)
        if isinstance(receiver, type):
            self._waiting.append(partial(self._follow_class, receiver, use, code))
        else:
            unstable = self.slots[receiver_name].unstable if receiver_name in self.slots else STABLE
            self._waiting.append(
                partial(self._follow_attributes, receiver_name, receiver, use, unstable, code)
            )

    def _follow_callable(self, name: str, value: Any) -> None:
        if not self._is_new(value, "called"):
            return
        if isinstance(value, partial):
            self._add_constant(f"{name}.func", value.func)
            unstable = unstable_names(self._step_globals)
            for parameter, argument in arguments_of(value).items():
                self._add_constant(f"{name}.{parameter}", argument, unstable.get(PARTIAL_SCOPE, parameter))
        elif isinstance(value, Tool):
            self._add_constant(f"{name}.function", value.function)
        elif isinstance(value, MethodType):
            self._follow_bound_method(name, value)
        elif isinstance(value, BuiltinFunctionType):
            if not isinstance(value.__self__, ModuleType | None):  # Such as `prices.get`.
                receiver = value.__self__
                self._add(f"{name}.self", receiver, lambda: receiver, Use(attributes={value.__name__: WHOLE}))
        elif isinstance(value, FunctionType) and is_users_function(value):
            self._follow_function(name, value)
        else:
            self._follow_wrapper(name, value)

    def _follow_bound_method(self, name: str, method: MethodType) -> None:
        receiver = method.__self__
        receiver_name = f"{name}.self"
        if isinstance(receiver, Spec) and not is_users_class(type(receiver)):
            self._add_constant(receiver_name, receiver._step_identity())
            return
        is_users = isinstance(method.__func__, FunctionType) and is_users_function(
            inspect.unwrap(method.__func__)
        )
        use = Use(attributes={method.__name__: WHOLE}) if is_users else WHOLE
        self._add(receiver_name, receiver, lambda: receiver, use, self._unstable_global(receiver))
        self._follow_method(f"{name}.method", method.__func__, receiver_name, receiver)

    def _unstable_global(self, value: Any) -> Unstable:
        """Return what is unstable in a value, if it is also a global of the step's module."""
        names = [name for name, other in list(self._step_globals.items()) if other is value]
        parts = (
            unstable_names(self._step_globals).get(MODULE_SCOPE, names[0]).parts if names else STABLE.parts
        )
        return Unstable(parts=parts)

    def _follow_wrapper(self, name: str, wrapper: Any) -> None:
        """Follow a library's function or object to the user's functions that it wraps."""
        builtin = as_builtin(wrapper)
        if builtin:
            self._add_constant(f"{name}.identity", dict(builtin.identity))
            return
        held = own_attributes(wrapper)
        wrapped = [held["__wrapped__"]] if "__wrapped__" in held else []
        if "registry" in held:  # It comes from `singledispatch`.
            wrapped += held["registry"].values()
        if isinstance(wrapper, FunctionType) and not wrapped:
            contents = map(_cell_contents, wrapper.__closure__ or ())
            wrapped = [
                each for each in contents if isinstance(each, FunctionType) and is_users_function(each)
            ]
        for number, function in enumerate(wrapped):
            self._add_constant(f"{name}[{number}]", function)
        if wrapped and hasattr(type(wrapper), "cache_info"):
            self._add_cache(name, wrapper, lambda: wrapper.cache_info().currsize > 0, wrapped[0])
        if is_users_class(type(wrapper)):
            self._follow_member(name, type(wrapper), wrapper, "__call__", WHOLE, None)

    def _add_cache(self, name: str, owner: Any, is_filled: Callable[[], bool], function: Any) -> None:
        """Watch a cache, so that a step which is served from it depends on the files that filled it."""
        code = getattr(inspect.unwrap(function), "__code__", None)
        self._add(f"{name} cache", owner, is_filled, Use(), user=code).is_cache = True

    def _follow_function(self, name: str, function: FunctionType) -> None:
        code = function.__code__
        uses = uses_of(code)
        self.codes.add(code)
        self._names |= uses.attribute_names | uses.globals.keys()
        self._texts |= uses.texts
        for global_name, use in uses.globals.items():
            self._add_global(function.__globals__, global_name, use, code)

        unstable = unstable_names(function.__globals__)
        scope = scope_of(code.co_qualname)
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if variable != "__class__":
                use = uses.variables.get(variable, Use())
                read = partial(_cell_contents, cell)
                self._add(f"{name}.{variable}", cell, read, use, unstable.visible_from(scope, variable), code)
        positional = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False))
        for parameter, default in (defaults | (function.__kwdefaults__ or {})).items():
            use = uses.variables.get(parameter, WHOLE)
            read = partial(_identity, default)
            self._add(f"{name}.{parameter}", function, read, use, unstable.get(scope, parameter), code)
        for statement in uses.imports:
            self._follow_import(statement, function, uses)

    def _follow_import(self, statement: Import, function: FunctionType, uses: CodeUses) -> None:
        module = self.imports.module_of(statement, function)
        if module is None:
            return
        if not statement.names:
            # Under an alias, or as a part of a package, it is not known which variable holds the module.
            self._follow_module(module, uses.variables.get(statement.module, WHOLE), function.__code__)
        for name in statement.names:
            self._add_global(vars(module), name, uses.variables.get(name, WHOLE), function.__code__)


def _cell_contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has not been assigned yet.
        return MISSING


def _identity(value: Any) -> Any:
    return value
