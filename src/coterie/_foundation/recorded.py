"""Recording a step's result or a run's task so that it reads back as the same value, or saying why it cannot.

A value is always stored as plain JSON, which traces and models are shown. Where reading that JSON by the
annotation might give another value, its exact form is stored beside it, and is what team code gets.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from types import UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from coterie._foundation.jsonvalue import from_jsonable, to_jsonable, type_adapter
from coterie._foundation.references import restore_attachments

# The type of a result that is wanted only as JSON, as a tool's is by the model that called it.
PlainJson: Any = Annotated[Any, "plain JSON"]

_JSON_SCALARS = (str, int, float, bool, type(None))


class Recorded(NamedTuple):
    json: Any
    exact: list[Any] | None = None
    """The exact form as the only item of a list, or None if the JSON is enough."""


def record_result(value: Any, annotation: Any, function: Any = None) -> Recorded:
    """Return what to store of a function's result. A result of another type is converted to `annotation`.

    Raises:
        ValueError: If it would not come back the same. The message is a clause that says why.
    """
    data = to_jsonable(value, lossless=True)
    if annotation is Any or annotation is PlainJson:  # Without a type, a result is plain JSON.
        return Recorded(data)
    if type(value) is annotation and annotation in _JSON_SCALARS:
        return Recorded(data)
    _refuse_another_class(value, annotation)
    try:
        converted = _as_annotated(value, data, annotation)
    except Exception:  # A validator of the user's may raise anything. Reading the result will report it.
        return Recorded(data)
    return Recorded(data, exact_if_needed(converted, data, annotation, function))


def read_result(recorded: Recorded, annotation: Any, function: Any = None) -> Any:
    """Return a fresh copy of a recorded value. Raise ValueError if it does not fit its type any more."""
    if recorded.exact is None and annotation is Any:
        return restore_attachments(from_jsonable(recorded.json, Any))
    if recorded.exact is None:
        return from_jsonable(recorded.json, Any if annotation is PlainJson else annotation)
    # These imports are late, since most values are plain JSON.
    from coterie._foundation.exact import from_exact
    from coterie._foundation.known_classes import class_finder

    return from_exact(recorded.exact[0], class_finder(annotation, function))


def exact_if_needed(value: Any, data: Any, annotation: Any, function: Any = None) -> list[Any] | None:
    """Return `Recorded.exact` for a value whose JSON is `data`. Raise ValueError if it has none."""
    if annotation is Any or (annotation is str and type(value) is str):
        return None
    from coterie._foundation.exact import is_same_value, to_exact

    # JSON alone is preferred, since it is small and outlives a class's name.
    if not _has_choices_or_validators(annotation) and _reads_back(value, data, annotation):
        return None
    try:
        exact = [to_exact(value)]
    except ValueError as error:
        if _reads_back(value, data, annotation):
            return None
        raise ValueError(f"{error}. Use plain data, or classes whose fields hold all of it") from None
    rebuilt = read_result(Recorded(data, exact), annotation, function)
    if not is_same_value(to_exact(rebuilt), exact[0]) or _classes_of(rebuilt) != _classes_of(value):
        if _reads_back(value, data, annotation):
            return None
        raise ValueError("two of the program's classes have the name of one in it. Name it in the annotation")
    return exact


def _reads_back(value: Any, data: Any, annotation: Any) -> bool:
    from coterie._foundation.exact import is_same_value

    try:
        return is_same_value(from_jsonable(data, annotation), value)
    except Exception:  # A validator of the user's may raise anything.
        return False


def _refuse_another_class(value: Any, annotation: Any) -> None:
    """Raise ValueError for an instance that would become one of another class, only for having its fields."""
    from coterie._foundation.exact import is_record

    is_union = get_origin(annotation) in (Union, UnionType)
    options = (
        [option for option in get_args(annotation) if option is not type(None)] if is_union else [annotation]
    )
    are_classes = all(
        get_origin(option) is None and isinstance(option, type) and is_record(option) for option in options
    )
    if are_classes and is_record(type(value)) and not isinstance(value, tuple(options)):
        names = " or ".join(option.__name__ for option in options)
        raise ValueError(f"it is a {type(value).__name__}, and its annotation says {names}")


def _as_annotated(value: Any, data: Any, annotation: Any) -> Any:
    """Return a value itself if it has the annotated type, and otherwise what pydantic converts it to."""
    if _is_built_instance(value, annotation):
        return value
    adapter = type_adapter(annotation)
    # Pydantic is given copies, since a model's validator runs again on an instance, and may change it.
    with suppress(ValueError):
        return _with_conversions(value, adapter.validate_python(_copy(value), strict=True))
    if not _is_plain_json(value):
        with suppress(ValueError):
            return adapter.validate_python(_copy(value))
    return from_jsonable(data, annotation)


def _with_conversions(value: Any, checked: Any) -> Any:
    """Return a value with the two conversions that a strict check makes, and none of its validators' work.

    Those are from a dict to a model, and from a whole number to a float.
    """
    cls = type(value)
    if cls is dict and not isinstance(checked, dict):
        return checked
    if cls is int and type(checked) is float and checked == value:
        return checked
    if cls is dict:
        return {key: _with_conversions(item, checked.get(key, item)) for key, item in value.items()}
    if cls in (list, tuple) and type(checked) is cls and len(checked) == len(value):
        return cls(map(_with_conversions, value, checked))
    return value


def _copy(value: Any) -> Any:
    try:
        return deepcopy(value)
    except TypeError:  # It holds something such as a lock.
        return value


def _is_built_instance(value: Any, annotation: Any) -> bool:
    """Return whether a value is made of instances of the annotated classes, which need no second check."""
    from coterie._foundation.exact import is_record

    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        return is_record(type(value)) and _is_built_instance(value, arguments[0])
    if origin in (Union, UnionType):
        return any(_is_built_instance(value, option) for option in arguments)
    if origin is list and type(value) is list and arguments:
        return all(_is_built_instance(item, arguments[0]) for item in value)
    return origin is None and is_record(type(value)) and annotation in type(value).__mro__


def _is_plain_json(value: Any) -> bool:
    if type(value) is list:
        return all(map(_is_plain_json, value))
    if type(value) is dict:
        return all(type(key) is str and _is_plain_json(item) for key, item in value.items())
    return type(value) in _JSON_SCALARS


def _classes_of(value: Any) -> set[type]:
    """Return the classes of the models, dataclasses and named tuples within a value."""
    from coterie._foundation.exact import attributes_of, is_record

    classes = {type(value)} if is_record(type(value)) else set()
    children: Any = ()
    if isinstance(value, dict):
        children = value.values()
    elif isinstance(value, list | tuple | set | frozenset):
        children = value
    elif classes:
        children = attributes_of(value).values()
    return classes.union(*map(_classes_of, children))


def _has_choices_or_validators(annotation: Any) -> bool:
    """Return whether reading JSON as a type involves a guess, or code that may not do the same each time."""
    for node in schema_nodes(type_adapter(annotation).core_schema):
        if node["type"] == "union" or node["type"].startswith("function-"):
            return True
        if node.get("post_init") or node.get("custom_init"):
            return True
    return False


def schema_nodes(schema: Any) -> Iterator[dict[str, Any]]:
    """Yield every node of a pydantic core schema."""
    if isinstance(schema, list | tuple):
        for part in schema:
            yield from schema_nodes(part)
    elif isinstance(schema, dict):
        is_node = isinstance(schema.get("type"), str)
        if is_node:
            yield schema
        for key, part in schema.items():
            if not is_node or key not in ("default", "metadata", "serialization", "expected"):
                yield from schema_nodes(part)
