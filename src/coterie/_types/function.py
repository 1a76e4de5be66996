"""What Coterie needs to know about a user's function, and `tool`, which sets its flags."""

from __future__ import annotations

import inspect
import sys
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial, update_wrapper
from types import MethodType
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean
from coterie._types.taint import current_taint

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
S = TypeVar("S")

MAX_CHARS = 50_000  # of a tool's result, as a model is shown it


class ContextMarker:
    """The base class of `Context`, by which this lower layer recognises a team function's first parameter."""

    __slots__ = ()


class Tool(Generic[P, R]):
    """A function with flags. Calling it calls the function."""

    schema: dict[str, Any] | None = None  # of its arguments, where something other than Python checks them

    def __init__(self, function: Callable[P, R], flags: dict[str, Any]) -> None:
        update_wrapper(self, function, updated=())
        self.function = function
        self.flags = flags

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if trust := current_taint():
            flags = self.flags
            name = flags.get("name") or getattr(self, "__name__", "a function")
            exposed = flags.get("sensitive") and trust.untrusted and not trust.cleared
            if not trust.approved and (flags.get("approval") or exposed):
                raise ConfigError(
                    f"{name} needs approval, so pass it to ctx.step or an agent, and do not call it."
                )
            if flags.get("untrusted"):
                trust.admit(name)
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool[..., R]:
        return self if instance is None else Tool(MethodType(self.function, instance), self.flags)


class Flags(TypedDict, total=False):
    name: str
    description: str
    timeout: float | None
    idempotent: bool
    approval: bool
    untrusted: bool
    sensitive: bool
    max_chars: int


@overload
def tool(function: Callable[P, S], /, **flags: Unpack[Flags]) -> Tool[P, S]: ...
@overload
def tool(**flags: Unpack[Flags]) -> Callable[[Callable[P, S]], Tool[P, S]]: ...
def tool(function: Any = None, /, **flags: Unpack[Flags]) -> Any:
    """Set a function's flags as a tool or a step; also a decorator. A plain function works without it.

    `name` and `description` replace the function's own. `timeout` is in seconds: by default 60 for an
    agent's tool, and none for a step. An `idempotent` function is run again unasked if its result was lost.
    With `approval`, a person must allow each call. An `untrusted` function brings text from outside, and
    once one has, each call of a `sensitive` function in that run needs approval. A model is shown at most
    `max_chars` of a result, by default 50,000. Raises `ConfigError` for a flag that makes no sense.
    """
    kinds = typing.get_type_hints(Flags)
    for flag, value in flags.items():
        if flag not in kinds:
            raise ConfigError(f"tool has no flag {flag!r}. {did_you_mean(flag, kinds)}")
        if flag == "timeout":
            if value is not None and not (isinstance(value, int | float) and value > 0):
                raise ConfigError(f"A tool's timeout is a number of seconds above zero, not {value!r}.")
        elif flag == "max_chars":
            if not (isinstance(value, int) and value > 0):
                raise ConfigError(f"A tool's max_chars is a whole number above zero, not {value!r:.60}.")
        elif not isinstance(value, kinds[flag]):
            raise ConfigError(f"A tool's {flag} is a {kinds[flag].__name__}, not {value!r:.60}.")

    def wrap(function: Any) -> Tool[..., Any]:
        if not callable(function):
            raise ConfigError(f"A tool is a function, not {function!r:.60}.")
        if isinstance(function, Tool):
            return Tool(function.function, {**function.flags, **flags})
        return Tool(function, {**flags})

    return wrap if function is None else wrap(function)


@dataclass(frozen=True, slots=True)
class Function:
    """A callable, inspected once."""

    call: Callable[..., Any]
    body: Any  # the function whose source does the work
    name: str
    doc: str
    parameters: tuple[inspect.Parameter, ...]  # without the context, and with annotations evaluated
    returns: Any
    takes_context: bool
    is_async: bool
    description: str | None = None
    timeout: float | None = None
    idempotent: bool = False
    approval: bool = False
    untrusted: bool = False
    sensitive: bool = False
    max_chars: int = MAX_CHARS

    def needs_approval(self, untrusted: str) -> bool:
        return self.approval or (self.sensitive and bool(untrusted))


