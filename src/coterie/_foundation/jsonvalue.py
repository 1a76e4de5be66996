"""Values cross a run's boundary as JSON. This is the one place that turns them into it and back."""

from __future__ import annotations

from binascii import b2a_base64
from collections.abc import Awaitable, Iterable, Iterator
from dataclasses import fields, is_dataclass
from functools import lru_cache
from hashlib import sha256
from typing import Any, get_args

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import SchemaSerializer, core_schema, from_json, to_json

_SCALARS = (str, int, float, bool, type(None))
_ANYTHING = SchemaSerializer(core_schema.any_schema())


def to_jsonable(value: Any, *, lossless: bool = False) -> Any:
    """`value` as it would come back from JSON, the same in every process. Raises ValueError if it cannot.

    `lossless` also refuses objects that hold back a field when they are written.
    """
    if type(value) is str:
        return value if value.isascii() else fix_surrogates(value)
    try:
        if _holds_a_set(value, lossless):
            value = _sorted_sets(_ANYTHING.to_python(value, by_alias=False))
    except RecursionError:
        raise ValueError("it holds itself, or is nested too deeply") from None
    return from_json(encode_json(value))


def to_strict_jsonable(value: Any) -> Any:
    """`plain`, but NaN and infinity, which JSON lacks, are refused too."""
    value = to_jsonable(value)
    try:
        return value if type(value) is str else from_json(to_json(value), allow_inf_nan=False)
    except ValueError:
        raise ValueError("it holds NaN or infinity") from None


def _holds_a_set(value: Any, lossless: bool) -> bool:
    """Also refuses what writing it would use up or change."""
    if type(value) in _SCALARS:
        return False
    if isinstance(value, Awaitable):
        raise ValueError("it has not been awaited")
    if isinstance(value, Iterator):
        raise ValueError(
            f"recording a {type(value).__name__} would use it up, so read it or make it a list first"
        )
    if lossless and hasattr(value, "get_secret_value"):
        raise ValueError("it holds a secret, which would come back as asterisks")
    items: Iterable[Any] = ()
    if isinstance(value, dict):
        items = value.values()
    elif isinstance(value, list | tuple):
        items = value
    elif isinstance(value, BaseModel):
        if lossless and any(field.exclude for field in type(value).model_fields.values()):
            raise ValueError(f"{type(value).__name__} has an excluded field, which would not come back")
        items = [item for _, item in value]
    elif is_dataclass(value) and not isinstance(value, type):
        items = [getattr(value, field.name, None) for field in fields(value)]
    return sum([_holds_a_set(item, lossless) for item in items]) > 0 or isinstance(value, set | frozenset)


def _sorted_sets(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _sorted_sets(item) for name, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_sorted_sets, value), key=encode_json)
    return [_sorted_sets(item) for item in value] if isinstance(value, list | tuple) else value


def encode_json(value: Any, *, by_alias: bool = False) -> bytes:
    try:
        return to_json(value, by_alias=by_alias)
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(str(error).removeprefix("Error serializing to JSON: ")) from None


def from_jsonable(value: Any, annotation: Any) -> Any:
    """A fresh object of the annotated type from a JSON value. Raises ValueError if it does not fit."""
    if type(value) is str and annotation in (str, Any):
        return value
    try:
        return type_adapter(annotation).validate_json(to_json(value), by_alias=True, by_name=True)
    except ValidationError as error:
        raise ValueError(describe_validation_error(error)) from None


def type_adapter(annotation: Any) -> TypeAdapter[Any]:
    try:
        # `Literal["a", "b"] == Literal["b", "a"]`, but a schema must not depend on which was seen first.
        return _adapter(annotation, repr(annotation))
    except TypeError:
        return TypeAdapter(_built(annotation))


@lru_cache(maxsize=1024)
def _adapter(annotation: Any, spelling: str) -> TypeAdapter[Any]:
    return TypeAdapter(_built(annotation))


def _built(annotation: Any) -> Any:
    """Before 2.14, pydantic cannot write a `defer_build` model that only an adapter has made."""
    if getattr(annotation, "__pydantic_complete__", True) is False and hasattr(annotation, "model_rebuild"):
        annotation.model_rebuild(raise_errors=False)
    for each in get_args(annotation):
        _built(each)
    return annotation


def strip_titles(schema: Any) -> Any:
    """A JSON Schema without the titles that pydantic adds, which cost tokens and say nothing."""
    if isinstance(schema, list):
        return [strip_titles(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    cleaned = {}
    for keyword, value in schema.items():
        if keyword in ("properties", "$defs", "patternProperties"):
            cleaned[keyword] = {name: strip_titles(inner) for name, inner in value.items()}
        elif keyword in ("default", "const", "enum", "examples"):
            cleaned[keyword] = value
        elif keyword != "title":
            cleaned[keyword] = strip_titles(value)
    return cleaned


def without_docstring(schema: dict[str, Any]) -> None:
    """Keep a built-in model's docstring out of its schema. Pass this as its `json_schema_extra`.

    Stored runs hold hashes of built-in schemas, so rewording a docstring must not change one.
    """
    schema.pop("description", None)


def describe_validation_error(error: ValidationError) -> str:
    """A validation error on one line, fit for a person or a model to act on."""
    found = [(".".join(map(str, item["loc"])), item["msg"]) for item in error.errors()[:5]]
    return "; ".join(f"{where}: {what}" if where else what for where, what in found)


def as_text(value: Any) -> str:
    """How a value reads in a prompt or on a screen: text as it is, anything else as JSON."""
    data = to_jsonable(value)
    return data if isinstance(data, str) else to_json(data, indent=2).decode()


def fix_surrogates(text: str) -> str:
    """`text` with split surrogate pairs joined and lone ones replaced, since UTF-8 can hold neither."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def digest(data: bytes) -> str:
    """128 bits of SHA-256, in 22 characters."""
    return b2a_base64(sha256(data).digest()[:16]).decode()[:22]


def dumps(data: Any, indent: int | None = None) -> str:
    return to_json(data, indent=indent, inf_nan_mode="null").decode()
