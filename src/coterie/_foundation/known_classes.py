"""Finding the class of a stored instance among those that the program has defined. Nothing is imported."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import cache
from typing import Any, get_args

from coterie._foundation.exact import ClassFinder, is_record


def class_finder(annotation: Any, function: Any = None) -> ClassFinder:
    """Return a finder that looks first at an annotation, and at the function that made the value."""

    @cache
    def find(module: str, name: str) -> type:
        # A module's name is only a preference, since a file may be `__main__` in one process alone.
        for candidates in _places(annotation, function, module, name):
            matches = [cls for cls in candidates if _is_data_class_named(cls, name)]
            in_same_module = [cls for cls in matches if cls.__module__ == module]
            if in_same_module or len(set(matches)) == 1:
                found: type = (in_same_module or matches)[-1]
                return found
        raise ValueError(
            f"it holds a {name:.100}, and no such class is defined. Import it at the top of the team's module"
        )

    return find


def _places(annotation: Any, function: Any, module: str, name: str) -> Iterator[Iterable[Any]]:
    """Yield groups of candidates, from the most certain to the least."""
    annotated = list(_classes_in(annotation, seen=set()))
    yield annotated
    yield _closure_values(function)
    yield [vars(sys.modules[module]).get(name)] if module in sys.modules else []
    yield [getattr(function, "__globals__", {}).get(name)]
    yield _subclasses_of(cls for cls in annotated if is_record(cls))
    yield _subclasses_of([object])


def _is_data_class_named(cls: Any, name: str) -> bool:
    if not isinstance(cls, type) or cls.__qualname__ != name:
        return False
    # Rebuilding an instance that has a finaliser would end in running it.
    return issubclass(cls, Enum) or (is_record(cls) and not hasattr(cls, "__del__"))


def _classes_in(annotation: Any, seen: set[int]) -> Iterator[type]:
    if id(annotation) in seen:
        return
    seen.add(id(annotation))
    inner = list(get_args(annotation))
    if isinstance(annotation, type):
        yield annotation
        inner += [field.annotation for field in getattr(annotation, "__pydantic_fields__", {}).values()]
        inner += [field.type for field in getattr(annotation, "__dataclass_fields__", {}).values()]
    for part in inner:
        yield from _classes_in(part, seen)


def _closure_values(function: Any) -> list[Any]:
    values = []
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # The variable has not been assigned yet.
            values.append(cell.cell_contents)
    return values


def _subclasses_of(bases: Iterable[type]) -> list[type]:
    """Return every class beneath these. Of two with one base, the one that was defined later comes later."""
    found = list(bases)
    seen = set(map(id, found))
    for cls in found:
        subclasses: list[type] = type.__subclasses__(cls)
        for subclass in subclasses:
            if id(subclass) not in seen:
                seen.add(id(subclass))
                found.append(subclass)
    return found
