"""The values that a function carries with it, in a partial or a closure, beside the arguments of its call."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Collection
from contextlib import nullcontext, suppress
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from coterie._foundation.hiding import hiding_secrets_in
from coterie._foundation.jsonvalue import digest, encode_json, to_jsonable
from coterie._foundation.masking import masked
from coterie._foundation.redaction import SECRET_NAME
from coterie._foundation.secret_search import secret_values_in
from coterie._foundation.spec import Spec
from coterie._types.builtin_steps import as_builtin
from coterie._types.function import wrapper_chain


class ClosureFingerprint(NamedTuple):
    hash: str = ""
    """A rerun reuses a step of format 1 only while this is the same, so what goes into it is fixed."""
    shown: Any = None
    """What an approver is shown, with its secrets masked. It is stored only if an approval is asked for."""
    storable_hash: str = ""
    """A hash that leaves out any secret, which may be refreshed, and could be guessed from the store."""
    team_variables: Collection[str] = ()


def fingerprint_closure(function: Any, team_variables: Collection[str] = ()) -> ClosureFingerprint:
    """Return the fingerprint of the values that are bound into a callable and into all that it wraps.

    `team_variables` names the local variables of the team code that calls it. Those always count. Any other
    variable of a closure counts only if it is text or a number that the function does not assign, so a list
    or a counter that the function fills is left out. So is any value that has no JSON form.
    """
    values = _BoundValues()
    for layer in wrapper_chain(function):
        builtin = as_builtin(layer)
        if isinstance(layer, partial):
            for name, value in arguments_of(layer).items():
                values.add(name, value, show=True)
        elif isinstance(layer, MethodType) and isinstance(layer.__self__, Spec):  # Such as a folder's tools.
            values.add("self", layer.__self__._step_identity(), show=False)
        elif builtin:
            for name, value in builtin.identity.items():
                values.add(name, value, show=False)
        elif isinstance(layer, FunctionType):
            for name, value in _closure_of(layer).items():
                if name in team_variables:
                    values.add(name, value, show=True)
                elif isinstance(value, str | int | float) and name not in _assigned_variables(layer.__code__):
                    values.add(name, value, show=False)
    return values.fingerprint()._replace(team_variables=team_variables)


class _BoundValues:
    def __init__(self) -> None:
        self._shown: dict[str, Any] = {}
        self._hidden: dict[str, Any] = {}
        self._originals: list[Any] = []

    def add(self, name: str, value: Any, *, show: bool) -> None:
        if callable(value):
            return
        self._originals.append(value)
        target = self._shown if show and not SECRET_NAME.search(name) else self._hidden
        with suppress(ValueError):
            target[name] = to_jsonable(value)

    def fingerprint(self) -> ClosureFingerprint:
        if not self._shown and not self._hidden:
            return ClosureFingerprint()
        whole = encode_json([self._shown, self._hidden])
        # The value of a bound `SecretStr` may be a part of another value too, such as an address.
        has_own_secrets = bool(secret_values_in(self._originals))
        with hiding_secrets_in(self._originals) if has_own_secrets else nullcontext():
            shown = masked(self._shown)
            hidden = masked(self._hidden)
        return ClosureFingerprint(digest(whole)[:12], shown, digest(encode_json([shown, hidden]))[:12])


def arguments_of(function: partial[Any]) -> dict[str, Any]:
    """Return a partial's arguments by name, or by position where its function has no signature."""
    try:
        return inspect.signature(function.func).bind_partial(*function.args, **function.keywords).arguments
    except (TypeError, ValueError):
        return {str(index): value for index, value in enumerate(function.args)} | function.keywords


def _closure_of(function: FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has not been assigned yet.
            variables[name] = cell.cell_contents
    return variables


@lru_cache(maxsize=1024)
def _assigned_variables(code: CodeType) -> frozenset[str]:
    instructions = dis.get_instructions(code)
    return frozenset(
        instruction.argval for instruction in instructions if instruction.opname == "STORE_DEREF"
    )
