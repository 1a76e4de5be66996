"""A team's version: the hash by which a worker knows that it has the same team as the submitter.

Versions are stored with runs, so the lines that are hashed must not change from one release to the next.
"""

from __future__ import annotations

import inspect
import re
import sysconfig
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from coterie._agent.agent import Agent
from coterie._foundation.jsonvalue import digest
from coterie._foundation.package import PACKAGE_FOLDER
from coterie._foundation.spec import Spec
from coterie._store.defaults import CURRENT_DEFAULTS, DEFAULTS_BY_NUMBER, Defaults
from coterie._types.function import Function, inspect_function, wrapper_chain
from coterie._types.own_provider import Provider, Wrapper
from coterie._types.record import RunRecord

_VERSION_LENGTH = 12

# A submitter stores this beside a run's version. The first release stored none.
PLACEMENT_FORMAT = 2

# These fields hold paths, which differ from host to host, or say how a host makes a run's deps.
_HOST_SPECIFIC_FIELDS = ("origin", "null_texts", "folder", "mounts", "cwd", "store", "make_deps")
# A repr may hold a memory address, or the generated name of the module that a team's file was loaded as.
_HOST_SPECIFIC_TEXT = re.compile(r" at 0x\w+|coterie_team_[^.]+")
_TEAM_FLAG = re.compile(rb"\bteam\s*=\s*True\b")
# Code in these folders belongs to Python or to a library, and not to the team.
_LIBRARY_FOLDERS = (
    sysconfig.get_path("stdlib"),
    sysconfig.get_path("purelib"),
    sysconfig.get_path("platlib"),
    str(PACKAGE_FOLDER),
)


def version_of(team: Any, defaults: Defaults = CURRENT_DEFAULTS) -> str:
    """Return a hash of a team's fields, of a run's defaults, and of each file that holds the team's code.

    What those files import is not included.
    """
    lines = list(_describe(team, {}, defaults))
    if defaults.number > 1:  # The versions of format 1 have no such line.
        lines.append(f"defaults {defaults.number}")
    return digest("\n".join(lines).encode(errors="replace"))[:_VERSION_LENGTH]


def versions_of(team: Any) -> dict[int, str]:
    """Return a team's version under each set of defaults that a stored run may have, by the set's number."""
    return {number: version_of(team, defaults) for number, defaults in DEFAULTS_BY_NUMBER.items()}


def predates_team_flag(record: RunRecord, team: Any) -> bool:
    """Return whether the first release submitted a run, and its team has since needed `tool(team=True)`.

    Adding that flag changes the team's source file, so no worker can have the version that the run recorded.
    """
    return "format" not in record.placement and record.started.defaults == 1 and _has_team_flag(team, set())


def _has_team_flag(value: Any, seen: set[int]) -> bool:
    """Return whether `tool(team=True)` marks a part of a team, or is written in a file of its code."""
    if isinstance(value, Spec):
        if id(value) in seen:
            return False
        seen.add(id(value))
        return any(_has_team_flag(getattr(value, name), seen) for name in type(value).model_fields)
    if isinstance(value, Mapping):
        return any(_has_team_flag(item, seen) for item in value.values())
    if isinstance(value, list | tuple):
        return any(_has_team_flag(item, seen) for item in value)
    if _is_function(value):
        # A team function does not show its agents' tools without running, so its source is searched.
        function = inspect_function(value)
        return function.team or _is_flag_written_in(_source_path(function.body))
    return inspect.isclass(value) and _is_flag_written_in(_source_path(value))


def _is_flag_written_in(path: str | None) -> bool:
    try:
        return path is not None and _TEAM_FLAG.search(Path(path).read_bytes()) is not None
    except OSError:
        return False


