"""Finding out what Coterie needs to know about a user's function: its name, parameters, result and flags."""

from __future__ import annotations

import inspect
import re
import sys
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from types import MethodType, NoneType, UnionType
from typing import Any, NamedTuple

from coterie._foundation.errors import ConfigError
from coterie._types.approval import Approval, check_rule, is_approval_wanted
from coterie._types.tool import MAX_CHARS, Tool
from coterie._types.tool_context import ToolContext

_MAX_WRAPPERS = 50  # A `__wrapped__` attribute can lead in a circle.
_TOOL_CONTEXT_TEXT = re.compile(r"(?:\w+\.)?ToolContext(?P<deps>(?:\[.*\])?)(?: \| None)?")


class ContextMarker:
    """The base class of `Context`, by which this lower layer recognises a team function's first parameter."""

    __slots__ = ()


class SyncTeamFunction(ConfigError):
    """A function takes a `Context`, and is not async."""

    stored_as = "ConfigError"


@dataclass(frozen=True)
class Unresolved:
    """An annotation that names something which does not exist at run time."""

    text: str


class ToolContextParameter(NamedTuple):
    """Where a function takes its `ToolContext`."""

    name: str
    position: int | None
    """None for a parameter that can only be passed by name."""
    needs_deps: bool


@dataclass(frozen=True, slots=True)
class Function:
    """A callable that has been inspected. The fields with defaults are the flags that `tool` sets."""

    call: Callable[..., Any]
    body: Any
    """The innermost function, whose source does the work."""
    name: str
    doc: str
    parameters: tuple[inspect.Parameter, ...]
    """The parameters but for any `Context` or `ToolContext`, with their annotations evaluated."""
    returns: Any
    takes_context: bool
    is_async: bool
    has_flags: bool
    """Whether `tool` was applied to it."""
    tool_context: ToolContextParameter | None
    description: str | None = None
    timeout: float | None = None
    idempotent: bool = False
    approval: Approval = False
    untrusted: bool = False
    sensitive: bool = False
    max_chars: int = MAX_CHARS
    price: float = 0.0
    always_rerun: bool = False
    was: Sequence[str] = ()
    team: bool = False

    @property
    def needs_deps(self) -> bool:
        return self.tool_context is not None and self.tool_context.needs_deps

    def wants_approval(self, call: Callable[[], Any]) -> bool:
        """Return whether its `approval` covers a call, which has its arguments bound."""
        args, kwargs = self.arguments_in(call)
        return is_approval_wanted(
            self.name, self.approval, self.parameters, args, kwargs, _fixed_by(self.call)
        )

    def with_context(self, call: Callable[[], Any], context: ToolContext[Any]) -> Callable[[], Any]:
        """Return a call whose other arguments are bound, with its `ToolContext` bound too."""
        assert self.tool_context
        name, position, _ = self.tool_context
        args, kwargs = self.arguments_in(call)
        if position is None or position > len(args):
            return partial(self.call, *args, **kwargs, **{name: context})
        return partial(self.call, *args[:position], context, *args[position:], **kwargs)

    def arguments_in(self, call: Callable[[], Any]) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """Return the arguments of a call of this function, without those that the function itself fixes."""
        if not isinstance(call, partial):
            return (), {}
        if not isinstance(self.call, partial) or call.func is self.call:
            return call.args, call.keywords
        # Python has merged the two partials into one.
        fixed = self.call.keywords
        keywords = {
            name: value for name, value in call.keywords.items() if fixed.get(name, fixed) is not value
        }
        return call.args[len(self.call.args) :], keywords


def inspect_function(function: Any) -> Function:
    """Inspect any callable. Raises `ConfigError` for anything else."""
    if not callable(function):
        raise ConfigError(f"Expected an agent, a pattern or a function, not {function!r:.60}.")
    if inspect.isfunction(function) or isinstance(function, Tool):
        return _inspect_cached(function)
    # Bound methods and other objects may be unhashable, or equal without being the same.
    return _inspect(function)


def wrapper_chain(function: Any) -> Iterator[Any]:
    """Yield a callable and everything that it wraps, from the outside in."""
    for _ in range(_MAX_WRAPPERS):
        yield function
        if isinstance(function, partial):
            function = function.func
        elif isinstance(function, MethodType):
            function = function.__func__
        else:
            function = getattr(function, "__wrapped__", None)
        if not callable(function):
            return


