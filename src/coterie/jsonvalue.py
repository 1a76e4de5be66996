"""Values cross a run's boundary as JSON. This is the one place that turns them into it and back."""

from __future__ import annotations

from binascii import b2a_base64
from functools import lru_cache
from hashlib import sha256
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json


def plain(value: Any) -> Any:
    """`value` as it would come back from JSON. Raises ValueError if it has no such form."""
    if type(value) is str:
        return value if value.isascii() else whole(value)
    return from_json(encode(value))


def encode(value: Any) -> bytes:
    try:
        return to_json(value, by_alias=True)
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(str(error).removeprefix("Error serializing to JSON: ")) from None


def decode(value: Any, annotation: Any) -> Any:
    """A fresh object of the annotated type from a JSON value. Raises ValueError if it does not fit."""
    if type(value) is str and annotation in (str, Any):
        return value
    try:
        return adapter(annotation).validate_json(to_json(value))
    except ValidationError as error:
        raise ValueError(problems(error)) from None


def adapter(annotation: Any) -> TypeAdapter[Any]:
    try:
        # `Literal["a", "b"] == Literal["b", "a"]`, but a schema must not depend on which was seen first.
        return _adapter(annotation, repr(annotation))
    except TypeError:
        return TypeAdapter(annotation)


@lru_cache(maxsize=1024)
def _adapter(annotation: Any, spelling: str) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)


def problems(error: ValidationError) -> str:
    """A validation error on one line, fit for a person or a model to act on."""
    found = [(".".join(map(str, item["loc"])), item["msg"]) for item in error.errors()[:5]]
    return "; ".join(f"{where}: {what}" if where else what for where, what in found)


def as_text(value: Any) -> str:
    """How a value reads in a prompt or on a screen: text as it is, anything else as JSON."""
    data = plain(value)
    return data if isinstance(data, str) else to_json(data, indent=2).decode()


def whole(text: str) -> str:
    """`text` with split surrogate pairs joined and lone ones replaced, since UTF-8 can hold neither."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def digest(data: bytes) -> str:
    """128 bits of SHA-256, in 22 characters."""
    return b2a_base64(sha256(data).digest()[:16]).decode()[:22]
