"""Calling a step with the arguments that its approver has changed."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic_core import from_json

from coterie._foundation.errors import ConfigError, message_of
from coterie._foundation.jsonvalue import encode_json, to_jsonable
from coterie._store.defaults import CURRENT_DEFAULTS
from coterie._tools.parameters import VARIADIC
from coterie._tools.signature import FunctionSignature, ServerSignature
from coterie._types.effects import ArgumentReader, Step


def arguments_schema(step: Step) -> dict[str, Any] | None:
    """Return the JSON Schema of the arguments that an approver may change, or None if there are none."""
    reader = _reader_for(step)
    return reader.schema if reader and reader.schema.get("properties") else None


def with_changed_arguments(step: Step, changes: Mapping[str, Any]) -> Step:
    """Return a step that has these arguments in place of its own of the same names.

    Raises:
        ValueError: If the function does not take them.
    """
    reader = _reader_for(step)
    if reader is None:
        raise ValueError(f"the arguments of {step.function.name} cannot be changed")
    written = encode_json({**_as_json_by_name(step), **changes}).decode()
    try:
        (args, kwargs), fitted = reader.fit_and_bind(written, step.function.name)
    except Exception as error:  # A validator of the user's may raise anything.
        raise ValueError(message_of(error)) from None
    if isinstance(reader, ServerSignature):
        _check_against(reader.schema, from_json(fitted))
    changed = replace(step, arguments=from_json(fitted))
    if step.call is None:
        return changed
    if step.reader is None:
        # Team code's own values may have no annotation to be read by, so only the changed ones are taken.
        bound = _bind(step)
        read = inspect.Signature(step.function.parameters).bind(*args, **kwargs)
        bound.arguments.update({name: read.arguments[name] for name in changes})
        args = list(bound.args)
        kwargs = bound.kwargs
    changed.call = partial(step.function.call, *args, **kwargs)
    return changed


def _check_against(schema: dict[str, Any], arguments: Any) -> None:
    """Raise ValueError for arguments that a server would refuse, by which time their approval is spent."""
    from jsonschema import Draft202012Validator
    from referencing import Registry

    error = None
    with suppress(Exception):  # A server's schema may be faulty, or refer to another address.
        error = next(Draft202012Validator(schema, registry=Registry()).iter_errors(arguments), None)
    if error:
        raise ValueError(error.message)


def _reader_for(step: Step) -> ArgumentReader | None:
    if step.reader or step.call is None:
        return step.reader
    if not any(parameter.kind in VARIADIC for parameter in step.function.parameters):
        with suppress(ConfigError):  # A parameter's type has no JSON form.
            return FunctionSignature(step.function, defaults=CURRENT_DEFAULTS)
    return None


def _as_json_by_name(step: Step) -> dict[str, Any]:
    return dict(step.arguments if step.reader else to_jsonable(dict(_bind(step).arguments)))


def _bind(step: Step) -> inspect.BoundArguments:
    assert step.call
    args, kwargs = step.function.arguments_in(step.call)
    return inspect.Signature(step.function.parameters).bind(*args, **kwargs)
