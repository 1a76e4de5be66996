"""Finding the variables of a module whose values say nothing about a step.

Those are the ones that differ in each process, such as a start time or a random id, and those that are built
from a secret. No value can show that by itself, so the module's assignments are read.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import resolve_name
from typing import Any, NamedTuple

from coterie._fingerprint.project import is_users_module
from coterie._fingerprint.source import source_file
from coterie._foundation.jsonvalue import to_json_text, to_jsonable
from coterie._foundation.secret_names import is_secret, is_secret_name, without_secrets

MODULE_SCOPE = ""
PARTIAL_SCOPE = "partial"

# These give a new value each time, if they are called without arguments.
_CLOCKS = frozenset(
    {"time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns", "process_time"}
    | {"localtime", "gmtime", "ctime", "asctime"}
)
# These do with any arguments.
_GENERATORS = frozenset(
    {"now", "utcnow", "today", "uuid1", "uuid4", "uuid7", "getpid", "get_ident", "gethostname"}
    | {
        "token_hex",
        "token_urlsafe",
        "token_bytes",
        "urandom",
        "random",
        "randint",
        "randrange",
        "getrandbits",
    }
    | {"mkdtemp", "mkstemp", "TemporaryDirectory", "NamedTemporaryFile", "getpass", "getsockname"}
)
# The result of one of these holds any secret that it is given.
_TEXT_FUNCTIONS = frozenset({"str", "int", "format", "join", "encode", "decode", "strip", "b64encode"})
# These make a value from their arguments alone, and keep the order that those have.
_REARRANGING_FUNCTIONS = frozenset(
    {"join", "list", "tuple", "map", "compile", "escape", "len", "lower", "upper"}
)
_PLAIN_TYPES = (str, int, float, tuple, list, set, frozenset)
# A value can pass through this many assignments that stand in the wrong order.
_PASSES = 3
_MAX_CACHED_MODULES = 256

_Function = ast.FunctionDef | ast.AsyncFunctionDef


class Unstable(NamedTuple):
    """What is unstable in one variable."""

    recipe: str | None = None
    """If all of it is, the constants in the expression that makes it. They stand in for its value."""
    parts: frozenset[str] = frozenset()
    """Otherwise, the names of the keys or attributes that are."""
    is_only_order: bool = False
    """Whether it varies only by the order of a set. What is built from it is then compared as it is."""


STABLE = Unstable()


class UnstableNames:
    """The unstable variables of one module, each under the name of its function or class."""

    def __init__(self, module_names: dict[str, Any]) -> None:
        self.spec = module_names.get("__spec__")
        """A module gets another when it is reloaded."""
        self._module_names = module_names
        self._found: dict[tuple[str, str], Unstable] = {}
        self._parameters: dict[str, tuple[str, list[str]]] = {}  # The scope and names, by what is called.

    def get(self, scope: str, name: str) -> Unstable:
        return self._found.get((scope, name), STABLE)

    def visible_from(self, scope: str, name: str) -> Unstable:
        """Return what is known of the variable that a name means in a function, or in those around it."""
        while scope and (scope, name) not in self._found:
            scope = scope.rpartition(".")[0]
        return self.get(scope, name)

    def read(self, tree: ast.Module) -> None:
        statements = list(_with_scopes(tree, MODULE_SCOPE, MODULE_SCOPE))
        for _ in range(_PASSES):
            known = len(self._found), len(self._parameters)
            for node, scope, class_name in statements:
                self._read_node(node, scope, class_name)
            if known == (len(self._found), len(self._parameters)):
                return

    def _read_node(self, node: ast.AST, scope: str, class_name: str) -> None:
        if isinstance(node, ast.Assign):
            for target in node.targets:
                self._assign(target, node.value, scope, class_name)
        elif isinstance(node, ast.AnnAssign) and node.value:
            self._assign(node.target, node.value, scope, class_name)
        elif isinstance(node, ast.withitem) and node.optional_vars:
            self._assign(node.optional_vars, node.context_expr, scope, class_name)
        elif isinstance(node, ast.Return) and node.value and scope == scope.rpartition(".")[2]:
            self._note(MODULE_SCOPE, f"{scope}()", node.value, scope)
        elif isinstance(node, ast.ImportFrom):
            self._import(node, scope)
        elif isinstance(node, _Function):
            self._define(node, scope)
        elif isinstance(node, ast.Call):
            self._pass_arguments(node, scope)

    def _assign(self, target: ast.expr, value: ast.expr, scope: str, class_name: str) -> None:
        if isinstance(target, ast.Name):
            self._note(scope, target.id, value, scope)
        elif isinstance(target, ast.Tuple):
            values = value.elts if isinstance(value, ast.Tuple) else [value] * len(target.elts)
            for part, part_value in zip(target.elts, values, strict=False):
                self._assign(part, part_value, scope, class_name)
        elif isinstance(target, ast.Attribute) and _last_name(target.value) in ("self", "cls"):
            self._note(class_name, target.attr, value, scope)
        elif isinstance(target, ast.Attribute | ast.Subscript) and self._is_unstable(value, scope):
            part_name = target.attr if isinstance(target, ast.Attribute) else _text_of(target.slice)
            holder = _last_name(target.value)
            earlier = self.get(scope, holder)
            self._found[scope, holder] = earlier._replace(parts=earlier.parts | {part_name})

    def _note(self, scope: str, name: str, value: ast.expr, value_scope: str) -> None:
        if self._is_unstable(value, value_scope):
            self._found[scope, name] = Unstable(recipe=self._recipe(value, value_scope))
            return
        if value_scope == MODULE_SCOPE and self._only_rearranges_a_set(value):
            recipe = ast.unparse(value) + self._recipe(value, value_scope)
            self._found[scope, name] = Unstable(recipe=recipe, is_only_order=True)
            return
        parts = frozenset(name for name, part in _named_parts(value) if self._is_unstable(part, value_scope))
        if isinstance(value, ast.Name):
            parts = self.visible_from(value_scope, value.id).parts
        elif isinstance(value, ast.Call):
            parts |= self.visible_from(value_scope, f"{_last_name(value.func)}()").parts
        if parts:
            self._found[scope, name] = Unstable(parts=parts)

    def _recipe(self, value: ast.expr, scope: str) -> str:
        """Return the constants in an expression, and the stable plain values of the globals that it names."""
        ingredients = list(_constants_in(value))
        names = {node.id for node in ast.walk(value) if isinstance(node, ast.Name)}
        for name in sorted(names) if scope == MODULE_SCOPE else ():
            held = self._module_names.get(name)
            is_stable = self.get(MODULE_SCOPE, name) == STABLE and not is_secret(name, held)
            if is_stable and isinstance(held, _PLAIN_TYPES):
                with suppress(ValueError):
                    ingredients.append(without_secrets(to_json_text(to_jsonable(held))))
        return repr(ingredients)

    def _only_rearranges_a_set(self, value: ast.expr) -> bool:
        """Return whether an expression puts a set's items in the order of this process, and does no more."""
        has_set = False
        for node in ast.walk(value):
            if isinstance(node, ast.Call) and _last_name(node.func) not in _REARRANGING_FUNCTIONS:
                return False
            held = self._module_names.get(node.id) if isinstance(node, ast.Name) else None
            if held is not None and not isinstance(held, _PLAIN_TYPES) and held is not re:
                return False
            has_set = has_set or isinstance(node, ast.Set) or isinstance(held, set | frozenset)
        return has_set and isinstance(
            value, ast.Call | ast.ListComp | ast.DictComp | ast.BinOp | ast.JoinedStr
        )

    def _import(self, node: ast.ImportFrom, scope: str) -> None:
        with suppress(ImportError, ValueError):
            name = resolve_name("." * node.level + (node.module or ""), self._module_names.get("__package__"))
            if not is_users_module(sys.modules.get(name)):
                return
            theirs = unstable_names(vars(sys.modules[name]))
            for alias in node.names:
                for ending in ("", "()"):
                    unstable = theirs.get(MODULE_SCOPE, alias.name + ending)
                    if unstable != STABLE:
                        self._found[scope, (alias.asname or alias.name) + ending] = unstable

    def _define(self, node: _Function, scope: str) -> None:
        own_scope = _inner_scope(scope, node.name)
        names = [argument.arg for argument in node.args.posonlyargs + node.args.args]
        if node.name == "__init__":
            self._parameters[scope.rpartition(".")[2]] = (own_scope, names[1:])
        else:
            self._parameters[node.name] = (own_scope, names)
        defaults: list[tuple[str, ast.expr | None]] = list(
            zip(names[::-1], node.args.defaults[::-1], strict=False)
        )
        defaults += zip([each.arg for each in node.args.kwonlyargs], node.args.kw_defaults, strict=True)
        for name, default in defaults:
            if default:
                self._note(own_scope, name, default, scope)

    def _pass_arguments(self, call: ast.Call, scope: str) -> None:
        """Follow unstable arguments into a function of this module, whose closure or `self` keeps them."""
        arguments = call.args
        called = _last_name(call.func)
        inner_scope, names = self._parameters.get(called, (None, []))
        if called == "partial" and arguments:
            inner_scope = PARTIAL_SCOPE
            _, names = self._parameters.get(_last_name(arguments[0]), (None, []))
            arguments = arguments[1:]
        if inner_scope is not None:
            for name, value in [*zip(names, arguments, strict=False), *_named_parts(call)]:
                self._note(inner_scope, name, value, scope)

    def _is_unstable(self, node: ast.AST, scope: str) -> bool:
        return self._varies(node, scope) or _holds_secret(node)

    def _varies(self, node: ast.AST, scope: str) -> bool:
        if isinstance(node, ast.Name):
            return self._is_unstable_name(node.id, scope)
        if isinstance(node, ast.Dict | ast.Lambda | ast.Await):
            return False
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            module = self._module_names.get(node.value.id)
            if is_users_module(module):
                return unstable_names(vars(module)).get(MODULE_SCOPE, node.attr).recipe is not None
            if node.value.id == "self":
                return self.get(scope.rpartition(".")[0], node.attr).recipe is not None
        if not isinstance(node, ast.Call):
            return any(self._varies(child, scope) for child in ast.iter_child_nodes(node))

        called = _last_name(node.func)
        if _makes_new_value(node) or self._is_unstable_name(f"{called}()", scope):
            return True
        for name, part in _named_parts(node):
            if name == "default_factory":
                made = part.body if isinstance(part, ast.Lambda) else ast.Call(part, [], [])
                return self._varies(made, scope)
            if name == "default" and self._varies(part, scope):
                return True
        if called == "partial" or called in self._parameters:  # Its arguments are followed one by one.
            return False
        return any(self._varies(part, scope) for part in [node.func, *node.args])

    def _is_unstable_name(self, name: str, scope: str) -> bool:
        unstable = self.visible_from(scope, name)
        return unstable.recipe is not None and not unstable.is_only_order