def inspect_function(function: Any) -> Function:
    """Raises `ConfigError` unless `function` is one."""
    if not callable(function):
        raise ConfigError(f"Expected an agent, a pattern or a function, not {function!r:.60}.")
    if inspect.isfunction(function) or isinstance(function, Tool):
        return _described(function)
    return _describe(function)  # bound methods and other objects may be unhashable, or equal but distinct


def wrapper_chain(function: Any) -> Iterator[Any]:
    """A callable and all that it wraps, from the outside in."""
    for _ in range(50):
        yield function
        if isinstance(function, partial):
            function = function.func
        elif isinstance(function, MethodType):
            function = function.__func__
        elif not callable(function := getattr(function, "__wrapped__", None)):
            return


def _describe(function: Any) -> Function:
    # A partial or a decorator around a tool must not shed its need for approval.
    flags: dict[str, Any] = {}
    for layer in wrapper_chain(function):
        if isinstance(layer, Tool):
            flags = layer.flags | flags
    call = function.function if isinstance(function, Tool) else function
    inner = call
    while isinstance(inner, partial | Tool):
        inner = inner.func if isinstance(inner, partial) else inner.function
    body = inner if inspect.isroutine(inner) or inspect.isclass(inner) else type(inner).__call__
    name = getattr(inner, "__name__", None) or getattr(inner, "name", None) or type(inner).__name__
    try:
        signature = inspect.signature(call)
    except (TypeError, ValueError):  # some built-ins have none
        signature = inspect.signature(lambda *args: None)
    fixed = call.keywords if isinstance(call, partial) else {}
    parameters = [
        parameter.replace(annotation=_evaluate(parameter.annotation, body))
        for parameter in signature.parameters.values()
        if parameter.name not in fixed
    ]
    takes_context = bool(parameters) and _is_context(parameters[0])
    is_async = inspect.iscoroutinefunction(body) or inspect.iscoroutinefunction(inspect.unwrap(body))
    if takes_context and not is_async:
        raise ConfigError(f"{name} takes a Context, so it is a team function and must be `async def`.")
    flags = {"name": "lambda" if name == "<lambda>" else name, **flags}
    return Function(
        call=call,
        body=inspect.unwrap(body),
        doc=inspect.getdoc(inner) or "",
        parameters=tuple(parameters[takes_context:]),
        returns=inner if inspect.isclass(inner) else _evaluate(signature.return_annotation, body),
        takes_context=takes_context,
        is_async=is_async,
        **flags,
    )


_described = lru_cache(maxsize=512)(_describe)


@dataclass(frozen=True)
class Unresolved:
    """An annotation that names something which does not exist at run time."""

    text: str


def _evaluate(annotation: Any, function: Any) -> Any:
    if annotation is inspect.Parameter.empty:
        return Any
    if isinstance(annotation, type):
        return annotation
    function = inspect.unwrap(function)
    module = sys.modules.get(getattr(function, "__module__", ""))
    names = getattr(function, "__globals__", vars(module) if module else {})
    holder = type("holder", (), {"__annotations__": {"it": annotation}})
    try:
        enclosing = inspect.getclosurevars(function).nonlocals if inspect.isfunction(function) else {}
    except ValueError:
        enclosing = {}
    try:
        return typing.get_type_hints(holder, names, dict(enclosing), include_extras=True)["it"]
    except (NameError, AttributeError, TypeError, SyntaxError):
        return Unresolved(str(annotation))


def _is_context(parameter: inspect.Parameter) -> bool:
    annotation = parameter.annotation
    if isinstance(annotation, Unresolved):
        return annotation.text.rpartition(".")[2] == "Context"
    if annotation is Any:
        return parameter.name == "ctx"
    return isinstance(annotation, type) and issubclass(annotation, ContextMarker)
