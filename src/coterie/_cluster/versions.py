"""Telling whether two hosts have the same team."""

from __future__ import annotations

import inspect
import re
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from coterie._foundation.jsonvalue import digest
from coterie._foundation.package import PACKAGE_FOLDER
from coterie._foundation.spec import Spec
from coterie._types.function import inspect_function, wrapper_chain
from coterie._types.provider import Provider

_OF_A_HOST = ("origin", "folder", "cwd", "store")  # fields that hold paths
_INSTALLED = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), str(PACKAGE_FOLDER))


def version_of(team: Any) -> str:
    """A hash of its fields, and of each file that holds one of its functions, without their imports."""
    return digest("\n".join(_facts(team, {})).encode(errors="replace"))[:12]


def _facts(value: Any, seen: dict[int, int]) -> Iterator[str]:
    if isinstance(value, Spec):
        is_new = id(value) not in seen
        yield f"{type(value).__name__} {seen.setdefault(id(value), len(seen))}"
        if is_new:
            # Without defaults, and in a fixed order, so that a release which adds a field changes no version.
            fields = {
                name: getattr(value, name)
                for name, field in sorted(type(value).model_fields.items())
                if name not in _OF_A_HOST and getattr(value, name) != field.default
            }
            if typed := getattr(value, "_typed", None):  # an agent's output, which may have no file
                fields["output"] = typed.described, typed.schema, fields["output"]
            yield from _facts(fields, seen)
    elif isinstance(value, Mapping | list | tuple):
        for each in value.items() if isinstance(value, Mapping) else value:
            yield from _facts(each, seen)
    elif isinstance(value, Provider):
        yield value.label
    elif inspect.isroutine(value) or (callable(value) and len([*wrapper_chain(value)]) > 1):
        function = inspect_function(value)
        yield f"{function.name} {function.approval} {function.untrusted} {function.sensitive}"
        yield _file_of(function.body)
    elif inspect.isclass(value):
        yield f"{value.__name__} {_file_of(value)}"
    else:
        yield re.sub(r" at 0x\w+|coterie_team_[^.]+", "", repr(value))


def _file_of(code: Any) -> str:
    with suppress(TypeError, OSError):
        if (file := inspect.getsourcefile(code)) and not file.startswith(_INSTALLED):
            return _hashed(file, Path(file).stat().st_mtime_ns)
    return ""


@lru_cache(maxsize=256)
def _hashed(file: str, changed: int) -> str:
    return digest(Path(file).read_bytes().replace(b"\r\n", b"\n"))
