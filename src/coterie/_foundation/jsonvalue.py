"""Converting values to JSON and back.

Every value that enters or leaves a run is stored as JSON, and this is the one module that converts it. A
"jsonable" is what `json.loads` returns: text, a number, a boolean, None, or a list or dict of those.
"""

from __future__ import annotations

from binascii import b2a_base64
from collections.abc import Awaitable, Iterable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from fractions import Fraction
from functools import lru_cache
from hashlib import sha256
from typing import Any, get_args

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import SchemaSerializer, core_schema, from_json, to_json

from coterie._foundation.json_trees import is_plain_json
from coterie._foundation.references import is_message
from coterie._foundation.twin_marks import with_marked_tags

_SCALAR_TYPES = (str, int, float, bool, type(None))
_ANY_SERIALIZER = SchemaSerializer(core_schema.any_schema())

# Under these JSON Schema keywords, "title" may be the name of a user's field or a key of a user's value.
_KEYWORDS_OF_NAMED_SCHEMAS = ("properties", "$defs", "patternProperties")
_KEYWORDS_OF_VALUES = ("default", "const", "enum", "examples")

_MAX_DESCRIBED_ERRORS = 5
_DIGEST_BYTES = 16
_DIGEST_CHARACTERS = 22  # This is the length of those bytes in base64, without padding.


def to_jsonable(value: Any, *, lossless: bool = False) -> Any:
    """Return a value as it would come back from JSON. The result is the same in every process.

    Args:
        value: Anything that pydantic can write as JSON.
        lossless: Whether to refuse an object that hides a field when it is written, such as a secret.

    Raises:
        ValueError: If the value cannot be written. The message is a clause that says why.
    """
    if type(value) is str:
        return value if value.isascii() else fix_surrogates(value)
    try:
        # The order of a set differs from one process to the next, and so would a hash of its JSON.
        if not is_plain_json(value) and _check_and_find_sets(value, lossless):
            value = _sort_sets(_ANY_SERIALIZER.to_python(value, by_alias=False))
    except RecursionError:
        raise ValueError("it holds itself, or is nested too deeply") from None
    return from_json(encode_json(value))


def to_strict_jsonable(value: Any) -> Any:
    """Return what `to_jsonable` does, but also refuse NaN and infinity, which standard JSON lacks."""
    jsonable = to_jsonable(value)
    if type(jsonable) is str:
        return jsonable
    try:
        return from_json(to_json(jsonable), allow_inf_nan=False)
    except ValueError:
        raise ValueError("it holds NaN or infinity") from None


def from_jsonable(value: Any, annotation: Any) -> Any:
    """Build a fresh object of the annotated type from a JSON value. Raise ValueError if it does not fit."""
    if type(value) is str and annotation in (str, Any):
        return value
    try:
        return type_adapter(annotation).validate_json(to_json(value), by_alias=True, by_name=True)
    except ValidationError as error:
        raise ValueError(describe_validation_error(error)) from None


def encode_json(value: Any, *, by_alias: bool = False) -> bytes:
    """Return a value as compact JSON in UTF-8. Raise ValueError if it cannot be written."""
    try:
        return to_json(value, by_alias=by_alias)
    except (ValueError, TypeError, RecursionError) as error:
        if "fractions.Fraction" in str(error):
            with suppress(ValueError, TypeError, RecursionError):
                return to_json(value, by_alias=by_alias, fallback=_fraction_as_text)
        raise ValueError(str(error).removeprefix("Error serializing to JSON: ")) from None


def _fraction_as_text(value: Any) -> str:
    """Pydantic 2.12 writes a `Fraction` only where it is a model's field."""
    if not isinstance(value, Fraction):
        raise TypeError
    return str(value)


def to_json_text(data: Any, indent: int | None = None) -> str:
    """Return standard JSON for other programs to read, with null in place of NaN and infinity."""
    return to_json(data, indent=indent, inf_nan_mode="null").decode()


def as_shown_json(value: Any) -> Any:
    """Return what `to_jsonable` does, with the tag of each twin, for a reader who does not know its type."""
    return with_marked_tags(value, to_jsonable(value))


def as_text(value: Any) -> str:
    """Return a value as it reads in a prompt or on a screen: text as it is, and anything else as JSON.

    The items of a list of texts and attachments become paragraphs.
    """
    jsonable = as_shown_json(value)
    if isinstance(jsonable, str):
        return jsonable
    if is_message(jsonable):
        return "\n\n".join(map(as_text, jsonable))
    return to_json(jsonable, indent=2).decode()


