"""The rule for when a call needs a person's approval."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from enum import Enum, auto
from types import MappingProxyType
from typing import Any

from coterie._foundation.errors import ConfigError, message_of
from coterie._foundation.names import closest_name, did_you_mean

# Whether a person must allow a call: always, never, or as a function of the call's arguments says.
Approval = bool | Callable[..., object]

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class ApprovalReason(Enum):
    ALWAYS = auto()
    """The function has `approval`, which covers this call."""
    UNTRUSTED_TEXT = auto()
    """The function is `sensitive`, and the run has read untrusted text."""
    COMPARISON = auto()
    """The function is `sensitive`, and the run is only a trial of its team."""


def approval_reason(
    *, approval: bool, sensitive: bool, untrusted_source: str, is_trial: bool
) -> ApprovalReason | None:
    """Return why a call of a function with these flags needs a person's approval, or None if it does not."""
    if sensitive and untrusted_source:
        return ApprovalReason.UNTRUSTED_TEXT
    if approval:
        return ApprovalReason.ALWAYS
    if sensitive and is_trial:
        return ApprovalReason.COMPARISON
    return None


def check_rule(
    name: str, rule: Callable[..., object], parameters: Sequence[inspect.Parameter], fixed: Collection[str]
) -> None:
    """Raise `ConfigError` if a tool's approval function would not be given the arguments that it means.

    `fixed` names the arguments that a partial has fixed.
    """
    if inspect.iscoroutinefunction(rule):
        raise ConfigError(f"The approval of {name} is async. Make it a sync function of the arguments.")
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return
    names = [*(parameter.name for parameter in parameters), *fixed]
    wanted = inspect.signature(rule).parameters
    not_taken = [argument for argument in names if argument not in wanted]
    for parameter in wanted.values():
        if parameter.kind in _VARIADIC or parameter.name in names:
            continue
        # A default may only hold a value, as in `limit=limit`. With a misspelt name, it would decide.
        if parameter.default is parameter.empty or closest_name(parameter.name, not_taken):
            raise ConfigError(
                f"The approval of {name} takes {parameter.name!r}, which is not one of its arguments. "
                f"{did_you_mean(parameter.name, names)}"
            )


def is_approval_wanted(
    name: str,
    approval: Approval,
    parameters: Sequence[inspect.Parameter],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    fixed: Mapping[str, Any] = MappingProxyType({}),
) -> bool:
    """Return whether a function's `approval` covers a call with these arguments.

    Raises:
        ConfigError: If its approval function fails, or gives no answer. The call must then not be made.
    """
    if isinstance(approval, bool):
        return approval
    try:
        arguments = {**fixed, **_by_name(parameters, args, kwargs)}
        wanted = inspect.signature(approval).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values()):
            arguments = {key: value for key, value in arguments.items() if key in wanted}
        verdict = approval(**arguments)
        if verdict is None:
            raise ValueError("it returned None, and not True or False")
        return bool(verdict)
    except Exception as error:
        problem = f"{type(error).__name__}: {message_of(error)}"
        raise ConfigError(
            f"The approval function of {name} failed, so it was not called. {problem}"
        ) from error


def _by_name(
    parameters: Sequence[inspect.Parameter], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    bound = inspect.Signature(parameters).bind(*args, **kwargs)
    bound.apply_defaults()
    arguments = dict(bound.arguments)
    for parameter in parameters:
        if parameter.kind is parameter.VAR_KEYWORD:
            arguments |= arguments.pop(parameter.name)
    return arguments
