"""Looking through a decorator that lacks `functools.wraps`, for the parameters that it hides."""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Iterator, Set
from functools import partial
from types import MethodType
from typing import Any

from coterie._types.function import wrapper_chain

_MAX_DECORATORS = 10  # A function may pass its arguments on to itself.


def hidden_parameters(
    call: Any, positional: int = 0, keywords: Set[str] = frozenset(), depth: int = 0
) -> list[str]:
    """Return the parameters that a call would lack, in the function to which it passes its arguments on.

    The call has `positional` arguments and these `keywords`. The list is empty if no source tells.
    """
    try:
        signature = inspect.signature(call)
        given = signature.bind_partial(*[None] * positional, **dict.fromkeys(keywords)).arguments
    except (TypeError, ValueError):
        return []
    lacking = [
        name
        for name, parameter in signature.parameters.items()
        if name not in given and _is_required(parameter)
    ]
    if lacking or depth > _MAX_DECORATORS:
        return lacking

    *outer_layers, wrapper = wrapper_chain(call)
    instance = None
    for layer in outer_layers:
        if isinstance(layer, partial):
            positional += len(layer.args)
            keywords = keywords | layer.keywords.keys()
        elif isinstance(layer, MethodType):
            positional += 1
            instance = layer.__self__
    if not inspect.isroutine(wrapper):
        positional += 1
        instance, wrapper = wrapper, type(wrapper).__call__
    if not inspect.isfunction(wrapper):
        return []

    passed_on = max(positional - wrapper.__code__.co_argcount, 0)
    lacking_by_call = [
        hidden_parameters(target, passed_on + added, keywords | added_keywords, depth + 1)
        for target, added, added_keywords in _forwarding_calls(wrapper, instance)
    ]
    return min(lacking_by_call, key=len, default=[])


def _is_required(parameter: inspect.Parameter) -> bool:
    is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not is_variadic


def _forwarding_calls(wrapper: Any, instance: Any) -> Iterator[tuple[Any, int, set[str]]]:
    """Yield each function that gets a wrapper's own arguments, with the count and keywords of any more."""
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(wrapper)))))
        variables = inspect.getclosurevars(wrapper)
    except (OSError, SyntaxError, ValueError):
        return
    spec = inspect.getargs(wrapper.__code__)
    own_names = {spec.varargs, spec.varkw}
    if any(_changed_name(node) in own_names - {None} for node in nodes):
        return
    known = {**variables.globals, **variables.nonlocals}
    known |= {f"self.{name}": value for name, value in getattr(instance, "__dict__", {}).items()}

    for node in nodes:
        if not isinstance(node, ast.Call):
            continue
        unpacked = [argument.value for argument in node.args if isinstance(argument, ast.Starred)]
        unpacked += [keyword.value for keyword in node.keywords if keyword.arg is None]
        if not unpacked or not set(map(ast.unparse, unpacked)) <= own_names:
            continue
        # The function may itself be an argument, as in `asyncio.to_thread(function, *args)`.
        parts = [part for part in (node.func, *node.args) if not isinstance(part, ast.Starred)]
        for position, part in enumerate(parts[:2]):
            target = known.get(ast.unparse(part))
            if callable(target):
                added_keywords = {keyword.arg for keyword in node.keywords if keyword.arg}
                yield target, len(parts) - position - 1, added_keywords
                break


def _changed_name(node: ast.AST) -> str | None:
    """Return the name of the variable that a piece of source assigns or adds to, if it does."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return node.id
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
        return ast.unparse(node.value)
    if isinstance(node, ast.Attribute) and node.attr in ("update", "setdefault"):
        return ast.unparse(node.value)
    return None