_by_module: dict[int, UnstableNames] = {}  # Each holds its module's names, so no id is used again.


def unstable_names(module_names: dict[str, Any]) -> UnstableNames:
    """Return the unstable variables of the module that has these globals."""
    found = _by_module.get(id(module_names))
    if found is None or found.spec is not module_names.get("__spec__"):
        if len(_by_module) >= _MAX_CACHED_MODULES:
            _by_module.clear()
        # It is stored before it is filled, since two modules may import each other.
        found = _by_module[id(module_names)] = UnstableNames(module_names)
        source = source_file(str(module_names.get("__file__")))
        if source:
            found.read(source.tree)
    return found


def scope_of(qualified_name: str) -> str:
    """Return the scope of the variables of the function or class that has this `__qualname__`."""
    return qualified_name.replace(".<locals>", "")


def _inner_scope(scope: str, name: str) -> str:
    return f"{scope}.{name}" if scope else name


def _with_scopes(node: ast.AST, scope: str, class_name: str) -> Iterator[tuple[ast.AST, str, str]]:
    """Yield the nodes that may bind a name, each with its scope and with the scope of its class."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt | ast.Call | ast.withitem):
            yield child, scope, class_name
        if isinstance(child, ast.ClassDef):
            inner = _inner_scope(scope, child.name)
            yield from _with_scopes(child, inner, inner)
        elif isinstance(child, _Function):
            yield from _with_scopes(child, _inner_scope(scope, child.name), class_name)
        else:
            yield from _with_scopes(child, scope, class_name)


def _makes_new_value(call: ast.Call) -> bool:
    called = _last_name(call.func)
    owner = _last_name(call.func.value) if isinstance(call.func, ast.Attribute) else ""
    if isinstance(call.func, ast.Name) and called in ("id", "hash"):
        return True
    if owner == "date" and called == "today":  # It is the same all day, and a step's result may depend on it.
        return False
    if owner in ("random", "secrets") or (owner == "time" and called == "strftime"):
        return True
    return called in _GENERATORS or (called in _CLOCKS and not call.args and not call.keywords)


def _holds_secret(node: ast.AST) -> bool:
    """Return whether an expression is a secret, or a text that is built from one."""
    variable = _environment_variable(node)
    if variable is not None:
        return is_secret_name(variable)
    if isinstance(node, ast.Name | ast.Attribute):
        return is_secret_name(_last_name(node))
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute | ast.Name):
        receiver = [node.func.value] if isinstance(node.func, ast.Attribute) else []
        parts = [*receiver, *node.args]
        return _last_name(node.func) in _TEXT_FUNCTIONS and any(map(_holds_secret, parts))
    if isinstance(node, ast.JoinedStr | ast.FormattedValue | ast.BinOp | ast.BoolOp):
        return any(map(_holds_secret, ast.iter_child_nodes(node)))
    return False


def _environment_variable(node: ast.AST) -> str | None:
    if isinstance(node, ast.Subscript) and _last_name(node.value) == "environ":
        return _text_of(node.slice)
    if not isinstance(node, ast.Call) or not node.args:
        return None
    is_get = isinstance(node.func, ast.Attribute) and _last_name(node.func.value) == "environ"
    return _text_of(node.args[0]) if is_get or _last_name(node.func) == "getenv" else None


def _constants_in(node: ast.AST) -> Iterator[Any]:
    if isinstance(node, ast.Constant) and node.value != "":
        yield node.value
    elif _environment_variable(node) is None:  # The default of a secret is a secret.
        for child in ast.iter_child_nodes(node):
            yield from _constants_in(child)


def _named_parts(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """Yield the keys of a dict or the keywords of a call, and those of any within it, with their values."""
    parts = []
    if isinstance(node, ast.Dict):
        parts = [(_text_of(key), value) for key, value in zip(node.keys, node.values, strict=True)]
    elif isinstance(node, ast.Call):
        parts = [(keyword.arg or "", keyword.value) for keyword in node.keywords]
    for name, value in parts:
        yield name, value
        yield from _named_parts(value)


def _last_name(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def _text_of(node: ast.AST | None) -> str:
    return str(node.value) if isinstance(node, ast.Constant) else ""
