"""The values that a function carries with it, in a partial or a closure, beside the arguments of its call."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, MethodType
from typing import Any, NamedTuple

from coterie._foundation.jsonvalue import digest, encode_json, to_jsonable
from coterie._foundation.redaction import SECRET_NAME
from coterie._foundation.spec import Spec
from coterie._types.builtin_steps import as_builtin
from coterie._types.function import wrapper_chain


class ClosureFingerprint(NamedTuple):
    hash: str = ""  # a rerun reuses a step, and an approval holds, only while this is the same
    shown: Any = None  # for a person who is asked to approve; stored only then


def fingerprint_closure(function: Any, team_variables: Collection[str] = ()) -> ClosureFingerprint:
    """Whatever has no JSON form is left out, and so is a list or a counter that the function itself fills."""
    shown: dict[str, Any] = {}
    hidden: dict[str, Any] = {}
    for layer in wrapper_chain(function):
        if isinstance(layer, partial):
            named = {str(index): value for index, value in enumerate(layer.args)} | layer.keywords
            with suppress(TypeError, ValueError):
                named = inspect.signature(layer.func).bind_partial(*layer.args, **layer.keywords).arguments
            for name, value in named.items():
                _keep(hidden if SECRET_NAME.search(name) else shown, name, value)
        elif isinstance(layer, MethodType) and isinstance(layer.__self__, Spec):  # such as a folder's tools
            _keep(hidden, "self", layer.__self__._step_identity())
        elif builtin := as_builtin(layer):
            for name, value in builtin.identity.items():
                _keep(hidden, name, value)
        elif inspect.isfunction(layer):
            for name, cell in zip(layer.__code__.co_freevars, layer.__closure__ or (), strict=True):
                with suppress(ValueError):  # not yet assigned
                    value = cell.cell_contents
                    if name in team_variables:
                        _keep(hidden if SECRET_NAME.search(name) else shown, name, value)
                    elif isinstance(value, str | int | float) and name not in _assigned(layer.__code__):
                        _keep(hidden, name, value)
    return (
        ClosureFingerprint(digest(encode_json([shown, hidden]))[:12], shown)
        if shown or hidden
        else ClosureFingerprint()
    )


def _keep(values: dict[str, Any], name: str, value: Any) -> None:
    if not callable(value):
        with suppress(ValueError):
            values[name] = to_jsonable(value)


@lru_cache(maxsize=1024)
def _assigned(code: CodeType) -> frozenset[str]:
    return frozenset(each.argval for each in dis.get_instructions(code) if each.opname == "STORE_DEREF")
