"""`tool`, which sets a function's flags."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable, Sequence
from functools import cached_property, update_wrapper
from types import FunctionType, MethodType
from typing import Any, Generic, Never, ParamSpec, TypeVar, overload

from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean
from coterie._types.approval import Approval, approval_reason, is_approval_wanted
from coterie._types.taint import Taint, current_taint

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
S = TypeVar("S")

# By default, a model is shown this many characters of a tool's result.
MAX_CHARS = 50_000

_FLAG_TYPES = {
    "name": str,
    "description": str,
    "timeout": float,
    "idempotent": bool,
    "approval": bool,
    "untrusted": bool,
    "sensitive": bool,
    "max_chars": int,
    "price": float,
    "always_rerun": bool,
    "was": str,
    "team": bool,
}
# A flag that is not given keeps its value from any earlier `tool` around the same function.
NOT_GIVEN: Any = ...


class Tool(Generic[P, R]):
    """A function with flags. Calling it calls the function."""

    schema: dict[str, Any] | None = None
    """The JSON Schema of its arguments, if they are checked by its server and not by its signature."""

    def __init__(self, function: Callable[P, R], flags: dict[str, Any]) -> None:
        update_wrapper(self, function, updated=())
        self.function = function
        self.flags = flags

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        taint = current_taint()
        if taint:
            self._apply_flags(taint, args, kwargs)
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool[..., R]:
        if instance is None:
            return self
        return Tool(MethodType(self.function, instance), self.flags)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle finds a function by its name, which after `@tool` leads to the tool and not the function."""
        function = self.function
        named = _found_by_name(function) if isinstance(function, FunctionType) else None
        if isinstance(named, Tool) and named.function is function:
            return _unpickle_decorated, (named._get_function, self.flags)
        return _with_flags, (function, self.flags), {"schema": self.schema}

    @cached_property
    def _get_function(self) -> Callable[[], Any]:
        """A way to the function that pickle can find by name, and that cloudpickle can send whole."""
        function = self.function

        def get_function() -> Any:
            return function

        get_function.__module__ = function.__module__
        get_function.__qualname__ = f"{function.__qualname__}._get_function"
        return get_function

    def _apply_flags(self, taint: Taint, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Within a run, a direct call cannot wait for a person, so one that would need to is refused."""
        name = self.flags.get("name") or getattr(self, "__name__", "a function")
        if self.flags.get("price") and not taint.is_paid_for:
            raise ConfigError(f"{name} has a price, so pass it to ctx.step or an agent, and do not call it.")
        approval = self.flags.get("approval", False)
        if callable(approval):
            parameters = list(inspect.signature(self.function).parameters.values())
            approval = is_approval_wanted(name, approval, parameters, args, kwargs)
        reason = approval_reason(
            approval=approval,
            sensitive=self.flags.get("sensitive", False) and not taint.allowed_as_sensitive,
            untrusted_source=taint.untrusted,
            is_trial=taint.is_trial,
        )
        if reason and not taint.approved:
            raise ConfigError(
                f"{name} needs approval, so pass it to ctx.step or an agent, and do not call it."
            )
        if self.flags.get("untrusted"):
            taint.mark(name)


def _with_flags(function: Any, flags: dict[str, Any]) -> Tool[..., Any]:
    if isinstance(function, Tool):
        return Tool(function.function, function.flags | flags)
    return Tool(function, dict(flags))


def _unpickle_decorated(get_function: Callable[[], Any], flags: dict[str, Any]) -> Tool[..., Any]:
    return Tool(get_function(), flags)


def _found_by_name(function: FunctionType) -> object:
    found = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        found = getattr(found, name, None)
    return found


@overload
def tool(
    function: Callable[P, S],
    /,
    *,
    name: str = NOT_GIVEN,
    description: str = NOT_GIVEN,
    timeout: float | None = NOT_GIVEN,
    idempotent: bool = NOT_GIVEN,
    approval: Approval = NOT_GIVEN,
    untrusted: bool = NOT_GIVEN,
    sensitive: bool = NOT_GIVEN,
    max_chars: int = NOT_GIVEN,
    price: float = NOT_GIVEN,
    always_rerun: bool = NOT_GIVEN,
    was: str | Sequence[str] = NOT_GIVEN,
    team: bool = NOT_GIVEN,
) -> Tool[P, S]: ...
@overload
def tool(
    *,
    name: str = NOT_GIVEN,
    description: str = NOT_GIVEN,
    timeout: float | None = NOT_GIVEN,
    idempotent: bool = NOT_GIVEN,
    approval: Approval = NOT_GIVEN,
    untrusted: bool = NOT_GIVEN,
    sensitive: bool = NOT_GIVEN,
    max_chars: int = NOT_GIVEN,
    price: float = NOT_GIVEN,
    always_rerun: bool = NOT_GIVEN,
    was: str | Sequence[str] = NOT_GIVEN,
    team: bool = NOT_GIVEN,
) -> Callable[[Callable[P, S]], Tool[P, S]]: ...
def tool(
    function: Any = None,
    /,
    *,
    name: str = NOT_GIVEN,
    description: str = NOT_GIVEN,
    timeout: float | None = NOT_GIVEN,
    idempotent: bool = NOT_GIVEN,
    approval: Approval = NOT_GIVEN,
    untrusted: bool = NOT_GIVEN,
    sensitive: bool = NOT_GIVEN,
    max_chars: int = NOT_GIVEN,
    price: float = NOT_GIVEN,
    always_rerun: bool = NOT_GIVEN,
    was: str | Sequence[str] = NOT_GIVEN,
    team: bool = NOT_GIVEN,
    **unknown: Never,
) -> Any:
    """Set the flags that a function has as a tool or as a step. A plain function works without this.

    Args:
        function: The function. Leave it out to use `tool(...)` as a decorator.
        name: The name that a model and the trace see. By default it is the function's own.
        description: What a model is told about it. By default it is the function's docstring.
        timeout: The most seconds that a call may take. By default it is 60 for an agent's tool, and there is
            no limit for a step.
        idempotent: Whether calling it twice is harmless. If so, a call whose result was lost in a crash is
            made again without asking anyone.
        approval: Whether a person must allow each call. It may be a sync function that decides this from the
            call's arguments, which it takes by name, as in `lambda dollars: dollars > 100`.
        untrusted: Whether it brings text from outside, such as a web page, which may hold instructions.
        sensitive: Whether each call needs approval once the run has read untrusted text.
        max_chars: How many characters of its result a model is shown. By default it is 50,000.
        price: What each call costs, in dollars. It is reserved and charged as a model's call is.
        always_rerun: Whether it reads the changing world, so that a rerun must call it again.
        was: The name that it had before, or several. A run that was recorded under one follows it here.
        team: Whether it is team code, which takes a `Context` and may run members. Team code runs again each
            time that its run is continued, so it must do no I/O of its own.
        **unknown: Any other keyword is refused, with the name that you may have meant.

    Returns:
        The function with its flags, or a decorator if no function was given.

    Raises:
        ConfigError: If a flag is unknown, or its value makes no sense.

    Example:
        ```python
        from coterie import Agent, tool


        @tool(description="Refund part of an order.", approval=True, timeout=10)
        def refund(order: str, dollars: float) -> str:
            return f"Refunded ${dollars} on order {order}."


        clerk = Agent("clerk", "Help with orders.", tools=[refund])
        ```
    """
    if unknown:
        flag = next(iter(unknown))
        raise ConfigError(f"tool has no flag {flag!r}. {did_you_mean(flag, _FLAG_TYPES)}")
    all_flags = {
        "name": name,
        "description": description,
        "timeout": timeout,
        "idempotent": idempotent,
        "approval": approval,
        "untrusted": untrusted,
        "sensitive": sensitive,
        "max_chars": max_chars,
        "price": price,
        "always_rerun": always_rerun,
        "was": (was,) if isinstance(was, str) else was,
        "team": team,
    }
    flags = {flag: value for flag, value in all_flags.items() if value is not NOT_GIVEN}
    for flag, value in flags.items():
        _check_flag(flag, value)

    def add_flags(function: Any) -> Tool[..., Any]:
        if not callable(function):
            raise ConfigError(f"A tool is a function, not {function!r:.60}.")
        return _with_flags(function, flags)

    return add_flags if function is None else add_flags(function)


def _check_flag(flag: str, value: Any) -> None:
    if flag == "timeout":
        if value is not None and not (isinstance(value, int | float) and value > 0):
            raise ConfigError(f"A tool's timeout is a number of seconds above zero, not {value!r}.")
    elif flag == "max_chars":
        if not (isinstance(value, int) and value > 0):
            raise ConfigError(f"A tool's max_chars is a whole number above zero, not {value!r:.60}.")
    elif flag == "price":
        if isinstance(value, bool) or not (isinstance(value, int | float) and 0 <= value < math.inf):
            raise ConfigError(f"A tool's price is a number of dollars, such as 0.002, not {value!r:.60}.")
    elif flag == "was":
        if not (isinstance(value, list | tuple) and all(isinstance(name, str) and name for name in value)):
            raise ConfigError(f"A tool's was is its former name, or a list of them, not {value!r:.60}.")
    elif flag == "approval":
        if not (isinstance(value, bool) or callable(value)):
            raise ConfigError(f"A tool's approval is True, False or a function, not {value!r:.60}.")
    elif not isinstance(value, _FLAG_TYPES[flag]):
        raise ConfigError(f"A tool's {flag} is a {_FLAG_TYPES[flag].__name__}, not {value!r:.60}.")
