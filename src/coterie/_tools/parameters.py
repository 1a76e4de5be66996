"""Which of a function's parameters a model is offered, and which functions a model could never call."""

from __future__ import annotations

import inspect
import re
from inspect import Parameter
from typing import Any, NotRequired, ParamSpecArgs, ParamSpecKwargs, Required, Unpack, get_args, get_origin

import typing_extensions
from pydantic import PydanticUserError

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import type_adapter
from coterie._tools.descriptions import Docstring
from coterie._tools.forwarding import hidden_parameters
from coterie._types.function import Function, Unresolved

VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
# This is the default of a keyword that is simply not passed if a model leaves it out.
ABSENT = object()


def offered_parameters(function: Function, docstring: Docstring) -> list[Parameter]:
    """Return the parameters that a model may give. Raise `ConfigError` if no call of its could succeed."""
    _refuse_if_uncallable(function, docstring)
    offered = []
    for parameter in function.parameters:
        if parameter.kind not in VARIADIC:
            offered.append(parameter)
        elif _unpacks_typed_dict(parameter):
            offered += _keywords_in(function, get_args(parameter.annotation)[0])
        elif _is_meant_for_a_model(parameter, function, docstring):
            offered.append(parameter)
    return offered


def _is_meant_for_a_model(variadic: Parameter, function: Function, docstring: Docstring) -> bool:
    """A bare `**kwargs` beside other parameters often leads on to a library, whose options it would open."""
    return len(function.parameters) == 1 or _is_described(variadic, docstring)


def _is_described(variadic: Parameter, docstring: Docstring) -> bool:
    if variadic.name in docstring.parameters or re.search(rf"[*`]{variadic.name}\b", docstring.description):
        return _has_json_form(variadic.annotation)
    return variadic.annotation not in (Any, object) and _has_json_form(variadic.annotation)


def _has_json_form(annotation: Any) -> bool:
    if isinstance(annotation, Unresolved | ParamSpecArgs | ParamSpecKwargs):
        return False
    try:
        type_adapter(annotation).json_schema()
    except PydanticUserError:
        return False
    return True


def _unpacks_typed_dict(parameter: Parameter) -> bool:
    is_unpacked = get_origin(parameter.annotation) in (Unpack, typing_extensions.Unpack)
    return is_unpacked and parameter.kind is parameter.VAR_KEYWORD


def _keywords_in(function: Function, typed_dict: Any) -> list[Parameter]:
    """Return the parameters that `**kwargs: Unpack[SomeTypedDict]` stands for."""
    try:
        hints = typing_extensions.get_type_hints(typed_dict, include_extras=True)
    except NameError as error:
        raise ConfigError(
            f"The keywords of {function.name} cannot be read, since {error}. "
            "Define or import it at the top of the module."
        ) from None
    keywords = []
    for name, hint in hints.items():
        is_required = name in typed_dict.__required_keys__
        qualifier: object = get_origin(hint)
        if qualifier in (Required, NotRequired):
            is_required = qualifier is Required
            [hint] = get_args(hint)
        default = Parameter.empty if is_required else ABSENT
        keywords.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=hint))
    return keywords


def _unknowable_parameters(function: Function, docstring: Docstring) -> list[str]:
    """Return the parameters that a function needs, and that its `*args` and `**kwargs` hide from a model."""
    parameters = function.parameters
    if not parameters or any(parameter.kind not in VARIADIC for parameter in parameters):
        return []
    if any(_unpacks_typed_dict(parameter) or _is_described(parameter, docstring) for parameter in parameters):
        return []
    hidden = hidden_parameters(function.call)
    if len(parameters) > 1:
        return hidden
    # A lone one is offered, so the description can tell a model what to put in it.
    words = re.findall(r"\w+", function.description or function.doc)
    return [name for name in hidden if name not in words]


def _refuse_if_uncallable(function: Function, docstring: Docstring) -> None:
    name = function.name
    parameters = function.parameters
    unknowable = _unknowable_parameters(function, docstring)
    if unknowable:
        raise ConfigError(
            f"{name} passes its arguments on to a function that needs {', '.join(unknowable)}, which a model "
            "cannot know. If a decorator made it, put @functools.wraps(function) on the decorator's "
            "inner function. Otherwise, name its parameters."
        )
    is_method = inspect.isfunction(function.body) and re.search(r"\w\.\w+$", function.body.__qualname__)
    if is_method and parameters and parameters[0].name == "self":
        class_name, method = function.body.__qualname__.split(".")[-2:]
        raise ConfigError(
            f"{name} is a method without its object. Give the method of an instance, as in "
            f"{class_name}().{method}."
        )
    for parameter in parameters:
        takes_a_class = type in (parameter.annotation, get_origin(parameter.annotation))
        if takes_a_class and parameter.default is parameter.empty and parameter.kind not in VARIADIC:
            raise ConfigError(
                f"{name} has a parameter that cannot come from JSON: {parameter.name} is a class. "
                "Take its name instead, as a Literal."
            )