def fix_surrogates(text: str) -> str:
    """Join split surrogate pairs and replace lone surrogates, since UTF-8 can hold neither."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def digest(data: bytes) -> str:
    """Return the first 128 bits of the SHA-256 of `data`, as 22 characters of base64."""
    truncated = sha256(data).digest()[:_DIGEST_BYTES]
    return b2a_base64(truncated).decode()[:_DIGEST_CHARACTERS]


def _check_and_find_sets(value: Any, lossless: bool) -> bool:
    """Return whether a value holds a set. Raise ValueError if writing it would use it up or change it.

    One walk does both jobs, since every value that a run records passes through here.
    """
    if type(value) in _SCALAR_TYPES:
        return False
    if isinstance(value, Awaitable):
        raise ValueError("it has not been awaited")
    if isinstance(value, Iterator):
        raise ValueError(
            f"recording a {type(value).__name__} would use it up, so read it or make it a list first"
        )
    if lossless and hasattr(value, "get_secret_value"):
        raise ValueError("it holds a secret, which would come back as asterisks")

    children: Iterable[Any] = ()
    if isinstance(value, dict):
        children = value.values()
    elif isinstance(value, list | tuple):
        children = value
    elif isinstance(value, BaseModel):
        if lossless and any(field.exclude for field in type(value).model_fields.values()):
            raise ValueError(f"{type(value).__name__} has an excluded field, which would not come back")
        children = [child for _, child in value]
    elif is_dataclass(value) and not isinstance(value, type):
        children = [getattr(value, field.name, None) for field in fields(value)]

    has_set = isinstance(value, set | frozenset)
    for child in children:  # The loop goes on after a set is found, so that every child is checked.
        if _check_and_find_sets(child, lossless):
            has_set = True
    return has_set


def _sort_sets(value: Any) -> Any:
    """Return a copy of a value in which each set is a sorted list."""
    if isinstance(value, dict):
        return {name: _sort_sets(child) for name, child in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_sort_sets, value), key=encode_json)
    if isinstance(value, list | tuple):
        return [_sort_sets(child) for child in value]
    return value


def type_adapter(annotation: Any) -> TypeAdapter[Any]:
    """Return pydantic's validator for a type, from a cache where possible."""
    try:
        return _cached_type_adapter(annotation, repr(annotation))
    except TypeError:  # The annotation cannot be hashed.
        return _new_type_adapter(annotation)


@lru_cache(maxsize=1024)
def _cached_type_adapter(annotation: Any, spelling: str) -> TypeAdapter[Any]:
    # `spelling` is only a part of the cache's key. `Literal["a", "b"]` equals `Literal["b", "a"]`, but a
    # schema must not depend on which of them was seen first.
    return _new_type_adapter(annotation)


def _new_type_adapter(annotation: Any) -> TypeAdapter[Any]:
    _build_deferred_models(annotation)
    return TypeAdapter(annotation)


def _build_deferred_models(annotation: Any) -> None:
    """Finish building each `defer_build` model in an annotation.

    Before 2.14, pydantic cannot write an instance of such a model if only an adapter has made it.
    """
    is_deferred = getattr(annotation, "__pydantic_complete__", True) is False
    if is_deferred and hasattr(annotation, "model_rebuild"):
        annotation.model_rebuild(raise_errors=False)
    for argument in get_args(annotation):
        _build_deferred_models(argument)


def describe_validation_error(error: ValidationError) -> str:
    """Return a validation error on one line, for a person or a model to act on."""
    descriptions = []
    for problem in error.errors()[:_MAX_DESCRIBED_ERRORS]:
        location = ".".join(str(part) for part in problem["loc"] if str(part).strip())
        if location:
            descriptions.append(f"{location}: {problem['msg']}")
        else:
            descriptions.append(problem["msg"])
    return "; ".join(descriptions)


def strip_titles(schema: Any) -> Any:
    """Return a JSON Schema without the titles that pydantic adds, which cost tokens and say nothing."""
    if isinstance(schema, list):
        return [strip_titles(subschema) for subschema in schema]
    if not isinstance(schema, dict):
        return schema
    stripped = {}
    for keyword, value in schema.items():
        if keyword in _KEYWORDS_OF_NAMED_SCHEMAS:
            stripped[keyword] = {name: strip_titles(subschema) for name, subschema in value.items()}
        elif keyword in _KEYWORDS_OF_VALUES:
            stripped[keyword] = value
        elif keyword != "title":
            stripped[keyword] = strip_titles(value)
    return stripped


def without_docstring(schema: dict[str, Any]) -> None:
    """Keep a built-in model's docstring out of its schema. Pass this as its `json_schema_extra`.

    Stored runs hold hashes of built-in schemas, so rewording a docstring must not change one.
    """
    schema.pop("description", None)