def _inspect(function: Any) -> Function:
    call = function.function if isinstance(function, Tool) else function
    target = _without_partials(call)
    is_plain = inspect.isroutine(target) or inspect.isclass(target)
    body = target if is_plain else type(target).__call__
    name = getattr(target, "__name__", None) or getattr(target, "name", None) or type(target).__name__

    signature = _signature_of(call)
    fixed = call.keywords if isinstance(call, partial) else {}
    parameters = [
        parameter.replace(annotation=_evaluate(parameter.annotation, body))
        for parameter in signature.parameters.values()
        if parameter.name not in fixed
    ]
    takes_context = bool(parameters) and _is_context(parameters[0])
    is_async = inspect.iscoroutinefunction(body) or inspect.iscoroutinefunction(inspect.unwrap(body))
    if takes_context:
        if not is_async:
            raise SyncTeamFunction(
                f"{name} takes a Context, so it is a team function and must be `async def`."
            )
        del parameters[0]

    flags = _flags_of(function)
    flags.setdefault("name", "lambda" if name == "<lambda>" else name)
    tool_context = _take_tool_context(parameters)
    if tool_context and takes_context:
        raise ConfigError(
            f"{name} takes both a Context and a ToolContext. Team code has no deps, so choose one."
        )
    if flags.get("price") and takes_context:
        raise ConfigError(f"{name} is team code, so it has no price. Give one to the step that it calls.")
    if callable(flags.get("approval")):
        check_rule(flags["name"], flags["approval"], parameters, _fixed_by(call))
    return Function(
        call=call,
        body=inspect.unwrap(body),
        doc=inspect.getdoc(target) or "",
        parameters=tuple(parameters),
        returns=target if inspect.isclass(target) else _evaluate(signature.return_annotation, body),
        takes_context=takes_context,
        is_async=is_async,
        has_flags=any(isinstance(layer, Tool) for layer in wrapper_chain(function)),
        tool_context=tool_context,
        **flags,
    )


_inspect_cached = lru_cache(maxsize=512)(_inspect)


def _flags_of(function: Any) -> dict[str, Any]:
    """Gather the flags of every layer, so that a partial or a decorator cannot shed a need for approval."""
    flags: dict[str, Any] = {}
    for layer in wrapper_chain(function):
        if isinstance(layer, Tool):
            flags = layer.flags | flags
    return flags


def _fixed_by(function: Any) -> Mapping[str, Any]:
    """Return the arguments that a partial has fixed, by name."""
    if not isinstance(function, partial):
        return {}
    with suppress(TypeError, ValueError):
        return inspect.signature(function.func).bind_partial(*function.args).arguments | function.keywords
    return function.keywords


def _without_partials(function: Any) -> Any:
    while isinstance(function, partial | Tool):
        function = function.func if isinstance(function, partial) else function.function
    return function


def _signature_of(function: Any) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):  # Some built-in functions have none.
        return inspect.signature(lambda *args: None)


def _evaluate(annotation: Any, function: Any) -> Any:
    """Return one annotation of a function as a type, even if it was written as text."""
    if annotation is inspect.Parameter.empty:
        return Any
    if isinstance(annotation, type):
        return annotation
    function = inspect.unwrap(function)
    # Each annotation is evaluated by itself, so that one which cannot be does not spoil the others.
    holder = type("holder", (), {"__annotations__": {"value": annotation}})
    try:
        hints = typing.get_type_hints(
            holder, _globals_of(function), _nonlocals_of(function), include_extras=True
        )
    except (NameError, AttributeError, TypeError, SyntaxError):
        return Unresolved(str(annotation))
    return hints["value"]


def _globals_of(function: Any) -> dict[str, Any]:
    if hasattr(function, "__globals__"):
        names: dict[str, Any] = function.__globals__
        return names
    module = sys.modules.get(getattr(function, "__module__", ""))
    return vars(module) if module else {}


def _nonlocals_of(function: Any) -> dict[str, Any]:
    if not inspect.isfunction(function):
        return {}
    try:
        return dict(inspect.getclosurevars(function).nonlocals)
    except ValueError:  # One of them has not been assigned yet.
        return {}


def _take_tool_context(parameters: list[inspect.Parameter]) -> ToolContextParameter | None:
    """Remove the `ToolContext` from a function's parameters, and return where it was."""
    for position, parameter in enumerate(parameters):
        needs_deps = _needs_deps(parameter.annotation)
        if needs_deps is not None:
            del parameters[position]
            is_by_name = parameter.kind is parameter.KEYWORD_ONLY
            return ToolContextParameter(parameter.name, None if is_by_name else position, needs_deps)
    return None


def _needs_deps(annotation: Any) -> bool | None:
    """Return whether a `ToolContext` annotation names a type of deps, or None for any other annotation."""
    if isinstance(annotation, Unresolved):
        match = _TOOL_CONTEXT_TEXT.fullmatch(annotation.text)
        return bool(match["deps"]) and "None" not in match["deps"] if match else None
    if annotation is ToolContext:
        return False
    origin = typing.get_origin(annotation)
    if origin is ToolContext:
        (deps,) = typing.get_args(annotation)
        return deps not in (Any, NoneType) and not (_is_union(deps) and NoneType in typing.get_args(deps))
    if origin is typing.Annotated or _is_union(annotation):
        return _needs_deps(typing.get_args(annotation)[0])
    return None


def _is_union(annotation: Any) -> bool:
    return typing.get_origin(annotation) in (typing.Union, UnionType)


def _is_context(parameter: inspect.Parameter) -> bool:
    annotation = parameter.annotation
    if isinstance(annotation, Unresolved):
        return annotation.text.rpartition(".")[2] == "Context"
    if annotation is Any:
        return parameter.name == "ctx"
    return isinstance(annotation, type) and issubclass(annotation, ContextMarker)