def _describe(value: Any, spec_numbers: dict[int, int], defaults: Defaults) -> Iterator[str]:
    """Yield the lines that stand for a value. `spec_numbers` numbers the specs met so far, by `id()`."""
    if isinstance(value, Spec):
        yield from _describe_spec(value, spec_numbers, defaults)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _describe(key, spec_numbers, defaults)
            yield from _describe(item, spec_numbers, defaults)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _describe(item, spec_numbers, defaults)
    elif isinstance(value, Provider):
        yield value.name
        if isinstance(value, Wrapper):
            yield from _describe(value.wrapped, spec_numbers, defaults)
    elif _is_function(value):
        function = inspect_function(value)
        yield f"{function.name} {bool(function.approval)} {function.untrusted} {function.sensitive}"
        yield _source_file_hash(function.body)
        yield from _describe_later_flags(function)
    elif inspect.isclass(value):
        yield f"{value.__name__} {_source_file_hash(value)}"
    else:
        yield _HOST_SPECIFIC_TEXT.sub("", repr(value))


def _describe_later_flags(function: Function) -> Iterator[str]:
    """Yield a line for each flag that the first release lacked, but only if it is set.

    `team` has none, since a tool that takes a `Context` always has it.
    """
    if function.price:
        yield f"price {float(function.price)!r}"
    if function.always_rerun:
        yield "always_rerun"
    if function.was:
        yield f"was {sorted(function.was)}"
    if callable(function.approval):
        rule = inspect_function(function.approval)
        yield f"approval {rule.name} {_source_file_hash(rule.body)}"


def _describe_spec(spec: Spec, spec_numbers: dict[int, int], defaults: Defaults) -> Iterator[str]:
    """Yield a spec's class and number, and then its fields if this is its first appearance."""
    is_first_appearance = id(spec) not in spec_numbers
    if is_first_appearance:
        spec_numbers[id(spec)] = len(spec_numbers)
    yield f"{type(spec).__name__} {spec_numbers[id(spec)]}"
    if is_first_appearance:
        yield from _describe(_fields_to_hash(spec, defaults), spec_numbers, defaults)


def _fields_to_hash(spec: Spec, defaults: Defaults) -> dict[str, Any]:
    # Fields are sorted and defaults are left out, so that a release which adds a field changes no version.
    fields = {}
    earlier_defaults = defaults.field_defaults.get(type(spec).__name__, {})
    for name, field in sorted(type(spec).model_fields.items()):
        default = field.default
        if name in earlier_defaults and name in spec.model_fields_set and getattr(spec, name) is not None:
            default = earlier_defaults[name]
        if name not in _HOST_SPECIFIC_FIELDS and getattr(spec, name) != default:
            fields[name] = getattr(spec, name)

    # An agent's output type may have been built from a team file, and so have no source file to hash.
    typed_output = spec._with_defaults(defaults)._typed if isinstance(spec, Agent) else None
    if typed_output:
        fields["output"] = (typed_output.described, typed_output.schema, fields["output"])
    return fields


def _is_function(value: Any) -> bool:
    """Return whether a value is a function, or a wrapper around one, such as a partial."""
    if inspect.isroutine(value):
        return True
    return callable(value) and len(list(wrapper_chain(value))) > 1


def _source_file_hash(function_or_class: Any) -> str:
    """Return the hash of the file that defines something, or "" if it has none or is part of a library."""
    path = _source_path(function_or_class)
    try:
        return _file_hash(path, Path(path).stat().st_mtime_ns) if path else ""
    except OSError:
        return ""


def _source_path(function_or_class: Any) -> str | None:
    """Return the file that defines something, or None if it has none or is part of a library."""
    try:
        path = inspect.getsourcefile(function_or_class)
    except (TypeError, OSError):
        return None
    if not path or path.startswith(_LIBRARY_FOLDERS):
        return None
    return path


@lru_cache(maxsize=256)
def _file_hash(path: str, modified_at: int) -> str:
    """Return the hash of a file, whatever its line endings. `modified_at` keeps the cache fresh."""
    return digest(Path(path).read_bytes().replace(b"\r\n", b"\n"))
